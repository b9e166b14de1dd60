"""Makes each attempt's footprint: from what its slot sees, its children, and what it has cached."""

import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from types import MappingProxyType
from typing import Any

from dots._calls.session import Session
from dots._code.loaded import Loaded
from dots._footprints import caches, facts, hosts
from dots._footprints.commands import Commands
from dots._footprints.events import EXEC, SPAWN, START, VARIABLE, Event, muted
from dots._footprints.trail import SIZES_AND_TIMES, Trail
from dots._footprints.watcher import Watcher
from dots._keys.caches import is_carried
from dots._os import variables
from dots._protocol import limits
from dots._protocol import messages as m

_INHERITED_FILES = 16
_LOADERS = frozenset({"CDLL", "cdll", "PyDLL", "LoadLibrary", "load_library", "dlopen"})
_UNSEEN = frozenset({"subprocess", "multiprocessing", "ctypes", "system", "popen"})
_HOSTS_OWN = re.compile(rb"PATH|LANG|LC_.*|PYTHON.*|VIRTUAL_ENV|CONDA_.*").fullmatch


class Tracking:
    """What a slot's trackers share."""

    def __init__(self, slot: Session, cache: Path) -> None:
        self.slot = slot
        self.watcher = Watcher(slot.lock, cache)
        self.fillers: dict[Any, caches.Fillers] = {}  # By cache. None stands for the slot's.
        self.fills = 0
        self.lasting: list[Trail] = []  # Of threads whose subprocesses have outlived them.

    def empty_caches(self) -> None:
        """Or each thread would rest on the files of all before it."""
        for cache in [each for each in self.fillers if each is None or not is_carried(each)]:
            del self.fillers[cache]
            if cache is None:
                self.slot.slot_cache = {}
            else:
                cache.cache_clear()
        self.fills = 0


