"""Cubes, counts and lists of models, against brute force."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _dots_apps import head_start
from dots_sat import _cubes, count, models, solve
from dots_sat._formula import from_clauses
from dots_sat._paths import Closed, Paths, Split
from formulas import dimacs, random_3sat, satisfies
from matrices import matrix

pytestmark = pytest.mark.usefixtures("cluster")
literals = st.integers(-6, 6).filter(bool)
rows = st.lists(st.lists(literals, max_size=3), max_size=9)


def all_models(clauses, variables):
    every = itertools.product(*[(-n, n) for n in range(1, variables + 1)])
    return [each for each in every if satisfies(each, clauses)]


def within(model, cubes):
    return any(set(each) <= set(model) for each in cubes)


@given(rows, rows)
def test_a_model_agrees_with_one_of_the_cubes(clauses, cubes):
    answer = solve(clauses, cubes=cubes)
    assert answer.satisfiable == any(within(each, cubes) for each in all_models(clauses, 6))
    assert not answer or (satisfies(answer.model, clauses) and within(answer.model, cubes))


@given(rows, st.randoms(use_true_random=False))
def test_the_open_cubes_are_what_the_open_paths_leave(cubes, chance):
    _, bits = _cubes.encode(from_clauses([[6, -6]]), cubes)
    paths = Paths()
    for _ in range(12):
        path = chance.choice([*paths.open] or [()])
        unused = [n for n in [*bits, 1, 2, 3] if n not in map(abs, path)]
        closes = path and (not unused or chance.random() < 0.3)
        paths.apply(Closed(path, path) if closes else Split(path, unused[0]))
    left = _cubes.still_open(cubes, 6, bits, list(map(list, paths.open)))
    for model in all_models([], 6):
        spelt = (
            [x if number >> n & 1 else -x for n, x in enumerate(bits[::-1])]
            for number, cube in enumerate(cubes)
            if within(model, [cube])
        )
        assert within(model, left) == any(within([*model, *each], paths.open) for each in spelt)


def test_hard_cubes_are_split_among_threads(monkeypatch):
    monkeypatch.setattr(head_start, "ALONE_S", 0)
    clauses = [[*each, 300] for each in random_3sat(200, 900, seed=1)]
    cubes = [[-300, a, b] for a in (1, -1) for b in (2, -2, 3)]
    assert solve(clauses, cubes=cubes).satisfiable is False
    assert {300, 7} <= set(solve(clauses, cubes=[*cubes, [7]]).model)


@given(rows, st.sets(st.integers(1, 7)))
def test_counts_and_lists_agree_with_brute_force(clauses, over):
    right = {tuple(x for x in each if abs(x) in over) for each in all_models(clauses, 7)}
    assert count(clauses, over) == len(right)
    assert sorted(map(tuple, models(clauses, over))) == sorted(right)


@matrix(seed=range(4), quick=1)
def test_many_models_are_split_among_threads(seed):
    clauses = random_3sat(16, 18, seed)
    right, over = all_models(clauses, 16), range(1, 17)
    assert len(right) > 2000 and count(clauses, over) == len(right)
    assert sorted(map(tuple, listed := list(models(clauses, over)))) == sorted(right)
    assert list(models(clauses, over)) == listed
    assert count(clauses, range(3, 16)) == len({each[2:15] for each in right})


@pytest.mark.slow
def test_a_killed_count_carries_on(project):
    project.write("f.cnf", dimacs(clauses := random_3sat(17, 16, seed=1)))
    project.script("""
        import dots_sat, itertools
        found = dots_sat.models("f.cnf")
        if not marks("killed"):
            list(itertools.islice(found, 2000)), mark("killed"), os.kill(os.getpid(), 9)
        print(sum(1 for _ in found))
    """)
    project.run(status=-9)
    run = project.run()
    assert int(run.out) == len(all_models(clauses, 17)) and "from earlier runs" in run.err


@pytest.mark.slow
def test_the_first_model_does_not_wait_for_the_others():
    clauses = [[n, n + 1] for n in range(1, 26)]
    assert satisfies(next(models(clauses)), clauses)
