"""Credits the observer's events to the threads that are running.

An observer logs what the whole process does, and cannot tell which thread wanted it. So when a
slot reads `data.csv`, every thread that is listening hears of it. Crediting too much costs a rerun,
and too little gives a wrong answer. What stays in the process, such as an imported module or an
open file, is also credited to the later threads that may use it.

Light threads overlap by the hundred, so each marks the events of its own code as their *owner*.
Only an event without one goes to them all.
"""

import contextlib
import os
import re
import stat
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints import harmless, hooks, looks, named, states
from dots._footprints.audit import AuditObserver
from dots._footprints.connections import Connections
from dots._footprints.events import Event, Observer
from dots._footprints.known_programs import KnownPrograms
from dots._footprints.later import LaterWrites
from dots._footprints.native import NativeObserver
from dots._footprints.trail import Trail
from dots._os import system
from dots._os.files import slashed

_PREFIX = slashed(os.fsencode(sys.prefix))
_UNTIDY = re.compile(rb"(?!^//)" * (os.name == "nt") + rb"/\.?(?=/|$)")  # Not of //host/share.
_EVERYONE = ""


class EventListener(Protocol):
    later: dict[bytes, LaterWrites] | None  # For each of its checkpoints.

    def hear(self, event: Event) -> None: ...


