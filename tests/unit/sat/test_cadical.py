"""These fail if python-sat's internals change."""

import contextlib
import ctypes
import gc
import io
import os
import sys

import numpy as np
import pytest

from dots_sat._cadical import Cadical, _additions
from dots_sat._formula import Formula
from formulas import random_3sat, refutes, satisfies


def test_budgets_cores_and_models():
    with contextlib.closing(Cadical()) as solver:
        clauses = [*random_3sat(200, 800, seed=1), [-201, -202]]
        solver.add(clauses)
        assert solver.solve((), 1) is None
        solver.configure({"stabilize": 0, "seed": 3})
        assert solver.solve((203, 201, 202), 10**6) is False
        assert sorted(solver.core((203, 201, 202))) == [201, 202]
        assert solver.solve((201,), 10**6) is True
        assert satisfies(solver.model(), [*clauses, [201]])


def test_lemmas_taken_slice_by_slice_make_a_proof_and_leave_the_file_empty():
    clauses = [[literal * 150 for literal in clause] for clause in random_3sat(150, 700, seed=1)]
    lemmas, verdict, slices = [], None, 0
    with contextlib.closing(Cadical()) as solver:
        solver.add(clauses)
        while verdict is None:
            verdict, slices = solver.solve((), 200), slices + 1
            lemmas += Formula(0, solver.take_lemmas()).clauses()
            assert len(solver.take_lemmas()) == 0
    assert slices > 2 and refutes(lemmas, clauses)
    assert not refutes(lemmas[len(lemmas) // 2 :], clauses)


def test_binary_drat_is_decoded():
    steps = b"a\x02\x05\0" + b"d\x02\0" + b"a\x83\x80\x01\x61\xff\xff\xff\x0f\0" + b"a\0"
    data = np.frombuffer(steps, np.uint8)
    assert _additions(data, None).tolist() == [1, -2, 0, -8193, -48, -(2**24 - 1), 0, 0]
    assert _additions(data, 2).tolist() == [1, -2, 0, 0]


@pytest.mark.parametrize("closed", [True, False])
def test_lemmas_that_were_never_taken_reach_no_other_file(tmp_path, closed):
    descriptors = set(os.listdir("/proc/self/fd"))
    solver = Cadical()
    solver.add(random_3sat(200, 900, seed=1))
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

    before, solver = files(), Cadical()
    own = solver._proof
    solver.close()
    del solver
    assert sys.getrefcount(own) == 2 and files() <= before + 1
