"""Lowers the upper bound by large neighbourhood search.

Some variables near a failing soft clause are set free, while the others keep their values. What is
left is a small formula, which is solved exactly. The neighbourhood grows while that is quick.
"""

import contextlib
import time

import numpy as np
from numpy.typing import NDArray

from dots_sat._formula import Literals, clause_numbers
from dots_sat._maxsat.cores import Prover
from dots_sat._maxsat.flips import Flipper
from dots_sat._maxsat.wcnf import Model, Weighted

_FIRST_SIZE = 20
_LEAST_TRY_S = 0.03


class Improver:
    def __init__(self, formula: Weighted, seed: int) -> None:
        self._formula, self._chance = formula, np.random.default_rng(seed)
        both = np.concatenate([formula.soft, formula.hard])
        self._variables, self._clauses = np.abs(both), clause_numbers(both)
        self._flipper = Flipper(formula, self._chance)
        self._size = float(_FIRST_SIZE)

    def improve(self, model: Model, seconds: float) -> Model:
        """One that costs no more. Moving among equally good ones helps the next try."""
        deadline, cost = time.monotonic() + seconds, self._formula.cost(model)
        while (began := time.monotonic()) < deadline:
            if (own := self._formula.cost(flipped := self._flipper.flip(model))) <= cost:
                model, before, cost = flipped, cost, own
                if cost < before:
                    continue
            failing = self._formula.failing(model, self._formula.soft) & (self._formula.weights > 0)
            if not failing.any():
                break
            part, originals = self._left_of(model, self._near(failing)).compacted()
            seconds = max(_LEAST_TRY_S, 5 * (time.monotonic() - began))
            growth = 2 if seconds > 5 * _LEAST_TRY_S else 1.1  # A large formula allows few tries.
            found, is_best = _solve(
                part, model[originals], seconds, int(self._chance.integers(2**20))
            )
            model = model.copy()
            model[originals] = found
            cost = self._formula.cost(model)
            self._size = (
                min(self._size * growth + 1, len(model)) if is_best else max(2, self._size * 0.8)
            )
        return model

    def _near(self, failing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        free, count = np.zeros(self._formula.variables + 1, np.bool_), int(self._size)
        reached = self._clauses == self._chance.choice(np.flatnonzero(failing))
        while (room := count - int(free.sum())) > 0:
            new = np.unique(self._variables[reached & ~free[self._variables]])
            if not len(new := new[new > 0]):
                break
            free[
                self._chance.permutation(new)[: max(1, room // 2 if room > count // 4 else room)]
            ] = True
            reached = (np.bincount(self._clauses, free[self._variables]) > 0)[self._clauses]
        return free

    def _left_of(self, model: Model, free: NDArray[np.bool_]) -> Weighted:
        def left(clauses: Literals) -> tuple[Literals, NDArray[np.bool_]]:
            numbers, is_free = clause_numbers(clauses), free[np.abs(clauses)]
            is_true = (model[np.abs(clauses)] == (clauses > 0)) & (clauses != 0) & ~is_free
            is_open = (np.bincount(numbers, is_true) == 0) & (np.bincount(numbers, is_free) > 0)
            return clauses[is_open[numbers] & (is_free | (clauses == 0))], is_open

        (hard, _), (soft, is_open) = left(self._formula.hard), left(self._formula.soft)
        return Weighted(self._formula.variables, hard, soft, self._formula.weights[is_open])


def _solve(part: Weighted, best: Model, seconds: float, seed: int) -> tuple[Model, bool]:
    """The best model within that time, and whether none is better."""
    with contextlib.closing(Prover(part, 4 * seed)) as prover:
        prover.find_exclusive_wishes()
        prover.bound_by(part.cost(best) + 1)
        found = prover.work(seconds)
        return best if found is None else found, prover.is_done()
