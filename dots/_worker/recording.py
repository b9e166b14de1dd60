"""Makes each attempt's footprint: from what its slot sees, its children, and what it has cached."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Hashable, Iterable
from pathlib import Path
from types import MappingProxyType
from typing import Any

from dots._calls.session import Session
from dots._code.loaded import Loaded
from dots._footprints import caches, facts, hosts
from dots._footprints.events import VARIABLE, Event, muted
from dots._footprints.trace import Trace
from dots._footprints.watcher import Watcher, words_of
from dots._keys.caches import is_carried
from dots._os import variables
from dots._protocol import limits
from dots._protocol import messages as m

_LOADERS = frozenset({"CDLL", "cdll", "PyDLL", "LoadLibrary", "load_library", "dlopen"})
_HOSTS_OWN = re.compile(rb"PATH|LANG|LC_.*|PYTHON.*|VIRTUAL_ENV|CONDA_.*").fullmatch


class Records:
    """What a slot's recorders share."""

    def __init__(self, slot: Session, worker: str, private: Iterable[Path]) -> None:
        self.slot, self.worker = slot, worker
        self.watcher = Watcher(slot.lock, private)
        self.fillers: dict[Any, caches.Fillers] = {}  # By cache. None stands for the slot's.
        self.fills = 0

    def empty_caches(self) -> None:
        """Or each thread would rest on the files of all before it."""
        for cache in [each for each in self.fillers if each is None or not is_carried(each)]:
            del self.fillers[cache]
            if cache is None:
                self.slot.slot_cache = {}
            else:
                cache.cache_clear()
        self.fills = 0


