"""Finds a checkpoint of state folder format 2, which belonged to a call and not to a name."""

from typing import Any

import dots
from dots_sat._problem import Problem


class _Key:
    def __init__(self, problem: Problem, store: Any) -> None:
        self.problem, self.store = problem, store

    def __reduce__(self) -> tuple[Any, ...]:
        """As that call's argument was keyed."""
        problem = self.problem
        return tuple, ((problem.formula.literals, problem.originals, problem.proving),)


def _resume(key: _Key) -> Any:
    """Returning deletes the old checkpoint."""
    saved: Any = dots.state([])
    if saved:
        key.store.save(saved)
    return saved or None


_resume.__module__ = "dots_sat._coordinator"


def move(problem: Problem, store: Any) -> Any:
    """Saves it under the name, and returns it. None if there is none."""
    return dots.fork(version=1)(_resume).local(_Key(problem, store))
