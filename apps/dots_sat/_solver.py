"""`Solver`: clauses that grow, and many questions about them."""

import array
import threading
import time
from collections.abc import Iterable
from typing import Self

import numpy as np

from dots_sat._cadical_direct import new_cadical
from dots_sat._checker import Checker
from dots_sat._formula import Formula, FormulaError, check_literals, rename
from dots_sat._solve import Answer, Given, deadline_in, decide, load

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
        self._cadical, self._checker = new_cadical(), Checker(self._formula)
        self._lock = threading.RLock()  # CaDiCaL searches without the GIL.
        # It allocates up to its largest variable, so those in use get the lowest numbers.
        compact, originals = self._formula.compacted()
        self._originals = array.array("i", originals.tobytes())
        self._numbers = {old: new for new, old in enumerate(self._originals)}
        self._cadical.add(compact.literals)

    def add_clause(self, clause: Iterable[int]) -> None:
        with self._lock:
            literals = self._take(clause, "the clause")
            self._added.extend([*literals, 0])
            self._cadical.add_clause(self._inner(literals))

    def solve(self, assumptions: Iterable[int] = (), timeout: float | None = None) -> Answer:
        """The assumptions hold for this call only. Every model is checked."""
        with self._lock:
            return self._solve(deadline_in(timeout), self._take(assumptions, "`assumptions`"))

    def close(self) -> None:
        """Frees its memory, as dropping it does too."""
        with self._lock:
            self._cadical.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _solve(self, deadline: float, assumed: list[int]) -> Answer:
        inner = self._inner(assumed)
        alone_until = min(deadline, time.monotonic() + _ALONE_S)
        while (verdict := self._cadical.solve(inner, seconds=_SLICE_S)) is None:
            self._cadical.configure({"lucky": 0})  # Its first guesses could use up every slice.
            if time.monotonic() >= alone_until:
                return self._solve_together(assumed, deadline)
        if not verdict:
            return Answer(False, None, [*dict.fromkeys(self._outer(self._cadical.core(inner)))])
        self._update()
        model = np.frombuffer(array.array("i", self._cadical.model()), np.int32)
        found = rename(model, np.frombuffer(self._originals, np.int32))
        return Answer(True, self._checker.checked(found, assumed).tolist())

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
                self._originals.append(variable)
                numbers[variable] = len(self._originals) - 1
        return [numbers[each] if each > 0 else -numbers[-each] for each in literals]

    def _outer(self, literals: list[int]) -> list[int]:
        originals = self._originals
        return [originals[each] if each > 0 else -originals[-each] for each in literals]

    def _update(self) -> None:
        if self._added or self._variables != self._formula.variables:
            literals = np.concatenate([self._formula.literals, self._added])
            self._formula, self._added = Formula(self._variables, literals), array.array("i")
            self._checker = Checker(self._formula)

    def _solve_together(self, assumed: list[int], deadline: float) -> Answer:
        if time.monotonic() >= deadline:
            return Answer(None, cubes=[[]])
        self._update()
        answer = decide(self._formula.assuming(assumed), None, lambda: time.monotonic() >= deadline)
        if answer.satisfiable is not False:
            return answer
        self._cadical.add_clause([-each for each in self._inner(assumed)])
        return Answer(False, None, [*dict.fromkeys(assumed)])