class Recorder:
    """One attempt's. Most touch nothing, so it begins as little more than these defaults."""

    trace: Trace | None = None
    loaded: Loaded | None = None
    environment: variables.Environment = MappingProxyType({})  # As it started.
    lingers = False  # It has an OS thread or a subprocess, which may work on while it waits.
    _slot_cache: dict[Any, Any] | None = None
    _tracker: variables.Tracker | None = None
    _processes: tuple[subprocess.Popen[Any], ...] = ()
    _versions: tuple[tuple[Any, object], ...] = ()  # Of the caches that it reaches.

    def __init__(self, records: Records, call: m.Call) -> None:
        self._records, self._watcher, self._call = records, records.watcher, call

    # Its turns. Call all but `begin` under the slot's lock.

    def begin(self, loaded: Loaded, environment: variables.Environment) -> None:
        self.loaded, self.environment, watcher = loaded, environment, self._watcher
        if watcher.has_events():
            with self._records.slot.lock:
                watcher.drain()
        if watcher.kept or watcher.open_files:
            self.use(self._call.code_id, *loaded.modules)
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
        self._catch_up(ending=True)
        self._watcher.stop(self)
        if self.trace:
            self._watcher.keep_open_files(self.trace)
            if self._records.fills > caches.FILLS and not self._watcher.listeners:
                self._records.empty_caches()

    # What it does.

    def use(self, *names: Hashable) -> None:
        """It has whatever the slot has kept under these names."""
        with self._records.slot.lock:
            if traces := self._watcher.left_behind(names):
                self._traced().borrowed |= dict.fromkeys(traces, False)

    def use_slot_cache(self) -> dict[Any, Any]:
        self._slot_cache = self._records.slot.slot_cache
        return self._slot_cache

    def may_read(self, arguments: Iterable[object]) -> None:
        """For an observer that sees too little."""
        assert self.loaded is not None
        reach = self.loaded.reach
        values = [*arguments, *(each.value for each in reach.bindings.values()), *reach.texts]
        with self._records.slot.lock:
            self._watcher.see_named(self._traced(), values)

    def absorb(self, footprint: m.Footprint) -> None:
        self._traced().absorb(footprint)

    def changes(self) -> variables.Changes:
        """To the environment, for its forks."""
        self._tracker = self._tracker or variables.Tracker(self.environment, self._call.variables)
        if (changes := self._tracker.changes()) != self._call.variables:
            own = set(changes).difference(self._call.variables)
            self._traced().set_variables.update(name for name, _ in own)
        return changes

    def hear(self, event: Event) -> None:
        self._traced().see(event)

    def wants_variable(self, name: bytes, *, by_user: bool) -> bool:
        assert self.loaded is not None
        if os.fsdecode(name) in self.loaded.reach.texts and name:
            self._compare_with_program(name)
            return True
        wanted = by_user or name in dict(self._call.variables)
        return wanted and not hosts.is_volatile(name)

    def started(self, process: subprocess.Popen[Any]) -> None:
        self.lingers, self._processes = True, (*self._processes[-100:], process)
        named = re.findall(r"\$\{?([A-Za-z_]\w*)", " ".join(words_of(process)))
        names = {*map(os.fsencode, named), *dict(self._call.variables)}
        with self._records.slot.lock:
            for name in names:
                if not hosts.is_volatile(name):
                    self.hear(Event(VARIABLE, name))

    # What comes of it.

    def footprint(self, *, marked: bool, final: bool) -> m.Footprint:
        """Call on its own OS thread."""
        watcher, loaded = self._watcher, self.loaded
        if loaded and not _LOADERS.isdisjoint(loaded.reach.attributes):
            watcher.observer.see_libraries()
        cached = self._versions or self._slot_cache is not None
        if self.trace or cached or self._processes or watcher.has_events():
            with self._records.slot.lock:
                self._catch_up(ending=final)
                self._see_unobserved()
        if not (trace := self.trace):
            return m.PER_CONTEXT if marked else m.NOTHING
        with muted():
            encoded = (
                facts.encode(found) if (found := trace.settle(self._call.ignored, final)) else b""
            )
        if (trace.is_lost() and "*" not in self._call.ignored) or len(encoded) > limits.FACTS_BYTES:
            self._records.slot.warn(
                f"{self._call.function} uses too many files to keep track of, so it is not "
                "recorded; leave some out with ignore_files="
            )
            return m.PER_CONTEXT
        return m.Footprint(marked, encoded, trace.expires_at, trace.used_network())

    def resume_from(self, footprint: m.Footprint) -> str:
        folder, found = self._watcher.folder, facts.decode(footprint.facts)
        if not (changed := facts.check(found, folder, self.environment, resuming=True)[0]):
            with self._records.slot.lock:
                self._watcher.drain()
                self._traced().absorb(footprint, resuming=True)
        return changed

    def _traced(self) -> Trace:
        if self.trace is None:
            names = self.loaded.names if self.loaded else frozenset()
            self.trace = Trace(self._watcher.folder, self.environment, names)
        return self.trace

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
        if self._slot_cache is not None:
            filled = False
            if self.trace and self.trace.has_inputs(with_children=ending):
                fillers = self._records.fillers.setdefault(None, caches.Fillers())
                version = caches.version_of(self._slot_cache)
                filled, fillers.version = version != fillers.version, version
            self._share(None, filled=filled, with_children=ending)

    def _share(self, cache: Any, *, filled: bool, with_children: bool) -> None:
        records, trace = self._records, self.trace
        if (fillers := records.fillers.get(cache)) and fillers.traces:
            self._traced().borrowed |= {k: v for k, v in fillers.traces.items() if k is not trace}
        if filled and trace and trace.has_inputs(with_children=with_children):
            fillers = records.fillers.setdefault(cache, caches.Fillers())
            records.fills += fillers.add(trace, with_children=with_children)

    def _see_unobserved(self) -> None:
        processes, self._processes = self._processes, ()
        native, slot = self._watcher.observer.native, self._records.slot
        for process in filter(self._watcher.unobserved, processes):
            words = words_of(process)
            with muted(), contextlib.suppress(IndexError):
                self._watcher.see_named(self._traced(), [shutil.which(words[0]), *words])
                if native and process.poll() is not None and "*" not in self._call.ignored:
                    slot.notify(
                        f"cannot see what {os.path.basename(words[0])} reads, as it is linked "
                        "statically or runs elsewhere; only files that its command names count"
                    )
        if not native and self.loaded and _may_read_unseen(self.loaded):
            slot.notify(
                "a worker lacks the native observer, so it cannot see what libraries and "
                "subprocesses read, or which paths are tested; only files that Python opens, or "
                "that arguments, globals and constants name, count. Install DOTS there with a C "
                "compiler"
            )

    def _compare_with_program(self, name: bytes) -> None:
        theirs = self._records.slot.job.environment.get(name)
        if theirs is None or name in dict(self._call.variables):
            return
        differs = theirs != variables.checksum(self.environment.get(name))
        if differs and not (hosts.is_volatile(name) or _HOSTS_OWN(name)):
            self._records.slot.warn(
                f"{self._call.function} reads the variable {variables.shown(name)}, which its "
                "worker does not have as the program has it; pass the value as an argument, or "
                "start the worker with it"
            )


def _may_read_unseen(loaded: Loaded) -> bool:
    libraries = loaded.reach.libraries
    return any(libraries.values()) or not {"os", "pathlib", "subprocess"}.isdisjoint(libraries)
