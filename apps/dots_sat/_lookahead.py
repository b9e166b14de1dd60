"""Chooses the variable at which to split a guiding path.

As in look-ahead solvers, the best variable is the one whose two values both shorten many clauses,
counting all that unit propagation implies. This is only advice: no path is closed on its word.
"""

from typing import Any

import numpy as np

from dots_sat._cadical import Propagator
from dots_sat._formula import Clause, Formula, clause_numbers

_CANDIDATES = 24


class Lookahead:
    def __init__(self, formula: Formula) -> None:
        self._variables = formula.variables
        self._propagator = Propagator()
        self._units = []
        for clause in formula.clauses():
            self._propagator.add_clause(clause)
            if len(clause) == 1:
                self._units.append(clause[0])
        ends = formula.literals == 0
        self._clause_of = clause_numbers(formula.literals)[~ends]
        self._literals = formula.literals[~ends].astype(np.intp)
        self._cells = self._literals % (2 * self._variables + 1)

    def close(self) -> None:
        self._propagator.close()

    def choose(self, path: Clause) -> int | None:
        """The literal to try first. None if propagation refutes the path or leaves no clause."""
        assumed = list(path)
        consistent, implied = self._propagator.propagate(assumed)
        if not consistent:
            return None
        # Arrays are indexed by literal, with the negative ones counting from the end.
        values = np.zeros(2 * self._variables + 1, np.int8)
        true = np.array([*self._units, *assumed, *implied], np.intp)
        values[true], values[-true] = 1, -1
        seen = values[self._literals]
        free = np.bincount(self._clause_of, seen == 0)
        weights = np.where(
            np.bincount(self._clause_of, seen > 0) > 0, 0.0, 0.3 ** np.minimum(free, 40)
        )
        occurs = np.bincount(self._cells, weights[self._clause_of] * (seen == 0), len(values))
        variables = np.arange(1, self._variables + 1)
        rough = _both(occurs[variables], occurs[-variables])
        best, best_score = None, 0.0
        for index in np.argsort(-rough)[:_CANDIDATES]:
            if rough[index] == 0:
                break
            variable = int(index) + 1
            gains = [self._gain(assumed, literal, occurs) for literal in (variable, -variable)]
            if (score := _both(*gains)) > best_score:
                # The side that constrains less is the likelier to hold a model.
                best, best_score = (variable if gains[0] < gains[1] else -variable), score
        return best

    def _gain(self, assumed: list[int], literal: int, occurs: np.typing.NDArray[Any]) -> float:
        consistent, implied = self._propagator.propagate([*assumed, literal])
        if not consistent:
            return 0.0
        return float(occurs[-np.array(implied or [literal], np.intp)].sum())


def _both(one: Any, other: Any) -> Any:
    return 1024 * one * other + one + other
