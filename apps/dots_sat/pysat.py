"""python-sat's solver classes, so that changing the import is enough.

A call goes to the very solver that the program names, so a quick one costs and answers what it
always did. One that has no budget and lasts for a second goes on as `dots_sat.solve` does: on all
cores, with checkpoints. Its model, or its core, is then given from here.
"""

import array
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pysat import solvers
from pysat.solvers import NoSuchSolverError, SolverNames

from dots_sat._formula import Formula
from dots_sat._solve import Answer, decide

_CLASSES = """Cadical103 Cadical153 Cadical195 Cadical300 CryptoMinisat Gluecard3 Gluecard4 Glucose3
Glucose4 Glucose42 Kissat404 Lingeling MapleChrono MapleCM Maplesat Mergesat3 Minicard
Minisat22 MinisatEP MinisatGH""".split()
__all__ = ["NoSuchSolverError", "Solver", "SolverNames"]

_ALONE_S = 1.0
_SLICE_CONFLICTS, _LEAST_CONFLICTS = 10_000, 100
_SMALL_LITERALS = 30_000  # Beyond this a slice has fewer conflicts, since each takes longer.
_CADICALS = ("Cadical103", "Cadical153", "Cadical195", "Cadical300")


class Solver(solvers.Solver):  # type: ignore[misc]
    """`pysat.solvers.Solver`, whose long calls spread over the cores and resume after a kill.

    With a proof, a propagator or a constraint that is no clause, calls stay in the named solver.
    """

    solver: Any = None

    def new(
        self, name: str = "m22", bootstrap_with: Any = None, use_timer: bool = False, **kwargs: Any
    ) -> None:
        if self.solver:
            return
        # Kissat takes one call and no assumptions, so it is kept for the long calls.
        name = "cadical195" if name.lower() in SolverNames.kissat404 else name
        has_more = bool(getattr(bootstrap_with, "atmosts", None))
        super().new(name, bootstrap_with if has_more else None, use_timer, **kwargs)
        kind = type(self.solver).__name__
        self._is_cadical, self._is_timed = kind in _CADICALS, use_timer
        self._spreads = not (
            has_more or kwargs.get("with_proof") or kind in ("Lingeling", "CryptoMinisat")
        )
        self._literals = array.array("i")
        self._answer: Answer | None = None  # Of the last call, if it was a long one.
        self._has_budget = self._is_interrupted = False
        if bootstrap_with and not has_more:
            self.append_formula(bootstrap_with)

    def __getattr__(self, name: str) -> Any:
        """What only some solvers have, such as `process`, may change the clauses unseen."""
        if callable(found := getattr(self.solver, name)):
            self._spreads = False
        return found

    def add_clause(self, clause: Iterable[int], no_return: bool = True) -> bool | None:
        if not self.solver:
            return None
        literals = clause if type(clause) is list else list(clause)
        is_consistent: bool | None = self.solver.add_clause(literals, no_return)
        self._literals.fromlist(literals)
        self._literals.append(0)
        return is_consistent

    def append_formula(self, formula: Any, no_return: bool = True) -> bool | None:
        if getattr(formula, "atmosts", None):
            self._spreads = False
            return super().append_formula(formula, no_return)  # type: ignore[no-any-return]
        is_consistent = None
        for clause in formula:
            if isinstance(clause, list | tuple) and clause and isinstance(clause[0], list | tuple):
                is_consistent = self.add_atmost(*clause, no_return=no_return)
            else:
                is_consistent = self.add_clause(clause, no_return)
            if is_consistent is False:
                break
        return is_consistent

    def add_atmost(self, *arguments: Any, **options: Any) -> Any:
        self._spreads = False
        return super().add_atmost(*arguments, **options)

    def connect_propagator(self, propagator: Any) -> None:
        self._spreads = False
        super().connect_propagator(propagator)

    def solve(self, assumptions: Iterable[int] = ()) -> bool | None:
        if self._has_budget and self._spreads and self.solver:
            self._has_budget = False
            self.solver.conf_budget(-1)
        return self._solve(assumptions, False) if self._spreads else self._plainly(assumptions)

    def solve_limited(self, assumptions: Iterable[int] = (), expect_interrupt: bool = False) -> Any:
        if self._spreads and not self._has_budget:
            return self._solve(assumptions, True, expect_interrupt)
        self._answer, self._has_budget = None, self._has_budget and not self._is_cadical
        return super().solve_limited(list(assumptions), expect_interrupt)

    def conf_budget(self, budget: int = -1) -> None:
        self._set_budget(super().conf_budget, budget)

    def prop_budget(self, budget: int = -1) -> None:
        self._set_budget(super().prop_budget, budget)

    def dec_budget(self, budget: int) -> None:
        self._set_budget(super().dec_budget, budget)

    def interrupt(self) -> None:
        """Unlike python-sat's, this also stops a CaDiCaL that has no budget."""
        self._is_interrupted = True
        if not self._is_cadical:
            super().interrupt()

    def clear_interrupt(self) -> None:
        self._is_interrupted = False
        if not self._is_cadical:
            super().clear_interrupt()

    def get_status(self) -> bool | None:
        return super().get_status() if self._answer is None else self._answer.satisfiable

    def get_model(self) -> Any:
        if self._answer is None:
            return self.solver and self.solver.get_model()
        return self._answer.model and [*self._answer.model]

    def get_core(self) -> Any:
        if self._answer is None:
            return self.solver and self.solver.get_core()
        return [*self._answer.core] if self._answer.core else None

    def enum_models(
        self, assumptions: Iterable[int] = (), projection: Iterable[int] = ()
    ) -> Iterator[list[int]]:
        """python-sat's own loop, over this solver's calls."""
        if not self.solver:
            return iter(())
        return type(self.solver).enum_models(self, assumptions, projection)  # type: ignore[no-any-return]

    def _set_budget(self, setter: Any, budget: int) -> None:
        if self._spreads and not self._has_budget:
            super().conf_budget(-1)  # What the last slice left.
        setter(budget)
        self._has_budget = budget > 0 or (self._has_budget and self._is_cadical)

    def _plainly(self, assumptions: Iterable[int]) -> Any:
        self._answer = None
        return super().solve(list(assumptions))

    def _solve(
        self, assumptions: Iterable[int], is_limited: bool, expect_interrupt: bool = False
    ) -> bool | None:
        if not (solver := self.solver):
            return None
        self._answer, began = None, time.monotonic()
        assumed = assumptions if type(assumptions) is list else list(assumptions)
        spent_s = solver.accu_time
        if (size := len(self._literals)) <= _SMALL_LITERALS:
            conflicts = _SLICE_CONFLICTS
        else:
            conflicts = max(_LEAST_CONFLICTS, _SLICE_CONFLICTS * _SMALL_LITERALS // size)
        while True:
            solver.conf_budget(conflicts)
            status: bool | None = solver.solve_limited(assumed, expect_interrupt)
            if status is not None or (is_limited and self._is_interrupted):
                break
            if time.monotonic() - began >= _ALONE_S:
                status = self._solve_together(assumed, is_limited)
                solver.accu_time = spent_s + (time.monotonic() - began) * self._is_timed
                break
        solver.call_time = solver.accu_time - spent_s
        return status

    def _solve_together(self, assumed: Sequence[int], is_limited: bool) -> bool | None:
        literals = np.array(self._literals, np.int32)
        largest = max(
            int(np.abs(literals).max(initial=0)), self.solver.nof_vars(), *map(abs, assumed)
        )
        self._answer = answer = decide(
            Formula(largest, literals),
            None,
            lambda: is_limited and self._is_interrupted,
            assumptions=assumed,
        )
        if answer.core is not None:  # So that the same question is quick next time.
            self.solver.add_clause([-each for each in answer.core])
        return answer.satisfiable


def _named(name: str) -> type[Solver]:
    plain = getattr(solvers, name).__init__
    parameters = plain.__code__.co_varnames[1 : plain.__code__.co_argcount]
    key = {"MinisatGH": "mgh", "CryptoMinisat": "cms"}.get(name, name.lower())

    @functools.wraps(plain)
    def new(self: Solver, *arguments: Any, **options: Any) -> None:
        Solver.new(self, key, **dict(zip(parameters, arguments, strict=False)), **options)

    return type(name, (Solver,), {"__init__": new, "new": new, "__module__": __name__})


globals().update({name: _named(name) for name in _CLASSES})
__all__ += _CLASSES
