"""How long a function's calls take, and so how many of them a slot is given at once."""

from dataclasses import dataclass, field

from dots._protocol import limits
from dots._protocol.messages import Done

SHORT_S = 0.002  # Quicker calls are sent ahead to slots that are still busy.
_KEPT = 0.8  # One slow call ends that at once, and it takes many quick ones to start it again.
_GROWTH = 4


@dataclass(slots=True)
class CostEstimate:
    seconds: float | None = None  # Of a typical call.
    # How many calls in a row are likely to leave no trace.
    streak: int = field(default_factory=lambda: limits.FIRST_CHUNK_CALLS)

    def each_s(self) -> float:
        return SHORT_S if self.seconds is None else self.seconds

    def chunk_calls(self) -> int:
        fitting = int(limits.CHUNK_S / max(self.each_s(), 1e-9))
        return max(1, min(self.streak, fitting, limits.CHUNK_CALLS))

    def add_thread(self, done: Done) -> None:
        if done.left_no_trace:  # Its slack leaves out the time that its code took to load.
            self.add_chunk(1, max(0.0, limits.QUICK_S - done.outcome.slack_s), complete=True)
        else:
            self._add(1, done.seconds)
            self.streak = max(limits.FIRST_CHUNK_CALLS, self.streak // 2)

    def add_chunk(self, calls: int, seconds: float, complete: bool) -> None:
        if calls:
            self._add(calls, seconds / calls)
        longer = max(self.streak, _GROWTH * calls)
        self.streak = longer if complete else max(limits.FIRST_CHUNK_CALLS, calls)

    def _add(self, calls: int, each_s: float) -> None:
        kept = 0.0 if self.seconds is None else _KEPT**calls
        self.seconds = kept * self.each_s() + (1 - kept) * each_s
