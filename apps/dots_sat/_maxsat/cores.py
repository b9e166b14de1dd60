"""Raises the lower bound by finding cores: sets of wishes that cannot all hold (OLL).

A wish is a literal that costs its weight if it is false. Given a core, the least of its weights is
surely lost, so that moves into the bound. A counter over the core then gives a new wish, that no
second one of it fails, and later that no third does. When all the wishes can hold together, the
model's cost equals the bound.

    wishes a:3 b:2, core {a, b}   ->   bound 2, wishes a:1 and "at most one of a, b fails":2

The wishes and the counters' variables follow from the list of steps alone. So that list is the
checkpoint, and is all that another process needs in order to go on.
"""

import random
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dots_sat._cadical_direct import new_cadical
from dots_sat._formula import flatten
from dots_sat._maxsat.glucose import Glucose
from dots_sat._maxsat.wcnf import Model, Weighted

_SMALL_CONFLICTS = 1000  # For a call that only makes a core smaller or stronger.
_SHRINKING_S = 0.05
_MOST_TO_SHRINK = 300
_SPREADS = (32, 32, 2, 8)  # Of the weights that are asked for together.
# Simplifying costs more than it gains between so many calls.
_OPTIONS = {
    "lucky": 0,
    "stabilize": 0,
    "inprocessing": 0,
    "rephase": 0,
    "chrono": 0,
    "restartint": 50,
}


class Step(NamedTuple):
    """A stored format."""

    wishes: tuple[int, ...]
    exclusive: bool = False  # At most one of them can hold. Otherwise they are a core.


