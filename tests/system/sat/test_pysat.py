"""`dots_sat.pysat` beside python-sat itself, and under python-sat's own tools."""

import itertools
import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat import solvers
from pysat.examples import musx, rc2
from pysat.formula import WCNF

from dots_sat import pysat
from formulas import random_3sat, random_wcnf, satisfies
from matrices import matrix

pytestmark = pytest.mark.usefixtures("cluster")
clause = st.lists(st.integers(-6, 6).filter(bool), min_size=1, max_size=3)
calls = st.one_of(
    st.tuples(st.sampled_from(["add_clause", "solve", "solve_limited", "set_phases"]), clause),
    st.tuples(st.just("propagate"), clause),
    st.tuples(st.just("append_formula"), st.lists(clause, max_size=3)),
    st.tuples(st.just("conf_budget"), st.integers(1, 50)),
    st.tuples(st.sampled_from(["get_status", "nof_vars", "nof_clauses", "accum_stats"])),
)


@pytest.fixture
def spreading(monkeypatch):
    """Each call that needs two conflicts counts as a long one."""
    monkeypatch.setattr(pysat, "_ALONE_S", 0)
    monkeypatch.setattr(pysat, "_SLICE_CONFLICTS", 1)
    spread, decide = [], pysat.decide
    monkeypatch.setattr(pysat, "decide", lambda *x, **y: spread.append(1) or decide(*x, **y))
    yield
    assert spread


@given(st.sampled_from(["m22", "g4", "cadical195", "maplechrono"]), st.lists(calls, max_size=20))
def test_quick_calls_answer_as_python_sats_do(name, steps):
    with pysat.Solver(name, [[1, -6]]) as ours, solvers.Solver(name, [[1, -6]]) as theirs:
        for method, *arguments in steps:
            assert getattr(ours, method)(*arguments) == getattr(theirs, method)(*arguments)
            if method.startswith("solve"):
                assert ours.get_model() == theirs.get_model()
                assert ours.get_core() == theirs.get_core()


def test_it_has_python_sats_classes_and_their_methods():
    for name in "Cadical153", "Cadical195", "Glucose4", "MinisatGH", "Lingeling", "Minicard":
        with getattr(pysat, name)(bootstrap_with=[[1, 2], [-1]]) as solver:
            assert solver.solve() and solver.get_model() == [-1, 2]
            assert [x for x in dir(getattr(solvers, name)) if not hasattr(solver, x)] == []
    assert pysat.Kissat404([[1], [-2]]).solve([1])


@matrix(name=["cadical195", "m22"], seed=range(3), quick=3)
def test_long_calls_give_right_models_and_cores(spreading, name, seed):
    clauses, chance = random_3sat(60, 235, seed), random.Random(seed)
    with pysat.Solver(name, clauses, use_timer=True) as ours, solvers.Glucose4(clauses) as oracle:
        for _ in range(15):
            assumed = [x * chance.choice((1, -1)) for x in chance.sample(range(1, 64), 4)]
            assert ours.solve(assumed) == ours.get_status() == oracle.solve(assumed)
            if model := ours.get_model():
                assert satisfies(model, clauses + [[each] for each in assumed])
                assert ours.get_core() is None and 0 < ours.time() <= ours.time_accum()
            else:
                assert set(core := ours.get_core() or []) <= set(assumed) and not oracle.solve(core)


def test_enumerating_gives_each_model_once(spreading):
    clauses = random_3sat(30, 112, seed=3)
    with pysat.Cadical195(clauses) as ours, solvers.Glucose4(clauses) as theirs:
        assert sorted(ours.enum_models([1])) == sorted(theirs.enum_models([1])) != []


@pytest.mark.parametrize("name", ["g4", "cadical195"])
def test_a_budget_or_an_interrupt_ends_a_hard_call(spreading, name):
    with pysat.Solver(name, random_3sat(600, 2560, seed=1)) as solver:
        solver.conf_budget(100)
        assert solver.solve_limited() is None
        solver.conf_budget(-1)
        decide = pysat.decide
        pysat.decide = lambda *x, **y: (
            threading.Thread(target=solver.interrupt).start() or decide(*x, **y)
        )
        assert solver.solve_limited(expect_interrupt=True) is None
        solver.clear_interrupt()
        assert solver.solve([1, -1]) is False


def test_rc2_finds_the_same_optimum(spreading, monkeypatch):
    formula = random_wcnf(40, seed=1)
    with rc2.RC2(formula) as plain:
        plain.compute()
    monkeypatch.setattr(rc2, "Solver", pysat.Solver)
    with rc2.RC2(formula, "m22", exhaust=True, minz=True) as ours:
        assert ours.compute() and ours.cost == plain.cost > 0


def test_musx_finds_a_minimal_unsatisfiable_set(spreading, monkeypatch):
    formula, clauses = WCNF(), random_3sat(14, 100, seed=1)
    formula.extend(clauses, weights=[1] * len(clauses))
    monkeypatch.setattr(musx, "Solver", pysat.Solver)
    chosen = [clauses[number - 1] for number in musx.MUSX(formula, verbosity=0).compute()]
    assert not solvers.Glucose4(chosen).solve()
    assert all(solvers.Glucose4(x).solve() for x in itertools.combinations(chosen, len(chosen) - 1))


def test_a_named_solver_stays_itself_when_it_is_made_anew():
    (solver := pysat.Minicard([[1]])).delete()
    assert list(solver.enum_models()) == []
    solver.new([[1], [2], ([1, 2, 3], 1)])
    assert isinstance(solver.solver, solvers.Minicard) and solver.solve() is False
