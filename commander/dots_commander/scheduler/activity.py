"""What is noted only so that people can see it. All of it is bounded, and decides nothing."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct

SPANS = 50_000  # For each job.
LANES = 64
_BARS = 150
_LONG_S = 0.3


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
    function: str
    ending: str
    at: float
    text: str


class Saving(Struct):
    function: str
    at: float


@dataclass(slots=True)
class Activity:
    """Of one job."""

    started_at: float
    finished: int = 0
    failed: int = 0
    reused: int = 0
    saved_s: float = 0.0
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=SPANS))
    failures: deque[Failure] = field(default_factory=lambda: deque(maxlen=10))
    checkpoints: dict[bytes, Saving] = field(default_factory=dict)  # Of live threads, by scope.


class Bar(Struct):
    function: str
    start: float
    end: float


@dataclass(slots=True)
class Lane:
    """What one slot was running whenever it was looked at. Short threads merge into one bar."""

    bars: deque[Bar] = field(default_factory=lambda: deque(maxlen=_BARS))
    attempt: int = 0
    since: float = 0.0

    def note(self, function: str, attempt: int, before: float, now: float) -> None:
        last = self.bars[-1] if self.bars else None
        brief = attempt == self.attempt or before - self.since < _LONG_S
        if last and last.end == before and last.function == function and brief:
            last.end = now
        else:
            self.bars.append(Bar(function, before, now))
        if attempt != self.attempt:
            self.attempt, self.since = attempt, before
