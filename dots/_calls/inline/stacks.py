"""One attempt's inline forks: those that run, one within another, and those that wait for a join.

Here is all that is rare: the checks around code that is not inert, promotion to a thread, and
recording. A frame that has started runs to its end where it is, whatever it turns out to do:

- If it changes a global or its process, that is put back when it ends. Only where that fails does
  the attempt start over, and the user is told.
- If it touches a file, or uses a checkpoint or a channel, it does so in the attempt's name. The
  stack then *closes*: the waiting frames become threads, and no more start. So each frame starts in
  an attempt that has touched nothing, and the attempt's footprint will do as the frame's.

A frame is claimed by popping it from its parent's `children`, which is atomic, so the attempt's own
OS thread takes no lock. Whoever else claims one holds the session's lock until it is a thread.
"""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol, final

from msgspec import Struct
from msgspec.structs import replace

from dots._calls import forking, identifying, joining
from dots._calls.inline.sites import Site, Sites
from dots._calls.session import Caller, CallFrame
from dots._calls.signatures import as_given
from dots._errors import Stop
from dots._frames.slack import UNFIT
from dots._keys import plain_data
from dots._keys.data import ATOMS
from dots._keys.origins import MISSING
from dots._keys.reach import same
from dots._os import recursion
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values import failures
from dots._values.details import details_of
from dots._values.pickling import IdentityObjects, Packed, pack_result, unpack

_DEEPEST = 2000  # Each level takes some of the C stack too.
_KEPT_TOGETHER = 128
_DESCRIBED = 50  # Failures of one function. Later ones are only counted.
_LONG_S = 0.005  # A frame that takes this long by itself is recorded at once.


class StackHost(Protocol):
    """What a stack needs to know of its attempt."""

    def is_plain(self) -> bool:
        """Whether it has no footprint and no state so far, so that its frames have none."""

    def is_as_started(self, *, globals_too: bool = False) -> bool:
        """Whether its process is as a new thread would find it."""

    def restore_process(self) -> None: ...

    def start_over(self) -> NoReturn: ...

    def frames_footprint(self) -> m.Footprint:
        """Its footprint so far, as that of a frame that has just returned."""

    def show(self, frame: InlineFrame) -> None:
        """Names the frame that is to blame if the slot now crashes."""


class FrameNotes:
    """What only a few frames have."""

    def __init__(self) -> None:
        self.forks: list[CallFrame] = []  # Its children that are threads.
        self.waited_s = 0.0  # For threads, also within its inline children.
        self.at_success: list[Callable[[], object]] = []
        self.parts: dict[type, Any] = {}


@final
class InlineFrame(Struct, eq=False):
    """An inline frame."""

    stack: Stack
    site: Site
    arguments_hash: bytes
    arguments: Any  # A tuple that cannot change, its pickle, or a `CallFrame` that is not sent.
    outer: InlineFrame
    depth: int
    children: dict[InlineFrame, bool] = None  # type: ignore[assignment]  # Unclaimed. Made at its start.
    notes: FrameNotes | None = None
    result: Any = MISSING
    fork: CallFrame | None = None  # If it was promoted, or has failed.
    seconds: float = 0.0  # Without its waits.
    below_s: float = 0.0  # Of that, in children that were worth recording.
    held: list[InlineFrame] | None = None  # Those children, until they are recorded.
    remembered: Any = None  # Its result as the memo has it.
    cancelled: bool = False
    observed: bool = False
    in_checkpoints: bool = True

    @property
    def function(self) -> str:
        return self.site.name

    def noted(self) -> FrameNotes:
        if self.notes is None:
            with self.stack.lock:
                self.notes = self.notes or FrameNotes()
        return self.notes


