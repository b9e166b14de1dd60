"""A parent, the frames of its forks, and its waits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from dots._errors import Stop
from dots._keys.data import digest, plain
from dots._protocol import limits
from dots._protocol.messages import (
    NOTHING,
    PER_CONTEXT,
    Address,
    Call,
    Footprint,
    Former,
    Outcome,
)


class Frame:
    """One fork, as its parent sees it."""

    __slots__ = (
        "_watchers", "call", "function", "in_checkpoints", "key", "levels", "number", "observed",
        "outcome", "parent", "pins", "strandings", "weight_bytes",
    )  # fmt: skip

    def __init__(self, parent: Parent, call: Call, pins: object, weight_bytes: int) -> None:
        self.parent = parent
        self.call: Call | None = call  # Until it succeeds, to declare it again or to save it.
        self.function, self.key = call.function, call.key
        self.pins = pins  # First the call's, then the outcome's.
        self.weight_bytes = weight_bytes
        self.number = 0  # Unique in its process.
        self.levels = 0  # Of inline forks, between its parent's attempt and itself.
        self.strandings = 0
        self.outcome: Outcome | None = None
        self.observed = False  # Someone has taken its error, so its parent's end won't raise that.
        self.in_checkpoints = True
        self._watchers: list[Callable[[Any], None]] = []

    def watch(self, watcher: Callable[[Any], None]) -> None:
        """Calls the watcher with this frame when it has finished, which may be now."""
        if self.outcome is None:
            self._watchers.append(watcher)
        else:
            watcher(self)

    def is_watched(self) -> bool:
        return bool(self._watchers)

    def unwatch(self, watcher: Callable[[Any], None]) -> None:
        if watcher in self._watchers:
            self._watchers.remove(watcher)

    def finish(self, outcome: Outcome, pins: object) -> None:
        self.outcome = outcome
        if outcome.ending:  # Until it is joined, a checkpoint must be able to hold it.
            self.pins = self.pins, pins
        else:
            self.call, self.pins = None, pins
        self.parent.child_finished(self)
        while self._watchers:
            self._watchers.pop()(self)

    def drop_value(self) -> None:
        """Once it has been read."""
        outcome = self.outcome
        assert outcome is not None
        footprint = PER_CONTEXT if outcome.footprint.marked else NOTHING
        self.outcome = Outcome(
            outcome.ending, None, footprint, "", outcome.replayed, outcome.slack_s
        )
        self.pins = None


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

    def __init__(self, attempt: int, address: Address) -> None:
        self.attempt = attempt
        self.address = address  # The same in a rerun.
        self.marked = False  # Its result is valid only in its context.
        self.cancelled = False
        self.ended = False
        self.slack_s = 0.0  # Of those children of other functions that were slow.
        self.lost_ranks: frozenset[int] = frozenset()  # Of its gang.
        # Those that its end must account for, each with its number among equal unshared ones.
        self.children: dict[Any, int | None] = {}
        # Children from its checkpoint, by key: those that run again, and those that are yet to.
        self.restored: dict[bytes, Frame] = {}
        self.owed: list[tuple[bytes, Any]] = []
        self._backlog_bytes = 0
        self._throttled: list[Waiter] = []
        self._unshared_forks = 0
        self._occurrences: dict[bytes, set[int]] = {}

    def check(self) -> None:
        """Comes before any change, so that a cancelled thread is never stopped half-way."""
        if self.cancelled or self.ended:
            raise Stop

    def forks_too_fast(self) -> bool:
        return self._backlog_bytes >= limits.BACKLOG_BYTES

    def throttle(self, waiter: Waiter) -> None:
        """Opens it when half of the backlog is done."""
        self._throttled.append(waiter)

    def add_child(self, child: Frame) -> None:
        call = child.call
        self._backlog_bytes += child.weight_bytes
        self.children[child] = self._name_unshared(call) if call and not call.shared else None
        if (
            call and call.gang_rank
        ):  # A parent that reruns must not find the members of its earlier gang.
            call.uid = digest(call.uid, call.gang_rank.gang)

    def child_finished(self, child: Frame) -> None:
        assert child.outcome is not None
        footprint = child.outcome.footprint
        if child.outcome.slack_s < 0 and child.function != self.address.function:
            self.slack_s += child.outcome.slack_s
        if footprint != NOTHING and footprint != PER_CONTEXT:
            self.absorb(footprint)
        if not (child.outcome.ending or footprint.marked):
            self.forget(child)
        self._backlog_bytes -= child.weight_bytes
        while self._throttled and self._backlog_bytes <= limits.BACKLOG_BYTES // 2:
            self._throttled.pop().open()

    def absorb(self, footprint: Footprint) -> None:
        """Takes in a child's facts. Its mark counts only once its outcome is observed."""

    def observe(self, child: Frame) -> None:
        """Takes the outcome of a frame, which may be another parent's."""
        assert child.outcome is not None
        self.check()
        self.marked |= child.outcome.footprint.marked
        child.parent.forget(child)

    def forget(self, child: Frame) -> None:
        if (occurrence := self.children.pop(child, None)) is None:
            return
        self._occurrences[child.key].remove(occurrence)
        if not self._occurrences[child.key]:
            del self._occurrences[child.key]
        for index, (key, _) in enumerate(self.owed):
            if key == child.key:  # It has forked and settled one of those again by itself.
                del self.owed[index]
                break

    def below(self, address: Address, which: int | str) -> Address:
        """The address of a `checkpoint=False` call, which belongs to its parent."""
        own, former, suffix = self.address, None, plain(which)
        if address.former and own.former:
            scope = digest(address.former.key, own.former.scope, suffix)
            former = Former(address.former.key, scope, address.former.sure and own.former.sure)
        scope = digest(address.scope, own.scope, suffix)
        lineage = digest(address.lineage, own.lineage, suffix)
        return Address(scope, address.function, lineage, address.recipe, former)

    def _name_unshared(self, call: Call) -> int:
        """Gives a `checkpoint=False` fork its uid and scope, and returns its occurrence number.

        Occurrences count only the equal forks not yet joined. A parent that resumes in the middle
        of a loop thus gives its next child the checkpoint of the one that was interrupted.
        """
        taken = self._occurrences.setdefault(call.key, set())
        occurrence = len(taken)
        while occurrence in taken:
            occurrence += 1
        taken.add(occurrence)
        self._unshared_forks += 1
        given = Address(call.key, call.function, call.lineage, call.recipe, call.former)
        address = self.below(given, occurrence)
        call.scope, call.lineage, call.former = address.scope, address.lineage, address.former
        call.uid = digest(call.scope, plain(self._unshared_forks))
        return occurrence
