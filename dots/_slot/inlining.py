"""An attempt's side of inline forks: whether its own may be, and whether its function's may."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from dots._calls.inline import forking as inline
from dots._calls.inline.heartbeat import Heartbeat
from dots._calls.inline.stacks import InlineFrame, Stack
from dots._calls.session import Caller
from dots._code.loaded import LoadedCode
from dots._errors import Stop
from dots._frames.slack import UNFIT
from dots._os import recursion
from dots._protocol import limits
from dots._protocol import messages as m
from dots._slot.process_state import ProcessKeeper, ProcessState
from dots._slot.status import SlotStatus
from dots._slot.tracking import Tracker

_TOLD_S = 0.05  # The most slack that one outcome passes on.
_LEVELS_AS_PROOF = 24


class Inlining(NamedTuple):
    """What a slot's attempts share."""

    heartbeat: Heartbeat
    keeper: ProcessKeeper
    status: SlotStatus
    give_back: Callable[[Caller], None]


class Inliner:
    """One attempt's, and the host of its stack. Most have no stack, and keep these defaults."""

    stack: Stack | None = None
    started_in: ProcessState
    began_at = excused_s = 0.0  # When its call began, and how much since was not its own work.
    _needs_itself = False  # It has used its checkpoint, a channel or the like.
    _has_paused = False
    _loaded: LoadedCode

    def __init__(
        self, shared: Inlining, attempt: Caller, tracker: Tracker, assignment: m.Assignment
    ) -> None:
        self._shared, self._attempt, self._tracker = shared, attempt, tracker
        self._assignment = assignment

    def begin(self, loaded: LoadedCode) -> None:
        """Call on its OS thread, just before the user's code."""
        self._loaded, self.started_in = loaded, self._shared.keeper.state()
        self.began_at, inline.here.attempt = time.perf_counter(), self

    def end(self) -> list[m.Tally]:
        """Call there too, under the lock."""
        inline.here.attempt, inline.here.stack = None, inline.NO_STACK
        stack, self.stack = self.stack, None
        return self._shared.heartbeat.remove(stack) if stack else []

    def close(self) -> None:
        """So that the attempt is freed at once, and not by the cycle collector."""
        del self._attempt

    @property
    def parent(self) -> Caller:
        return self._attempt

    def open_stack(self) -> Stack | None:
        if self.stack is not None:
            return None if self.stack.closed else self.stack
        given, slot, heartbeat = self._assignment, self._attempt.session, self._shared.heartbeat
        allowed = given.inline and recursion.IS_SETTABLE and not given.calls[0].gang_rank
        if not (allowed and slot.is_connected() and self.is_plain()):
            return None
        with slot.lock:
            self._attempt.check()
            heartbeat.sites.note_losses(given.losses)
            self.stack = inline.here.stack = Stack(self._attempt, self, heartbeat.sites, given)
            heartbeat.add(self.stack, time.monotonic())
        return self.stack

    def stack_in_frame(self) -> Stack | None:
        """Its stack, if the code that asks runs within an inline frame."""
        stack = self.stack
        return stack if stack and inline.here.stack is stack and stack.top.depth else None

    def pause(self) -> None:
        """Call under the lock. A deep recursion is many levels down before any call returns."""
        sums, function = self._attempt.session.client.slack, self._attempt.address.function
        if self.stack:
            self._shared.heartbeat.pause(self.stack)
        elif not self._has_paused and 0 <= sums.of(function) < limits.PROOF_S:
            quick = self._own_s() < limits.QUICK_S
            sums.add(function, quick * limits.PROOF_S / _LEVELS_AS_PROOF)
        self._has_paused = True

    def excuse(self, seconds: float) -> None:
        if self.stack is None or not self.stack.top.depth:
            self.excused_s += seconds
        elif seconds > limits.WORTH_S:
            self.stack.top.noted().waited_s += seconds

    def be_itself(self) -> None:
        self._needs_itself = True
        if (stack := self.stack_in_frame()) and not stack.closed:
            stack.give_up(stack.top)

    def is_short(self) -> bool:
        """Whether a chunk could hold more than one such call."""
        return self._own_s() < limits.CHUNK_S / 2

    def slack_s(self, footprint: m.Footprint, left_no_trace: bool) -> float:
        """How much less than a thread's overhead the call took, now that it has returned."""
        attempt, function = self._attempt, self._attempt.address.function
        if not self._assignment.template.cores:
            return UNFIT
        if left_no_trace:
            return limits.QUICK_S - self._own_s()
        if not footprint.is_blank() or self._needs_itself:
            return UNFIT
        if self._assignment.template.is_stage:
            return 0.0
        if self.stack:
            with attempt.session.lock:
                if self.stack.sites.has(function):
                    return min(self.stack.sites.credit_s(function), _TOLD_S)
        slack_s = max(UNFIT, limits.QUICK_S - self._own_s() + attempt.slack_s)
        # After a wait, its globals may be equal copies of those that it began with.
        untidy = slack_s > 0 and not self.is_as_started(globals_too=not self._has_paused)
        return UNFIT if untidy else slack_s

    def _own_s(self) -> float:
        return time.perf_counter() - self.began_at - self.excused_s

    # For its stack.

    def is_plain(self) -> bool:
        attempt = self._attempt
        if attempt.per_context or attempt.stateful or not self._tracker.is_blank():
            return False
        (generators := attempt.ledger.generators).look()
        return not (generators.drew or generators.is_sample)

    def is_as_started(self, *, globals_too: bool = False) -> bool:
        same = self._shared.keeper.is_in(self.started_in)
        return same and (not globals_too or self._loaded.reach.watch.unchanged())

    def restore_process(self) -> None:
        self._shared.keeper.resume(self.started_in)

    def start_over(self) -> NoReturn:
        self._shared.give_back(self._attempt)
        raise Stop

    def frames_footprint(self) -> m.Footprint:
        return self._tracker.footprint(
            per_context=self._attempt.per_context, final=True, ignoring=False
        )

    def show(self, frame: InlineFrame) -> None:
        self._shared.status.set_frame(self._attempt.attempt, frame.site.name, frame.arguments_hash)
