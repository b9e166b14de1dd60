"""Which functions have proved quick, so that their forks may run inline or in batches.

Each call earns its function the time that a thread of the cluster would have cost, less the time
that it took. That difference is its slack. A call that did what only a thread may do has `NEVER`.
"""

import math

from dots._protocol import limits

NEVER = -math.inf
_MOST_S = 2.0  # One call of this length ends any streak of quick ones.
_LEAST_S = -0.05


class Grains:
    def __init__(self) -> None:
        self._credits: dict[str, float] = {}

    def credit_s(self, function: str) -> float:
        return self._credits.get(function, 0.0)

    def is_quick(self, function: str) -> bool:
        return self._credits.get(function, 0.0) >= limits.PROOF_S

    def add(self, function: str, slack_s: float) -> None:
        if (credit_s := self._credits.get(function, 0.0) + slack_s) > _MOST_S:
            credit_s = _MOST_S
        self._credits[function] = _LEAST_S if NEVER < credit_s < _LEAST_S else credit_s
