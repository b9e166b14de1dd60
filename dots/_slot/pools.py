"""Sizes the thread pools of libraries to a slot's cores, by variables that they read at import."""

import os

from dots._os.variables import Changes

_OWN = "OMP_NUM_THREADS"  # A user who sets this means all of them. Arrow reads it too.
_NAMES = (
    *(f"{each}_NUM_THREADS" for each in "OMP OPENBLAS MKL BLIS NUMEXPR NUMBA RAYON".split()),
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_ours: list[bytes] = []


def limit(cores: int) -> None:
    """Call before the user's code is imported. What the user has set stays."""
    size = _first_level(os.environ.get(_OWN, "")) or str(cores)
    for name in _NAMES:
        if name not in os.environ:
            os.environ[name] = size
            _ours.append(name.encode())


def following(changes: Changes) -> Changes:
    """Adds to a fork's changes of the environment those that its `OMP_NUM_THREADS` implies."""
    size = _first_level(os.fsdecode(dict(changes).get(_OWN.encode()) or b""))
    return (*((name, size.encode()) for name in _ours), *changes) if size else changes


def _first_level(text: str) -> str:
    first = text.partition(",")[0].strip()
    return first if first.isdecimal() and int(first) else ""
