"""Makes each attempt's footprint.

It comes from four places: what the slot sees while the attempt runs, its children's footprints, the
modules that it may use, and whatever earlier threads have left in the slot for it, such as a filled
cache, an open file or a pool of processes.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from dots._calls import context
from dots._calls.session import Session
from dots._code.loaded import LoadedCode
from dots._errors import DotsError
from dots._footprints import caches, facts, folder_name, hooks, mounted
from dots._footprints import events as e
from dots._footprints.events import Event, muted
from dots._footprints.exemptions import is_ignored
from dots._footprints.later import Amend, LaterWrites
from dots._footprints.trail import Trail
from dots._keys.caches import is_carried
from dots._os import processes, variables
from dots._protocol import limits
from dots._protocol import messages as m
from dots._random.streams import Generators
from dots._slot.appends import Appends
from dots._slot.module_graph import Code
from dots._slot.modules import Modules
from dots._slot.variable_reads import VariableReads, differs_in_program, may_differ

_STRAYS = 200


class Tracking:
    """What a slot's trackers share."""

    def __init__(self, slot: Session, cache: Path) -> None:
        self.slot = slot
        self.modules = Modules(slot.lock, self._running, self._calling)
        self.watcher = self.modules.watcher
        self.watcher.skip(os.fsencode(cache))
        self.appends = Appends(slot)
        self.fillers: dict[Any, caches.Fillers] = {}  # By cache. None stands for the slot's.
        self.fills = 0
        self.outlived: dict[Trail, set[int]] = {}  # Of ended threads, with their subprocesses.
        self.follows = True
        self.track: Callable[[m.Template, Generators], Tracker] = partial(Tracker, self)
        self.overlapping: Counter[Code] = Counter()  # The code of a light slot's threads.
        folder_name.watch(self.watcher)
        hooks.on_ask.append(self._hear_ask)
        facts.differs_in_program.append(partial(differs_in_program, slot))

    def empty_caches(self) -> None:
        """Or each thread would rest on the files of all before it."""
        for cache in [each for each in self.fillers if each is None or not is_carried(each)]:
            del self.fillers[cache]
            if cache is None:
                self.slot.slot_cache = {}
            else:
                cache.cache_clear()
        self.fills = 0

    def choose_filtering(self) -> None:
        """Subprocesses run unobserved while no running thread's files count."""
        trackers = [each for each in self.watcher.listeners if isinstance(each, Tracker)]
        self.follows = not trackers or not all(each.ignores_files for each in trackers)
        self.watcher.observer.follow_subprocesses(self.follows)

    def _hear_ask(self, name: bytes) -> None:
        if self.watcher.is_detached or may_differ(name):
            return
        thread = context.running_thread()
        is_own = not self.watcher.observer.set_manner(-1, 0) & (e.MUTED | e.IMPORTING)
        tracker: Tracker | None = getattr(thread, "tracker", None)
        if not (thread and tracker and tracker.loaded and is_own):
            return
        if refusal := tracker.variable_reads().refusal(name, self.slot, self.watcher.drain):
            thread.per_context = True  # It may catch the error.
            raise DotsError(refusal)

    def _running(self) -> list[Code]:
        codes = [x.code for x in self.watcher.listeners if isinstance(x, Tracker) and x.code]
        return [*codes, *self.overlapping]

    def _calling(self) -> list[Code]:
        """A pool of OS threads, or an event loop, may be working for any thread."""
        thread = context.running_thread()
        tracker: Tracker | None = getattr(thread, "tracker", None)
        if not tracker or getattr(thread, "os_thread", None) != threading.get_ident():
            return self._running()
        return [*filter(None, [tracker.code]), *self.overlapping]  # It has none while it loads.


