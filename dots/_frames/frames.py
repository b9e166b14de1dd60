"""A parent, the frames of its forks, and its waits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from dots._errors import Stop
from dots._keys.data import digest, plain
from dots._protocol import limits
from dots._protocol import messages as m


class Frame(Struct, eq=False):
    """One fork, as its parent sees it."""

    parent: Parent
    template: m.Template
    call: m.Call | None  # Until it succeeds, to declare it again or to save it.
    pins: object = None  # First the call's, then the outcome's.
    weight_bytes: int = 0
    number: int = 0  # Unique in its process.
    levels: int = 0  # Of inline forks, between its parent's attempt and itself.
    outcome: m.Outcome | None = None
    observed: bool = False  # Someone has taken its error, so its parent's end won't raise that.
    in_checkpoints: bool = True
    strandings: int = 0
    watchers: dict[Callable[[Any], None], None] | None = None

    @property
    def function(self) -> str:
        return self.template.function

    def watch(self, watcher: Callable[[Any], None]) -> None:
        """Calls the watcher with this frame when it has finished, which may be now."""
        if self.outcome is not None:
            watcher(self)
        elif self.watchers is None:
            self.watchers = {watcher: None}
        else:
            self.watchers[watcher] = None

    def unwatch(self, watcher: Callable[[Any], None]) -> None:
        if self.watchers:
            self.watchers.pop(watcher, None)

    def tell_watchers(self) -> None:
        while self.watchers:
            self.watchers.popitem()[0](self)

    def take_back(self, *, alone: bool) -> None:
        """Its linked call has not run. Unless it must go `alone`, it may be linked again."""
        raise NotImplementedError


class Waiter:
    """One wait of a parent."""

    __slots__ = ("_queue", "opened", "parent", "strict", "wake")

    def __init__(self, parent: Parent, wake: Callable[[], object], *, strict: bool = False) -> None:
        self.parent = parent
        self.wake = wake
        self.strict = strict  # The parent resumes only with all of its own globals.
        self.opened = False
        self._queue: deque[Waiter] | None = None

    def park(self, queue: deque[Waiter]) -> None:
        """Once opened it goes into this queue, whose owner wakes it when the turn has come."""
        self._queue = queue

    def open(self) -> None:
        if not self.opened:
            self.opened = True
            if self._queue is None:
                self.wake()
            else:
                self._queue.append(self)


class Parent:
    """Whatever forks and joins: the main program, or one attempt at a thread."""

    def __init__(self, attempt: int, address: m.Address) -> None:
        self.attempt = attempt
        self.address = address  # The same in a rerun.
        # Its result rests on timing or on shared state, so it is not recorded. That follows from a
        # join that times out, a look at whether a child is done, a child that is per-context or has
        # `checkpoint=False`, and a use of a channel, a stored value or the history.
        self.per_context = False
        self.cancelled = False
        self.ended = False
        self.slack_s = 0.0  # Of those children of other functions that were slow.
        self.lost_ranks: frozenset[int] = frozenset()  # Of its gang.
        self.children: dict[Any, None] = {}  # The frames that its end must account for.
        self.backlog_bytes = 0  # The weight of the unfinished ones.
        # Children from its checkpoint, by key and place: those that run, and those that will.
        self.restored: dict[bytes, Frame] = {}
        self.owed: list[tuple[bytes, Any]] = []
        self._throttled: list[Waiter] = []
        self._unrecorded_forks = 0
        self._occurrences: dict[bytes, set[int]] = {}  # See `name_unrecorded`.
        self._occurrence_of: dict[Frame, tuple[bytes, int]] = {}

    def check(self) -> None:
        """Comes before any change, so that a cancelled thread is never stopped half-way."""
        if self.cancelled or self.ended:
            raise Stop

    def throttle(self, waiter: Waiter) -> None:
        """Opens the waiter when half of the backlog is done."""
        self._throttled.append(waiter)

    def children_finished(self, frames: Sequence[Frame], outcome: m.Outcome) -> None:
        """For frames of one function whose outcomes differ at most in their values."""
        footprint = outcome.footprint
        if outcome.slack_s < 0 and frames[0].function != self.address.function:
            self.slack_s += outcome.slack_s * len(frames)
        if footprint != m.NOTHING and footprint != m.PER_CONTEXT:
            self.absorb(footprint)
        children, settled = self.children, not (outcome.ending or footprint.per_context)
        for frame in frames:
            self.backlog_bytes -= frame.weight_bytes
            if settled:
                children.pop(frame, None)
        while self._throttled and self.backlog_bytes <= limits.BACKLOG_BYTES // 2:
            self._throttled.pop().open()

    def absorb(self, footprint: m.Footprint) -> None:
        """Takes in a child's facts. Its being per-context counts only once it is observed."""

    def observe(self, child: Frame) -> None:
        """Takes the outcome of a frame, which may be another parent's."""
        assert child.outcome is not None
        self.check()
        self.per_context |= child.outcome.footprint.per_context
        child.parent.forget(child)

    def forget(self, child: Frame) -> None:
        self.children.pop(child, None)
        if (found := self._occurrence_of.pop(child, None)) is None:
            return
        which, occurrence = found
        self._occurrences[which].remove(occurrence)
        if not self._occurrences[which]:
            del self._occurrences[which]
        for index, (key, _) in enumerate(self.owed):
            if which.startswith(key):  # It has forked and settled one of those again by itself.
                del self.owed[index]
                break

    def name_unrecorded(self, frame: Frame, above: m.Address) -> None:
        """Names a `checkpoint=False` fork after the call that makes it, and its occurrence there.

        Occurrences count only the equal forks not yet joined. A parent that resumes in the middle
        of a loop thus gives its next child the checkpoint of the one that was interrupted.
        """
        call = frame.call
        assert call is not None
        taken = self._occurrences.setdefault(which := call.key + above.scope, set())
        occurrence = len(taken)
        while occurrence in taken:
            occurrence += 1
        taken.add(occurrence)
        self._occurrence_of[frame] = which, occurrence
        self._unrecorded_forks += 1
        call.own_scope, call.place = b"", call.place or call.lineage  # Its path stays as it is.
        address = below(above, call.address(frame.template), occurrence)
        call.own_scope, call.lineage, call.former = address.scope, address.lineage, address.former
        # A parent that reruns must not find the members of its earlier gang.
        gang = call.gang_rank.gang if call.gang_rank else b""
        call.name = digest(address.scope, plain(self._unrecorded_forks), call.above, gang)


def below(own: m.Address, address: m.Address, which: int | str) -> m.Address:
    """The address of a `checkpoint=False` call, which belongs to the call that has made it."""
    former, suffix = None, plain(which)
    if address.former and own.former:
        scope = digest(address.former.key, own.former.scope, suffix)
        former = m.Former(
            address.former.key, scope, address.former.old_key_valid and own.former.old_key_valid
        )
    scope = digest(address.scope, own.scope, suffix)
    lineage = digest(address.lineage, own.lineage, suffix)
    return m.Address(scope, address.function, lineage, address.recipe, former)
