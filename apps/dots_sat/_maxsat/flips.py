"""Lowers the upper bound quickly, by flipping many variables at once where each flip gains."""

import numpy as np

from dots_sat._formula import clause_numbers
from dots_sat._maxsat.wcnf import Model, Weighted


class Flipper:
    def __init__(self, formula: Weighted, chance: np.random.Generator) -> None:
        both, span = np.concatenate([formula.soft, formula.hard]), 2 * formula.variables + 2
        numbers = clause_numbers(both).astype(np.int64)
        places = np.sort((numbers * span + 2 * np.abs(both) + (both > 0))[both != 0])
        places = places[np.diff(places, prepend=-1) > 0]  # A repeated literal counts once.
        self._clauses, self._variables = places // span, places % span // 2
        self._is_positive, self._chance = places % 2 == 1, chance
        self._firsts = np.flatnonzero(np.diff(self._clauses, prepend=-1))
        self._sizes = np.diff(self._firsts, append=len(places))
        weights = np.append(formula.weights, np.full(int((formula.hard == 0).sum()), np.inf))
        self._weights = weights[self._clauses]

    def flip(self, model: Model) -> Model:
        """No two of the flips share a clause, so none spoils another. Some gain nothing yet."""
        is_true = model[self._variables] == self._is_positive
        held_by = np.repeat(np.add.reduceat(is_true, self._firsts, dtype=np.int32), self._sizes)
        made = np.bincount(self._variables, np.where(held_by == 0, self._weights, 0), len(model))
        alone = is_true & (held_by == 1)
        gains = made - np.bincount(self._variables, np.where(alone, self._weights, 0), len(model))
        ranks = (self._chance.permutation(len(model)) + 1 + len(model) * (gains > 0)) * (gains >= 0)
        own = ranks[self._variables]
        is_beaten = own < np.repeat(np.maximum.reduceat(own, self._firsts), self._sizes)
        chosen = ranks > 0
        chosen[self._variables[is_beaten]] = False
        return model ^ chosen
