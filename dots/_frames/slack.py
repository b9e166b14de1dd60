"""Which functions have proved quick, so that their forks may run inline or be linked in chunks.

A call's *slack* is the overhead of a thread, less the time that the call took. A function is quick
while the sum of its calls' slack is high enough. A call that did more than compute, say by reading
a file, counts as `UNFIT`, which it takes about a hundred quick ones to make up for.
"""

from dots._protocol import limits

UNFIT = -1e9
_MOST_S = 2.0  # One call of this length ends any streak of quick ones.
_LEAST_S = -0.05


class SlackSums:
    def __init__(self) -> None:
        self._sums_s: dict[str, float] = {}
        self.personal: set[str] = set()  # Those that have drawn or been live.

    def of(self, function: str) -> float:
        return self._sums_s.get(function, 0.0)

    def is_quick(self, function: str) -> bool:
        return self._sums_s.get(function, 0.0) >= limits.PROOF_S

    def may_go_unkeyed(self, function: str) -> bool:
        """Whether its forks may be inline or linked, where equal ones cannot be told apart."""
        return self.is_quick(function) and function not in self.personal

    def add(self, function: str, slack_s: float) -> None:
        self._sums_s[function] = max(_LEAST_S, min(self.of(function) + slack_s, _MOST_S))
