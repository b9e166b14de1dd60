"""Notices that a library may have kept what it read from a file, and so will not read it again.

`fonts.load("a.ttf")` opens the file in a slot's first thread, and answers from a table in the next.
So after a thread has read files, the globals of its libraries are compared with how they were.
Most libraries also fill tables of their own at first, with types or patterns. For a file that the
thread named, a table therefore counts only if a new key in it names that file too.
"""

import functools
import gc
import os
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

_CACHE = type(functools.cache(bool))
_NEWEST = 64  # Keys that are looked at.


class Change(NamedTuple):
    keys: list[str] | None  # The texts in its new keys. None for a global that has been set.
    cache: Any  # If it is a `functools` cache, which is safe to empty.

    def may_hold(self, path: bytes, named: list[str]) -> bool:
        """Whether the change may keep that file. `named` are the texts that the thread had."""
        stem, suffix = os.path.splitext(name := os.fsdecode(os.path.basename(path)))
        if self.keys is None or not any((suffix or name) in each for each in named):
            return True
        folders = os.fsdecode(path).split("/")[:-1]
        lasts = {os.path.basename(each) for each in self.keys} - {""}
        return not lasts.isdisjoint([name, stem, *folders])


class LibraryState:
    """The tables and the empty globals of one library."""

    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._tables: list[Any] = []
        self._sizes: list[int] = []
        self._caches: dict[Any, int] = {}  # With their misses.
        self._empty: list[tuple[Any, str]] = []

    def add(self, module: types.ModuleType) -> None:
        """Starts to follow a module of the library, once it is imported."""
        if (name := vars(module).get("__name__")) in self._modules:
            return
        self._modules.add(str(name))
        namespaces: list[Any] = [vars(module)]
        for value in list(vars(module).values()):
            kind = value if issubclass(type(value), type) else type(value)
            if vars(kind).get("__module__") == name and type(value).__dictoffset__:
                namespaces.append(object.__getattribute__(value, "__dict__"))
        for namespace in namespaces:
            for key, value in list(namespace.items()):
                value = value.__func__ if type(value) in (staticmethod, classmethod) else value
                if str(key).startswith("__"):
                    continue
                if value is None:
                    self._empty.append((namespace, key))
                elif type(value) is _CACHE:
                    self._caches[value] = value.cache_info().misses
                elif issubclass(type(value), dict):
                    self._tables.append(value)
                    self._sizes.append(dict.__len__(value))

    def changes(self) -> Iterator[Change]:
        """Yields what has changed since the last call."""
        before, self._sizes = self._sizes, list(map(dict.__len__, self._tables))
        for table, old, new in zip(self._tables, before, self._sizes, strict=True):
            if new > old:
                yield Change(list(texts_in(list(dict.keys(table))[old:][-_NEWEST:])), None)
        for cache, misses in self._caches.items():
            if misses != (now := cache.cache_info().misses):
                self._caches[cache] = now
                held = [x for x in gc.get_referents(cache) if x is not vars(cache)]
                yield Change(list(texts_in(held, depth=3)), cache)
        if any(namespace.get(key) is not None for namespace, key in self._empty):
            self._empty = [(its, key) for its, key in self._empty if its.get(key) is None]
            yield Change(None, None)


def texts_in(values: Iterable[object], depth: int = 2) -> Iterator[str]:
    for value in values:
        is_text = type(value) in (str, bytes) and len(value) < 4096  # type: ignore[arg-type]
        if is_text or isinstance(value, PurePath):
            yield os.fsdecode(value)  # type: ignore[arg-type]
        elif depth and type(value) in (tuple, list, dict):
            yield from texts_in(list(value)[-_NEWEST:], depth - 1)  # type: ignore[call-overload]
