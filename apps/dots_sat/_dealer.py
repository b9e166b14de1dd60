"""Decides what each free slot does next: split some guiding paths, or race on the whole formula."""

from collections.abc import Collection

from dots_sat._paths import Paths
from dots_sat._strategy import Strategy
from dots_sat._thread import Turn

TURN_S = 1.0  # Also the most work that a kill loses on each slot.
_FIRST_TURN_S = 0.3  # Short, so that the strategy soon has evidence.
_SMALL_CLUSTER = 4  # With more slots, dealing out work matters more than one more solver.
_PATHS_PER_TURN = 64


class Dealer:
    def __init__(self) -> None:
        self.slots = 0
        self.racing_here = True  # The coordinator's own solver races, and a slot is left idle.
        self.generation = 0

    def deal(
        self, paths: Paths, strategy: Strategy, running: Collection[Turn], free: int
    ) -> list[Turn]:
        self.slots = len(running) + free
        splitters = strategy.splitters(self.slots)
        self.racing_here = splitters < self.slots <= _SMALL_CLUSTER and (
            self.racing_here or free > 0
        )
        free -= self.racing_here
        racers = [turn.racer for turn in running if turn.racer is not None]
        hands = max(0, min(free, splitters - (len(running) - len(racers))))

        # A slot that gets no paths stays idle, which makes the others hand theirs back.
        dealt = {path for turn in running for path in turn.paths}
        deepest_last = sorted(paths.open.keys() - dealt, key=lambda path: (len(path), path))
        seconds = _FIRST_TURN_S if strategy.split_s < TURN_S else TURN_S
        turns = [
            Turn(hand[-_PATHS_PER_TURN:], None, seconds, not self.racing_here, self.generation)
            for index in range(hands)
            if (hand := deepest_last[index::hands])
        ]
        more = min(free - hands, self.slots - splitters - self.racing_here - len(racers))
        unused = [number for number in range(1, self.slots + 1) if number not in racers]
        return turns + [Turn([], n, TURN_S, False, self.generation) for n in unused[: max(0, more)]]
