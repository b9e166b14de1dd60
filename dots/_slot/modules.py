"""Tells what is read on behalf of a module, and so builds the graph of module_graph.py.

While an OS thread imports, its events are flagged, and go to the module in place of the running
threads. So do those that outlast a thread in other ways: a library's reading of a variable, the
loading of a shared library, and a file that a library has kept.
"""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any, Protocol

from dots._code.loaded import LoadedCode
from dots._footprints import caches, harmless, hooks
from dots._footprints import events as e
from dots._footprints.events import Event
from dots._footprints.library_caches import LibraryState, texts_in
from dots._footprints.watcher import FootprintWatcher
from dots._keys import installs, origins, sources
from dots._os.files import slashed
from dots._os.variables import Environment
from dots._protocol import messages as m
from dots._random import streams
from dots._slot.module_graph import EVERYONE, LOADING, Code, ModuleGraph

_KEPT = "kept"  # With a library and a cache of its own, the node for the files in that.
_CACHED = 256
_PLATFORM = re.compile(
    rb"(/usr|%s)?/lib(64)?/" % re.escape(os.fsencode(os.path.realpath(sys.base_prefix)))
).match


class Reader(Protocol):
    def files_read(self) -> list[Event]: ...

    def values(self) -> list[object]: ...


class Modules:
    def __init__(
        self,
        lock: threading.RLock,
        running: Callable[[], list[Code]],
        calling: Callable[[], list[Code]],
    ) -> None:
        """`calling` gives those of the `running` threads that this OS thread may be working for."""
        self.watcher = FootprintWatcher(lock, self._take)
        self._lock, self._running, self._calling = lock, running, calling
        self._graph = ModuleGraph(self.watcher)
        self._importing: dict[int, list[str]] = {}  # By OS thread, with the innermost last.
        self._states: dict[str, LibraryState] = {}
        self._imported: dict[str, list[str]] = {}  # Each library's modules that those yet lack.
        self._codes: dict[bytes, Code] = {}
        hooks.watch_imports(self._import, self._found)
        hooks.watch_versions(self._add_package)

    def code_of(self, code_id: bytes, loaded: LoadedCode) -> Code:
        if (code := self._codes.get(code_id)) is None:
            named = loaded.reach.libraries
            with e.muted():
                libraries = {each for top in named for each in installs.install_of(top).uses}
            parts = [name.split(".") for name in loaded.modules]
            modules = {".".join(each[: end + 1]) for each in parts for end in range(len(each))}
            if len(self._codes) >= _CACHED:
                self._codes.clear()
            code = Code(code_id, frozenset(libraries | modules), frozenset(named))
            self._codes[code_id] = code
        return code

    def reset(self) -> None:
        """Call as a thread begins. A cancel may have cut one of the observer's own steps short."""
        self.watcher.observer.set_manner(0, 0)
        if self._importing:
            with self._lock:
                self._importing.pop(threading.get_ident(), None)

    def footprint(self, code: Code, template: m.Template, environment: Environment) -> m.Footprint:
        if (found := self._graph.footprints.get(which := (code.id, template.variables))) is None:
            with self._lock, e.muted():
                if len(self._graph.footprints) >= _CACHED:
                    self._graph.footprints.clear()
                found = self._graph.footprints[which] = self._graph.gather(code, environment)
        return found

    def may_read_unseen(self, code: Code) -> bool:
        """Whether the code has libraries that an observer in Python alone knows nothing of."""
        unknown = code.libraries - sys.stdlib_module_names - origins.OURS
        return not all(map(harmless.reads_nothing, unknown)) or "ctypes" in code.libraries

    def note_caches(self, code: Code, readers: Iterable[Reader]) -> None:
        """Call under the lock, with the threads whose files its libraries may have kept."""
        seen: list[tuple[list[Event], list[str]]] | None = None
        for library in [x for x in self._states if x in code.covered]:
            for change in self._states[library].changes():
                if seen is None:
                    seen = [(x.files_read(), list(texts_in(x.values(), depth=3))) for x in readers]
                for reads, named in seen:
                    for event in (each for each in reads if change.may_hold(each.path, named)):
                        self._keep_file(library, event, change.cache)

    def has_unknown_libraries(self, code: Code) -> bool:
        return bool(self._states) and not code.covered.isdisjoint(self._states)

    def _keep_file(self, library: str, event: Event, cache: Any) -> None:
        """Each later thread would rest on the files of all before it, so there is a limit."""
        name = _KEPT, library, cache
        self._graph.add_edge(library, name)
        (node := self._graph.nodes[name]).is_library = True
        if node.trail is None or len(node.trail.files_read()) < caches.FILLS:
            self._graph.see(name, event)
        elif cache is None:
            self._graph.see(
                name, Event(e.UNSEEN, b"which of its many files %s uses" % library.encode())
            )
        else:
            cache.cache_clear()
            self._graph.remove(name)

    @contextlib.contextmanager
    def _import(self, module: str) -> Iterator[None]:
        watcher, name = self.watcher, _node_of(module)
        stack = self._importing.get(threading.get_ident(), [])
        if watcher.is_detached or name in ("__main__", *stack[-1:]):
            yield
        elif self._is_muted() and _is_built_in(name):
            with self._loading_libraries(muted=True):
                yield
        elif module in sys.modules:
            yield
            self._link(name, outermost=not stack)
        else:
            apart = not (stack or _is_built_in(name) or self._is_muted())
            with (
                streams.active().importing() if apart else contextlib.nullcontext(),
                self._loading_libraries(muted=False),
                self._on_behalf_of(name),
            ):
                yield
            self._link(name, outermost=not stack)

    @contextlib.contextmanager
    def _loading_libraries(self, *, muted: bool) -> Iterator[None]:
        see_libraries = self.watcher.observer.see_libraries
        with e.manner(0, e.MUTED):
            see_libraries()
        try:
            yield
        finally:
            see_libraries() if muted else None

    @contextlib.contextmanager
    def _on_behalf_of(self, name: str) -> Iterator[None]:
        watcher, own = self.watcher, threading.get_ident()
        with self._lock:
            watcher.drain()
            self._importing.setdefault(own, []).append(name)
        with e.manner(e.IMPORTING, e.MUTED | e.QUESTIONS | e.GLANCE):
            try:
                yield
            finally:
                watcher.observer.see_libraries()
                with self._lock:
                    watcher.drain()
                    self._importing[own].pop()
                    if not self._importing[own]:
                        del self._importing[own]
                    self._note_state(name)

    def _note_state(self, name: str) -> None:
        for module in self._imported.pop(name, ()):
            if isinstance(found := sys.modules.get(module), ModuleType):
                with contextlib.suppress(Exception):  # A lazy object may refuse to be looked at.
                    self._states.setdefault(name, LibraryState()).add(found)

    def _found(self, spec: ModuleSpec) -> None:
        name, stack = _node_of(spec.name), self._importing.get(threading.get_ident())
        if self.watcher.is_detached or not stack:
            return
        with self._lock, e.muted():
            node, built_in = self._graph.nodes[name], _is_built_in(name)
            node.is_library = built_in or origins.spec_origin(spec) is origins.CodeOrigin.LIBRARY
            if not (built_in or node.is_library) and spec.origin and name not in sources.shipped:
                # Each file of a package that the program has not sent.
                self._graph.see(name, e.reading(spec.origin))
            elif not built_in and not (node.origin and node.origin.origin):
                node.origin = spec
            if node.is_library and not (built_in or harmless.keeps_no_files(name)):
                self._imported.setdefault(name, []).append(spec.name)
            is_native = isinstance(spec.loader, ExtensionFileLoader) and not built_in
            if is_native and not (
                self.watcher.observer.native or harmless.reads_nothing(spec.name)
            ):
                node.reads_unseen = True
                # pandas imports pyarrow, but reads with it only through modules that it adds later.
                if name == stack[0] or not harmless.reads_nothing(stack[0]):
                    self._graph.see(name, Event(e.UNSEEN, b"what %s reads" % name.encode()))
            self._graph.footprints.clear()

    def _link(self, name: str, *, outermost: bool) -> None:
        frame = sys._getframe()
        while frame.f_back and _is_machinery(frame.f_globals.get("__name__")):
            frame = frame.f_back
        importer = _node_of(str(frame.f_globals.get("__name__")))
        with self._lock:
            if importer not in (name, "__main__", "dots") and (
                _is_built_in(name) or not _is_built_in(importer)
            ):
                self._graph.add_edge(importer, name)
            for code_id in self.watcher.being_filled() if outermost else ():
                self._graph.add_edge((LOADING, code_id), name)
            for code in self._calling() if outermost and not self._is_muted() else ():
                if name not in code.covered:
                    is_users = self._graph.is_users(name)
                    self._graph.add_edge(
                        EVERYONE if is_users and name not in sources.shipped else code.id, name
                    )

    def _is_muted(self) -> bool:
        return bool(self.watcher.observer.set_manner(-1, 0) & e.MUTED)

    def _take(self, event: Event) -> bool:
        """Returns whether the event is some module's, and so not a thread's own."""
        op, flags = event.op, event.flags
        importing = [x[-1] for x in self._importing.values()] if flags & e.IMPORTING else []
        if op < e.TARGET and not flags & e.FOREIGN and b"-packages" in event.path:
            if self._is_installed(event, importing):
                return True
        elif op == e.VARIABLE:
            reader, _, event.path = event.path.rpartition(b"=")
            if not importing:
                self._keep_variable(reader.decode(), event)
                return True
        for name in importing:
            if not (self._graph.nodes[name].is_library and _is_set_up(event, name)):
                self._graph.see(name, event)
        if not importing and op == e.LOAD:
            self._graph.see(EVERYONE, event)
        elif not importing and flags & e.STAYS:
            for user in self._users():
                self._graph.see(user, event)
        return bool(importing or op == e.LOAD or flags & e.STAYS)

    def _keep_variable(self, reader: str, event: Event) -> None:
        """A library may read a variable once, and keep it."""
        for name in [EVERYONE] if event.path == b"TZ" else [reader] if reader else self._users():
            self._graph.see(name, event)
        for code in self._running() if reader else ():
            self._graph.add_edge(code.id, reader)
            self._graph.nodes[reader].is_library = True

    def _users(self) -> set[Hashable]:
        """Whoever may have called native code just now."""
        codes = self._running()
        libraries = {name for code in codes for name in code.libraries if not _is_built_in(name)}
        return {*libraries, *(code.id for code in codes)}

    def _is_installed(self, event: Event, importing: list[str]) -> bool:
        """Whether the path came with a package, whose version then stands for it."""
        if (found := harmless.installed(event.path)) is None:
            return event.path.endswith((b"/site-packages", b"/dist-packages"))
        root, top = os.fsdecode(found[1]), os.fsdecode(found[2])
        if importing or event.op == e.LOAD or top.endswith((".dist-info", ".egg-info")):
            return True
        packages = origins.distributions_of(top := top.partition(".")[0], root)
        record = packages and e.status_of(os.fsencode(f"{root}/{packages[0]}"))
        if not (record and event.status and event.op not in e.CHANGES):
            return False
        if event.status[3] > record[3] and not os.path.isdir(event.path):  # A download, say.
            return False
        for package in packages if any(top not in x.covered for x in self._running()) else ():
            self._add_package(package)
        return True

    def _add_package(self, folder: str) -> None:
        if self.watcher.is_detached or not folder.endswith(".dist-info"):
            return
        with self._lock:
            importing: list[Hashable] = [*self._importing.get(threading.get_ident(), [])[-1:]]
            for name in importing or [x.id for x in self._running()]:
                self._graph.add_package(name, folder)


def _is_set_up(event: Event, library: str) -> bool:
    """Whether a library's import only loads the system's own, or looks for plug-ins or cores."""
    if event.flags & e.FOREIGN or event.op in (e.INHERIT, e.UNSEEN):
        return bool(harmless.reads_nothing(library))
    if event.op == e.LOAD:
        return bool(_PLATFORM(os.path.realpath(event.path)))
    return event.op < e.TARGET and os.fsdecode(event.path) in map(slashed, map(str, sys.path))


def _node_of(module: str) -> str:
    return module if module in sources.shipped else module.partition(".")[0]


def _is_built_in(name: str) -> bool:
    """Whether it comes with Python or with DOTS."""
    is_known = name in sys.stdlib_module_names or name in origins.OURS
    return (is_known or name.startswith("_sysconfigdata")) and name not in sources.shipped


def _is_machinery(module: object) -> bool:
    return str(module).startswith(
        ("importlib", "_frozen_importlib", "contextlib", hooks.__name__, __name__)
    )
