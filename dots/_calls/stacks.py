"""One attempt's inline forks: those that run, one within another, and those that wait for a join.

This is heartbeat scheduling (Acar et al., 2018). The usual way of a fork is in inline.py. Here is
all that is rare: the checks around code that is not inert, promotion to a thread, and recording.

A frame is claimed by popping it from its parent's `children`, which is atomic, so the attempt's own
OS thread takes no lock. Whoever else claims one holds the session's lock until it is a thread.
"""

from __future__ import annotations

import functools
import pickle
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol

from msgspec import Struct

from dots._calls import forking, joining
from dots._calls.keying import as_given
from dots._calls.session import Caller, Fork
from dots._calls.sites import Site, Sites
from dots._code import headroom
from dots._errors import Stop
from dots._frames.grains import NEVER
from dots._keys import sketches
from dots._keys.data import ATOMS
from dots._keys.origins import MISSING
from dots._keys.reach import same
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values import failures
from dots._values.pickling import Packed, pack_result, unpack

_DEEPEST = 2000  # Each level takes some of the C stack too.
_LEVELS = 16  # The recursion limit is raised for this many at a time.
_FRAMES_PER_LEVEL = 6
_LONG_S = 0.005  # A frame that takes this long by itself is recorded at once.


class Eject(BaseException):
    """Unwinds an inline frame that has to be a thread."""


class Host(Protocol):
    """What a stack needs to know of its attempt."""

    def is_plain(self) -> bool:
        """Whether it has no footprint and no state so far, so that its frames have none."""

    def is_as_started(self, *, globals_too: bool = False) -> bool:
        """Whether its process is as a new thread would find it."""

    def start_over(self) -> NoReturn: ...

    def show(self, frame: Local) -> None:
        """Names the frame that is to blame if the slot now crashes."""


class Notes:
    """What only a few frames have."""

    def __init__(self) -> None:
        self.forks: list[Fork] = []  # Its children that are threads.
        self.waited_s = 0.0  # For threads, also within its inline children.
        self.ejected = False
        self.parts: dict[type, Any] = {}


class Local(Struct, eq=False):
    """An inline frame."""

    stack: Stack
    site: Site
    sketch: bytes
    arguments: Any  # A tuple that cannot change, its pickle, or a `Fork` that is not sent.
    outer: Local
    depth: int
    children: dict[Local, bool] = None  # type: ignore[assignment]  # Unclaimed. Made at its start.
    notes: Notes | None = None
    result: Any = MISSING
    fork: Fork | None = None  # If it was promoted, or has failed.
    seconds: float = 0.0  # Without its waits.
    below_s: float = 0.0  # Of that, in children that were worth recording.
    held: list[Local] | None = None  # Those children, until they are recorded.
    remembered: Any = None  # Its result as the memo has it.
    cancelled: bool = False
    observed: bool = False
    in_checkpoints: bool = True

    @property
    def function(self) -> str:
        return self.site.name

    def noted(self) -> Notes:
        if self.notes is None:
            with self.stack.lock:
                self.notes = self.notes or Notes()
        return self.notes


