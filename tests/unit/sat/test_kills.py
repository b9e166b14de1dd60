"""A wrong UNSAT is the worst fault, so seeded solvers trade clauses, are killed and resume."""

import contextlib
import pickle
import random

import numpy as np
import pytest
from pysat.solvers import Glucose4

from dots_sat import _kissat, _searcher
from dots_sat._formula import Formula, flatten, from_clauses
from dots_sat._paths import Paths
from dots_sat._problem import Problem
from dots_sat._searcher import Searcher
from formulas import brute_force, random_3sat, refutes_with_deletions, satisfies
from matrices import matrix

needs_kissat = pytest.mark.skipif(not _kissat.AVAILABLE, reason="Kissat races only on Linux")


def split_with_kills(clauses, chance, *, proving):
    """Three solvers take turns, and now and then all is lost since the checkpoint."""
    formula, originals = from_clauses(clauses).compacted()
    problem = Problem("", "", formula, originals, proving, False, chance.randrange(99), [])
    paths, proof, shared, searchers = Paths(), b"", [], {}
    checkpoint = pickle.dumps((paths, proof, shared))
    while paths.open:
        if (number := chance.randrange(3)) not in searchers:
            searchers[number] = Searcher(problem)
            searchers[number].configure(None)
        searcher, stack = searchers[number], [chance.choice(list(paths.open))]
        searcher.learn(flatten(shared))
        steps = []
        for _ in range(chance.randint(1, 4)):
            if stack and searcher.model is None:
                steps += searcher.advance(
                    stack, split_now=chance.random() < 0.5 ** (len(stack[-1]) / 4)
                )
        if searcher.model is not None:
            return [int(np.sign(x) * originals[abs(x)]) for x in searcher.model], b""
        lemmas = [lemma for step in steps for lemma in paths.apply(step)]
        shared += Formula(0, searcher.take_short_clauses()).clauses()
        proof += searcher.take_proof() + problem.proof_of(flatten(lemmas))
        if paths.open and chance.random() < 0.1:
            (paths, proof, shared), searchers = pickle.loads(checkpoint), {}
        elif chance.random() < 0.5:
            checkpoint = pickle.dumps((paths, proof, shared))
    return None, proof


@matrix(first=range(0, 3000, 250), quick=1)
def test_small_formulas_agree_with_brute_force_and_resumed_proofs_check(monkeypatch, first):
    monkeypatch.setattr(_searcher, "_PATH_CONFLICTS", 2)
    for seed in range(first, first + 250):
        chance = random.Random(seed)
        clauses = random_3sat(size := chance.randint(5, 10), int(5.2 * size), seed)
        model, proof = split_with_kills(clauses, chance, proving=seed % 2)
        if model is not None:
            assert satisfies(model, clauses), seed
        else:
            assert not brute_force(clauses, size), seed
            assert not seed % 2 or refutes_with_deletions(proof.decode(), clauses), seed


def with_gates(clauses, chance):
    """Some pairs of literals get a variable, so that the solvers have some to eliminate."""
    top, result = max(abs(x) for clause in clauses for x in clause), []
    for a, b, c in clauses:
        if chance.random() < 0.3:
            top += 1
            result += [[top, c], [-top, a, b], [top, -a], [top, -b]]
        else:
            result.append([a, b, c])
    return result


@needs_kissat
@matrix(seed=range(8), quick=1)
def test_a_joined_proof_deletes_only_what_no_solver_needs(seed):
    chance = random.Random(seed)
    clauses = with_gates(random_3sat(125, 600, seed), chance)
    model, proof = split_with_kills(clauses, chance, proving=True)
    assert model is None and b"\nd " in proof
    assert refutes_with_deletions(proof.decode(), clauses)


def wait_for_image(kissat):
    kissat.ask_for_image()
    while kissat.owes_image():
        kissat.wait(0.001)
    return kissat.take_image()


def trade_with_kills(formula, chance):
    """Returns a verdict, a model, and all that was traded. A Kissat may get the other's image."""
    memories, traded = [b"", b""], []
    kissats = [_kissat.Kissat(formula, chance.randrange(99)) for _ in memories]
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [each.close() for each in kissats])
        while True:
            kissat = kissats[number := chance.randrange(2)]
            kissat.wait(0.005)
            if not kissat.alive():
                assert kissat.verdict() is not None, "it crashed"
                return kissat.verdict(), kissat.model(), np.concatenate([flatten([]), *traded])
            traded.append(kissat.take_clauses())
            kissats[1 - number].give(traded[-1] if len(traded[-1]) < 10_000 else flatten([]))
            if chance.random() < 0.1 and (image := wait_for_image(kissat)):
                memories[number] = image.memory
            if chance.random() < 0.05 and any(memories):
                kissat.close()
                kissats[number] = _kissat.Kissat(
                    formula, chance.randrange(99), chance.choice(memories)
                )


@pytest.mark.slow
@needs_kissat
@matrix(first=range(0, 200, 10), quick=1)
def test_kissats_that_trade_and_are_killed_give_the_right_answer_and_keep_every_model(first):
    volume = 0
    for seed in range(first, first + 10):
        chance = random.Random(seed)
        clauses = with_gates(
            random_3sat(size := 160 + 5 * (seed % 8), int(4.26 * size), seed), chance
        )
        verdict, model, traded = trade_with_kills(from_clauses(clauses), chance)
        volume += len(traded)
        with Glucose4(clauses) as oracle:
            assert verdict == oracle.solve(), seed
            if verdict:
                assert satisfies(model, clauses), seed
                assert satisfies(oracle.get_model(), Formula(0, traded).clauses()), seed
    assert volume > 1000


@needs_kissat
def test_a_kissat_takes_the_clauses_that_it_is_given():
    """Alone it would need hours. With every variable set, some clause fails."""
    with contextlib.closing(_kissat.Kissat(from_clauses(random_3sat(450, 2050, 2)), 0)) as kissat:
        kissat.give(flatten([(each,) for each in range(1, 451)]))
        while kissat.alive():
            kissat.wait(1)
        assert kissat.verdict() is False
