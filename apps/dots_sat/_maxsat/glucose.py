"""Glucose 3, driven as a `Cadical` is. Each is far faster than the other on some formulas."""

import math
import time
from collections.abc import Sequence

from dots_sat._formula import Formula, Literals

_STEP_CONFLICTS = 3000  # Between two looks at the clock.


class Glucose:
    def __init__(self) -> None:
        from pysat.solvers import Glucose3  # Slow to import.

        self._solver = Glucose3()

    def close(self) -> None:
        self._solver.delete()

    def add(self, clauses: Literals) -> None:
        self._solver.append_formula(Formula(0, clauses).clauses())

    def add_clause(self, clause: Sequence[int]) -> None:
        self._solver.add_clause(clause)

    def solve(
        self, assumptions: Sequence[int], conflicts: int = 0, seconds: float = math.inf
    ) -> bool | None:
        deadline = time.monotonic() + seconds
        while True:
            self._solver.conf_budget(conflicts or _STEP_CONFLICTS)
            verdict: bool | None = self._solver.solve_limited(assumptions, expect_interrupt=True)
            if verdict is not None or conflicts or time.monotonic() >= deadline:
                return verdict

    def model(self) -> list[int]:
        return self._solver.get_model() or []

    def core(self, _assumptions: Sequence[int]) -> list[int]:
        return self._solver.get_core() or []