class Tracker:
    """One attempt's. Most touch nothing, so it begins as little more than these defaults."""

    trail: Trail | None = None
    loaded: LoadedCode | None = None
    code: Code | None = None
    later: dict[bytes, LaterWrites] | None = None
    environment: variables.Environment = MappingProxyType({})  # As it started.
    lingers = False  # It has an OS thread or a subprocess, which may work on while it waits.
    arguments: tuple[Iterable[object], Mapping[str, object]] = (), MappingProxyType({})
    ignores_files = False
    refused = ""  # A setuid program that one of its subprocesses could not start.
    strays: tuple[Event, ...] = ()  # On a server: its uses of paths near the project.
    _given: variables.Environment = environment  # The same, without what imports have set.
    _imports: frozenset[bytes] = frozenset()  # Of its children.
    _variable_reads: VariableReads | None = None
    _has_paused = _has_asked_folder = False
    _slot_cache: dict[Any, Any] | None = None
    _edits: variables.Edits | None = None
    _processes: set[int] | None = None
    _appending: list[Event] | None = None
    _began_at, _cached_count = 0.0, 0
    _versions: tuple[tuple[Any, object], ...] = ()  # Of the caches that it reaches.

    def __init__(self, tracking: Tracking, template: m.Template, generators: Generators) -> None:
        self._tracking, self._watcher, self._template = tracking, tracking.watcher, template
        self._generators = generators

    # Its turns. Call all but `begin` under the slot's lock.

    def begin(
        self, loaded: LoadedCode, environment: variables.Environment, given: variables.Environment
    ) -> None:
        watcher, template = self._watcher, self._template
        self.loaded, self.environment, self._given = loaded, environment, given
        self._variable_reads = None
        self.code = self._tracking.modules.code_of(template.code_id, loaded)
        if watcher.has_events() or watcher.connections.open:
            with self._tracking.slot.lock:
                watcher.drain()
                watcher.see_connections()  # Their use so far is not this thread's.
        if watcher.kept or watcher.open_files:
            self.use(template.code_id, *(each.digest for each in loaded.set_up_calls))
        if watcher.appending:
            self._appending = watcher.open_for_appending()
        if template.variables and b"TZ" in dict(template.variables):  # The C library reads it.
            self.hear(Event(e.ASK, b"TZ"))
        self.ignores_files = "*" in template.ignored
        self._listen()

    def pause(self) -> None:
        self._catch_up(ending=False)
        self._has_paused = True
        if not self.lingers:
            self._watcher.stop(self)

    def resume(self) -> None:
        self._watcher.drain()
        self._watcher.see_connections()
        if self not in self._watcher.listeners:
            self._listen()

    def end(self) -> None:
        if self.trail or self._versions or self._watcher.has_events():
            self._catch_up(ending=True)
        self._watcher.stop(self)
        if self.trail:
            self._watcher.keep_open_files(self.trail)
            self._note_survivors(self.trail)
            if self.code and self._tracking.modules.has_unknown_libraries(self.code):
                with muted():
                    self._tracking.modules.note_caches(self.code, [self])
            if self._tracking.fills > caches.FILLS and not self._watcher.listeners:
                self._tracking.empty_caches()
        self.later, self.arguments = None, Tracker.arguments
        if not self._tracking.follows:
            self._tracking.choose_filtering()

    # What it does.

    def use(self, *names: Hashable) -> None:
        """It has whatever the slot has kept under these names."""
        with self._tracking.slot.lock:
            if trails := self._watcher.left_behind(names):
                self._trail().borrowed |= dict.fromkeys(trails, False)

    def use_slot_cache(self) -> dict[Any, Any]:
        if self._slot_cache is None:
            self._slot_cache = self._tracking.slot.slot_cache
            self._cached_count = len(self._slot_cache)
        return self._slot_cache

    def is_blind(self) -> bool:
        """Whether its code has libraries whose reads this slot's observer cannot see."""
        if self._watcher.observer.native or self.code is None:
            return False
        return self._tracking.modules.may_read_unseen(self.code)

    def may_read(self) -> None:
        """If it is blind, whatever its values name counts as read."""
        if self.is_blind():
            with self._tracking.slot.lock:
                self._watcher.see_named(self.values())

    def absorb(self, footprint: m.Footprint) -> None:
        """What a child's modules read of the variables that this thread set is this one's doing."""
        if footprint.imports and not (self.trail and self.trail.set_variables):
            if not self._imports.issuperset(footprint.imports):
                self._imports = self._imports.union(footprint.imports)
            footprint = replace(footprint, imports=())
        if replace(footprint, per_context=False, drew=False, left=()) == m.NOTHING:
            return
        with muted():
            self._trail().absorb(footprint)
        for later in (self.later or {}).values():
            later.absorb(footprint)

    def changes(self) -> variables.Changes:
        """To the environment, for its forks."""
        self._edits = self._edits or variables.Edits(self.environment, self._template.variables)
        if (changes := self._edits.changes()) != self._template.variables:
            own = set(changes).difference(self._template.variables)
            self._trail().set_variables.update(name for name, _ in own)
        return changes

    def hear(self, event: Event) -> None:
        op = event.op
        if mounted.project and len(self.strays) < _STRAYS and mounted.project.may_stray(event):
            self.strays = (*self.strays, event)
        if op == e.ASK and not self.variable_reads().counts(event.path):
            return
        if op in (e.RUN, e.INHERIT, e.UNSEEN):
            self.lingers, self._processes = True, self._processes or set()
            if op == e.RUN and event.flags & e.FOREIGN:
                self._processes.add(event.number)
        elif op == e.REFUSED:
            self.refused = variables.shown(event.path)
        elif op == e.ASK_FOLDER:
            self._has_asked_folder = True
        elif op == e.CONNECT and self._has_paused and len(self._watcher.listeners) > 1:
            return self._trail().ports_beside.add(event.path)
        self._trail().see(event)

    def variable_reads(self) -> VariableReads:
        if self._variable_reads is None:
            texts = self.loaded.reach.texts if self.loaded else ()
            reads = VariableReads(self._template, texts, self.environment, self._given)
            self._variable_reads = reads
        return self._variable_reads

    # What comes of it.

    def is_blank(self) -> bool:
        """Whether it has touched nothing so far. Call on its own OS thread."""
        if self.trail is None:
            self._look(ending=False)
        return self.trail is None and not (self.lingers or self._of_modules().live)

    def of_chunk(self, is_sample: bool, drew: bool) -> m.Footprint:
        """The footprint of a call that has touched nothing itself, but may have drawn."""
        template = self._template
        found = self._of_modules() if template.recordable or template.for_checkpoint else m.NOTHING
        found = replace(found, per_context=not template.recordable, is_sample=is_sample, drew=drew)
        return replace(found, live=found.live or m.RANDOM) if is_sample else found

    def so_far(self) -> m.Footprint:
        """Whether it has drawn or is live. Any OS thread may ask, under the lock."""
        found = self.trail.liveness() if self.trail else m.NOTHING
        is_sample, drew = self._generators.glance()
        live = found.live or m.RANDOM * is_sample
        return m.Footprint(live=live, is_sample=is_sample or found.is_sample, drew=drew)

    def with_draws(self, footprint: m.Footprint) -> m.Footprint:
        """Call on its own OS thread."""
        (generators := self._generators).look()
        if generators.is_sample:
            live = m.RANDOM if footprint.live in ("", m.CHILD) else footprint.live
            footprint = replace(footprint, live=live, is_sample=True)
        if generators.drew or generators.is_sample:
            footprint = replace(footprint, drew=generators.drew, left=generators.left())
        return footprint

    def imports(self) -> tuple[bytes, ...]:
        """What its modules and its children's have read so far."""
        own = self._of_modules().imports
        return tuple(sorted(self._imports.union(own))) if self._imports else own

    def footprint(self, *, per_context: bool, final: bool, ignoring: bool = True) -> m.Footprint:
        """Call on its own OS thread. An inline frame is not `ignoring` what the thread does."""
        self._look(ending=final)
        template, modules, is_frame = self._template, self._of_modules(), not ignoring
        ignoring = ignoring and bool(template.ignored or template.ignored_variables)
        if not (self.trail or self._imports or per_context or ignoring):
            return self.with_draws(modules)
        trail, imports = self.trail or Trail(b"", {}), self.imports()
        seconds = time.monotonic() - self._began_at if self.trail else 0.0
        most_bytes = max(limits.HASHED_FILE_BYTES, limits.HASHED_BYTES_PER_S * seconds)
        with muted():
            found = trail.settle(template.ignored if ignoring else (), final, most_bytes)
        if self._variable_reads:
            found += self._variable_reads.facts()
        if self._has_asked_folder and is_frame:  # Not every frame's result is looked at.
            found.append(facts.of_working_folder(self._watcher.folder))
        if final and trail.appended:
            self._tracking.appends.report(trail.appended)
        whole = trail.liveness(with_unseen=not (ignoring and self.ignores_files))
        live = whole.live or ("" if ignoring and self.ignores_files else modules.live)
        if ignoring:
            found, imports = self._without_ignored(found, facts.decode(*imports)), ()
        if len(encoded := facts.encode(found) if found else b"") > limits.FACTS_BYTES:
            encoded, live = b"", "so many files at once, unless ignore_files leaves some out"
        rest = whole.is_covered, b"", live, imports, whole.is_sample
        return self.with_draws(m.Footprint(per_context, encoded, trail.expires_at, *rest))

    def resume_from(self, footprint: m.Footprint) -> str:
        ignored = self._template.ignored_variables
        found = facts.without_variables(facts.decode(footprint.facts), ignored)
        imports = facts.without_variables(facts.decode(*footprint.imports), ignored)
        folder = self._watcher.folder
        changed, _ = facts.check(found + imports, folder, self._given, ignored, resuming=True)
        if not changed:
            with self._tracking.slot.lock, muted():
                self._watcher.drain()
                whole = replace(footprint, facts=facts.encode(found + imports), imports=())
                self._trail().resume(whole)
                self._generators.drew |= footprint.drew
        return changed

    def guard(self, scope: bytes, footprint: m.Footprint, amend: Amend | None) -> None:
        later = LaterWrites(footprint, amend, self._watcher.folder) if amend else None
        with self._tracking.slot.lock:
            self._watcher.guard(self, scope, later)

    def send_later_writes(self) -> None:
        """Call on its own OS thread, if it has failed."""
        if self.later:
            with self._tracking.slot.lock:
                self._watcher.drain()
                self._watcher.send_later_writes(last=True)

    def files_read(self) -> list[Event]:
        return self.trail.files_read() if self.trail else []

    def values(self) -> list[object]:
        """Those from which it can have made the names of files."""
        assert self.loaded is not None
        reach, (args, kwargs) = self.loaded.reach, self.arguments
        return [*args, *kwargs.values(), *(x.value for x in reach.bindings.values()), *reach.texts]

    def _of_modules(self) -> m.Footprint:
        if self.code is None:
            return m.NOTHING
        return self._tracking.modules.footprint(self.code, self._template, self._given)

    def _without_ignored(
        self, own: list[facts.Fact], imports: list[facts.Fact]
    ) -> list[facts.Fact]:
        folder, template = self._watcher.folder, self._template
        counted = [
            x for x in imports if not is_ignored(x, facts.path_of(x, folder), template.ignored)
        ]
        return facts.without_variables(own + counted, template.ignored_variables)

    def _look(self, *, ending: bool) -> None:
        watcher = self._watcher
        watcher.observer.see_libraries()
        kept = self._versions or self._slot_cache is not None or self._appending
        outlasts = self._tracking.outlived or watcher.connections.open
        if self.trail or kept or outlasts or watcher.has_events():
            with self._tracking.slot.lock:
                self._catch_up(ending=ending)

    def _trail(self) -> Trail:
        if self.trail is None:
            self.trail, self._began_at = Trail(self._watcher.folder, self._given), time.monotonic()
        return self.trail

    def _listen(self) -> None:
        self._watcher.listeners.append(self)
        if self.ignores_files or not self._tracking.follows:
            self._tracking.choose_filtering()
        if self.loaded and self.loaded.caches:
            reached = [each for each, _ in self.loaded.caches if hasattr(each, "cache_info")]
            self._versions = tuple((each, caches.version_of(each)) for each in reached)

    def _catch_up(self, *, ending: bool) -> None:
        self._watcher.drain()
        self._watcher.see_connections()
        for event in self._appending or ():
            with muted():
                if e.status_of(event.path) != event.status:
                    self._trail().see(event)
        self._see_what_is_kept(ending=ending)

    def _see_what_is_kept(self, *, ending: bool) -> None:
        if self._versions:
            assert self.loaded is not None
            before, self._versions = (
                self._versions,
                tuple((cache, caches.version_of(cache)) for cache, _ in self._versions),
            )
            for (cache, old), (_, new) in zip(before, self._versions, strict=True):
                self._note_cached_draws(filled=old != new)
                joins = cache in self.loaded.joining
                filled = self._has_changed(cache, with_children=joins) or old != new
                self._share(cache, filled=filled, with_children=joins)
        if self._tracking.outlived and self._may_use_pools():
            self._borrow_from_survivors()
        if self._slot_cache is not None:
            self._note_cached_draws(filled=len(self._slot_cache) != self._cached_count)
            filled = self._has_changed(None, with_children=ending)
            self._share(None, filled=filled, with_children=ending)

    def _has_changed(self, cache: Any, *, with_children: bool) -> bool:
        """Looks deep into a cache, if this thread has read anything that could have gone there."""
        if not (self.trail and self.trail.has_inputs(with_children=with_children)):
            return False
        fillers = self._tracking.fillers.setdefault(cache, caches.Fillers())
        held = self._slot_cache if cache is None else caches.results_of(cache)
        before, fillers.version = fillers.version, caches.version_of(held)
        return before != fillers.version

    def _note_cached_draws(self, *, filled: bool) -> None:
        """Whoever finds a drawn value in a cache has numbers that none of its own seeds decide."""
        if filled and self._generators.has_drawn_from_outside():
            self._trail().is_sample = True

    def _share(self, cache: Any, *, filled: bool, with_children: bool) -> None:
        tracking, trail = self._tracking, self.trail
        if (fillers := tracking.fillers.get(cache)) and fillers.trails:
            self._trail().borrowed |= {k: v for k, v in fillers.trails.items() if k is not trail}
        if filled and trail and trail.has_inputs(with_children=with_children):
            fillers = tracking.fillers.setdefault(cache, caches.Fillers())
            tracking.fills += fillers.add(trail, with_children=with_children)

    # A pool of processes may outlive the thread that started it, with caches as the slot has.

    def _note_survivors(self, trail: Trail) -> None:
        if self._processes is not None:
            with muted():
                alive = set(filter(processes.table.lives, self._processes))
                alive.update(processes.table.children(os.getpid()))
            if new := alive.difference(*self._tracking.outlived.values()):
                self._tracking.outlived[trail] = new

    def _may_use_pools(self) -> bool:
        reach = self.loaded and self.loaded.reach
        kept = reach and (reach.caches or reach.assigned or reach.mutated)
        return (
            bool(kept or (reach and any(reach.libraries.values()))) or self._slot_cache is not None
        )

    def _borrow_from_survivors(self) -> None:
        outlived = self._tracking.outlived
        for trail, its in list(outlived.items()):
            self._trail().borrowed.setdefault(trail, False)
            with muted():
                if not any(map(processes.table.lives, its)):
                    del outlived[trail]
