"""A gate holds a function's calls to its `concurrency` and its `rate`, over the whole job.

Threads wait in a queue of their gate's own, which placement passes over while the gate is closed.
An attempt has a *place* from when it is sent to a slot until it is known to have ended.

A crawler awaits its own forks, and would soon have all places taken by waiting parents. So where a
function is among its own ancestors, an attempt lends its place while it joins, and asks for it back
before it goes on.

A rate is a log of starts, since a bucket of tokens lets twice the count through in one period. What
matters is when a request reaches its service, which nobody here can see. So a start stays *open*,
and cannot grow old, until its call has ended or has run for a moment. With "100/s":

    0.000  sent to a slot   open
    0.004  its code begins  open for 20 ms more, or for longer in a slot that has just started
    0.011  it returns       it now counts until 1.011
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from dots._protocol import limits
from dots._protocol.messages import NO_POLICY, Flow, Policy

_MOMENT = 0.02  # Of the period.
_BRIEF = 0.03  # Calls that take less of the period than this are waited for, up to _LONGEST_S.
_COLD_S, _LONGEST_S = 0.4, 1.0
_BURST_S = 0.5  # The starts of one period are spread over at least this, or half of the period.
_LATE_S = 0.02  # So much of the Commander's own lateness is made up for.
_SAMPLES = 20
_CHECKS = 256  # Of recorded results, at once.


@dataclass(eq=False, slots=True)
class StartLog:
    """The recent starts of one function. The jobs of a project share it."""

    name: bytes
    period_s: float
    is_read: bool = False  # It has what earlier Commanders wrote.
    _ends: deque[float] = field(default_factory=deque)  # When each closed start stops counting.
    _open: set[int] = field(default_factory=set)  # Attempts.
    _closing: list[tuple[float, int]] = field(default_factory=list)
    _next_at: float = -math.inf

    def read(self, starts: Iterable[float]) -> None:
        self._ends.extend(sorted(each + self.period_s for each in starts))
        self.is_read = True

    def opens_at(self, now: float, most: int) -> float:
        """When the next call may start, unless news of an open one comes first."""
        self._close_due(now)
        ends = self._ends
        while ends and ends[0] <= now:
            ends.popleft()
        if (over := len(ends) + len(self._open) - most) < 0:
            return self._next_at if self.is_read else math.inf
        if over < len(ends):
            return max(ends[over], self._next_at)
        return self._closing[0][0] + self.period_s if self._closing else math.inf

    def add(self, now: float, attempt: int, most: int) -> None:
        self._open.add(attempt)
        gap_s = min(_BURST_S, self.period_s / 2) / most
        self._next_at = max(self._next_at, now - _LATE_S) + gap_s

    def close_at(self, at: float, attempt: int) -> None:
        heapq.heappush(self._closing, (at, attempt))

    def is_empty(self, now: float) -> bool:
        self.opens_at(now, 1)
        return not (self._ends or self._open)

    def _close_due(self, now: float) -> None:
        while self._closing and self._closing[0][0] <= now:
            at, attempt = heapq.heappop(self._closing)
            if attempt in self._open:
                self._open.remove(attempt)
                self._ends.append(max(at + self.period_s, self._ends[-1] if self._ends else at))


@dataclass(eq=False, slots=True)
class Gate:
    function: str
    policy: Policy
    is_light: bool
    log: StartLog | None = None
    lends: bool = False
    places: set[int] = field(default_factory=set)  # Attempts.
    joining: set[int] = field(default_factory=set)  # Among those.
    returning: dict[int, list[tuple[bytes, int]]] = field(default_factory=dict)  # Their requests.
    earlier: list["Gate"] = field(default_factory=list)  # Of killed jobs, whose calls run on.
    typical_s: float = math.inf
    # The rest is only for people.
    started: int = 0
    retries: int = 0
    resting: int = 0
    held_by: str = ""
    held_since: float = 0.0
    _samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    @classmethod
    def for_checks(cls) -> "Gate":
        """A check of a recorded result asks nothing of any service, so it has this gate instead."""
        return cls("", Policy(_CHECKS), is_light=True)

    def concurrency(self) -> float:
        return self.policy.concurrency or (limits.CONCURRENCY if self.is_light else math.inf)

    def has_place(self) -> bool:
        taken = len(self.places) - self.lends * len(self.joining)
        for each in self.earlier:
            taken += len(each.places) - len(each.joining)
        return taken < self.concurrency()

    def opens_at(self, now: float) -> float:
        if not self.has_place():
            return math.inf
        return self.log.opens_at(now, self.policy.starts) if self.log else -math.inf

    def note_begun(self, now: float, attempt: int, *, is_cold: bool) -> None:
        """A `cold` slot has yet to import, and to make its client."""
        if self.log:
            is_brief = self.typical_s < _BRIEF * self.log.period_s
            least_s = _LONGEST_S if is_brief else _COLD_S * is_cold
            self.log.close_at(now + max(least_s, _MOMENT * self.log.period_s), attempt)

    def note_duration(self, seconds: float) -> None:
        known = self.typical_s < math.inf
        self.typical_s = 0.9 * self.typical_s + 0.1 * seconds if known else seconds

    def leave(self, now: float, attempt: int) -> None:
        self.places.discard(attempt)
        self.joining.discard(attempt)
        if self.log:
            self.log.close_at(now, attempt)

    def take_returns(self) -> list[tuple[bytes, int]]:
        """Gives places back to attempts whose joins are over. Returns the requests to answer."""
        answered: list[tuple[bytes, int]] = []
        for attempt in list(self.returning):
            if not (self.lends and attempt in self.joining) or self.has_place():
                self.joining.discard(attempt)
                answered += self.returning.pop(attempt)
        return answered

    def limit_in_words(self) -> str:
        """Names the limit that keeps it closed."""
        if self.has_place():
            return f"rate={self.policy.rate}"
        if self.policy.concurrency:
            return f"concurrency={self.policy.concurrency}"
        return f"the default concurrency of {limits.CONCURRENCY}"

    def flow(self, now: float) -> Flow:
        """Its rate is that of the last five seconds, or of its period if that is longer."""
        samples, span_s = self._samples, max(5.0, self.policy.period_s)
        if not samples or now - samples[-1][0] >= span_s / _SAMPLES:
            samples.append((now, self.started if samples else 0))
        per_s = (self.started - samples[0][1]) / max(now - samples[0][0], 1.0, self.policy.period_s)
        units = [("s", 1), ("min", 60), ("hour", 3600), ("day", 86_400)]
        unit, unit_s = next((x for x in units if x[1] >= self.policy.period_s), units[-1])
        rate = f"{per_s * unit_s:,.{int(0 < per_s * unit_s < 10)}f}/{unit}"
        return Flow(self.function, len(self.places), rate, self.retries, self.resting, self.held_by)


def name_of(function: str, policy: Policy | None, *, is_light: bool) -> tuple[object, ...]:
    """Calls with the same name wait at one gate."""
    its = policy or NO_POLICY
    return function, its.concurrency, its.starts, its.period_s, is_light
