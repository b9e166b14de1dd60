"""CaDiCaL through its own C++ methods, where the hooks are built; see hooks/tracer.c.

It then loads ten times as fast, releases the GIL, stops on time, and hands over lemmas in memory.
"""

import array
import ctypes
import functools
import math
import time
import weakref
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
import pysolvers

from dots_sat import _libraries
from dots_sat._cadical import ANY_CONFLICTS, ANY_LENGTH, Cadical, Lemmas, address_in
from dots_sat._formula import Literals

_VERDICTS = {10: True, 20: False}


class _Clauses(ctypes.Structure):
    _fields_ = (("literals", c_void_p), ("size", c_size_t), ("room", c_size_t))


class _Tracer(ctypes.Structure):
    _fields_ = (
        *(("methods", c_void_p), ("longest", c_size_t), ("with_deleted", c_size_t)),
        *(("failed", c_size_t), ("added", _Clauses), ("deleted", _Clauses)),
    )


class _Terminator(ctypes.Structure):
    _fields_ = (("methods", c_void_p), ("deadline", ctypes.c_double))


def new_cadical(longest_lemma: int = 0) -> Cadical:
    return (DirectCadical if _libraries.HOOKS else Cadical)(longest_lemma)


class DirectCadical(Cadical):
    def add(self, clauses: Literals) -> None:
        clauses = np.ascontiguousarray(clauses, np.int32)
        self._call_for_each("3addEi", clauses.ctypes.data, len(clauses))

    def solve(
        self, assumptions: Sequence[int], conflicts: int = ANY_CONFLICTS, seconds: float = math.inf
    ) -> bool | None:
        _method("17reset_assumptionsEv")(self._this)  # Ctrl-C may have left those of another call.
        assumed = array.array("i", assumptions)
        self._call_for_each("6assumeEi", *assumed.buffer_info())
        if conflicts != ANY_CONFLICTS:
            _method("5limitEPKci")(self._this, b"conflicts", conflicts)
        self._terminator.deadline = time.monotonic() + seconds
        return _VERDICTS.get(_method("5solveEv")(self._this))

    def take_lemmas(self) -> Lemmas:
        if self._tracer.failed:
            raise MemoryError("there was no room for a solver's lemmas")
        return Lemmas(_take(self._tracer.added), _take(self._tracer.deleted))

    def _connect(self) -> "weakref.finalize[..., Cadical]":
        self._this = c_void_p(address_in(self._solver, None))
        self._terminator = _Terminator(_table("terminator"), math.inf)
        _method("18connect_terminatorEPNS_10TerminatorE")(self._this, byref(self._terminator))
        self._tracer = _Tracer(_table("tracer"), self._longest, self._longest == ANY_LENGTH)
        if self._longest:
            _method("20connect_proof_tracerEPNS_6TracerEb")(self._this, byref(self._tracer), False)
        return weakref.finalize(self, _free, self._solver, self._terminator, self._tracer)

    def _call_for_each(self, method: str, address: int, count: int) -> None:
        each = _library(_libraries.HOOKS).dots_each
        each(_method(method), self._this, c_void_p(address), c_size_t(count))


def _free(solver: object, *_kept_until_now: object) -> None:
    pysolvers.cadical195_del(solver, None)


def _take(clauses: _Clauses) -> Literals:
    size, clauses.size = clauses.size, 0
    return np.frombuffer(ctypes.string_at(clauses.literals, 4 * size) if size else b"", np.int32)


_library = functools.cache(ctypes.CDLL)


@functools.cache
def _method(mangled: str) -> Any:
    return _library(_libraries.SOLVERS)[f"_ZN10CaDiCaL1956Solver{mangled}"]


def _table(name: str) -> int:
    return ctypes.addressof(c_void_p.in_dll(_library(_libraries.HOOKS), f"dots_{name}_methods"))
