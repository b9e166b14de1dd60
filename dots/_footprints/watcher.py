"""Credits a slot's events to the threads that are running. Too much is safe, and too little not."""

import contextlib
import os
import re
import threading
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints import facts, hooks, hosts, named
from dots._footprints.audit import AuditObserver
from dots._footprints.events import Event, Observer
from dots._footprints.native import NativeObserver
from dots._footprints.trail import Trail
from dots._os import system
from dots._os.files import slashed

_UNTIDY = re.compile(rb"(?!^//)" * (os.name == "nt") + rb"/\.?(?=/|$)")  # Not of //host/share.
_COMPILED = re.compile(rb"(.*)/__pycache__/(.*)\.cpython-[^/]*\.pyc")
_EVERYONE = ""


class Listener(Protocol):
    def hear(self, event: Event) -> None: ...

    def asks_sizes(self) -> bool: ...

    def wants_variable(self, name: bytes, *, by_user: bool) -> bool: ...


class Watcher:
    """Before the listeners change, `drain` under the lock."""

    def __init__(self, lock: threading.RLock, cache: Path) -> None:
        self.listeners: list[Listener] = []
        self.folder = b""
        self.kept: dict[Hashable, Trail] = {}  # By what it was read for, such as a module.
        self._lock, self._detached = lock, False
        self._prefixes = self._skipped = hosts.prefixes(cache)
        self._above: set[bytes] = set()
        self._filling: list[Trail] = []
        self.open_files: dict[int, tuple[int, Trail]] = {}  # Left by ended threads; with inodes.
        self._sources: dict[bytes, Event] = {}  # Python files that were just probed.
        self._noted: set[bytes] = set()  # Variables, since the last drain.
        self.observer: Observer
        try:
            always = [x for x in self._prefixes if re.search(rb"^/(proc|sys)/|/lib(64)?/$", x)]
            self.observer = NativeObserver(always)
        except (OSError, AttributeError):
            self.observer = AuditObserver(lambda: any(each.asks_sizes() for each in self.listeners))
        self.has_events = self.observer.has_events
        e.observers.append(self.observer)
        hooks.watch_imports(self._module_found)
        hooks.watch_variables(self._variable_read)
        hooks.follow_subprocesses()

    def move_to(self, folder: bytes) -> None:
        """The folder in which threads start. It is never the host's, wherever it lies."""
        if (folder := slashed(folder)).rstrip(b"/") == self.folder:
            return
        with self._lock:
            self.drain()
            self.folder = folder.rstrip(b"/")
            self.observer.set_folder(folder)
            self._skipped = tuple(x for x in self._prefixes if not (folder + b"/").startswith(x))
            with e.muted():
                ends = [Path(os.fsdecode(each)) for each in (folder, hosts.temporary_folder())]
            self._above = {
                slashed(os.fsencode(each)) for end in ends for each in (end, *end.parents)
            }

    def skip(self, folder: bytes) -> None:
        if (prefix := slashed(folder) + b"/") not in self._prefixes:
            self._prefixes, self._skipped = (*self._prefixes, prefix), (*self._skipped, prefix)

    def detach(self) -> None:
        """In a process that a thread has forked, which leaves the log to the slot."""
        self._detached = True

    def listen(self, listener: Listener) -> None:
        self.listeners.append(listener)
        self._noted.clear()

    def stop(self, listener: Listener) -> None:
        if listener in self.listeners:
            self.listeners.remove(listener)

    def drain(self) -> None:
        if not self.has_events():
            return
        self._noted.clear()
        for event in self.observer.take():
            if event.path.endswith((b".py", b".pyc")):
                event = self._as_source(event)
            if event.op >= e.TARGET or self._is_data(event):
                for listener in self.listeners:
                    listener.hear(event)
                for trail in self._filling:
                    trail.see(event)

    @contextlib.contextmanager
    def filling(self, name: Hashable) -> Iterator[None]:
        """What the block reads is kept under this name."""
        if self._detached:
            yield
            return
        with self._lock:
            self.drain()
            self._noted.clear()
            self._filling.append(trail := self.kept.get(name) or self._new_trail())
        try:
            with e.muted(False):
                yield
        finally:
            with self._lock:
                self.drain()
                self._filling.remove(trail)
                if trail.has_inputs(with_children=False):
                    self.kept[name] = trail

    def left_behind(self, names: Iterable[Hashable]) -> list[Trail]:
        """What a thread that uses the things with these names may have from earlier ones."""
        for descriptor, (inode, _) in list(self.open_files.items()):
            if not _is_open_on(descriptor, inode):
                del self.open_files[descriptor]
        kept = [self.kept[each] for each in (_EVERYONE, *names) if each in self.kept]
        return [*kept, *(trail for _, trail in self.open_files.values())]

    def keep_open_files(self, trail: Trail) -> None:
        """Of a thread that has ended. A library may serve later ones from such a file."""
        for descriptor, event in trail.opened.items():
            if event.status and _is_open_on(descriptor, inode := event.status[1]):
                self.open_files[descriptor] = inode, (its := Trail(trail.folder, {}))
                its.see(event)

    def see_named(self, trail: Trail, values: Iterable[object]) -> None:
        with e.muted():
            for event in named.events(values, self.folder):
                if self._is_data(event):
                    trail.see(event)

    def _as_source(self, event: Event) -> Event:
        """Python probes a module's source, and then reads the compiled copy in its place."""
        if event.op == e.PROBE:
            if len(self._sources) > 100:
                self._sources.clear()
            self._sources[event.path] = event
        found = event.op == e.READ and _COMPILED.fullmatch(event.path)
        probe = found and self._sources.get(b"%s/%s.py" % found.groups())
        return replace(probe, op=e.READ) if probe else event

    def _is_data(self, event: Event) -> bool:
        """It also tidies the path, and notes what concerns the whole slot."""
        path = event.path = _UNTIDY.sub(b"", event.path) or b"/"
        if event.op == e.PROBE and path in self._above:
            return False
        if hosts.belongs_to_host(_plain(path) if b".." in path else path, self._skipped):
            return False
        if event.number >= 0 and event.status and not event.flags & e.FOREIGN:
            facts.descriptors[event.number] = event.status[1]
        return True

    def _new_trail(self) -> Trail:
        return Trail(self.folder, dict(system.environment))

    def _module_found(self, file: str) -> None:
        """Once imported it stays, for any later thread."""
        path = slashed(os.path.abspath(os.fsencode(file)))
        if not (self._detached or hosts.belongs_to_host(path, self._skipped)):
            with self._lock, e.muted():
                event = Event(e.READ, path, 0, e.status_of(path))
                self.kept.setdefault(_EVERYONE, self._new_trail()).see(event)
                for each in self.listeners:
                    each.hear(event)

    def _variable_read(self, name: bytes, by_user: bool) -> None:
        if name not in self._noted and (
            (by_user and self._filling and not hosts.is_volatile(name))
            or any(each.wants_variable(name, by_user=by_user) for each in self.listeners)
        ):
            self.observer.note(e.VARIABLE, name)
            self._noted.add(name)


def _plain(path: bytes) -> bytes:
    return slashed(os.path.normpath(path))


def _is_open_on(descriptor: int, inode: int) -> bool:
    status = e.status_of(descriptor)
    return status is not None and status[1] == inode
