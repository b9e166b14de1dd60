"""`solve`: from clauses or a file to a checked answer."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dots_sat import _dimacs
from dots_sat._coordinator import Coordinator, Progress, Stopped
from dots_sat._formula import Formula, check_literals, from_clauses
from dots_sat._proof import Proof, check_apart


@dataclass(frozen=True)
class Answer:
    """`satisfiable` is None after a time-out. A model has a literal for each variable."""

    __module__ = "dots_sat"

    satisfiable: bool | None
    model: list[int] | None = None

    def __bool__(self) -> bool:
        if self.satisfiable is None:
            raise ValueError("the search timed out, so there is no answer; test `.satisfiable`")
        return self.satisfiable


def solve(
    formula: Iterable[Iterable[int]] | str | os.PathLike[str],
    assumptions: Iterable[int] = (),
    timeout: float | None = None,
    proof: str | os.PathLike[str] | None = None,
) -> Answer:
    """Decide a formula on the program's DOTS cluster. Every model is checked against it.

    The formula is a DIMACS file's path, clauses such as `[[1, -2], [2]]`, or python-sat's CNF.
    Assumptions are literals that must hold. After `timeout` seconds, or a crash, a later call with
    the same clauses and assumptions carries on from the last checkpoint.
    For an unsatisfiable formula, the file `proof` gets
    a DRAT proof, in which assumptions count as unit clauses.
    """
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    if isinstance(formula, str | os.PathLike):
        check_apart(proof, os.stat(formula))
        clauses = _dimacs.read(formula)
    else:
        clauses = from_clauses(formula)
    clauses = clauses.assuming(check_literals(assumptions, "`assumptions`"))
    return decide(clauses, proof, lambda: time.monotonic() >= deadline, lambda _: None)


def decide(
    formula: Formula,
    proof_path: str | os.PathLike[str] | None,
    should_stop: Callable[[], bool],
    report: Callable[[Progress], None],
) -> Answer:
    proof = Proof(Path(proof_path)) if proof_path else None
    answer = Answer(None)
    try:
        with contextlib.suppress(Stopped):
            coordinator = Coordinator(formula, proof, should_stop, report)
            coordinator.run()
            if coordinator.model is not None:
                answer = Answer(True, _checked(formula, coordinator))
            else:
                if proof:
                    proof.finish()
                answer = Answer(False)
    finally:
        if proof:
            proof.close(keep=answer.satisfiable is None)
    return answer


def _checked(formula: Formula, coordinator: Coordinator) -> list[int]:
    model = np.array(coordinator.model, np.int64)
    values = np.zeros(formula.variables + 1, np.bool_)
    values[coordinator.problem.originals[model[model > 0]]] = True
    if not formula.satisfied_by(values):
        raise RuntimeError("a solver's model does not satisfy the formula; please report this bug")
    variables = np.arange(1, formula.variables + 1)
    return np.where(values[1:], variables, -variables).tolist()  # type: ignore[no-any-return]