class Stack:
    def __init__(self, parent: Caller, host: Host, sites: Sites, assignment: m.Assignment) -> None:
        self.parent, self.host, self.sites, self.lock = parent, host, sites, parent.session.lock
        self.root = self.top = Local(self, Site(), b"", (), None, 0, {})  # type: ignore[arg-type]
        self.closed = False
        self.room = 0  # A frame deeper than this is looked at before it starts.
        self.unsent: list[tuple[Site, m.Kept]] = []
        self.beat_at = 0.0
        self._deepest = min(_DEEPEST, limits.NESTING_DEPTH - assignment.depth)
        self._surroundings = assignment.call.variables, None

    # On the attempt's own OS thread.

    def begin(self, frame: Local) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        """What to call for a claimed frame. None if it must be a thread."""
        site, arguments = frame.site, frame.arguments
        if self.closed or frame.depth > self._deepest:
            return None
        if not frame.outer.site.inert:
            forking.get_ready(self.parent, may_wait=False)
            if not (self.allows(site) and site.pattern.code.is_current(self.parent.place)):
                return None
        if frame.depth > self.room:
            self._make_room(frame.depth)
        if not site.inert:
            self.host.show(frame)
        if type(arguments) is not Fork:
            return site.function, _values(arguments)
        try:
            args, kwargs = self._unpack(site, arguments.call.arguments)  # type: ignore[union-attr]
        except (Exception, SystemExit):
            return None
        return functools.partial(site.function, **kwargs) if kwargs else site.function, args

    def allows(self, site: Site) -> bool:
        """A cache holds what it computed from the globals as they were."""
        caches = bool(site.pattern.code.reach.caches)
        return self.host.is_plain() and self.host.is_as_started(globals_too=caches)

    def finish(self, frame: Local, result: Any, started_at: float) -> None:
        """For a frame that has returned, and whose inline children have ended."""
        site, notes, packed, fixed = frame.site, frame.notes, None, True
        if notes and notes.forks:
            joining.join_unjoined(self.parent, notes.forks)
        if type(result) not in ATOMS or not is_small(result):
            packed, fixed = self._pack(site, result)
        seconds = time.perf_counter() - started_at - (notes.waited_s if notes else 0.0)
        self._leave(frame)
        if notes and notes.ejected:
            return
        if fixed:
            frame.result = result
        elif packed:
            self.deliver(frame, packed)
        site.calls += 1
        if self.closed or ((notes or not site.inert) and not self.host.is_plain()):
            self.close()
            return
        frame.remembered = packed.value if packed else result
        if notes:
            others = [x.outcome for x in notes.forks if x.outcome and x.function != site.name]
            site.own_s -= sum(min(0.0, each.slack_s) for each in others)
        if packed and packed.pins:
            frame.seconds = seconds
            self._keep_at_once(frame)
            return
        if seconds > limits.WORTH_S:
            self.hold(frame, seconds)
        elif site.keeps_all:
            site.results[frame.sketch] = frame.remembered

    def hold(self, frame: Local, seconds: float) -> None:
        """For one worth recording. That waits for a beat, when its parent may do instead."""
        outer, own_s = frame.outer, seconds - frame.below_s
        frame.seconds, frame.held = seconds, None
        frame.site.results[frame.sketch] = frame.remembered
        outer.below_s += seconds
        frame.site.own_s += own_s
        if own_s >= _LONG_S:
            self._keep_at_once(frame)
        elif outer.held is None:
            outer.held = [frame]
        else:
            outer.held.append(frame)

    def fail(self, frame: Local, error: BaseException) -> None:
        with self.lock:
            while frame.children:
                frame.children.popitem()[0].cancelled = True
        if frame.notes:
            joining.cancel(frame.notes.forks)
        self._leave(frame)
        if isinstance(error, Stop):
            raise error
        # A thread of its own would have had the whole stack.
        too_deep = type(error) is RecursionError and not failures.has_call(error)
        if (frame.notes and frame.notes.ejected) or (too_deep and self.host.is_plain()):
            return
        frame.site.calls += 1
        if isinstance(error, Exception) and failures.has_call(error):  # It is a copy already.
            outcome = m.Outcome(m.Ending.RAISED, footprint=failures.footprint_of(error))
            self._end_as(frame, outcome).result = error
        else:
            if isinstance(error, Exception):
                failures.note_call(error, frame.function, *self._given(frame))
            self._end_as(frame, *failures.outcome_of(error, self.parent.session.store))
        of_the_machine = failures.footprint_of(error).marked  # Whoever catches that is per-context.
        if of_the_machine or not (frame.site.inert or self.host.is_plain()):
            self.close()

    def deliver(self, frame: Local, packed: Packed) -> None:
        try:
            frame.result = self._unpack(frame.site, packed.value)
        except (Exception, SystemExit):  # The join tries again, and explains.
            self._end_as(frame, m.Outcome(m.Ending.RETURNED, packed.value), packed.pins)
            self.close()

    def adopt(self, fork: Fork, frame: Local) -> None:
        """Sends a fork that this frame has made."""
        fork.levels = frame.depth
        if frame.depth:
            forks = frame.noted().forks
            if len(forks) >= 64 and len(forks).bit_count() == 1:
                with self.lock:
                    forks[:] = [each for each in forks if each in self.parent.children]
            forks.append(fork)
        forking.send(fork)

    def eject(self) -> None:
        """If a frame is running, it starts again as a thread, and so will its like."""
        if (frame := self.top).depth:
            if frame.noted().ejected:  # It has caught that.
                self.host.start_over()
            frame.noted().ejected = True
            with self.lock:
                self.sites.credit(frame.site, NEVER)
            raise Eject

    def close(self) -> None:
        """No frame starts or is remembered from now on."""
        with self.lock:
            was_open, self.closed, self.room = not self.closed, True, -1
            if was_open and not (self.parent.cancelled or self.parent.ended):
                self.promote_all()

    # On any OS thread.

    def as_fork(self, frame: Local) -> Fork:
        """Promotes it, unless it has ended."""
        with self.lock:
            if frame.fork is None:
                frame.outer.noted()
                frame.outer.children.pop(frame, None)
                if frame.result is not MISSING:
                    self._end_as(frame, m.Outcome(m.Ending.RETURNED), None).result = frame.result
                    frame.observed = True
                elif frame.cancelled or self.parent.ended:
                    text = f"{frame.function} was cancelled"
                    self._end_as(frame, m.Outcome(m.Ending.CANCELLED, None, m.PER_CONTEXT, text))
                else:
                    self._promote(frame)
                assert frame.fork is not None
                frame.fork.observed = frame.observed
                self.parent.session.client.flush()
            return frame.fork

    def promote_all(self, *, if_slow: bool = False) -> None:
        with self.lock:
            is_quick = self.parent.session.client.grains.is_quick
            for level in self._levels():
                for frame in list(level.children):
                    if not (if_slow and is_quick(frame.function)):
                        level.noted()
                        if level.children.pop(frame, False):
                            self._promote(frame)
            self.parent.session.client.flush()

    # For the heartbeat, under the lock.

    def promote_oldest(self, most: int) -> bool:
        """Up to half of the children of the outermost frame that has any, from the last."""
        for level in self._levels():
            if level.children:
                level.noted()
                promoted = 0
                for _ in range(min(most, (len(level.children) + 1) // 2)):
                    try:
                        frame = level.children.popitem()[0]
                    except KeyError:
                        break
                    promoted += 1
                    self._promote(frame)
                return promoted > 0
        return False

    def record(self, unrecorded_s: float) -> None:
        """Sends the longest results that frames hold, until the rest took only that long."""
        lists = [level.held for level in self._levels() if level.held]
        counts = list(map(len, lists))  # More may be appended meanwhile.
        held = [x for each, count in zip(lists, counts, strict=True) for x in each[:count]]
        held.sort(key=lambda each: each.seconds)
        chosen = {each for each in held if (unrecorded_s := unrecorded_s - each.seconds) < 0}
        for each, count in zip(lists, counts, strict=True) if chosen else ():
            each[:count] = [x for x in each[:count] if x not in chosen]
        if chosen or self.unsent:
            self._keep(chosen)

    def _levels(self) -> list[Local]:
        """The frames that are running, outermost first."""
        levels = [self.top]
        while levels[-1].depth:
            levels.append(levels[-1].outer)
        return levels[::-1]

    def _promote(self, frame: Local) -> None:
        frame.fork = fork = self._draft(frame)
        fork.observed, fork.in_checkpoints = frame.observed, frame.in_checkpoints
        self.sites.note_recorded(frame.site, frame.sketch)
        self.adopt(fork, frame.outer)
        frame.site.remember(fork)

    def _draft(self, frame: Local) -> Fork:
        if type(frame.arguments) is Fork:
            return frame.arguments
        return forking.draft_plain(
            self.parent, frame.site.pattern, self._surroundings, _values(frame.arguments)
        )

    def _end_as(self, frame: Local, outcome: m.Outcome, pins: object = None) -> Fork:
        frame.fork = fork = self._draft(frame)
        fork.outcome, fork.pins = outcome, pins
        return fork

    def _leave(self, frame: Local) -> None:
        self.top, parent, site = frame.outer, self.parent, frame.site
        if frame.notes and frame.notes.waited_s and frame.outer.depth:
            frame.outer.noted().waited_s += frame.notes.waited_s
        if not site.inert:
            self.host.show(frame.outer)
        parent.check()
        if site.inert or (self._has_its_globals(frame) and self.host.is_as_started()):
            return
        with self.lock:
            self.sites.credit(site, NEVER)
        parent.session.notify(
            f"{parent.address.function} starts over, as {site.name} ran within it and changed a "
            "global or its process; inline=False avoids that"
        )
        self.host.start_over()

    def _has_its_globals(self, frame: Local) -> bool:
        """After a wait they may be other copies, those of a thread that was running meanwhile."""
        code = frame.site.pattern.code
        if (current := code.is_current(self.parent.place)) or not frame.notes:
            return current
        equal = all(same(x.present(), x.value) for x in code.reach.bindings.values())
        return equal and all(each.unchanged() for each in code.reach.watch.contents)

    def _keep_at_once(self, frame: Local) -> None:
        with self.lock:
            self._keep([frame])
            if not self.sites.credit(frame.site):
                self.promote_all(if_slow=True)

    def _keep(self, finished: Iterable[Local]) -> None:
        by_site: dict[Site, list[m.Kept]] = {}
        while self.unsent:
            site, kept = self.unsent.pop()
            by_site.setdefault(site, []).append(kept)
        for each in finished:
            if type(fork := each.arguments) is Fork and fork.call:
                key, arguments = fork.key, fork.call.kept_arguments()
            else:
                key = each.site.pattern.key_plain(values := _values(each.arguments)).key
                arguments = pickle.dumps((values, {}), 5)
            arguments = arguments if len(arguments) <= limits.KEPT_ARGUMENT_BYTES else b""
            value = each.remembered
            value = value if type(value) is m.Value else m.Value(pickle.dumps(value, 5))
            kept = m.Kept(key, each.sketch, arguments, value, each.seconds)
            by_site.setdefault(each.site, []).append(kept)
            self.sites.note_recorded(each.site, each.sketch)
        attempt, imports = self.parent.attempt, self.parent.imports()
        news = [
            m.Keep(attempt, site.pattern.call.calls(), tuple(kept[at : at + 128]), 0, imports)
            for site, kept in by_site.items()
            for at in range(0, len(kept), 128)
        ]
        self.parent.session.client.send(news)

    def _pack(self, site: Site, result: Any) -> tuple[Packed, bool]:
        """Also says whether the result will do as its own copy."""
        if (fixed := sketches.is_fixed((result,))) is not None:
            try:
                if len(data := pickle.dumps(result, 5)) <= limits.INLINE_BYTES:
                    return Packed(m.Value(data)), fixed
            except RecursionError:
                pass
        individuals, store = site.pattern.code.reach.individuals, self.parent.session.store
        return pack_result(result, site.name, store, lambda: individuals), bool(fixed)

    def _unpack(self, site: Site, value: m.Value) -> Any:
        individuals = site.pattern.code.reach.individuals
        return unpack(value, self.parent.session.store, individuals=individuals)

    def _given(self, frame: Local) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if type(fork := frame.arguments) is not Fork or fork.call is None:
            return _values(frame.arguments), {}
        args, kwargs = self._unpack(frame.site, fork.call.arguments)
        return as_given(frame.site.function, args), kwargs

    def _make_room(self, depth: int) -> None:
        frames, each = 0, sys._getframe()
        while each.f_back:
            frames, each = frames + 1, each.f_back
        with self.lock:
            headroom.add_up_to(frames + _LEVELS * _FRAMES_PER_LEVEL)
            if not self.closed:
                self.room = min(depth + _LEVELS, self._deepest)


def is_small(atom: object) -> bool:
    return sys.getsizeof(atom) <= sketches.LONGEST_BYTES


def _values(arguments: tuple[Any, ...] | bytes) -> tuple[Any, ...]:
    return pickle.loads(arguments) if isinstance(arguments, bytes) else arguments
