"""`dots_sat.solve`, from this process."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat.formula import CNF
from pysat.solvers import Glucose4

from _dots_apps import head_start
from dots_sat import (
    FormulaError,
    Solver,
    _cadical_direct,
    _checker,
    _coordinator,
    _dealer,
    _formula,
    _kissat,
    _libraries,
    _own_threads,
    _solver,
    solve,
)
from dots_sat._cadical import Cadical
from formulas import brute_force, random_3sat, read_proof, refutes, satisfies
from matrices import matrix

pytestmark = pytest.mark.usefixtures("cluster")
literals = st.integers(-7, 7).filter(bool)


@given(st.lists(st.lists(literals, max_size=3), max_size=25), st.lists(literals, max_size=2))
def test_answers_agree_with_brute_force(tmp_path, clauses, assumptions):
    answer = solve(clauses, assumptions, proof=tmp_path / "proof")
    everything = clauses + [[literal] for literal in assumptions]
    assert answer.satisfiable == bool(answer) == brute_force(everything, 7)
    if answer:
        assert satisfies(answer.model, everything)
    else:
        assert refutes(read_proof(tmp_path / "proof"), everything)


@matrix(seed=range(8), proving=[False, True], quick=4)
def test_threads_alone_find_the_right_answer_and_its_proof(monkeypatch, tmp_path, seed, proving):
    monkeypatch.setattr(head_start, "ALONE_S", 0)
    monkeypatch.setattr(_coordinator.Coordinator, "_try_here", lambda *_: None)
    monkeypatch.setattr(_own_threads.OwnThreads, "start", lambda *_: None)
    monkeypatch.setattr(_kissat, "AVAILABLE", False)
    clauses = [[3 * each for each in clause] for clause in random_3sat(190, 812, seed)]
    answer = solve(clauses, proof=tmp_path / "proof" if proving else None)
    with Glucose4(clauses) as oracle:
        assert answer.satisfiable == oracle.solve()
    if answer:
        assert satisfies(answer.model, clauses) and len(answer.model) == 570
        assert list(tmp_path.iterdir()) == []
    elif proving:
        assert refutes(read_proof(tmp_path / "proof"), clauses)


def test_python_sats_cnf_keeps_its_declared_variables():
    formula = CNF(from_clauses=[[1], [-1, -2]])
    formula.nv = 4
    assert solve(formula).model == [1, -2, -3, -4]


def test_a_time_out_is_no_answer():
    answer = solve(random_3sat(500, 2150, seed=1), timeout=0)
    assert (answer.satisfiable, answer.model) == (None, None)
    with pytest.raises(ValueError, match="timed out"):
        bool(answer)


@pytest.mark.parametrize("clauses", [[[1, 0]], [[1.5]], [["1"]], [1, 2], [[2**40]]])
def test_bad_clauses_are_named(clauses):
    with pytest.raises(FormulaError, match="clause 1"):
        solve(clauses)


def test_a_wrong_model_is_never_given(monkeypatch):
    monkeypatch.setattr(Cadical, "model", lambda self: [-1, 2])
    with pytest.raises(RuntimeError, match="does not satisfy"):
        solve([[1], [2]])


@given(st.lists(st.tuples(st.lists(literals, max_size=3), st.lists(literals, max_size=4))))
def test_a_kept_solver_agrees_with_brute_force_and_its_cores_contradict(steps):
    clauses = []
    with Solver() as solver:
        for clause, assumptions in steps:
            solver.add_clause(clause), clauses.append(clause)
            answer, units = solver.solve(assumptions), [[each] for each in assumptions]
            assert answer.satisfiable == brute_force(clauses + units, 7)
            if answer:
                assert satisfies(answer.model, clauses + units) and answer.core is None
            else:
                assert set(answer.core) <= set(assumptions)
                assert not brute_force(clauses + [[each] for each in answer.core], 7)
    with pytest.raises(ValueError, match="closed"):
        solver.solve()


def test_a_hard_call_of_a_kept_solver_goes_on_together(monkeypatch):
    monkeypatch.setattr(_solver, "_ALONE_S", 0)
    monkeypatch.setattr(_solver, "_SLICE_S", 0)
    solver = Solver([[*clause, 200] for clause in random_3sat(199, 900, seed=1)])
    assert solver.solve([-200], timeout=0).satisfiable is None
    assert solver.solve([-200, 201]).core == [-200]
    assert len(solver.solve().model) == 201


def test_a_flat_array_is_its_clauses():
    clauses = random_3sat(50, 150, seed=1)
    flat = np.array(list(itertools.chain.from_iterable([*each, 0] for each in clauses)))
    assert satisfies(solve(flat).model, clauses) and satisfies(Solver(flat).solve().model, clauses)
    for bad in flat[:-1], flat / 1, flat * 2**32:
        with pytest.raises(FormulaError, match="array"):
            solve(bad)


def test_threads_may_share_a_kept_solver():
    clauses = random_3sat(100, 380, seed=1)
    questions = [[each] for each in range(-100, 101) if each]
    with Solver(clauses) as solver, ThreadPoolExecutor(4) as pool, Glucose4(clauses) as oracle:
        answers = list(pool.map(solver.solve, questions))
        assert list(map(bool, answers)) == list(map(oracle.solve, questions))


@pytest.mark.skipif(not _libraries.HOOKS, reason="the hooks are not built")
def test_an_interrupted_call_leaves_no_assumption_behind(monkeypatch):
    def interrupted(name, method=_cadical_direct._method):
        if "solve" in name:
            raise KeyboardInterrupt
        return method(name)

    with Solver([[1, 2], [-1, 2]]) as solver:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(_cadical_direct, "_method", interrupted)
            solver.solve([-2])
        assert 2 in solver.solve().model


@pytest.mark.parametrize("name", ["p.lrat", "p.LRAT.gz", "p.frat"])
def test_a_proof_is_never_written_under_another_formats_name(tmp_path, name):
    with pytest.raises(OSError, match="would be DRAT"):
        solve([[1], [-1]], proof=tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@matrix(seed=range(6), quick=2)
def test_the_cores_of_paths_on_the_cluster_are_joined(monkeypatch, seed):
    for module, name in (_solver, "_ALONE_S"), (_solver, "_SLICE_S"), (head_start, "ALONE_S"):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(_coordinator.Coordinator, "_try_here", lambda *_: None)
    monkeypatch.setattr(_own_threads.OwnThreads, "start", lambda *_: None)
    monkeypatch.setattr(_dealer.Strategy, "splitters", lambda _, solvers: solvers)
    clauses = [[*x, -200 - n % 5] for n, x in enumerate(random_3sat(190, 880, seed))]
    core = Solver(clauses).solve(range(200, 300)).core
    with Glucose4(clauses) as oracle:
        assert set(core) <= set(range(200, 205)) and not oracle.solve(core)


@given(st.lists(st.lists(literals, min_size=1, max_size=3), max_size=12), st.data())
def test_the_checker_of_a_growing_formula_passes_only_its_models(monkeypatch, clauses, data):
    monkeypatch.setattr(_checker, "_FEW_LITERALS", data.draw(st.sampled_from([0, 1, 100])))
    checker = _checker.Checker(_formula.from_clauses([[7, -7]]))
    for count, clause in enumerate(clauses, 1):
        checker.add(clause)
        model = [data.draw(st.sampled_from([x, -x])) for x in range(1, 8)]
        is_model = satisfies(model, clauses[:count])
        with contextlib.nullcontext() if is_model else pytest.raises(RuntimeError):
            assert checker.checked(model).tolist() == model
