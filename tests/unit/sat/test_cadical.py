"""These fail if python-sat's internals change."""

import contextlib
import ctypes
import gc
import io
import os
import sys

import numpy as np
import pytest

from dots_sat import _libraries
from dots_sat._cadical import ANY_LENGTH, Cadical, _additions
from dots_sat._cadical_direct import DirectCadical
from dots_sat._formula import Formula, flatten, shortest
from formulas import random_3sat, refutes, satisfies

hooked = pytest.mark.skipif(not _libraries.HOOKS, reason="the hooks are not built")
both = pytest.mark.parametrize("kind", [Cadical, pytest.param(DirectCadical, marks=hooked)])


@both
def test_budgets_cores_and_models(kind):
    with contextlib.closing(kind()) as solver:
        clauses = [*random_3sat(200, 800, seed=1), [-201, -202]]
        solver.add(flatten(clauses))
        assert solver.solve((), 1) is None
        solver.configure({"stabilize": 0, "seed": 3})
        assert solver.solve((203, 201, 202), 10**6) is False
        assert sorted(solver.core((203, 201, 202))) == [201, 202]
        assert solver.solve((201,), 10**6) is True
        assert satisfies(solver.model(), [*clauses, [201]])


@both
def test_a_search_of_hours_ends_when_its_time_is_up(kind):
    with contextlib.closing(kind()) as solver:
        solver.add(flatten(random_3sat(450, 2050, seed=2)))
        assert solver.solve((), seconds=0.01) is None
        assert solver.solve((1, -1)) is False


@both
def test_lemmas_taken_slice_by_slice_make_a_proof_and_are_taken_once(kind):
    clauses = [[literal * 150 for literal in clause] for clause in random_3sat(150, 700, seed=1)]
    lemmas, verdict, slices = [], None, 0
    with contextlib.closing(kind(ANY_LENGTH)) as solver:
        solver.add(flatten(clauses))
        while verdict is None:
            verdict, slices = solver.solve((), 200), slices + 1
            lemmas += Formula(0, solver.take_lemmas().added).clauses()
            assert len(solver.take_lemmas().added) == 0
    assert slices > 2 and refutes(lemmas, clauses)
    assert not refutes(lemmas[len(lemmas) // 2 :], clauses)


@hooked
def test_lemmas_come_with_no_file():
    descriptors = set(os.listdir("/proc/self/fd"))
    with contextlib.closing(DirectCadical(6)) as solver:
        solver.add(flatten(random_3sat(100, 450, seed=1)))
        solver.solve(())
        assert {len(x) for x in Formula(0, solver.take_lemmas().added).clauses()} == set(range(7))
        assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_the_shortest_and_latest_clauses_get_the_room():
    clauses = flatten([[1, 2], [3, 4, 5], [6], [7, 8], [9, 9, 9, 9]])
    assert shortest(clauses, 3, 100).tolist() == [1, 2, 0, 3, 4, 5, 0, 6, 0, 7, 8, 0]
    assert shortest(clauses, 3, 7).tolist() == [6, 0, 7, 8, 0]


def test_binary_drat_is_decoded():
    steps = b"a\x02\x05\0" + b"d\x02\0" + b"a\x83\x80\x01\x61\xff\xff\xff\x0f\0" + b"a\0"
    data = np.frombuffer(steps, np.uint8)
    assert _additions(data, 99).tolist() == [1, -2, 0, -8193, -48, -(2**24 - 1), 0, 0]
    assert _additions(data, 2).tolist() == [1, -2, 0, 0]


@pytest.mark.parametrize("closed", [True, False])
def test_lemmas_that_were_never_taken_reach_no_other_file(tmp_path, closed):
    descriptors = set(os.listdir("/proc/self/fd"))
    solver = Cadical(ANY_LENGTH)
    solver.add(flatten(random_3sat(200, 900, seed=1)))
    assert solver.solve((), 20) is None
    if closed:
        solver.close()
    del solver
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    with open(tmp_path / "first", "wb"), open(tmp_path / "second", "wb"):
        ctypes.CDLL(None).fflush(None)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"", b""]


def test_closing_frees_what_python_sat_holds_and_nothing_else():
    def files():
        return sum(type(each) is io.FileIO for each in gc.get_objects())

    before, solver = files(), Cadical(ANY_LENGTH)
    own = solver._proof
    solver.close()
    del solver
    assert sys.getrefcount(own) == 2 and files() <= before + 1
