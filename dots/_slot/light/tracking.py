"""The footprints of threads that overlap, each of which hears only the events that it owns.

Nothing shows which thread has used a pooled connection. So once a slot has reached the network,
each of its threads that could have had a pool counts as having reached it too.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from dots._footprints import caches
from dots._footprints import events as e
from dots._footprints.events import Event
from dots._footprints.trail import Trail
from dots._os import processes
from dots._protocol import messages as m
from dots._random.streams import Generators
from dots._slot.light.caches import CachedFunctions, CacheInputs, SlotCache, Window
from dots._slot.light.member import current
from dots._slot.tracking import Tracker, Tracking

_FIRST_OWNER = e.OWNER & -e.OWNER


class LightTracking:
    """What a light slot's trackers share."""

    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self.functions = CachedFunctions(_filling)
        self.connecting: set[str] = set()  # The functions that have reached the network here.
        self.readers: dict[LightTracker, None] = {}  # The live ones that have read files.
        self._inputs: dict[int, CacheInputs] = {}  # By the id of the cache, which each keeps.
        self._last_owner = 0
        tracking.slot.slot_cache = SlotCache(_filling)
        tracking.track = lambda template, generators: LightTracker(self, template, generators)

    def inputs_of(self, cache: Any) -> CacheInputs:
        if id(cache) not in self._inputs:
            self._inputs[id(cache)] = CacheInputs(cache)
        return self._inputs[id(cache)]

    def new_owner(self, tracker: Tracker) -> int:
        """Numbers go round, so that a late event of an ended thread is not taken for another's."""
        owners = self.tracking.watcher.owners
        while True:
            self._last_owner = self._last_owner % e.OWNER + _FIRST_OWNER
            if self._last_owner not in owners:
                owners[self._last_owner] = tracker
                return self._last_owner
            if len(owners) >= e.OWNER // _FIRST_OWNER:  # Its events then go to all.
                owners[unused := -id(tracker)] = tracker
                return unused


