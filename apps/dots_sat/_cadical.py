"""CaDiCaL and MiniSat through python-sat's extension module, on any system.

python-sat cannot export learned clauses, but it can write a binary DRAT proof, which lists them.
Its classes jump out of the solver on Ctrl-C, leaving it broken, so those are bypassed.
"""

import ctypes
import io
import math
import os
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pysolvers

from dots_sat._formula import Formula, Literals, flatten

ANY_LENGTH = ANY_CONFLICTS = 2**31 - 1
_NO_SIGNAL_HANDLER = 0
_STEP_CONFLICTS = 3000  # Between two looks at the clock.
address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Lemmas(NamedTuple):
    added: Literals
    deleted: Literals  # Only lemmas of its own that it will never need again.


class Cadical:
    def __init__(self, longest_lemma: int = 0) -> None:
        """It keeps lemmas to be taken, at least those of up to that many literals."""
        self._solver, self._longest = pysolvers.cadical195_new(), longest_lemma
        self.close = self._connect()
        self.close.atexit = False

    def configure(self, options: Mapping[str, int]) -> None:
        for name, value in options.items():
            pysolvers.cadical195_set(self._solver, name, value)

    def add(self, clauses: Literals) -> None:
        for clause in Formula(0, clauses).clauses():
            self.add_clause(clause)

    def add_clause(self, clause: Sequence[int]) -> None:
        pysolvers.cadical195_add_cl(self._solver, clause)

    def solve(
        self, assumptions: Sequence[int], conflicts: int = ANY_CONFLICTS, seconds: float = math.inf
    ) -> bool | None:
        """None if either budget ran out."""
        deadline = time.monotonic() + seconds
        for left in range(conflicts, 0, -_STEP_CONFLICTS):
            pysolvers.cadical195_cbudget(self._solver, min(left, _STEP_CONFLICTS))
            status = pysolvers.cadical195_solve_lim(self._solver, assumptions, _NO_SIGNAL_HANDLER)
            if status:
                return bool(status > 0)
            if time.monotonic() >= deadline:
                break
        return None

    def model(self) -> list[int]:
        return pysolvers.cadical195_model(self._solver) or []

    def core(self, assumptions: Sequence[int]) -> list[int]:
        """The assumptions that the last, unsatisfiable call needed."""
        return pysolvers.cadical195_core(self._solver, list(assumptions)) or []

    def take_lemmas(self) -> Lemmas:
        """Those since the last call. This empties the file, whose deletions are of no safe use."""
        pysolvers.flushpr(self._stream)
        self._proof.seek(0)
        data = np.frombuffer(self._proof.readall(), np.uint8)
        self._proof.truncate(0)
        self._proof.seek(0)
        return Lemmas(_additions(data, 5 * self._longest), flatten([]))

    def _connect(self) -> "weakref.finalize[..., Cadical]":
        """Returns what frees the solver."""
        if not self._longest:
            return weakref.finalize(self, _free, self._solver, None)
        self._proof = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # python-sat opens a C stream on the descriptor, and never closes it. So the stream gets
        # a descriptor of its own, which stays open for as long as the stream does.
        with open(os.dup(self._proof.fileno()), "wb", buffering=0, closefd=False) as its_own:
            self._stream = pysolvers.cadical195_tracepr(self._solver, its_own)
        return weakref.finalize(self, _free, self._solver, (self._stream, its_own, self._proof))


class Propagator:
    """Unit propagation alone, which MiniSat does without changing the formula."""

    def __init__(self) -> None:
        self._solver = pysolvers.minisat22_new()

    def close(self) -> None:
        pysolvers.minisat22_del(self._solver)

    def add_clause(self, clause: Sequence[int]) -> None:
        pysolvers.minisat22_add_cl(self._solver, clause)

    def propagate(self, assumptions: list[int]) -> tuple[bool, list[int]]:
        """Whether there is no conflict, and what is implied."""
        consistent, implied = pysolvers.minisat22_propagate(
            self._solver, assumptions, 0, _NO_SIGNAL_HANDLER
        )
        return bool(consistent), implied or []


def _free(solver: object, tracing: tuple[object, io.FileIO, io.FileIO] | None) -> None:
    """python-sat drops a reference to the file that it is given, having kept one to `its_own`."""
    pysolvers.cadical195_del(solver, tracing[1] if tracing else None)
    if tracing:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fclose(
            ctypes.c_void_p(address_in(tracing[0], None))
        )
        tracing[2].close()


def _additions(data: np.typing.NDArray[np.uint8], longest_bytes: int) -> Literals:
    """A step is `a` or `d`, then 2 * variable + sign for each literal in 7-bit groups, then 0."""
    ends = np.flatnonzero(data == 0)
    lengths = np.diff(ends, prepend=-1) - 1
    starts = ends - lengths
    kept = (data[starts] == ord("a")) & (lengths <= longest_bytes + 1)
    starts, lengths = starts[kept] + 1, lengths[kept]
    if not len(starts):
        return np.zeros(0, np.int32)
    offsets = np.cumsum(lengths) - lengths
    groups = data[np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)].astype(np.int32)
    lasts = np.flatnonzero(groups < 128)
    sizes = np.diff(lasts, prepend=-1)
    numbers = groups[lasts]
    for back in range(1, int(sizes.max())):
        longer = sizes > back
        numbers[longer] = numbers[longer] << 7 | groups[lasts[longer] - back] & 127
    literals: Literals = np.where(numbers & 1, -(numbers >> 1), numbers >> 1)
    return literals