class Stack:
    def __init__(
        self, parent: Caller, host: StackHost, sites: Sites, assignment: m.Assignment
    ) -> None:
        self.parent, self.host, self.sites, self.lock = parent, host, sites, parent.session.lock
        self.root = self.top = InlineFrame(self, Site(), b"", (), None, 0, {})  # type: ignore[arg-type]
        self.closed = False
        self.deepest = min(_DEEPEST, limits.NESTING_DEPTH - assignment.depth)  # -1 once it closes.
        self.recursion, self.recursion_room = recursion.counters(), sys.getrecursionlimit() - 1
        self.beat_at = 0.0
        self._variables = assignment.template.variables

    # On the attempt's own OS thread.

    def begin(self, frame: InlineFrame) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """Returns the arguments of a claimed frame, or None if it must be a thread."""
        site = frame.site
        if frame.depth > self.deepest:
            return None
        if not frame.outer.site.inert:
            forking.get_ready(self.parent, may_wait=False)
            if not (self.allows(site) and site.callee.code.is_current(self.parent.place)):
                return None
        try:
            given = self._arguments(frame)
        except (Exception, SystemExit):
            return None
        if not site.inert:
            self.host.show(frame)
        return given

    def allows(self, site: Site) -> bool:
        """A cache holds what it computed from the globals as they were."""
        reach = site.callee.code.reach
        if identifying.needs_ticket(self.parent, reach):  # Only a thread can get generators.
            return False
        caches = bool(reach.caches)
        return self.host.is_plain() and self.host.is_as_started(globals_too=caches)

    def finish(self, frame: InlineFrame, result: Any, started_at: float) -> None:
        """For a frame that has returned, and whose inline children have ended."""
        site, notes, packed, fixed = frame.site, frame.notes, None, True
        if notes and notes.forks:
            joining.join_unjoined(self.parent, notes.forks)
        if type(result) not in ATOMS or not is_small(result):
            packed, fixed = self._pack(site, result)
        seconds = _spend(frame, started_at)
        self._leave(frame)
        if fixed:
            frame.result = result
        elif packed:
            self.deliver(frame, packed)
        site.calls += 1
        frame.remembered = packed.value if packed else result
        if self.closed or ((notes or not site.inert) and not self.host.is_plain()):
            self._finish_closed(frame, seconds)
            return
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
            site.results[frame.arguments_hash] = frame.remembered

    def hold(self, frame: InlineFrame, seconds: float) -> None:
        """For one worth recording. That waits for a beat, when its parent may do instead."""
        outer, own_s = frame.outer, seconds - frame.below_s
        frame.seconds, frame.held = seconds, None
        frame.site.results[frame.arguments_hash] = frame.remembered
        outer.below_s += seconds
        frame.site.own_s += own_s
        if own_s >= _LONG_S:
            self._keep_at_once(frame)
        elif outer.held is None:
            outer.held = [frame]
        else:
            outer.held.append(frame)

    def fail(self, frame: InlineFrame, error: BaseException, started_at: float) -> None:
        _spend(frame, started_at)
        with self.lock:
            while frame.children:
                frame.children.popitem()[0].cancelled = True
        if frame.notes:
            joining.cancel(frame.notes.forks)
        self._leave(frame)
        if isinstance(error, Stop):
            raise error
        site, is_passed_on = frame.site, isinstance(error, Exception) and failures.has_call(error)
        fault = None
        if is_passed_on:  # It is a copy already.
            outcome = m.Outcome(m.Ending.RAISED, footprint=failures.footprint_of(error))
            self._end_as(frame, outcome).result = error
        else:
            args, kwargs = self._arguments(frame)
            if isinstance(error, Exception):
                failures.note_call(error, frame.function, as_given(site.function, args), kwargs)
            if site.failures < _DESCRIBED:
                fault = failures.fault_of(error, details_of(site.function, args, kwargs))
            self._end_as(frame, *failures.outcome_of(error, self.parent.session.store))
        with self.lock:
            site.calls += 1
            site.raised += 1
            site.failures += not is_passed_on
            site.faults += [fault] * (not is_passed_on)
        # Whoever catches such an error is per-context.
        of_the_machine = failures.footprint_of(error).per_context
        if of_the_machine or not (frame.site.inert or self.host.is_plain()):
            self.close()
            self._forget_seeds(frame)

    def deliver(self, frame: InlineFrame, packed: Packed) -> None:
        try:
            frame.result = self._unpack(frame.site, packed.value)
        except (Exception, SystemExit):  # The join tries again, and explains.
            self._end_as(frame, m.Outcome(m.Ending.RETURNED, packed.value), packed.pins)
            self.close()

    def adopt(self, thread: CallFrame, frame: InlineFrame) -> None:
        """Notes a thread that this frame has forked. Call under the lock."""
        thread.levels = frame.depth
        if frame.depth:
            forks = frame.noted().forks
            if len(forks) >= 64 and len(forks).bit_count() == 1:
                forks[:] = [each for each in forks if each in self.parent.children]
            forks.append(thread)

    def address_of(self, frame: InlineFrame) -> m.Address:
        return self._call_of(frame).address(frame.site.callee.template)

    def give_up(self, frame: InlineFrame) -> None:
        """This frame does more than compute, so the next forks of its function are threads."""
        with self.lock:
            frame.noted()
            self.sites.credit(frame.site, UNFIT)
            self.close()

    def close(self) -> None:
        """No frame starts or is remembered from now on."""
        with self.lock:
            was_open, self.closed, self.deepest = not self.closed, True, -1
            if was_open and not (self.parent.cancelled or self.parent.ended):
                self.promote_all()

    # On any OS thread.

    def as_thread(self, frame: InlineFrame) -> CallFrame:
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
            is_quick = self.parent.session.client.slack.is_quick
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
        if chosen:
            self._keep(chosen)

    def _levels(self) -> list[InlineFrame]:
        """The frames that are running, outermost first."""
        levels = [self.top]
        while levels[-1].depth:
            levels.append(levels[-1].outer)
        return levels[::-1]

    def _promote(self, frame: InlineFrame) -> None:
        frame.fork = fork = self._draft(frame)
        fork.observed, fork.in_checkpoints = frame.observed, frame.in_checkpoints
        self.sites.note_threaded(frame.site, frame.arguments_hash)
        self.adopt(fork, frame.outer)
        self.parent.session.client.fork(fork)
        frame.site.remember(fork)

    def _call_of(self, frame: InlineFrame) -> m.Call:
        if type(frame.arguments) is CallFrame:
            return frame.arguments.call  # type: ignore[return-value]
        return frame.site.callee.keyer.plain_call(self._arguments(frame)[0])

    def _draft(self, frame: InlineFrame) -> CallFrame:
        if type(thread := frame.arguments) is not CallFrame:
            callee, age_s = frame.site.callee, self.parent.age_above_s
            if (template := callee.template_with(self._variables)).age_above_s != age_s:
                template = callee.template = replace(template, age_above_s=age_s)
            thread = forking.frame_of(self.parent, callee, template, self._call_of(frame))
            thread.local_call = None
        if not thread.lineage:
            with self.lock:
                identifying.number(thread)
        return thread

    def _end_as(self, frame: InlineFrame, outcome: m.Outcome, pins: object = None) -> CallFrame:
        frame.fork = fork = self._draft(frame)
        fork.outcome, fork.pins = outcome, pins
        return fork

    def _leave(self, frame: InlineFrame) -> None:
        self.top, parent, site = frame.outer, self.parent, frame.site
        if frame.notes and frame.notes.waited_s and frame.outer.depth:
            frame.outer.noted().waited_s += frame.notes.waited_s
        if not site.inert:
            self.host.show(frame.outer)
        parent.check()
        if site.undo is None or (self._has_its_globals(frame) and self.host.is_as_started()):
            return
        with self.lock:
            self.sites.credit(site, UNFIT)
        self.host.restore_process()
        if not (self._has_its_globals(frame) or site.undo.apply()):
            parent.session.notify(
                f"{parent.address.function} starts over, as {site.name} ran within it and changed "
                "a global in a way that cannot be taken back; inline=False avoids that"
            )
            self.host.start_over()

    def _finish_closed(self, frame: InlineFrame, seconds: float) -> None:
        """Such a result is never remembered, as only a thread can check its footprint."""
        self.give_up(frame)
        self._forget_seeds(frame)
        actions = frame.noted().at_success
        if seconds >= _LONG_S or actions:
            frame.seconds, footprint = seconds, self.host.frames_footprint()
            with self.lock:
                self._keep([frame] * (not footprint.is_personal()), footprint)
        for action in actions:
            action()

    def _forget_seeds(self, frame: InlineFrame) -> None:
        """Its parent had none that the frame could reach, so any that there are now are its own."""
        self.parent.ledger.generators.forget_seeds(frame.site.callee.code.reach.hidden_generators)

    def _has_its_globals(self, frame: InlineFrame) -> bool:
        """After a wait they may be other copies, those of a thread that was running meanwhile."""
        code = frame.site.callee.code
        if (current := code.is_current(self.parent.place)) or not frame.notes:
            return current
        equal = all(same(x.present(), x.value) for x in code.reach.bindings.values())
        return equal and all(each.unchanged() for each in code.reach.watch.contents)

    def _keep_at_once(self, frame: InlineFrame) -> None:
        with self.lock:
            self._keep([frame])
            if not self.sites.credit(frame.site):
                self.promote_all(if_slow=True)

    def _keep(self, finished: Iterable[InlineFrame], footprint: m.Footprint | None = None) -> None:
        by_site: dict[Site, list[m.Result]] = {}
        for each in finished:
            value = each.remembered
            value = value if type(value) is m.Value else m.Value(pickle.dumps(value, 5))
            by_site.setdefault(each.site, []).append(
                self._call_of(each).result(value, each.seconds)
            )
            self.sites.note_threaded(each.site, each.arguments_hash)
        footprint, news = footprint or m.Footprint(imports=self.parent.imports()), []
        for site, rows in by_site.items():
            template = site.callee.template
            for at in range(0, len(rows), _KEPT_TOGETHER):
                rest = template.parameters, footprint, rows[at : at + _KEPT_TOGETHER]
                news.append(
                    m.Keep(self.parent.attempt, m.Results(site.name, template.recipe, *rest))
                )
        self.parent.session.client.send(news)

    def _pack(self, site: Site, result: Any) -> tuple[Packed, bool]:
        """Also says whether the result will do as its own copy."""
        if (fixed := plain_data.is_fixed((result,))) is not None:
            try:
                if len(data := pickle.dumps(result, 5)) <= limits.CARRIED_BYTES:
                    return Packed(m.Value(data)), fixed
            except RecursionError:
                pass
        reach = site.callee.code.reach

        def identity_objects() -> IdentityObjects:
            """An object that the frame has changed must travel with that change."""
            return (
                reach.identity_objects if all(x.unchanged() for x in reach.watch.contents) else {}
            )

        return pack_result(result, site.name, self.parent.session.store, identity_objects), bool(
            fixed
        )

    def _unpack(self, site: Site, value: m.Value) -> Any:
        identity_objects = site.callee.code.reach.identity_objects
        return unpack(value, self.parent.session.store, identity_objects=identity_objects)

    def _arguments(self, frame: InlineFrame) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns a new copy, unless they cannot change."""
        if type(given := frame.arguments) is CallFrame:
            assert given.call is not None
            return self._unpack(frame.site, given.call.packed_arguments())  # type: ignore[no-any-return]
        return pickle.loads(given) if type(given) is bytes else given, {}


def _spend(frame: InlineFrame, started_at: float) -> float:
    """Moves the time of a frame that has ended from its parent's function to its own."""
    seconds = time.perf_counter() - started_at - (frame.notes.waited_s if frame.notes else 0.0)
    frame.site.spent_s += seconds
    frame.outer.site.spent_s -= seconds
    return seconds


def is_small(atom: object) -> bool:
    return sys.getsizeof(atom) <= plain_data.LONGEST_BYTES