class Prover:
    def __init__(self, formula: Weighted, seed: int = 0) -> None:
        """Provers with other seeds find other cores, and one of them is often far quicker."""
        self.steps: list[Step] = []
        self.lower = 0
        self.upper: float = np.inf  # It looks only for models that cost less.
        self._formula, self._top = formula, formula.variables
        self._solver = Glucose() if seed % 2 else new_cadical()
        if not isinstance(self._solver, Glucose):
            self._solver.configure({**_OPTIONS, "seed": seed})
        self._spread = _SPREADS[seed % len(_SPREADS)]
        self._solver.add(formula.hard)
        self._wishes: dict[int, int] = {}
        self._counters: dict[int, tuple[Any, int, int]] = {}  # A wish's counter, place and weight.
        self._required: set[int] = set()
        self._waiting: set[int] = set()  # New wishes, until the old ones give no more cores.
        self._add_soft_clauses()
        if seed > 1:
            self._wishes = dict(
                random.Random(seed).sample([*self._wishes.items()], len(self._wishes))
            )
        self._level = max(self._wishes.values(), default=1)  # The least weight that is asked for.
        self._lower_level(first=True)
        self._asked_s = 0.0  # Spent on the present question.

    def close(self) -> None:
        self._solver.close()

    def is_done(self) -> bool:
        return self.lower >= self.upper

    def _question(self) -> list[int]:
        skipped = self._waiting | self._required
        return [
            x for x, weight in self._wishes.items() if weight >= self._level and x not in skipped
        ]

    def any_model(self, seconds: float) -> Model | bool | None:
        """A model of the hard clauses, or False if there is none, or None if time ran out."""
        return self._model() if (verdict := self._solver.solve((), seconds=seconds)) else verdict

    def _advance(self, seconds: float) -> Model | None:
        """Works until it has a model or a core, or for that long."""
        began, wishes = time.monotonic(), self._question()
        verdict = self._solver.solve(wishes, seconds=seconds)
        self._asked_s += time.monotonic() - began
        if verdict is False:
            self._take_new(Step(self._shrunk(self._solver.core(wishes))))
        if not verdict:
            return None
        self._asked_s = 0
        if not self._waiting:
            self._lower_level()
        self._waiting.clear()
        return self._model()

    def work(self, seconds: float) -> Model | None:
        """Until it is done, or for that long. Returns any model that has lowered `upper`."""
        deadline, best = time.monotonic() + seconds, None
        while not self.is_done() and (left_s := deadline - time.monotonic()) > 0:
            model = self._advance(left_s)
            if model is not None and (cost := self._formula.cost(model)) < self.upper:
                best = model
                self.bound_by(cost)
        return best

    def catch_up(self, steps: list[Step], upper: int) -> None:
        """Those that it has taken must be the first of these."""
        self.upper = upper
        for step in steps[len(self.steps) :]:
            self._take(step)
        self.bound_by(upper)

    def _take_new(self, core: Step) -> None:
        """Takes a core, and those that follow cheaply from its counter."""
        while True:
            self._asked_s, new = 0, self._take(core)
            self._waiting.update(new)
            if (
                self.is_done()
                or not new
                or self._solver.solve(new[-1:], _SMALL_CONFLICTS) is not False
            ):
                break
            core = Step((new[-1],))
        self.bound_by(self.upper)

    def _take(self, step: Step) -> list[int]:
        """Returns the new wishes."""
        self.steps.append(step)
        if not step.wishes:  # Nothing costs less than the best so far.
            self.lower = int(self.upper)
            return []
        least, new = min(self._wishes[wish] for wish in step.wishes), []
        for wish in step.wishes:
            self._wish(wish, -least)
            new += self._next_output(*self._counters.pop(wish)) if wish in self._counters else []
        if step.exclusive:
            self.lower += least * (len(step.wishes) - 1)
            self._top += 1
            self._solver.add_clause([-self._top, *step.wishes])
            self._wish(self._top, least)
            return new
        self.lower += least
        self._solver.add_clause(failed := [-wish for wish in step.wishes])
        if len(failed) > 1:
            from pysat.card import ITotalizer  # Slow to import.

            counter = ITotalizer(failed, ubound=1, top_id=self._top)
            self._top = counter.top_id
            self._solver.add(flatten(counter.cnf.clauses))
            new += self._next_output(counter, 0, least)
        return new

    def bound_by(self, upper: float) -> None:
        """A wish whose failure would cost as much as the best model so far must hold."""
        self.upper = upper
        for wish, weight in self._wishes.items():
            if self.lower + weight >= upper and wish not in self._required:
                self._required.add(wish)
                self._solver.add_clause([wish])

    def find_exclusive_wishes(self) -> None:
        """Hard clauses of two literals often say that at most one of several wishes holds."""
        hard, rivals = self._formula.hard, dict[int, set[int]]()
        ends = np.flatnonzero(hard == 0)
        ends = ends[np.diff(ends, prepend=-1) == 3]
        for one, other in zip((-hard[ends - 2]).tolist(), (-hard[ends - 1]).tolist(), strict=True):
            if one in self._wishes and other in self._wishes and one != other:
                rivals.setdefault(one, set()).add(other)
                rivals.setdefault(other, set()).add(one)
        for wish in sorted(rivals, key=lambda each: len(rivals[each])):
            while wish in self._wishes:
                group, left = [wish], rivals[wish] & self._wishes.keys()
                while left:
                    some = sorted(left)[:30]
                    group.append(max(some, key=lambda each, left=left: len(rivals[each] & left)))  # type: ignore[misc]
                    left &= rivals[group[-1]]
                if len(group) < 2:
                    break
                self._take(Step(tuple(group), exclusive=True))

    def _add_soft_clauses(self) -> None:
        soft, ends = self._formula.soft, np.flatnonzero(self._formula.soft == 0)
        sizes = np.diff(ends, prepend=-1) - 1
        longer = sizes > 1
        wishes = np.where(longer, self._top + np.cumsum(longer), soft[ends - 1] * sizes)
        self._top += int(longer.sum())
        guarded = np.insert(soft, ends, -wishes)[np.repeat(longer, sizes + 2)]
        self._solver.add(guarded.astype(np.int32))
        for wish, weight in zip(wishes.tolist(), self._formula.weights.tolist(), strict=True):
            if wish:
                self._wish(wish, weight)
            else:
                self.lower += weight

    def _wish(self, literal: int, more: int) -> None:
        if weight := self._wishes.get(literal, 0) + more:
            self._wishes[literal] = weight
        else:
            self._wishes.pop(literal, None)

    def _next_output(self, counter: Any, place: int, weight: int) -> list[int]:
        if (place := place + 1) >= len(counter.lits):
            return []
        counter.increase(ubound=place, top_id=self._top)
        if counter.nof_new and place > 1:
            self._top = max(self._top, counter.top_id)
            self._solver.add(flatten(counter.cnf.clauses[-counter.nof_new :]))
        self._counters[wish := -counter.rhs[place]] = counter, place, weight
        self._wish(wish, weight)
        return [wish]

    def _lower_level(self, *, first: bool = False) -> None:
        """Heavy wishes come first, since a core gives only the least of its weights."""
        lighter = [x for x in self._wishes.values() if x < self._level + first]
        self._level = max(lighter, default=0) // self._spread + 1

    def _shrunk(self, core: Sequence[int]) -> tuple[int, ...]:
        """Drops the wishes that it does not need, the lightest first, for a little while."""
        give_up_at = time.monotonic() + _SHRINKING_S + self._asked_s / 4
        needed: list[int] = []
        rest = sorted(core, key=lambda x: self._wishes.get(x, 0), reverse=True)
        while (
            1 < len(rest) + len(needed) <= _MOST_TO_SHRINK
            and rest
            and time.monotonic() < give_up_at
        ):
            dropped = rest.pop()
            if self._solver.solve([*needed, *rest], _SMALL_CONFLICTS) is False:
                used = set(self._solver.core([*needed, *rest]))
                rest = [wish for wish in rest if wish in used]
            else:
                needed.append(dropped)
        return (*needed, *rest)

    def _model(self) -> Model:
        found = np.array(self._solver.model()[: self._formula.variables], np.int32)
        model = np.zeros(self._formula.variables + 1, np.bool_)
        model[found[found > 0]] = True
        return model
