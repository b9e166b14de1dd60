"""The Kissats that run beside the coordinator, one for each core, from the moment it begins."""

import time
from collections.abc import Iterator

from dots_sat import _kissat
from dots_sat._exchange import Neighbour
from dots_sat._formula import Literals
from dots_sat._paths import Closed
from dots_sat._problem import Problem
from dots_sat._proof import Partial, Proof
from dots_sat._racer import Racer


class OwnKissats:
    def __init__(
        self, problem: Problem, count: int, proof: Proof | None, neighbours: list[Neighbour]
    ) -> None:
        count *= _kissat.AVAILABLE and not problem.assumptions
        self.racers = [Racer(problem, number, proof) for number in range(count)]
        self._traders = [Neighbour(neighbours) for _ in self.racers]

    def start(self) -> None:
        for racer in self.racers:
            racer.start()

    def alive(self) -> int:
        return sum(racer.is_alive() for racer in self.racers)

    def run(self, count: int) -> float:
        """Lets so many run, and pauses the rest. Returns their seconds since last time."""
        seconds = 0.0
        for racer, trader in zip(self.racers, self._traders, strict=True):
            seconds += racer.run_if(wanted := count > 0 and racer.is_alive())
            count -= wanted
            if trader.is_due():
                racer.give(trader.trade(racer.take_clauses()))
        return seconds

    def wait(self, seconds: float) -> None:
        """Or until one of them ends."""
        _kissat.wait_for_any([x.kissat for x in self.racers if x.kissat and x.is_alive()], seconds)

    def answers(self) -> Iterator[tuple[list[Closed], list[int] | None]]:
        return (x for x in map(Racer.answer, self.racers) if x[0] or x[1] is not None)

    def refutation(self) -> Partial | None:
        return next((racer.refutation for racer in self.racers if racer.refutation), None)

    def resume(self, learned: Literals) -> None:
        for racer in self.racers:
            racer.resume(learned)

    def save(self, patience_s: float) -> None:
        give_up_at = time.monotonic() + patience_s
        for racer in self.racers:
            racer.ask_for_image()
        for racer in self.racers:
            racer.save(give_up_at)

    def close(self) -> None:
        for racer in self.racers:
            racer.close()
