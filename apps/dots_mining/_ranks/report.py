"""What was lost, and where it was recovered from. Every rank keeps the same report."""

from collections.abc import Iterable


class Report:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.recovery_s = 0.0
        self._lost: set[int] = set()

    def lost(self, ranks: Iterable[int], phase: str, recovery: str) -> None:
        if new := sorted(set(ranks) - self._lost):
            self._lost.update(new)
            who = " and ".join(f"rank {rank}" for rank in new)
            self.lines.append(f"Lost {who} while {phase}: {recovery}.")
