"""No model is given out before it has been checked against the input."""

from collections.abc import Sequence

import numpy as np

from dots_sat._formula import Formula, Literals


class Checker:
    def __init__(self, formula: Formula) -> None:
        self._literals = formula.literals
        self._starts = np.flatnonzero(np.roll(formula.literals == 0, 1))
        self._all_false = -np.arange(1, formula.variables + 1, dtype=np.int32)

    def checked(self, found: Sequence[int] | Literals, assumed: Sequence[int] = ()) -> Literals:
        """A solver's model, with a literal for each of the formula's variables."""
        given, model = np.asarray(found, np.int32), self._all_false.copy()
        true = given[given > 0]
        model[true - 1] = true
        holds = np.zeros(2 * len(model) + 1, np.bool_)  # Negative literals count from the end.
        holds[model] = True
        clauses = np.logical_or.reduceat(holds.take(self._literals), self._starts)
        if not (clauses.all() and all(holds[each] for each in assumed)):
            raise RuntimeError("a solver's model does not satisfy the formula; please report this")
        return model
