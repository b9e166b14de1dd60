"""Tells whether anything has changed within the values that a cache holds.

A cached object may read a file long after it was made, as a template engine does. Nothing announces
that, so this notes every object that the values lead to, and later compares them by identity.
"""

import gc
import types
from operator import is_

from dots._footprints import caches
from dots._keys.data import ATOMS, CODE

_MOST_OBJECTS, _MOST_HOLDERS = 200_000, 10_000  # Past either, it always counts as changed.
_NOT_DATA = (*CODE, types.BuiltinFunctionType, types.FrameType)
_OF_THE_PROCESS = ("asyncio", "_asyncio", "logging", "threading", "concurrent", "dots")


class Contents:
    def __init__(self) -> None:
        self._found: list[tuple[object, list[object]]] = []  # For each value that can change.
        self._objects = self._holders = 0

    def __bool__(self) -> bool:
        """Whether it has anything but clients and plain constants."""
        return bool(self._found or self._is_too_large())

    def add(self, value: object) -> None:
        if _holds_data(value) or type(value) is types.FunctionType:
            self._found.append((value, self._walk(value)))
        if self._is_too_large():
            self._found.clear()

    def has_changed(self) -> bool:
        """Since it was last asked."""
        if self._is_too_large():
            return True
        before, self._found, self._objects, self._holders = self._found, [], 0, 0
        for value, _ in before:
            self.add(value)
        return self._is_too_large() or any(
            len(old) != len(new) or not all(map(is_, old, new))
            for (_, old), (_, new) in zip(before, self._found, strict=True)
        )

    def _is_too_large(self) -> bool:
        return self._objects > _MOST_OBJECTS or self._holders > _MOST_HOLDERS

    def _walk(self, value: object) -> list[object]:
        found: list[object] = []
        level, seen = [value], set[int]()
        while level and not self._is_too_large():
            new = {id(each): each for each in level if id(each) not in seen}
            seen.update(new)
            cells = [x.__closure__ for x in new.values() if type(x) is types.FunctionType]
            within = gc.get_referents(*filter(_holds_data, new.values()), *cells)
            self._objects, self._holders = self._objects + len(within), self._holders + len(level)
            level = [x for x in within if type(x) not in ATOMS and not caches.is_client(x)]
            found += [each for each in within if type(each) in ATOMS] + level
        return found


def _holds_data(value: object) -> bool:
    kind = type(value)
    if kind in ATOMS or issubclass(kind, _NOT_DATA) or caches.is_client(value):
        return False
    return str(kind.__module__).partition(".")[0] not in _OF_THE_PROCESS
