"""Makes a slot's modules hold what a thread's key says they hold, whenever that thread runs.

Threads of one job share the slot's modules, and may have been forked with different globals. So a
thread's globals are bound when it starts, noted when it blocks, and bound again when it resumes.
"""

import contextlib
import importlib
import logging
import os
import sys
import types
from typing import Any

from dots._code.importer import Importer
from dots._code.package import Package, Place
from dots._errors import DotsError
from dots._keys import origins
from dots._keys.origins import MISSING, Origin
from dots._keys.reach import Binding, Reach, same
from dots._values.pickling import unpack
from dots._values.store import Store
from dots._wire.messages import Call, Value

_CACHED = 64


class Loaded:
    def __init__(self, package: Package, roots: tuple[Any, ...], bindings: list[Binding]) -> None:
        self.place = package.place
        self.function = roots[0]
        self._names = [(vars(owner), owner, name) for owner, name, _ in bindings]
        self._values = [value for _, _, value in bindings]
        self._keys = {(id(owner), name) for owner, name, _ in bindings}
        self.bind(self._values)
        self.reach = Reach(roots)

    def snapshot(self) -> list[Any]:
        return [namespace.get(name, MISSING) for namespace, _, name in self._names]

    def bind(self, values: list[Any], beside: tuple["Loaded", ...] = ()) -> None:
        """Leaves alone the names that running threads use; `conflict` has found them equal."""
        for (namespace, owner, name), value in zip(self._names, values, strict=True):
            if namespace.get(name, MISSING) is value:
                continue
            if any((id(owner), name) in other._keys for other in beside):
                continue
            if value is MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, value)

    def conflict(self, values: list[Any], running: "Loaded") -> str | None:
        """A global that keeps a thread with these values from resuming beside a running one."""
        assigned = self.reach.assigned | running.reach.assigned
        for (namespace, owner, name), value in zip(self._names, values, strict=True):
            shared = (id(owner), name) in running._keys
            if shared and (name in assigned or not same(value, namespace.get(name, MISSING))):
                return name
        return None

    def refresh(self) -> bool:
        """Binds the globals as they were forked. False if a thread has changed one in place."""
        self.bind(self._values)
        if self.reach.watch.unchanged():
            return True
        before, self.reach = self.reach, Reach(self.reach.roots)
        return (before.code, before.data) == (self.reach.code, self.reach.data)


class Loader:
    def __init__(self, store: Store, worker_name: str) -> None:
        self._store = store
        self._worker = worker_name
        self._importer = Importer()
        self._loaded: dict[bytes, Loaded] = {}
        self._sources: Value | None = None
        self._own_path = list(sys.path)
        self._place: Place | None = None
        self._folder = ""

    def activate(self, call: Call) -> Loaded:
        loaded = self._loaded.pop(call.code_id, None)
        if loaded is not None:
            self.move_to(loaded.place)
        if loaded is None or not loaded.refresh():
            loaded = self._load(call)
        if len(self._loaded) >= _CACHED:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[call.code_id] = loaded
        return loaded

    def move_to(self, place: Place) -> None:
        if place == self._place and os.getcwd() == self._folder:
            return
        with contextlib.suppress(OSError):  # Another host may not have the folder.
            os.chdir(place.folder)
        self._place, self._folder = place, os.getcwd()
        sys.path[:] = dict.fromkeys([*place.path, *self._own_path])
        self._importer.optimize = place.optimize
        for name, level in place.log_levels.items():
            logging.getLogger(name).setLevel(level)

    def missing_module(self, error: ModuleNotFoundError) -> str:
        return (
            f"worker {self._worker} has no module named {error.name!r}; install its package "
            "there, or start the worker from the job's environment"
        )

    def _load(self, call: Call) -> Loaded:
        package: Package = unpack(call.code, self._store, again=True)
        self.move_to(package.place)
        if package.sources != self._sources:
            if self._importer.install(unpack(package.sources, self._store, again=True)):
                self._loaded.clear()
            self._sources = package.sources
        for name in package.submodules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        roots, bindings = unpack(package.contents, self._store, again=True)
        loaded = Loaded(package, roots, [_keep_if_same(binding) for binding in bindings])
        self._verify(call, package, loaded.reach)
        return loaded

    def _verify(self, call: Call, package: Package, reach: Reach) -> None:
        for name, keyed in package.definitions.items():
            if reach.definitions.get(name, keyed) != keyed:
                module, _, function = name.partition(":")
                raise DotsError(
                    f"worker {self._worker} refuses {call.function}: the source of {function} in "
                    f"module {module} differs from what the program imported; run the program "
                    "again, or reload that module"
                )
        for name, version in package.libraries.items():
            if version and (here := reach.libraries.get(name)) and here != version:
                raise DotsError(
                    f"worker {self._worker} has {here} but {call.function} is keyed with "
                    f"{version}; install the same version there"
                )


def _keep_if_same(binding: Binding) -> Binding:
    """An imported module keeps its own equal object, since its other code may compare by `is`."""
    owner, name, value = binding
    module = owner.__name__ if isinstance(owner, types.ModuleType) else owner.__module__
    present = vars(owner).get(name, MISSING)
    if origins.origin(module) is Origin.USER and same(present, value):
        return Binding(owner, name, present)
    return binding
