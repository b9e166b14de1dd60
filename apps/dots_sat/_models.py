"""Counts and lists models. Each guiding path is a thread that lists its models, or else splits.

No clock shapes the tree, so a rerun walks the same one, and finds its finished paths recorded.
"""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import dots
from dots_sat._cadical_direct import new_cadical
from dots_sat._checker import Checker
from dots_sat._formula import Formula, FormulaError, Literals, check_literals, clause_numbers
from dots_sat._paths import Path
from dots_sat._solve import Given, deadline_in, load

_MOST_MODELS, _MODEL_LITERALS = 1000, 10**7  # A path that has more is split; sooner if it is large.
_CONFLICTS = 20_000  # So is one on which a model takes more.
_AHEAD_PER_SLOT = 8
_ALONE_S = 0.5
_TIME_IS_UP = "the time is up; the same call carries on from here"


class Part(NamedTuple):
    """A path's models: each row, with any values for the variables that are in neither."""

    variables: Literals
    rows: NDArray[np.bool_]


def count(formula: Given, over: Iterable[int] | None = None, timeout: float | None = None) -> int:
    """The number of models, told apart by the variables `over`.

    Those are by default a file's `c p show` variables, or else all. It lists the models to count
    them, in parallel. After a crash or a TimeoutError, the same call carries on.
    """
    deadline, clauses = deadline_in(timeout), load(formula)
    return count_until(clauses, shown_variables(clauses, over), deadline)


def models(
    formula: Given, over: Iterable[int] | None = None, timeout: float | None = None
) -> Iterator[list[int]]:
    """Each model once, as a literal for each of the variables `over`, in rising order of those.

    It works as `count` does, and a rerun yields all of them again, in the same order.
    """
    deadline, clauses = deadline_in(timeout), load(formula)
    return models_until(clauses, shown_variables(clauses, over), deadline)


def shown_variables(formula: Formula, over: Iterable[int] | None) -> Literals:
    if formula.cubes is not None:
        raise FormulaError("a formula with cubes cannot be counted")
    if formula.uncountable:
        raise FormulaError(formula.uncountable)
    if over is None and isinstance(formula.shown, str):
        raise FormulaError(formula.shown)
    if (over := formula.shown if over is None else over) is None:  # type: ignore[assignment]
        return np.arange(1, formula.variables + 1, dtype=np.int32)
    if min(variables := check_literals(over, "`over`"), default=1) < 0:
        raise FormulaError("`over` takes variables, which are positive")
    return np.unique(np.array(variables, np.int32))


def count_until(formula: Formula, over: Literals, deadline: float) -> int:
    return sum(
        len(part.rows) << (len(over) - len(path) - len(part.variables))
        for path, part in _parts(formula, over, deadline)
    )


def models_until(formula: Formula, over: Literals, deadline: float) -> Iterator[list[int]]:
    for path, part in _parts(formula, over, deadline):
        model, places = over.copy(), np.searchsorted(over, part.variables)
        model[fixed := np.searchsorted(over, np.abs(path))] = path
        free = np.setdiff1d(np.arange(len(over)), [*fixed, *places]).astype(np.intp)
        for row in part.rows:
            model[places] = np.where(row, part.variables, -part.variables)
            for signs in itertools.product((-1, 1), repeat=len(free)):
                _check_time(deadline)
                model[free] = over[free] * signs
                yield model.tolist()


def _parts(formula: Formula, over: Literals, deadline: float) -> Iterator[tuple[Path, Part]]:
    """An easy formula needs no cluster."""
    _check_time(deadline)
    problem = formula.literals, over
    if isinstance(found := _explore(problem, (), patient=False), Part):
        yield (), found
        return
    shipped, explore = dots.put(problem), dots.fork(_explore, inline=False)
    # The open paths in depth-first order, with the next one last. Those near it are forked.
    paths: list[Path] = [(-found,), (found,)] if found else [()]
    parts: dict[Path, Part | None] = {}
    threads: dots.Group[Part | int] = dots.Group()
    forked: dict[dots.Thread[Part | int], Path] = {}
    try:
        while paths:
            for path in reversed(paths[-_AHEAD_PER_SLOT * dots.slot_count() :]):
                if path not in parts:
                    threads.add(thread := explore(shipped, path, patient=True))
                    parts[path], forked[thread] = None, path
            if (part := parts[paths[-1]]) is not None:
                del parts[paths[-1]]
                yield paths.pop(), part
                continue
            try:
                thread = threads.join_any(_check_time(deadline))
            except TimeoutError:
                raise TimeoutError(_TIME_IS_UP) from None
            path, found = forked.pop(thread), dots.join(thread)
            if isinstance(found, Part):
                parts[path] = found
            else:
                del parts[path]
                paths[(at := paths.index(path)) : at + 1] = (*path, -found), (*path, found)
    finally:
        dots.cancel(threads)


def _check_time(deadline: float) -> float | None:
    if (left_s := deadline - time.monotonic()) <= 0:
        raise TimeoutError(_TIME_IS_UP)
    return left_s if left_s < np.inf else None


def _explore(problem: tuple[Literals, Literals], path: Path, *, patient: bool) -> Part | int:
    """The path's models, or a variable to split at. If not `patient`, it may give up with 0."""
    rest, originals = _under(problem[0], path).compacted()
    shown = np.flatnonzero(np.isin(originals, problem[1])).astype(np.int32)
    most = min(_MOST_MODELS, 16 + _MODEL_LITERALS // (len(rest.literals) + 1))
    rows: list[NDArray[np.bool_]] = []
    checker, give_up_at = Checker(rest), np.inf if patient else time.monotonic() + _ALONE_S
    with contextlib.closing(new_cadical()) as solver:
        solver.add(rest.literals)
        while (verdict := solver.solve((), _CONFLICTS)) is not False:
            if time.monotonic() > give_up_at:
                return 0
            if verdict and len(rows) < most:
                model = checker.checked(solver.model())[shown - 1]
                rows.append(model > 0)
                solver.add_clause((-model).tolist())
            elif len(shown):
                return int(originals[_busiest(rest, shown)])
    return Part(originals[shown], np.array(rows, np.bool_).reshape(len(rows), len(shown)))


def _under(literals: Literals, path: Path) -> Formula:
    """What is left of the clauses."""
    clause_of, true = clause_numbers(literals), np.array(path, np.int32)
    satisfied = np.bincount(clause_of, np.isin(literals, true)) > 0
    left = literals[~satisfied[clause_of] & ~np.isin(literals, -true)]
    return Formula(int(np.abs(left).max(initial=0)), left)


def _busiest(formula: Formula, among: Literals) -> int:
    """The variable that is in most clauses, of which short ones count more. A unit's is forced."""
    clause_of = clause_numbers(formula.literals)
    lengths = np.bincount(clause_of) - 1
    weights = np.where(lengths == 1, 0.0, 0.5 ** np.minimum(lengths, 40))
    scores = np.bincount(np.abs(formula.literals), weights[clause_of])
    return int(among[np.argmax(scores[among])])
