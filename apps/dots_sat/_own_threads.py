"""Turns on the program's own OS threads, which start at once where a cluster takes a while."""

import queue
import threading

from dots_sat._exchange import Neighbour
from dots_sat._problem import Problem
from dots_sat._searcher import Searcher
from dots_sat._thread import Report, Turn, take_turn

Warm = tuple[Searcher, Neighbour]


class OwnThreads:
    def __init__(self, problem: Problem, cores: int, neighbours: list[Neighbour]) -> None:
        self.turns: list[Turn] = []
        self._problem, self._cores, self._neighbours = problem, cores, neighbours
        self._resting: dict[bool, list[Warm]] = {True: [], False: []}  # Splitters, and racers.
        self._handing_back = threading.Lock()
        self._finished = queue.SimpleQueue[tuple[Turn, Report | BaseException]]()

    def idle_cores(self) -> int:
        return self._cores - len(self.turns)

    def start(self, turn: Turn) -> None:
        """Nothing waits for it at the end, since loading a large formula cannot be stopped."""
        self.turns.append(turn)
        threading.Thread(target=self._run, args=[turn], daemon=True).start()

    def next_report(self, wait_s: float) -> tuple[Turn, Report] | None:
        try:
            turn, report = self._finished.get(timeout=wait_s)
        except queue.Empty:
            return None
        self.turns.remove(turn)
        if isinstance(report, BaseException):
            raise report
        return turn, report

    def _run(self, turn: Turn) -> None:
        resting = self._resting[turn.racer is None]
        try:
            try:
                warm = resting.pop()
            except IndexError:
                warm = Searcher(self._problem), Neighbour(self._neighbours)
            report = take_turn(warm[0], turn, warm[1], self.idle_cores)
        except BaseException as error:
            self._finished.put((turn, error))
        else:
            with self._handing_back:  # The solver is free for the next turn, but reports in order.
                resting.append(warm)
                self._finished.put((turn, report))
