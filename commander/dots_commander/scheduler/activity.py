"""What is noted only so that people can see it. All of it is bounded, and decides nothing."""

from collections import deque
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from dots._protocol.control import JobEnding
from dots._protocol.messages import Fault, Flow
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.estimates import Wait

SPANS = 50_000  # For each job.
LANES = 64
TIMELINE_S = 120.0
_BARS = 150
_BAR_S = TIMELINE_S / _BARS  # No two begin closer, so that they last the whole timeline.
_FAILURES = _NOTES = 20


class Span(Struct, array_like=True, gc=False):
    """One attempt. Times are seconds since 1970."""

    attempt: int
    parent: int
    function: str
    worker: str
    slot: int
    start: float
    end: float
    ending: str


class Failure(Struct):
    function: str  # Of the thread that first ended with it.
    ending: str
    at: float
    text: str
    error: str
    call: str = ""
    frames: str = ""


class Saving(Struct):
    function: str
    at: float
    resumed: bool = False  # It was saved earlier, and loaded then.


class Note(Struct):
    """What the program's terminal was told."""

    at: float
    text: str


class Departure(Struct):
    worker: str
    at: float
    drained: bool


class Account(Struct):
    """What is kept of a job beside its counts."""

    costs: Costs = msgspec.field(default_factory=Costs)
    failures: list[Failure] = []
    unshown_failures: int = 0
    notes: list[Note] = []
    wait: Wait | None = None

    def fail(self, function: str, ending: str, at: float, fault: Fault) -> None:
        """An error that only passes through an ancestor adds nothing."""
        for known in self.failures:
            if (known.error, known.call) == (fault.error, fault.call):
                return
            if known.ending != "raised" and known.text[:200] in fault.error:
                return
        self.failures.append(Failure(function, ending, at, fault.text, *astuple(fault)[:3]))
        if len(self.failures) > _FAILURES:
            del self.failures[_FAILURES // 2]  # The first ones often explain the rest.
            self.unshown_failures += 1

    def note(self, at: float, text: str) -> None:
        self.notes = [*self.notes[1 - _NOTES :], Note(at, text[:2000])]


@dataclass(slots=True)
class Activity:
    """Of one job."""

    started_at: float
    finished: int = 0
    failed: int = 0
    reused: int = 0
    saved_s: float = 0.0
    ending: JobEnding = ""
    waits_for: str = ""  # What the program was last told of threads that cannot start.
    flows: list[Flow] = field(default_factory=list)  # Likewise, of its functions with gates.
    account: Account = field(default_factory=Account)
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=SPANS))
    checkpoints: dict[bytes, Saving] = field(default_factory=dict)  # Of live threads, by scope.

    def count_reuse(self, function: str, count: int) -> None:
        self.reused += count
        self.account.costs.of(function).reused += count


class Bar(Struct):
    function: str
    start: float
    end: float


@dataclass(slots=True)
class Lane:
    """What one slot was running whenever it was looked at. Short threads merge into one bar."""

    bars: deque[Bar] = field(default_factory=lambda: deque(maxlen=_BARS))
    attempt: int = 0

    def note(self, function: str, attempt: int, before: float, now: float) -> None:
        last = self.bars[-1] if self.bars else None
        same = attempt == self.attempt and last and last.end == before and last.function == function
        if last and (same or before - last.start < _BAR_S):
            last.end = now
        else:
            self.bars.append(Bar(function, before, now))
        self.attempt = attempt