class Tracker:
    """One attempt's. Most touch nothing, so it begins as little more than these defaults."""

    trail: Trail | None = None
    loaded: Loaded | None = None
    environment: variables.Environment = MappingProxyType({})  # As it started.
    lingers = False  # It has an OS thread or a subprocess, which may work on while it waits.
    _copies = False  # The whole environment, one variable after another.
    _slot_cache: dict[Any, Any] | None = None
    _edits: variables.Edits | None = None
    _commands: Commands | None = None
    _versions: tuple[tuple[Any, object], ...] = ()  # Of the caches that it reaches.

    def __init__(self, tracking: Tracking, call: m.Call) -> None:
        self._tracking, self._watcher, self._call = tracking, tracking.watcher, call

    # Its turns. Call all but `begin` under the slot's lock.

    def begin(self, loaded: Loaded, environment: variables.Environment) -> None:
        self.loaded, self.environment, watcher = loaded, environment, self._watcher
        if watcher.has_events():
            with self._tracking.slot.lock:
                watcher.drain()
        if watcher.kept or watcher.open_files:
            self.use(self._call.code_id, *loaded.modules)
        if self._call.variables and b"TZ" in dict(self._call.variables):  # The C library reads it.
            self.hear(Event(VARIABLE, b"TZ"))
        self._listen()

    def pause(self) -> None:
        self._catch_up(ending=False)
        if not self.lingers:
            self._watcher.stop(self)

    def resume(self) -> None:
        self._watcher.drain()
        if self not in self._watcher.listeners:
            self._listen()

    def end(self) -> None:
        if self.trail or self._versions or self._watcher.has_events():
            self._catch_up(ending=True)
        self._watcher.stop(self)
        if self.trail:
            self._watcher.keep_open_files(self.trail)
            if self._tracking.fills > caches.FILLS and not self._watcher.listeners:
                self._tracking.empty_caches()

    # What it does.

    def use(self, *names: Hashable) -> None:
        """It has whatever the slot has kept under these names."""
        with self._tracking.slot.lock:
            if trails := self._watcher.left_behind(names):
                self._trail().borrowed |= dict.fromkeys(trails, False)

    def use_slot_cache(self) -> dict[Any, Any]:
        self._slot_cache = self._tracking.slot.slot_cache
        return self._slot_cache

    def may_read(self, arguments: Iterable[object]) -> None:
        """For an observer that sees too little."""
        assert self.loaded is not None
        reach = self.loaded.reach
        values = [*arguments, *(each.value for each in reach.bindings.values()), *reach.texts]
        with self._tracking.slot.lock:
            self._watcher.see_named(self._trail(), values)

    def absorb(self, footprint: m.Footprint) -> None:
        self._trail().absorb(footprint)

    def changes(self) -> variables.Changes:
        """To the environment, for its forks."""
        self._edits = self._edits or variables.Edits(self.environment, self._call.variables)
        if (changes := self._edits.changes()) != self._call.variables:
            own = set(changes).difference(self._call.variables)
            self._trail().set_variables.update(name for name, _ in own)
        return changes

    def emptied(self) -> tuple[bytes, ...]:
        if self._watcher.has_events() or self.trail:
            with self._tracking.slot.lock:
                self._watcher.drain()
                if self.trail and (own := self.trail.emptied()):
                    return (*own, *self._call.emptied[:_INHERITED_FILES])
        return self._call.emptied

    def hear(self, event: Event) -> None:
        trail = self._trail()
        if event.op not in (START, EXEC, SPAWN):
            return trail.see(event)
        self.lingers, self._commands = True, self._commands or Commands()
        for name in (*self._commands.see(event), *dict(self._call.variables)):
            if not hosts.is_volatile(name):
                trail.see(Event(VARIABLE, name))

    def asks_sizes(self) -> bool:
        return self.loaded is not None and not SIZES_AND_TIMES.isdisjoint(self.loaded.names)

    def wants_variable(self, name: bytes, *, by_user: bool) -> bool:
        assert self.loaded is not None
        if os.fsdecode(name) in self.loaded.reach.texts and name:
            self._compare_with_program(name)
            return True
        self._copies |= by_user and not name
        if by_user and not self._copies:
            return True
        return (by_user or name in dict(self._call.variables)) and not hosts.is_volatile(name)

    # What comes of it.

    def is_blank(self) -> bool:
        """Whether it has touched nothing so far. Call on its own OS thread."""
        if self.trail is None:
            self._look(ending=False)
        return self.trail is None and not (self.lingers or self._tracking.lasting)

    def footprint(self, *, marked: bool, final: bool) -> m.Footprint:
        """Call on its own OS thread."""
        self._look(ending=final)
        if not (trail := self.trail):
            return m.PER_CONTEXT if marked else m.NOTHING
        with muted():
            encoded = (
                facts.encode(found) if (found := trail.settle(self._call.ignored, final)) else b""
            )
        if (trail.is_lost() and "*" not in self._call.ignored) or len(encoded) > limits.FACTS_BYTES:
            self._tracking.slot.warn(
                f"{self._call.function} uses too many files to keep track of, so it is not "
                "recorded; leave some out with ignore_files="
            )
            return m.PER_CONTEXT
        return m.Footprint(marked, encoded, trail.expires_at, trail.used_network())

    def resume_from(self, footprint: m.Footprint) -> str:
        folder, found = self._watcher.folder, facts.decode(footprint.facts)
        if not (changed := facts.check(found, folder, self.environment, resuming=True)[0]):
            with self._tracking.slot.lock:
                self._watcher.drain()
                self._trail().absorb(footprint, resuming=True)
        return changed

    def _look(self, *, ending: bool) -> None:
        watcher, loaded = self._watcher, self.loaded
        if loaded and not _LOADERS.isdisjoint(loaded.reach.attributes):
            watcher.observer.see_libraries()
        cached = self._versions or self._slot_cache is not None
        if self.trail or cached or self._tracking.lasting or watcher.has_events():
            with self._tracking.slot.lock:
                self._catch_up(ending=ending)
                self._see_unobserved()

    def _trail(self) -> Trail:
        if self.trail is None:
            names = self.loaded.names if self.loaded else frozenset()
            self.trail = Trail(self._watcher.folder, self.environment, names)
        return self.trail

    def _listen(self) -> None:
        self._watcher.listen(self)
        if self.loaded and self.loaded.caches:
            reached = [each for each, _ in self.loaded.caches if hasattr(each, "cache_info")]
            self._versions = tuple((each, caches.version_of(each)) for each in reached)

    def _catch_up(self, *, ending: bool) -> None:
        self._watcher.drain()
        if self._versions:
            assert self.loaded is not None
            before, self._versions = (
                self._versions,
                tuple((cache, caches.version_of(cache)) for cache, _ in self._versions),
            )
            for (cache, old), (_, new) in zip(before, self._versions, strict=True):
                self._share(cache, filled=old != new, with_children=cache in self.loaded.joining)
        if ending and (self._commands or self._tracking.lasting) and self._keeps_things():
            self._share_with_subprocesses()
        if self._slot_cache is not None:
            filled = False
            if self.trail and self.trail.has_inputs(with_children=ending):
                fillers = self._tracking.fillers.setdefault(None, caches.Fillers())
                version = caches.version_of(self._slot_cache)
                filled, fillers.version = version != fillers.version, version
            self._share(None, filled=filled, with_children=ending)

    def _share(self, cache: Any, *, filled: bool, with_children: bool) -> None:
        tracking, trail = self._tracking, self.trail
        if (fillers := tracking.fillers.get(cache)) and fillers.trails:
            self._trail().borrowed |= {k: v for k, v in fillers.trails.items() if k is not trail}
        if filled and trail and trail.has_inputs(with_children=with_children):
            fillers = tracking.fillers.setdefault(cache, caches.Fillers())
            tracking.fills += fillers.add(trail, with_children=with_children)

    def _keeps_things(self) -> bool:
        reach = self.loaded and self.loaded.reach
        kept = reach and (reach.caches or reach.assigned or reach.mutated)
        return bool(kept) or self._slot_cache is not None

    def _share_with_subprocesses(self) -> None:
        """A pool of processes may outlive the thread, with the same caches as the slot has."""
        trail, lasting = self._trail(), self._tracking.lasting
        trail.borrowed |= {each: False for each in lasting if each is not trail}
        with muted():
            outlived = self._commands and trail not in lasting and self._commands.some_live()
        if outlived and trail.reads_beyond(lasting):
            lasting.append(trail)

    def _see_unobserved(self) -> None:
        native, slot = self._watcher.observer.native, self._tracking.slot
        with muted():
            unobserved = (
                self._commands.take_unobserved(self._watcher.folder) if self._commands else ()
            )
            for name, ended, words in unobserved:
                self._watcher.see_named(self._trail(), words)
                if native and ended and "*" not in self._call.ignored:
                    slot.notify(
                        f"cannot see what {name} reads, as it is linked statically or has no "
                        "environment; only files that its command names count"
                    )
        if not native and self.loaded and _may_read_unseen(self.loaded):
            slot.notify(
                "a worker lacks the native observer, which needs Linux and a C compiler, so it "
                "cannot see what native code and subprocesses read; only files that Python uses, "
                "or that arguments, globals and constants name, count"
            )

    def _compare_with_program(self, name: bytes) -> None:
        theirs = self._tracking.slot.job.environment.get(name)
        if theirs is None or name in dict(self._call.variables):
            return
        differs = theirs != variables.checksum(self.environment.get(name))
        if differs and not (hosts.is_volatile(name) or _HOSTS_OWN(name)):
            self._tracking.slot.warn(
                f"{self._call.function} reads the variable {variables.shown(name)}, which its "
                "worker does not have as the program has it; pass the value as an argument, or "
                "start the worker with it"
            )


def _may_read_unseen(loaded: Loaded) -> bool:
    libraries = loaded.reach.libraries
    return any(libraries.values()) or not _UNSEEN.isdisjoint(
        loaded.reach.attributes | libraries.keys()
    )
