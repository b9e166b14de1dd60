"""Packs a function with all that was keyed: its globals, and the source of the user's modules."""

import logging
import os
import pickle
import sys
import types
from typing import Any, NamedTuple

from dots._errors import DotsError
from dots._keys import origins, seeds, sources, stamps
from dots._keys.bindings import Binding
from dots._keys.data import ATOMS, digest, is_immutable, plain
from dots._keys.reach import Reach
from dots._values.pickling import Packed, Pickler
from dots._values.store import Store
from dots._wire.messages import Value

_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError)
_CACHED = 256
_COPIED_BYTES = 2**20  # Larger globals are shared among the blocked parents of a slot.
_INLINE_BYTES = 2048  # Code rides with every fork, so all but the smallest goes as a blob.


class Place(NamedTuple):
    """The program's surroundings. They travel with the code, but are in no key."""

    folder: str
    path: list[str]
    log_levels: dict[str, int]
    optimize: int
    recursion_limit: int
    script: str | None


class Package(NamedTuple):
    place: Place
    sources: Value  # A dict of `Source` by module name.
    contents: Value  # The roots, and the bindings.
    submodules: list[str]
    definitions: dict[str, bytes]
    libraries: dict[str, str | None]
    exclusive: bool  # The code changes globals in place, so live threads each need their own.


class Code(NamedTuple):
    id: bytes
    reach: Reach
    place: Place
    packed: Packed
    files: list[str]  # Those that it names.


class Packer:
    """Keeps recent packages, for as long as nothing that they reach has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._codes: dict[tuple[int, ...], Code] = {}
        self._sources: tuple[dict[str, sources.Source], Packed] | None = None
        self._module_names: tuple[int, list[str]] = (0, [])

    def code(self, roots: tuple[Any, ...], place: Place | None) -> Code:
        """A thread passes on its own place; the program gives None."""
        ids = tuple(map(id, roots))
        code = self._codes.get(ids)
        if (
            code is None
            or not (code.place == place if place else _still_at(code.place))
            or not code.reach.watch.unchanged()
        ):
            if len(self._codes) >= _CACHED:
                self._codes = dict(list(self._codes.items())[_CACHED // 2 :])
            code = self._codes[ids] = self._pack(Reach(roots), place or _here())
            if place is None:
                seeds.warn_of_pitfalls(code.reach)
        return code

    def _pack(self, reach: Reach, place: Place) -> Code:
        shipped = self._ship(reach.modules)
        bindings = [each for each in reach.bindings.values() if self._travels(each)]
        try:
            contents = Pickler(self._store, define=True).pack((reach.roots, bindings))
        except _UNPICKLABLE as error:
            name = getattr(reach.roots[0], "__qualname__", "the function")
            raise DotsError(
                f"cannot send {name}, or something that it uses, to a worker: {error}; create "
                "that object inside the thread, or keep it in dots.slot_cache()"
            ) from None
        package = Package(
            place,
            shipped.value,
            contents.value,
            sorted(reach.submodules),
            reach.definitions,
            reach.libraries,
            reach.size_bytes < _COPIED_BYTES and any(_is_mutated(each, reach) for each in bindings),
        )
        pickler = Pickler(self._store)
        pickler.referred += (*shipped.held, *contents.held)
        surroundings = plain((tuple(place), shipped.value.data, shipped.value.blobs))
        code_id = digest(reach.code, reach.data, surroundings)
        files = stamps.named_files([*(each.value for each in bindings), *reach.texts])
        return Code(code_id, reach, place, pickler.pack(package, _INLINE_BYTES), files)

    def _travels(self, binding: Binding) -> bool:
        try:
            if binding.optional and type(binding.value) not in ATOMS:
                Pickler(self._store, define=True).dump(binding)
        except _UNPICKLABLE:
            return False
        return True

    def _ship(self, reached: set[str]) -> Packed:
        """All of the user's modules that are imported or reached, since each may import others."""
        table = dict(sources.shipped)
        if not table:
            if self._module_names[0] != len(sys.modules):
                names = [name for name in list(sys.modules) if _is_users(name)]
                self._module_names = len(sys.modules), names
            known = self._sources[0] if self._sources else ()
            for name in sorted({*self._module_names[1], *reached, *known}):
                if (source := sources.source(name)) and not source.compiled:
                    table[name] = source
        if self._sources is None or self._sources[0] != table:
            self._sources = table, Pickler(self._store).pack(table, 64)
        return self._sources[1]


def _is_mutated(binding: Binding, reach: Reach) -> bool:
    value = binding.value
    data = not (callable(value) or isinstance(value, types.ModuleType) or value is origins.MISSING)
    return binding.name in reach.mutated and data and not is_immutable(value)


def _is_users(name: str) -> bool:
    spec: Any = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    named = getattr(spec, "name", None) == name != "__main__"
    return named and origins.spec_origin(spec) is origins.Origin.USER


def _here() -> Place:
    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: each.level for name, each in loggers if isinstance(each, logging.Logger)}
    levels = {"": logging.root.level} | {name: level for name, level in levels.items() if level}
    path, script = (
        [str(each) for each in sys.path],
        getattr(sys.modules["__main__"], "__file__", None),
    )
    return Place(os.getcwd(), path, levels, sys.flags.optimize, sys.getrecursionlimit(), script)


def _still_at(place: Place) -> bool:
    return (
        place.path == sys.path
        and place.log_levels[""] == logging.root.level
        and place.recursion_limit == sys.getrecursionlimit()
        and place.folder == os.getcwd()
    )
