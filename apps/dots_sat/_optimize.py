"""`optimize`: from clauses with weights, or a WCNF file, to the best checked solution."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dots_sat import _dimacs
from dots_sat._formula import FormulaError
from dots_sat._maxsat import wcnf
from dots_sat._maxsat.bounds import Bounds, Optimizer
from dots_sat._solve import deadline_in


@dataclass(frozen=True)
class Solution:
    """The best model so far, and its `cost`: the weight of the soft clauses that it fails.

    No model costs less than `lower_bound`. `satisfiable` is about the hard clauses, and is None if
    time ran out before any model was found.
    """

    __module__ = "dots_sat"

    satisfiable: bool | None
    cost: int | None
    lower_bound: int
    model: list[int] | None = field(repr=False)

    @property
    def is_optimal(self) -> bool:
        return self.cost == self.lower_bound


def optimize(
    formula: Any,
    soft: Iterable[Iterable[int]] | None = None,
    weights: Iterable[int] | None = None,
    *,
    timeout: float | None = None,
    on_progress: Callable[[Solution], None] | None = None,
    ignore_header: bool = False,
) -> Solution:
    """Find a model of the hard clauses that fails the least weight of soft ones (MaxSAT).

    `formula` is a WCNF file's path, python-sat's WCNF, or the hard clauses. With those, `soft` has
    the others, and each weighs 1 unless `weights` are given. `on_progress` is called whenever a
    bound has improved and is saved. After `timeout` seconds it gives the best so far. After that,
    or a crash, the same call carries on with both bounds.
    """
    deadline = deadline_in(timeout)
    if not isinstance(formula, str | os.PathLike):
        weighted = wcnf.from_lists(formula, soft, weights)
    elif soft is None and weights is None:
        weighted = wcnf.parse(*_dimacs.text_of(formula), ignore_header=ignore_header)
    else:
        raise FormulaError("the file has its own soft clauses, so no others may be given")
    return best_of(weighted, lambda: time.monotonic() >= deadline, on_progress)


def best_of(
    formula: wcnf.Weighted,
    should_stop: Callable[[], bool],
    report: Callable[[Solution], None] | None,
    seed: int = 0,
) -> Solution:
    compact, originals = formula.compacted()

    def solution(bounds: Bounds) -> Solution:
        if bounds.model is None:
            return Solution(False if bounds.is_unsatisfiable else None, None, bounds.lower, None)
        model = np.zeros(formula.variables + 1, np.bool_)
        model[originals] = bounds.model
        literals = np.arange(len(model)) * np.where(model, 1, -1)
        return Solution(True, formula.cost(model), bounds.lower, literals[1:].tolist())

    optimizer = Optimizer(
        compact, lambda bounds: report(solution(bounds)) if report else None, seed
    )
    optimizer.run(should_stop)
    found = solution(optimizer.bounds)
    if optimizer.bounds.have_met():
        optimizer.forget()
    return found
