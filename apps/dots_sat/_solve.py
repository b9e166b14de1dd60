"""`solve`: from clauses or a file to a checked answer."""

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dots_sat import _cubes, _dimacs
from dots_sat._checker import Checker
from dots_sat._coordinator import Coordinator, Progress, Stopped
from dots_sat._formula import Formula, FormulaError, check_literals, from_clauses
from dots_sat._proof import Proof, check_apart

Given = Formula | Iterable[Iterable[int]] | str | os.PathLike[str]


@dataclass(frozen=True)
class Answer:
    """`satisfiable` is None after a time-out. A model has a literal for each variable.

    A core has assumptions that together contradict the formula. It need not be the smallest.
    After a time-out, `cubes` are the parts of the space that are still open.
    """

    __module__ = "dots_sat"

    satisfiable: bool | None
    model: list[int] | None = None
    core: list[int] | None = field(default=None, compare=False)
    cubes: list[list[int]] | None = field(default=None, compare=False, repr=False)

    def __bool__(self) -> bool:
        if self.satisfiable is None:
            raise ValueError("the search timed out, so there is no answer; test `.satisfiable`")
        return self.satisfiable


def solve(
    formula: Given,
    assumptions: Iterable[int] = (),
    timeout: float | None = None,
    proof: str | os.PathLike[str] | None = None,
    *,
    binary_proof: bool = False,
    cubes: Iterable[Iterable[int]] | None = None,
) -> Answer:
    """Decide a formula on the program's DOTS cluster. Every model is checked against it.

    The formula is a DIMACS file's path, clauses such as `[[1, -2], [2]]`, python-sat's CNF, or a
    flat NumPy array with a 0 after each clause. Assumptions are literals that must hold. After
    `timeout` seconds, or a crash, a later call with the same clauses and assumptions carries on
    from the last checkpoint. For an unsatisfiable formula, the file `proof` gets a DRAT proof, in
    which assumptions count as unit clauses. With `cubes`, a model must agree with one of them.
    """
    deadline = deadline_in(timeout)
    if isinstance(formula, str | os.PathLike):
        check_apart(proof, os.stat(formula))
    clauses, assumed = load(formula), check_literals(assumptions, "`assumptions`")
    clauses = (clauses if cubes is None else clauses.with_cubes(cubes)).assuming(assumed)
    answer = decide(clauses, proof, lambda: time.monotonic() >= deadline, binary=binary_proof)
    return Answer(False, None, [*dict.fromkeys(assumed)]) if answer.satisfiable is False else answer


def deadline_in(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
    return time.monotonic() + (math.inf if timeout is None else timeout)


def load(formula: Given) -> Formula:
    if isinstance(formula, str | os.PathLike):
        return _dimacs.read(formula)
    return formula if isinstance(formula, Formula) else from_clauses(formula)


def decide(
    formula: Formula,
    proof_path: str | os.PathLike[str] | None,
    should_stop: Callable[[], bool],
    report: Callable[[Progress], None] = lambda _: None,
    *,
    binary: bool = False,
    seed: int = 0,
    sum_up: Callable[[str], None] = lambda _: None,
    assumptions: Sequence[int] = (),
) -> Answer:
    """Give `assumptions` only if a core is wanted, since Kissat cannot take part then."""
    if proof_path and formula.cubes is not None:
        raise FormulaError("refuting cubes proves nothing of the formula, so there is no proof")
    whole, bits = (formula, []) if formula.cubes is None else _cubes.encode(formula, formula.cubes)
    proof = Proof(Path(proof_path), binary=binary) if proof_path else None
    answer = Answer(None)
    try:
        coordinator = Coordinator(whole, proof, should_stop, report, seed, bits, assumptions)
        try:
            coordinator.run()
        except Stopped:
            cubes = [[]] if formula.cubes is None else formula.cubes
            left = _cubes.still_open(cubes, formula.variables, bits, coordinator.open_paths())
            return Answer(None, cubes=left)
        finally:
            sum_up(coordinator.summary())
        if coordinator.model is not None:
            model = Checker(whole).checked(coordinator.model, assumptions)
            answer = Answer(True, model.tolist()[: formula.variables])
        else:
            if proof:
                proof.finish(coordinator.kissats.refutation())
            answer = Answer(False, None, coordinator.core())
        coordinator.forget()
    finally:
        if proof:
            proof.close(keep=answer.satisfiable is None)
    return answer
