"""An attempt's side of inline forks: whether its own may be, and whether its function's may."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from dots._calls import inline
from dots._calls.session import Caller
from dots._calls.sites import may_run_inline
from dots._calls.stacks import Local, Stack
from dots._code.loaded import Loaded
from dots._errors import Stop
from dots._frames.grains import NEVER
from dots._protocol import limits
from dots._protocol import messages as m
from dots._worker.habitat import Habitat, State
from dots._worker.heartbeat import Heartbeat
from dots._worker.status import SlotStatus
from dots._worker.tracking import Tracker

_TRIALS = 32  # Quick calls of a function that a slot watches for changes to its process.
_UNTIDY_S = -1.0  # The slack of one that makes some. A first call often does, by an import.
_TOLD_S = 0.05
_LEVELS_AS_PROOF = 24


class Inlining(NamedTuple):
    """What a slot's attempts share."""

    heartbeat: Heartbeat
    habitat: Habitat
    status: SlotStatus
    give_back: Callable[[Caller], None]
    trials: Counter[str]


class Inliner:
    """One attempt's, and the `Host` of its stack. Most have none, and keep these defaults."""

    stack: Stack | None = None
    excused_s = 0.0
    needs_itself = False  # It has done what an inline frame cannot.
    _started_in: State | None = None
    _has_paused = False
    _began_at = 0.0
    _loaded: Loaded

    def __init__(
        self, shared: Inlining, attempt: Caller, tracker: Tracker, assignment: m.Assignment
    ) -> None:
        self._shared, self._attempt, self._tracker = shared, attempt, tracker
        self._assignment = assignment

    def begin(self, loaded: Loaded) -> None:
        """Call on its OS thread, just before the user's code."""
        call, self._loaded = self._assignment.call, loaded
        may_fork = call.kind is m.Kind.BATCH or "dots" in loaded.reach.libraries
        if may_fork or self._shared.trials[call.function] < _TRIALS:
            self._started_in = self._shared.habitat.state()
        self._began_at = time.perf_counter()
        inline.here.attempt = self

    def end(self) -> list[m.Keep]:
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
        if not (given.inline and self._started_in and slot.is_connected()) or given.call.gang_rank:
            return None
        if not self.is_plain():
            return None
        with slot.lock:
            self._attempt.check()
            heartbeat.sites.note_losses(given.losses)
            self.stack = inline.here.stack = Stack(self._attempt, self, heartbeat.sites, given)
            heartbeat.add(self.stack, time.monotonic())
        return self.stack

    def pause(self) -> None:
        """Call under the lock. A deep recursion is many levels down before any call returns."""
        grains, function = self._attempt.session.client.grains, self._attempt.address.function
        if self.stack:
            self._shared.heartbeat.pause(self.stack)
        elif not self._has_paused and 0 <= grains.credit_s(function) < limits.PROOF_S:
            quick = self._own_s() < limits.QUICK_S
            grains.add(function, quick * limits.PROOF_S / _LEVELS_AS_PROOF)
        self._has_paused = True

    def excuse(self, seconds: float) -> None:
        if self.stack is None or not self.stack.top.depth:
            self.excused_s += seconds
        elif seconds > limits.WORTH_S:
            self.stack.top.noted().waited_s += seconds

    def be_itself(self) -> None:
        if self.stack and inline.here.stack is self.stack:
            self.stack.eject()
        self.needs_itself = True

    def slack_s(self, footprint: m.Footprint) -> float:
        """Of the attempt, which has returned."""
        attempt, trials = self._attempt, self._shared.trials
        function = attempt.address.function
        if not footprint.is_blank() or self.needs_itself:
            return NEVER
        if self._assignment.call.kind in (m.Kind.STAGE, m.Kind.GRAPH):
            return 0.0
        if self.stack:
            with attempt.session.lock:
                if self.stack.sites.has(function) or self._assignment.call.kind:
                    return min(self.stack.sites.credit_s(function), _TOLD_S)
        slack_s = limits.QUICK_S - self._own_s() + attempt.slack_s
        if slack_s > 0 and self._started_in and trials[function] < _TRIALS:
            if not may_run_inline(self._loaded.reach):
                return NEVER
            if not self.is_as_started(globals_too=True):
                return _UNTIDY_S
            trials[function] += 1
        return slack_s

    def _own_s(self) -> float:
        return time.perf_counter() - self._began_at - self.excused_s

    # For its stack.

    def is_plain(self) -> bool:
        return not (self._attempt.marked or self._attempt.stateful) and self._tracker.is_blank()

    def is_as_started(self, *, globals_too: bool = False) -> bool:
        same = self._started_in is not None and self._shared.habitat.is_in(self._started_in)
        return same and (not globals_too or self._loaded.reach.watch.unchanged())

    def start_over(self) -> NoReturn:
        self._shared.give_back(self._attempt)
        raise Stop

    def show(self, frame: Local) -> None:
        self._shared.status.set_frame(self._attempt.attempt, frame.site.name, frame.sketch)
