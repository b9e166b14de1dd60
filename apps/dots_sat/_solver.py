"""`Solver`: clauses that grow, and many questions about them."""

import array
import time
from collections.abc import Iterable
from typing import Self

import numpy as np

from dots_sat._cadical_direct import new_cadical
from dots_sat._formula import Formula, FormulaError, check_literals
from dots_sat._solve import Answer, Given, checked, deadline_in, decide, load

_ALONE_S = 1.0
_SLICE_S = 0.1  # Python sees Ctrl-C only between two.


class Solver:
    """A solver to keep between calls, which then profit from what the earlier ones learned.

    A call is answered in this process if it can be within a second. A harder one goes on as `solve`
    does, in parallel and with checkpoints.
    """

    __module__ = "dots_sat"

    def __init__(self, formula: Given = ()) -> None:
        self._formula = load(formula)
        if self._formula.cubes is not None:
            raise FormulaError("a Solver takes no cubes; give each one as assumptions")
        self._added = array.array("i")
        self._variables = self._formula.variables
        self._cadical = new_cadical()
        # It allocates up to its largest variable, so those in use get the lowest numbers.
        compact, originals = self._formula.compacted()
        self._originals = array.array("i", originals.tobytes())
        self._numbers = {old: new for new, old in enumerate(self._originals)}
        self._cadical.add(compact.literals)

    def add_clause(self, clause: Iterable[int]) -> None:
        literals = self._take(clause, "the clause")
        self._added.extend([*literals, 0])
        self._cadical.add_clause(self._inner(literals))

    def solve(self, assumptions: Iterable[int] = (), timeout: float | None = None) -> Answer:
        """The assumptions hold for this call only. Every model is checked."""
        deadline, assumed = deadline_in(timeout), self._take(assumptions, "`assumptions`")
        inner = self._inner(assumed)
        alone_until = min(deadline, time.monotonic() + _ALONE_S)
        while (verdict := self._cadical.solve(inner, seconds=_SLICE_S)) is None:
            if time.monotonic() >= alone_until:
                return self._solve_together(assumed, deadline)
        if not verdict:
            return Answer(False, None, [*dict.fromkeys(self._outer(self._cadical.core(inner)))])
        return Answer(
            True, checked(self._whole().assuming(assumed), self._outer(self._cadical.model()))
        )

    def close(self) -> None:
        """Frees its memory, as dropping it does too."""
        self._cadical.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, given: Iterable[int], what: str) -> list[int]:
        literals = check_literals(given, what)
        if not self._cadical.close.alive:
            raise ValueError("this solver has been closed")
        self._variables = max([self._variables, *map(abs, literals)])
        return literals

    def _inner(self, literals: list[int]) -> list[int]:
        numbers = self._numbers
        for variable in map(abs, literals):
            if variable not in numbers:
                numbers[variable] = len(self._originals)
                self._originals.append(variable)
        return [numbers[each] if each > 0 else -numbers[-each] for each in literals]

    def _outer(self, literals: list[int]) -> list[int]:
        originals = self._originals
        return [originals[each] if each > 0 else -originals[-each] for each in literals]

    def _whole(self) -> Formula:
        literals = self._formula.literals
        if self._added:
            literals, self._added = np.concatenate([literals, self._added]), array.array("i")
        self._formula = Formula(self._variables, literals)
        return self._formula

    def _solve_together(self, assumed: list[int], deadline: float) -> Answer:
        if time.monotonic() >= deadline:
            return Answer(None, cubes=[[]])
        answer = decide(self._whole().assuming(assumed), None, lambda: time.monotonic() >= deadline)
        if answer.satisfiable is not False:
            return answer
        self._cadical.add_clause([-each for each in self._inner(assumed)])
        return Answer(False, None, [*dict.fromkeys(assumed)])