class FootprintWatcher:
    """Passes a process's events to its listeners. `drain` under the lock before those change."""

    def __init__(self, lock: threading.RLock, divert: Callable[[Event], bool]) -> None:
        """`divert` may take an event for itself, which no listener then hears."""
        self.listeners: list[EventListener] = []
        self.owners: dict[int, EventListener] = {}  # In place of those, in a light slot.
        self.folder = b""
        self.kept: dict[Hashable, Trail] = {}  # By what it was read for, such as some code.
        self.open_files: dict[int, tuple[int, Trail]] = {}  # Left by ended threads; with inodes.
        self.appending: dict[int, Event] = {}  # Descriptors that may still be open for that.
        self.connections = Connections()
        self.is_detached = False  # In a process that a thread has forked.
        self._lock, self._divert = lock, divert
        self._harmless = self._skipped = harmless.folders()
        self._above: set[bytes] = set()
        self._filling: list[tuple[Hashable, Trail]] = []
        self._programs = KnownPrograms()
        self._logs: set[bytes] = set()
        self._hears_changes = False
        self.observer: Observer
        try:
            self.observer = NativeObserver()
        except OSError:
            self.observer = AuditObserver()
        self.has_events = self.observer.has_events
        e.observers.append(self.observer)
        hooks.hide_code(self.observer, self._keep_for_everyone)
        hooks.hide_logs(self._logs.add)
        hooks.watch_variables(self.observer)
        looks.flag_helpers(self.observer.set_manner)

    def move_to(self, folder: bytes) -> None:
        """Sets the folder in which threads start. All in it counts, wherever it lies."""
        if (folder := slashed(folder)).rstrip(b"/") == self.folder:
            return
        with self._lock, e.muted():
            self.drain()
            self.folder = folder.rstrip(b"/")
            self.observer.set_folder(folder)
            self._programs.folder = self.folder
            self._skipped = tuple(x for x in self._harmless if not (folder + b"/").startswith(x))
            busy = folder, harmless.temporary_folder(), os.path.expanduser(b"~")
            ends = [Path(os.fsdecode(each)) for each in busy]
            self._above = {slashed(os.fsencode(x)) for end in ends for x in (end, *end.parents)}

    def skip(self, folder: bytes) -> None:
        """Leaves one of DOTS's own folders out of all footprints."""
        if (prefix := slashed(folder) + b"/") not in self._harmless:
            self._harmless, self._skipped = (*self._harmless, prefix), (*self._skipped, prefix)

    def stop(self, listener: EventListener) -> None:
        if listener in self.listeners:
            self.listeners.remove(listener)

    def drain(self) -> None:
        if not self.has_events():
            return
        before = self.observer.set_manner(-1, e.MUTED)
        try:
            for event in self.observer.take():
                if event.op == e.COMMAND:
                    self._pass_on_all(named.of_command(event, self.folder), event.flags)
                elif self._counts(event) and not self._divert(event):
                    self._pass_on(event)
        finally:
            self.observer.set_manner(0, before)

    def see_connections(self) -> None:
        """Credits the use of older connections to whoever listens now. Call under the lock."""
        for event in self.connections.used():
            self._pass_on(event)

    def see_named(self, values: Iterable[object]) -> None:
        """Takes it that what the values name may be used unseen. Call under the lock."""
        with e.muted() as manner:
            self._pass_on_all(named.events(values, self.folder), manner)

    def guard(self, listener: EventListener, scope: bytes, later: LaterWrites | None) -> None:
        """Has the listener's further changes to files added to that checkpoint, or to none."""
        others = {k: v for k, v in (listener.later or {}).items() if k != scope}
        listener.later = others | {scope: later} if later else others
        if later and not self._hears_changes:
            self._hears_changes = True
            hooks.watch_changes(self._guards, self._amend)

    def send_later_writes(self, *, last: bool = False) -> None:
        for later in self._guards() if self._hears_changes else ():
            later.send(last=last)

    # What stays in the process for later threads.

    @contextlib.contextmanager
    def filling(self, name: Hashable) -> Iterator[None]:
        """Keeps what the block reads under this name, for later threads."""
        if self.is_detached:
            yield
            return
        with self._lock:
            self.drain()
            self._filling.append((name, trail := self.kept.get(name) or self._new_trail()))
        try:
            with e.manner(0, e.MUTED):
                yield
        finally:
            with self._lock:
                self.drain()
                self._filling.remove((name, trail))
                if trail.has_inputs(with_children=False):
                    self.kept[name] = trail

    def being_filled(self) -> list[Hashable]:
        return [name for name, _ in self._filling]

    def left_behind(self, names: Iterable[Hashable]) -> list[Trail]:
        """Returns what a thread that uses the things so named may have from earlier threads."""
        for descriptor, (inode, _) in list(self.open_files.items()):
            if not _is_open_on(descriptor, inode):
                del self.open_files[descriptor]
        kept = [self.kept[each] for each in (_EVERYONE, *names) if each in self.kept]
        return [*kept, *(trail for _, trail in self.open_files.values())]

    def keep_open_files(self, trail: Trail) -> None:
        """Notes an ended thread's open files, from which a library may serve later threads."""
        for descriptor, event in trail.opened.items():
            if event.status and _is_open_on(descriptor, inode := event.status[1]):
                self.open_files[descriptor] = inode, (its := Trail(trail.folder, {}))
                its.see(event)

    def open_for_appending(self) -> list[Event]:
        """Returns the files to which a thread could append without opening them."""
        found = []
        for descriptor, event in list(self.appending.items()):
            with e.muted():
                status = e.status_of(event.path)
            if status and _is_open_on(descriptor, status[1]):
                found.append(replace(event, status=status, flags=event.flags & e.RELATIVE))
            else:
                del self.appending[descriptor]
        return found

    def _keep_for_everyone(self, file: str) -> None:
        if self.is_detached:
            return
        with self._lock, e.muted():
            if self._counts(event := e.reading(file)):
                self.kept.setdefault(_EVERYONE, self._new_trail()).see(event)
                self._pass_on(event)

    def _new_trail(self) -> Trail:
        return Trail(self.folder, dict(system.environment))

    # One event.

    def _pass_on_all(self, events: Iterable[Event], manner: int) -> None:
        for event in events:
            event.flags |= manner & e.OWNER
            if self._counts(event) and not self._divert(event):
                self._pass_on(event)

    def _pass_on(self, event: Event) -> None:
        for listener in self._hearing(event.flags) if self.owners else self.listeners:
            listener.hear(event)
            if listener.later and event.op in e.CHANGES:
                for later in listener.later.values():
                    later.see(event)
        for _, trail in self._filling:
            if event.op != e.ASK or not harmless.is_variable(event.path):
                trail.see(event)

    def _hearing(self, manner: int) -> list[EventListener]:
        owner = self.owners.get(manner & e.OWNER)
        return [owner] if owner else [*self.listeners, *self.owners.values()]

    def _guards(self) -> list[LaterWrites]:
        listeners = () if self.is_detached else self._hearing(self.observer.set_manner(-1, 0))
        return [later for each in listeners if each.later for later in each.later.values()]

    def _amend(self, coming: Event | None) -> None:
        for later in self._guards():
            with self._lock:
                later.see(coming) if coming else self.drain()
            later.send(wait=True)

    def _counts(self, event: Event) -> bool:
        """Whether the event belongs in footprints. It also tidies it, and notes open files."""
        op, path, flags = event.op, event.path, event.flags
        is_connection = op == e.CONNECT or (op == e.SOCKET and not harmless.is_socket(path))
        if is_connection and event.number >= 0 and not (flags & e.FOREIGN or self.owners):
            self.connections.add(event)
        if op in (e.CALENDAR, e.ASK_FOLDER):
            return not flags & e.IMPORTING  # A module's globals are the program's in any case.
        if op == e.FORKED:
            self._programs.note_child(event.number, int(path))
        elif op >= e.TARGET:
            name = path.rpartition(b"=")[2]
            return op not in (e.VARIABLE, e.INHERIT) or not harmless.is_variable(name)
        if op == e.FORKED or (op == e.SOCKET and harmless.is_socket(path)):
            return False
        if b"/." in path or b"//" in path or path.endswith(b"/"):
            path = event.path = _UNTIDY.sub(b"", path) or b"/"
        if flags & e.FOREIGN:
            self._programs.explain(event)
            op, path = event.op, event.path
        plain = slashed(os.path.normpath(path)) if b".." in path else path
        if op in (e.PROBE, e.RESOLVE) and plain in self._above and not flags & e.FOR_TIME:
            return op == e.RESOLVE
        if harmless.is_path(plain, self._skipped):
            return op == e.WRITE and path.endswith(b"/__pycache__")
        if flags & e.FOREIGN:
            return True
        if op == e.PROBE and flags & e.IMPORTING and (_PREFIX + b"/").startswith(plain + b"/"):
            return False  # A library is finding its own folder, which differs from host to host.
        if harmless.is_pythons(plain) or (op == e.PROBE and plain in self._logs):
            return False
        if op == e.LOAD:
            return not harmless.is_part_of_libc(path)
        if event.number >= 0 and op == e.APPEND and not harmless.is_log(path):
            self.appending[event.number] = event
        elif event.number >= 0 and event.status and stat.S_ISREG(event.status[0]):
            states.descriptors[event.number] = event.status[1]
        return True


def _is_open_on(descriptor: int, inode: int) -> bool:
    status = e.status_of(descriptor)
    return status is not None and status[1] == inode