class LightTracker(Tracker):
    owner = 0
    _has_connected = False

    def __init__(self, shared: LightTracking, template: m.Template, generators: Generators) -> None:
        super().__init__(shared.tracking, template, generators)
        self._shared = shared
        self._used: list[CacheInputs] = []
        self._windows: dict[CacheInputs, Window] = {}
        self._feeding: set[CacheInputs] = set()  # It has stored something that is still at work.

    def hear(self, event: Event) -> None:
        if self.code is None:  # It is still loading.
            return
        super().hear(event)
        if event.op == e.READ:
            self._shared.readers[self] = None
        elif event.op in (e.CONNECT, e.SOCKET) and not self._has_connected:
            self._has_connected = self._trail().liveness().live == m.NETWORK
            self._shared.connecting.update([self._template.function] * self._has_connected)
        if self._windows and (event.op != e.ASK or self.variable_reads().counts(event.path)):
            self._add_to_windows(event)

    def absorb(self, footprint: m.Footprint) -> None:
        super().absorb(footprint)
        self._add_to_windows(footprint)

    def use_slot_cache(self) -> dict[Any, Any]:
        if self._slot_cache is None:
            with self._tracking.slot.lock:
                self._watcher.drain()
                self._slot_cache = self._tracking.slot.slot_cache
                self._used.append(inputs := self._shared.inputs_of(self._slot_cache))
                self._windows[inputs] = []
        return self._slot_cache

    @contextlib.contextmanager
    def filling(self, cache: Any) -> Iterator[list[object]]:
        """The block stores into the cache, and adds what it has stored to the list."""
        lock = self._tracking.slot.lock
        with lock:
            self._watcher.drain()
            (inputs := self._shared.inputs_of(cache)).look()
            was_open = inputs in self._windows
            earlier = self._windows.pop(inputs, []) if inputs.announces_all else []
            window = self._windows.setdefault(inputs, [])
        stored: list[object] = []
        try:
            yield stored
        finally:
            with lock:
                self._watcher.drain()
                if stored:
                    self._note_stored(inputs, window, stored[0])
                inputs.windows.pop(self, None)
                window[:0] = earlier
                if not (was_open or inputs in self._feeding):
                    self._windows.pop(inputs, None)
                elif window:
                    inputs.windows[self] = window, self._new_trail

    def may_have_cached_tasks(self) -> bool:
        return any(each.contents or each in self._feeding for each in self._used)

    def so_far(self) -> m.Footprint:
        self._see_pool()
        return super().so_far()

    def end(self) -> None:
        self._watcher.drain()
        for inputs in self._windows:
            inputs.look()
            inputs.windows.pop(self, None)
        self._shared.readers.pop(self, None)
        del self._watcher.owners[self.owner]
        if self.trail:
            self._watcher.keep_open_files(self.trail)
            with e.muted():
                if alive := set(filter(processes.table.lives, self._processes or ())):
                    self._tracking.outlived[self.trail] = alive
        if self.code:
            self._tracking.overlapping[self.code] -= 1
            if not self._tracking.overlapping[self.code]:
                del self._tracking.overlapping[self.code]
        self.later, self.arguments = None, Tracker.arguments

    def _listen(self) -> None:
        assert self.code is not None and self.loaded is not None
        with self._tracking.slot.lock:
            self._tracking.overlapping[self.code] += 1
            for cache in [each for each, _ in self.loaded.caches if hasattr(each, "cache_info")]:
                self._used.append(inputs := self._shared.inputs_of(cache))
                inputs.announces_all = cache in self._shared.functions.announcing
                self._windows[inputs] = []

    def _look(self, *, ending: bool) -> None:
        self._watcher.observer.see_libraries()
        with self._tracking.slot.lock:
            self._catch_up(ending=ending)

    def _see_what_is_kept(self, *, ending: bool) -> None:
        modules, readers = self._tracking.modules, self._shared.readers
        self._see_pool()
        for inputs in self._used:
            inputs.look()
            if inputs.trail:
                self._trail().borrowed[inputs.trail] = True
        if readers and self.code and modules.has_unknown_libraries(self.code):
            with e.muted():
                modules.note_caches(self.code, readers)
        if self._tracking.outlived and self._may_use_pools():
            self._borrow_from_survivors()

    def _see_pool(self) -> None:
        if (connecting := self._shared.connecting) and not self._has_connected:
            self._has_connected = self._template.function in connecting or self._may_use_pools()
            if self._has_connected:
                self._trail().see(Event(e.CONNECT))

    def _note_stored(self, inputs: CacheInputs, window: Window, value: object) -> None:
        inputs.take(window, self._new_trail)
        inputs.accept(value)
        assert inputs.trail is not None
        inputs.trail.is_sample |= not caches.is_client(value) and self.so_far().is_sample
        inputs.trail.is_sample |= not caches.is_client(value) and self._has_drawn_from_seed()
        if inspect.isawaitable(value) or self._processes is not None:
            self._feeding.add(inputs)

    def _has_drawn_from_seed(self) -> bool:
        sources = list(self._generators.sources.values())
        return self._generators.glance()[1] and any(x.name and not x.seedings for x in sources)

    def _add_to_windows(self, news: Event | m.Footprint) -> None:
        for inputs, window in self._windows.items():
            window.append(news)
            if inputs in self._feeding:
                inputs.take(window, self._new_trail)
            elif not (isinstance(news, Event) and news.op in (e.CONNECT, e.SOCKET)):
                inputs.windows[self] = window, self._new_trail  # For those two, see the opening.

    def _new_trail(self) -> Trail:
        return Trail(self._watcher.folder, self._given)


def _filling(cache: Any) -> contextlib.AbstractContextManager[list[object]]:
    member = current.get()
    if member and not member.attempt.ended and member.attempt.loaded:
        tracker = member.attempt.tracker
        assert isinstance(tracker, LightTracker)
        return tracker.filling(cache)
    return contextlib.nullcontext([])
