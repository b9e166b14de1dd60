"""Formulas with weights, and WCNF in the formats from before and since the Evaluation of 2022."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from dots_sat import _dimacs
from dots_sat._formula import (
    MAX_VARIABLES,
    Formula,
    FormulaError,
    Literals,
    clause_numbers,
    from_clauses,
)

Model = NDArray[np.bool_]  # A value for each variable, after an unused first.

MAX_WEIGHT = 2**63 - 2
_PREAMBLE = rb"(?:\s+|[cC][^\r\n]*)*+"
_HEADER = re.compile(
    _PREAMBLE + rb"(?i:p[ \t]+wcnf)[ \t]+(\d{1,30})[ \t]+(\d{1,30})(?:[ \t]+(\d{1,30}))?"
)
_HARD, _WEIGHTLESS = (
    -1,
    -2,
)  # They stand in for `h` and for a weight of 0, which would end a clause.


class Weighted(NamedTuple):
    variables: int
    hard: Literals
    soft: Literals
    weights: NDArray[np.int64]

    def failing(self, model: Model, clauses: Literals) -> NDArray[np.bool_]:
        true = model[np.abs(clauses)] == (clauses > 0)
        return ~np.bincount(clause_numbers(clauses), true & (clauses != 0)).astype(np.bool_)

    def cost(self, model: Model) -> int:
        """Checks the hard clauses too."""
        if self.failing(model, self.hard).any():
            raise RuntimeError("a solver's model does not satisfy the formula; please report this")
        return sum(self.weights[self.failing(model, self.soft)].tolist())

    def compacted(self) -> tuple["Weighted", Literals]:
        """Numbers the variables in use from 1. Also returns each new variable's old number."""
        both, originals = Formula(
            self.variables, np.concatenate([self.hard, self.soft])
        ).compacted()
        hard, soft = np.split(both.literals, [len(self.hard)])
        return Weighted(both.variables, hard, soft, self.weights), originals


def is_wcnf(text: bytes, name: str) -> bool:
    """The newer format has no header, so a file of soft clauses alone is known by its name."""
    if _HEADER.match(text) or re.match(_PREAMBLE + rb"[pP]\s", text):
        return bool(_HEADER.match(text))
    return ".wcnf" in name.lower() or bool(re.search(rb"(?m)^[ \t]*[hH][ \t]", text))


def parse(text: bytes, name: str, *, ignore_header: bool = False) -> Weighted:
    header = _HEADER.match(text)
    start = header.end() if header else 0
    first_line = _dimacs.line_at(text, start)
    body = (
        _dimacs.without_comments(text[start:]).lower().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    )

    def fail(pattern: bytes, problem: str) -> NoReturn:
        found = re.search(pattern, body)
        line = first_line + (_dimacs.line_at(body, found.start()) - 1 if found else 0)
        raise FormulaError(f"{name}:{line}: {problem}")

    if re.search(bad := rb"(?m)^[ \t]*+(?!(?:h|\d+)(?:[ \t]+-?[1-9]\d*)*+[ \t]+0[ \t]*$).", body):
        fail(bad, "expected a line of a weight or `h`, then literals, and then 0")
    marked = re.sub(rb"(?m)^[ \t]*0+(?=[ \t])", b"%d" % _WEIGHTLESS, body).replace(
        b"h", b"%d" % _HARD
    )
    numbers = _dimacs.numbers_in(marked, name, first_line)
    is_weight = np.roll(numbers == 0, 1)
    weights, literals = numbers[is_weight], numbers[~is_weight]
    is_hard = weights == _HARD
    if header and header[3]:
        is_hard |= weights >= min(int(header[3]), MAX_WEIGHT + 1)
    if (weights[~is_hard] > MAX_WEIGHT).any():
        fail(rb"(?m)^[ \t]*\d{19}", f"a weight is over the limit of {MAX_WEIGHT:,}")
    largest = max(
        int(literals.max(initial=0)), -int(literals.min(initial=0)), int(header[1]) if header else 0
    )
    if largest > MAX_VARIABLES:
        fail(rb"[ \t-]\d{8}", f"a variable is over the limit of {MAX_VARIABLES:,}")
    if header and not ignore_header:
        _dimacs.check_whole(f"{name}:{first_line}", int(header[2]), len(weights))
    literals = literals.astype(np.int32)
    in_hard = is_hard[clause_numbers(literals)]
    return Weighted(largest, literals[in_hard], literals[~in_hard], weights[~is_hard].clip(0))


def from_lists(
    given: Any, soft: Iterable[Iterable[int]] | None, weights: Iterable[int] | None
) -> Weighted:
    """Also takes python-sat's WCNF."""
    declared = 0
    if hasattr(given, "wght"):
        if soft is not None or weights is not None or getattr(given, "atms", None):
            raise FormulaError("a WCNF has its own soft clauses, and must have only clauses")
        given, soft, weights, declared = (
            given.hard,
            given.soft,
            given.wght,
            min(given.nv, MAX_VARIABLES),
        )
    hard, wished = from_clauses(given), from_clauses(() if soft is None else soft)
    listed = [1] * wished.clause_count() if weights is None else list(weights)
    if len(listed) != wished.clause_count():
        raise FormulaError(
            f"there are {len(listed)} weights for {wished.clause_count()} soft clauses"
        )
    for weight in listed:
        if not (isinstance(weight, int | np.integer) and 0 <= weight <= MAX_WEIGHT):
            raise FormulaError(
                f"a weight is a whole number from 0 to {MAX_WEIGHT:,}, not {weight!r}"
            )
    variables = max(declared, hard.variables, wished.variables)
    return Weighted(variables, hard.literals, wished.literals, np.array(listed, np.int64))
