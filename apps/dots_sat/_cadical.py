"""CaDiCaL and MiniSat from python-sat. All use of its internals is in this file.

python-sat cannot export learned clauses, but it can write a binary DRAT proof, which lists them.
Its own methods also jump out of the solver on Ctrl-C, leaving it broken, so those are bypassed.
"""

import ctypes
import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pysolvers

from dots_sat._formula import Literals

_NO_SIGNAL_HANDLER = 0
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Cadical:
    def __init__(self, *, with_lemmas: bool = True) -> None:
        self._solver = pysolvers.cadical195_new()
        if with_lemmas:
            self._proof = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            # python-sat opens a C stream on the descriptor, and never closes it. So the stream gets
            # a descriptor of its own, which stays open for as long as the stream does.
            with open(os.dup(self._proof.fileno()), "wb", buffering=0, closefd=False) as its_own:
                self._stream = pysolvers.cadical195_tracepr(self._solver, its_own)
        tracing = (self._stream, its_own, self._proof) if with_lemmas else None
        self.close = weakref.finalize(self, _free, self._solver, tracing)
        self.close.atexit = False

    def configure(self, options: Mapping[str, int]) -> None:
        for name, value in options.items():
            pysolvers.cadical195_set(self._solver, name, value)

    def add(self, clauses: Iterable[Sequence[int]]) -> None:
        solver, add = self._solver, pysolvers.cadical195_add_cl
        for clause in clauses:
            add(solver, clause)

    def solve(self, assumptions: Sequence[int], conflicts: int) -> bool | None:
        """None if the budget ran out. It holds the GIL throughout."""
        pysolvers.cadical195_cbudget(self._solver, conflicts)
        status = pysolvers.cadical195_solve_lim(self._solver, assumptions, _NO_SIGNAL_HANDLER)
        return None if status == 0 else bool(status > 0)

    def model(self) -> list[int]:
        return pysolvers.cadical195_model(self._solver) or []

    def core(self, assumptions: Sequence[int]) -> list[int]:
        """The assumptions that the last, unsatisfiable call needed."""
        return pysolvers.cadical195_core(self._solver, list(assumptions)) or []

    def take_lemmas(self, longest_bytes: int | None = None) -> Literals:
        """The clauses derived since the last call, each ending with 0. This empties the file."""
        pysolvers.flushpr(self._stream)
        descriptor = self._proof.fileno()
        self._proof.seek(0)
        data = np.frombuffer(self._proof.readall(), np.uint8)
        os.ftruncate(descriptor, 0)
        self._proof.seek(0)
        return _additions(data, longest_bytes)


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
        ctypes.CDLL(None).fclose(ctypes.c_void_p(_address(tracing[0], None)))
        tracing[2].close()


def _additions(data: np.typing.NDArray[np.uint8], longest_bytes: int | None) -> Literals:
    """A step is `a` or `d`, then 2 * variable + sign for each literal in 7-bit groups, then 0."""
    ends = np.flatnonzero(data == 0)
    lengths = np.diff(ends, prepend=-1) - 1
    starts = ends - lengths
    kept = data[starts] == ord("a")
    if longest_bytes is not None:
        kept &= lengths <= longest_bytes + 1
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
