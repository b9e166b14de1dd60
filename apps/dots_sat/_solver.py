"""`Solver`: clauses that grow, and many questions about them."""

import array
import contextlib
import threading
import time
from collections.abc import Iterable
from typing import Self

import numpy as np

from dots_sat._cadical_direct import new_cadical
from dots_sat._checker import Checker
from dots_sat._formula import FormulaError, check_literals, rename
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
        given = load(formula)
        if given.cubes is not None:
            raise FormulaError("a Solver takes no cubes; give each one as assumptions")
        self._cadical, self._checker = new_cadical(), Checker(given)
        self._lock = threading.RLock()  # CaDiCaL searches without the GIL.
        # It allocates up to its largest variable, so those in use get the lowest numbers.
        compact, originals = given.compacted()
        self._originals = array.array("i", originals.tobytes())
        self._numbers = {old: new for new, old in enumerate(self._originals) if old}
        self._numbers |= {-old: -new for old, new in self._numbers.items()}
        self._cadical.add(compact.literals)

    def add_clause(self, clause: Iterable[int]) -> None:
        with self._lock:
            literals, inner = self._take(clause, "the clause")
            self._checker.add(literals)
            self._cadical.add_clause(inner)

    def solve(self, assumptions: Iterable[int] = (), timeout: float | None = None) -> Answer:
        """The assumptions hold for this call only. Every model is checked."""
        with self._lock:
            return self._solve(deadline_in(timeout), *self._take(assumptions, "`assumptions`"))

    def close(self) -> None:
        """Frees its memory, as dropping it does too."""
        with self._lock:
            self._cadical.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _solve(self, deadline: float, assumed: list[int], inner: list[int]) -> Answer:
        alone_until = min(deadline, time.monotonic() + _ALONE_S)
        while (verdict := self._cadical.solve(inner, seconds=_SLICE_S)) is None:
            self._cadical.configure({"lucky": 0})  # Its first guesses could use up every slice.
            if time.monotonic() >= alone_until:
                return self._solve_together(assumed, deadline)
        if not verdict:
            return Answer(False, None, [*dict.fromkeys(self._outer(self._cadical.core(inner)))])
        model = np.frombuffer(array.array("i", self._cadical.model()), np.int32)
        found = rename(model, np.frombuffer(self._originals, np.int32))
        return Answer(True, self._checker.checked(found, assumed).tolist())

    def _take(self, given: Iterable[int], what: str) -> tuple[list[int], list[int]]:
        """The literals, and the same in the solver's numbers."""
        if not self._cadical.close.alive:
            raise ValueError("this solver has been closed")
        numbers = self._numbers
        if type(given) is list and {*map(type, given)} <= {int}:
            with contextlib.suppress(KeyError):  # Those that have a number were checked before.
                return given, [*map(numbers.__getitem__, given)]
        literals = check_literals(given, what)
        for variable in map(abs, literals):
            if variable not in numbers:
                numbers[variable], numbers[-variable] = len(self._originals), -len(self._originals)
                self._originals.append(variable)
                self._checker.variables = max(self._checker.variables, variable)
        return literals, [*map(numbers.__getitem__, literals)]

    def _outer(self, literals: list[int]) -> list[int]:
        originals = self._originals
        return [originals[each] if each > 0 else -originals[-each] for each in literals]

    def _solve_together(self, assumed: list[int], deadline: float) -> Answer:
        if time.monotonic() >= deadline:
            return Answer(None, cubes=[[]])
        formula = self._checker.formula()
        answer = decide(formula, None, lambda: time.monotonic() >= deadline, assumptions=assumed)
        if answer.core is not None:
            self._cadical.add_clause([-self._numbers[each] for each in answer.core])
        return answer
