"""Splitting or racing? The search's own progress decides.

Splitting wins on random and combinatorial formulas, and loses badly on some structured ones. So it
gets every slot while its recent rate would close the space within a multiple of the time spent so
far, and otherwise a share that falls with its prospects, to notice if they change. Kissats that
trade clauses are hard to beat on circuits, which show in the many variables that they eliminate.
On any structured formula, most of the space may close at once and leave a tail that never ends.
"""

import math
from dataclasses import dataclass, field

_PROMISING = 12.0  # The time still needed, over the time spent, at which splitting takes over.
_PROMISING_ON_CIRCUITS = 0.5
_LEFT_OF_A_CIRCUIT = 0.8  # The share of its variables.
# Of racing, before any splitting.
_UNDISTURBED_S, _UNDISTURBED_IF_STRUCTURED_S, _UNDISTURBED_ON_CIRCUITS_S = 0.3, 6.0, 12.0
_TAIL = 0.1  # In a tail, the later half of the time closed under this share of what the first did.
_SHARE_IN_A_TAIL = 0.1
_RACE_FIRST_S, _RACE_FIRST_ON_CIRCUITS_S = 0.7, 20.0  # An early rate says little.
_TRIAL_S = 0.3
_TRYING = 0.15  # However hopeless, it gets this times the square root of the seconds spent.
_SAMPLES = 200


@dataclass
class Strategy:
    split_s: float = 0.0
    race_s: float = 0.0
    samples: list[tuple[float, float]] = field(default_factory=lambda: [(0.0, 1.0)])
    is_circuit: bool = False
    is_structured: bool = False  # It has many clauses of two literals.

    def note_simplified(self, left_share: float) -> None:
        self.is_circuit = left_share < _LEFT_OF_A_CIRCUIT

    def note_split(self, seconds: float, open_share: float) -> None:
        self.split_s += seconds
        self.samples.append((self.split_s, open_share))
        if len(self.samples) > _SAMPLES:
            self.samples[1:-1] = self.samples[2:-1:2]

    def split_share(self) -> float:
        """The part of all solving time that splitting should get."""
        is_early = self.race_s < (_RACE_FIRST_ON_CIRCUITS_S if self.is_circuit else _RACE_FIRST_S)
        return min(self._earned_share(), 0.5 if is_early else 1.0)

    def _earned_share(self) -> float:
        if self.split_s < _TRIAL_S:
            return 0.5
        # Only the later half counts: easy paths close first, and would flatter the rate.
        then_s, then_open = [each for each in self.samples if each[0] <= self.split_s / 2][-1]
        still_open = self.samples[-1][1]
        if self.is_structured and 0 < then_open - still_open < _TAIL * (1 - then_open):
            return _SHARE_IN_A_TAIL
        needed = still_open * (self.split_s - then_s)
        affordable = (then_open - still_open) * (self.split_s + self.race_s)
        limit, power = (_PROMISING_ON_CIRCUITS, 1) if self.is_circuit else (_PROMISING, 0.5)
        if needed <= limit * affordable:
            return 1.0
        return math.pow(limit * max(0.0, affordable) / needed, power)

    def splitters(self, solvers: int) -> int:
        """How many of the solvers should split now."""
        least_s = _UNDISTURBED_IF_STRUCTURED_S if self.is_structured else _UNDISTURBED_S
        if self.race_s < (_UNDISTURBED_ON_CIRCUITS_S if self.is_circuit else least_s):
            return 0
        share = self.split_share()
        whole = int(share * solvers)
        spent_s = self.split_s + self.race_s
        due_s = max(_TRIAL_S, _TRYING * math.sqrt(spent_s), share * spent_s)
        return whole + (self.split_s < due_s and (not whole or whole < share * solvers))
