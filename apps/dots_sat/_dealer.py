"""Decides what each free slot does next: split some guiding paths, or race on the whole formula.

A splitter works through its paths depth first, and hands back those that are left to be dealt
again. A racer is a Kissat, each with other settings. CaDiCaLs race instead under assumptions, which
Kissat does not take, and on workers while a proof is wanted. `_strategy` sets the share of each
task.
"""

from collections.abc import Collection

from dots_sat._paths import Paths
from dots_sat._strategy import Strategy
from dots_sat._thread import Turn

TURN_S = 1.0  # Also the most work that a kill loses on each slot.
_FIRST_TURN_S = 0.3  # Short, so that the strategy soon has evidence.
_OWN_TURN_S = 0.1  # In the program, a turn costs nothing to start.
_LONGEST_TURN_S = 10.0  # Within the time that a worker has to drain.
_PATHS_PER_TURN = 64


class Dealer:
    def __init__(self) -> None:
        self.more_kissats = False  # Whether the racers in slots are Kissats.
        self.longest_turn_s = _OWN_TURN_S
        self.slots = self.generation = 0
        # Of the coordinator's own Kissats. A slot is left idle for each that runs.
        self.kissats = self.kissats_running = 0

    def move_to_cluster(self, *, more_kissats: bool) -> None:
        self.more_kissats, self.longest_turn_s = more_kissats, TURN_S

    def deal(
        self, paths: Paths, strategy: Strategy, running: Collection[Turn], free: int
    ) -> list[Turn]:
        self.slots = len(running) + free
        splitters = strategy.splitters(self.slots)
        self.kissats_running = min(self.kissats, self.slots - splitters, free)
        free -= self.kissats_running
        racers = [turn.racer for turn in running if turn.racer is not None]
        hands = max(0, min(free, splitters - (len(running) - len(racers))))

        # A slot that gets no paths stays idle, which makes the others hand theirs back.
        dealt = {path for turn in running for path in turn.paths}
        deepest_last = sorted(paths.open.keys() - dealt, key=lambda path: (len(path), path))
        seconds = min(self.longest_turn_s, _FIRST_TURN_S if strategy.split_s < TURN_S else TURN_S)
        turns = [
            Turn(hand[-_PATHS_PER_TURN:], None, seconds, self.kissats_running, self.generation)
            for index in range(hands)
            if (hand := deepest_last[index::hands])
        ]
        more = min(free - hands, self.slots - splitters - self.kissats_running - len(racers))
        unused = [number for number in range(self.slots) if number not in racers]
        return turns + [self._race(n, strategy) for n in unused[: max(0, more)]]

    def _race(self, number: int, strategy: Strategy) -> Turn:
        """A Kissat's turns are longer, since each loads an image."""
        if self.more_kissats:
            seconds = min(_LONGEST_TURN_S, TURN_S + strategy.race_s / self.slots / 2)
            return Turn([], number, seconds, 0, self.generation, number + max(1, self.kissats))
        return Turn([], number, self.longest_turn_s, 0, self.generation)
