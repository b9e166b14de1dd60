"""Loads code packages in a slot, and checks that what it loaded is what was keyed."""

import contextlib
import importlib
import logging
import os
import sys
import weakref
from typing import Any

from dots._code.importer import Importer
from dots._code.loaded import Loaded
from dots._code.package import Package, Place
from dots._errors import DotsError
from dots._keys import origins
from dots._keys.bindings import Binding
from dots._keys.origins import Origin
from dots._keys.reach import Reach, same
from dots._values.pickling import unpack
from dots._values.store import Store
from dots._wire.messages import Call, Value

_CACHED = 64


class Loader:
    def __init__(self, store: Store, worker_name: str) -> None:
        self._store = store
        self._worker = worker_name
        self._importer = Importer()
        self._loaded: dict[bytes, list[Loaded]] = {}
        self._imported: dict[tuple[int, str | int], Binding] = {}  # As before any fork's values.
        # What each `lru_cache` was filled from. It is emptied when those globals change.
        self._cache_inputs: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
        self._sources: Value | None = None
        self._own_path = list(sys.path)
        self._place: Place | None = None
        self._folder = ""

    def activate(self, call: Call) -> Loaded:
        copies = self._loaded.pop(call.code_id, [])
        if len(self._loaded) >= _CACHED:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[call.code_id] = copies
        loaded = next((each for each in copies if not (each.users and each.exclusive)), None)
        if loaded is not None and not loaded.refresh():
            copies.remove(loaded)
            loaded = None
        if loaded is None:
            copies.append(loaded := self._load(call))
        self.enter(loaded)
        return loaded

    def enter(self, loaded: Loaded) -> None:
        """Call once the thread's globals are bound, whether it starts or resumes."""
        self._move_to(loaded.place)
        for cache, inputs in loaded.caches:
            if self._cache_inputs.setdefault(cache, inputs) != inputs:
                self._cache_inputs[cache] = inputs
                cache.cache_clear()

    def _move_to(self, place: Place) -> None:
        if (place is self._place or place == self._place) and os.getcwd() == self._folder:
            return
        with contextlib.suppress(OSError):  # Another host may not have the folder.
            os.chdir(place.folder)
        self._place, self._folder = place, os.getcwd()
        sys.path[:] = dict.fromkeys([*place.path, *self._own_path])
        self._importer.optimize = place.optimize
        sys.setrecursionlimit(place.recursion_limit)
        if place.script:  # For `multiprocessing` to find it.
            sys.modules["__main__"].__file__ = place.script
        for name, level in place.log_levels.items():
            logging.getLogger(name).setLevel(level)

    def missing_module(self, error: ModuleNotFoundError) -> str:
        return (
            f"worker {self._worker} has no module named {error.name!r}; install its package "
            "there, or start the worker from the job's environment"
        )

    def _load(self, call: Call) -> Loaded:
        package: Package = unpack(call.code, self._store, again=True)
        self._move_to(package.place)
        if package.sources != self._sources:
            if self._importer.install(unpack(package.sources, self._store, again=True)):
                self._loaded.clear()
                self._imported.clear()
            self._sources = package.sources
        for name in package.submodules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        for binding in self._imported.values():  # Names in the pickle mean what the source says.
            if binding.present() is not binding.value:
                binding.assign(binding.value)
        roots, bindings = unpack(package.contents, self._store, again=True)
        loaded = Loaded(
            package.place,
            roots,
            self._prefer_imported(bindings, package.exclusive),
            package.exclusive,
        )
        self._verify(call, package, loaded.reach)
        return loaded

    def _prefer_imported(self, bindings: list[Binding], exclusive: bool) -> list[Binding]:
        """If the program has changed nothing, modules keep their own objects, and so their `is`."""
        own = {
            each.place(): self._imported.setdefault(
                each.place(), each._replace(value=each.present())
            )
            for each in bindings
            if origins.origin(each.module()) is Origin.USER
        }
        if exclusive or not all(
            same(own[b.place()].value, b.value) for b in bindings if b.place() in own
        ):
            return bindings
        return [own.get(each.place(), each) for each in bindings]

    def _verify(self, call: Call, package: Package, reach: Reach) -> None:
        for name, keyed in package.definitions.items():
            if reach.definitions.get(name, keyed) == keyed:
                continue
            module, _, thing = name.partition(":")
            if name.endswith("="):
                raise DotsError(
                    f"worker {self._worker} refuses {call.function}: {thing[:-1]} in module "
                    f"{module} has been changed since its import, and cannot be sent because part "
                    "of it cannot be pickled; keep that part elsewhere, such as dots.slot_cache()"
                )
            raise DotsError(
                f"worker {self._worker} refuses {call.function}: the source of {thing} in module "
                f"{module} differs from what the program imported; run the program again, or "
                "reload that module"
            )
        for name, version in package.libraries.items():
            if version and (here := reach.libraries.get(name)) and here != version:
                raise DotsError(
                    f"worker {self._worker} has {here} but {call.function} is keyed with "
                    f"{version}; install the same version there"
                )
