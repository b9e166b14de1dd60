"""Mines the global tree, which every rank has, in rounds.

All ranks keep the same list of the search's waiting parts, and deal it out anew for each round. A
rank keeps its results until the end, so a lost rank's parts are simply mined again.
"""

import heapq
import time
from typing import NamedTuple

from dots_mining import _parts
from dots_mining._parts import Mined, Part
from dots_mining._ranks.drills import Drill
from dots_mining._ranks.report import Report
from dots_mining._ranks.team import Team
from dots_mining._summary import Counts
from dots_mining._task import Task

_ROUND_S = 0.25
_ROUND_WORDS = 8000  # Keeps what a rank tells the others within an exchange's limit.


class Round(NamedTuple):
    done: list[Part]
    found: list[Part]
    itemsets: int  # All that the rank holds.


class RankMiner:
    def __init__(
        self, team: Team, task: Task, limit: int | None, ranks: list[int], report: Report
    ) -> None:
        """Without a limit on the itemsets to list, it only counts them."""
        self.results: list[tuple[Part, Mined]] = []
        self.ranks = ranks
        self.itemsets = 0
        self._team, self._limit, self._report = team, limit, report
        self._miner = task.miner(cores=1)
        self._counts = Counts(task.min_size, task.max_size)
        self._waiting = {Part()}
        self._seen = {Part()}
        self._done_by: dict[int, list[Part]] = {rank: [] for rank in ranks}

    def finished(self) -> bool:
        return not self._waiting

    def run(self, drill: Drill, phase: str) -> None:
        """Until no part waits, or the result is known to be too large."""
        self._agree(Round([], [], self._counts.itemsets), phase)
        drill.reached("mine", 0)
        while self._waiting and (self._limit is None or self.itemsets <= self._limit):
            dealt = sorted(self._waiting, key=_urgency)
            at, step = self.ranks.index(self._team.rank), len(self.ranks)
            # While some rank has nothing, one part at a time, so that the work spreads.
            seconds = _ROUND_S if len(dealt) >= 2 * step else 0
            self._agree(self._work(dealt[at::step], seconds), "mining")
            drill.reached("mine", len(self._seen) - len(self._waiting), len(self._seen))

    def _work(self, dealt: list[Part], seconds: float) -> Round:
        deadline, words = time.monotonic() + seconds, 0
        heap = [(_urgency(part), part) for part in dealt]
        done: list[Part] = []
        found: list[Part] = []
        while heap and words < _ROUND_WORDS and not (done and time.monotonic() >= deadline):
            _, part = heapq.heappop(heap)
            mined = _parts.mine_here(self._miner, part, _parts.FIRST_WORK, self._limit is not None)
            self._counts.add(mined.tallies)
            self.results.append((part, mined))
            done.append(part)
            for piece in mined.rest:
                if piece not in self._seen:  # Or else this part is being mined again.
                    found.append(piece)
                    heapq.heappush(heap, (_urgency(piece), piece))
            words += sum(8 + len(each.start) for each in (part, *mined.rest))
        return Round(done, found, self._counts.itemsets)

    def _agree(self, own: Round, phase: str) -> None:
        rounds = self._team.exchange(own)
        for rank, (done, found, _) in rounds.items():
            self._seen.update(found)
            self._waiting.update(found)
            self._waiting.difference_update(done)
            self._done_by[rank] += done
        lost = set(self._done_by) - set(rounds)
        self._waiting.update(again := [part for rank in lost for part in self._done_by.pop(rank)])
        self._report.lost(lost, phase, f"{len(again):,} finished parts were mined again")
        self.ranks = list(rounds)
        self.itemsets = sum(each.itemsets for each in rounds.values())


def _urgency(part: Part) -> tuple[int, list[int], Part]:
    """Early and late ones first, as they hold the most work."""
    return part.generation, [-index for index in part.start], part
