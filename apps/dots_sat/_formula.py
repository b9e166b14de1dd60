"""A CNF formula as one flat array, cheap to hash, ship and check."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Literals = NDArray[np.int32]
Clause = tuple[int, ...]

MAX_VARIABLES = 50_000_000
_BLOCK_LITERALS = 1_000_000


class FormulaError(ValueError):
    """The input is not a CNF formula. For a file, the message gives the line."""

    __module__ = "dots_sat"


class Formula(NamedTuple):
    variables: int
    literals: Literals  # Each clause ends with 0.
    # A file may give these too.
    cubes: list[list[int]] | None = None
    shown: list[int] | str | None = None  # The variables to count over, or what is wrong with them.
    uncountable: str | None = None  # Why it asks for something other than a count of its models.

    def clause_count(self) -> int:
        return int(np.count_nonzero(self.literals == 0))

    def clauses(self) -> Iterator[list[int]]:
        """Converts a block at a time, since Python's lists take ten times the array's memory."""
        ends = np.flatnonzero(self.literals == 0)
        start = 0
        for block in np.array_split(ends, len(self.literals) // _BLOCK_LITERALS + 1):
            if len(block):
                literals, stops = (
                    self.literals[start : block[-1]].tolist(),
                    (block - start).tolist(),
                )
                yield from (literals[a + 1 : b] for a, b in itertools.pairwise([-1, *stops]))
                start = int(block[-1]) + 1

    def assuming(self, assumptions: Sequence[int]) -> "Formula":
        return self.with_clauses(flatten((x,) for x in assumptions)) if assumptions else self

    def with_clauses(self, more: Literals) -> "Formula":
        variables = max(self.variables, int(np.abs(more).max(initial=0)))
        return self._replace(variables=variables, literals=np.concatenate([self.literals, more]))

    def with_cubes(self, cubes: Iterable[Iterable[int]]) -> "Formula":
        if self.cubes is not None:
            raise FormulaError("the file has cubes of its own, so no others may be given")
        checked = [check_literals(each, f"cube {number}") for number, each in enumerate(cubes, 1)]
        largest = max((abs(literal) for each in checked for literal in each), default=0)
        return self._replace(variables=max(self.variables, largest), cubes=checked)

    def compacted(self) -> tuple["Formula", Literals]:
        """Numbers the variables in use from 1, since a solver allocates up to the largest.

        Also returns each new variable's old number.
        """
        used = np.zeros(self.variables + 1, np.bool_)
        used[np.abs(self.literals)] = used[0] = True
        originals = np.flatnonzero(used).astype(np.int32)
        if len(originals) == len(used):
            return Formula(self.variables, self.literals), originals
        numbers = np.cumsum(used, dtype=np.int32) - 1
        return Formula(len(originals) - 1, rename(self.literals, numbers)), originals


def flatten(clauses: Iterable[Clause]) -> Literals:
    return np.array([literal for clause in clauses for literal in (*clause, 0)], np.int32)


def clause_numbers(literals: Literals) -> NDArray[np.intp]:
    """For each literal, and each 0, the number of its clause."""
    ends = literals == 0
    numbers: NDArray[np.intp] = np.cumsum(ends) - ends
    return numbers


def shortest(clauses: Literals, longest: int, room: int) -> Literals:
    """Those of up to `longest` literals. If room is short, the shortest and then the latest."""
    sizes = np.diff(np.flatnonzero(clauses == 0), prepend=-1)
    kept = sizes <= longest + 1
    if len(clauses) > room:
        best = len(sizes) - 1 - np.argsort(sizes[::-1], kind="stable")
        kept[best[np.cumsum(sizes[best]) > room]] = False
    return clauses[np.repeat(kept, sizes)]


def rename(literals: Literals, numbers: Literals) -> Literals:
    renamed: Literals = np.sign(literals) * numbers[np.abs(literals)]
    return renamed


def check_literals(literals: Iterable[object], where: str) -> list[int]:
    if not isinstance(literals, Iterable):
        raise FormulaError(f"{where} is {literals!r}; write it as a list of literals, like [1, -2]")
    checked = []
    for literal in literals:
        if type(literal) is int and 0 < abs(literal) <= MAX_VARIABLES:
            checked.append(literal)
            continue
        integer = isinstance(literal, int | np.integer) and not isinstance(literal, bool)
        if not integer or not 0 < abs(int(literal)) <= MAX_VARIABLES:  # type: ignore[call-overload]
            raise FormulaError(
                f"{where} holds {literal!r}; a literal is an integer from 1 to "
                f"{MAX_VARIABLES:,}, or its negative"
            )
        checked.append(int(literal))  # type: ignore[call-overload]
    return checked


def from_clauses(clauses: Iterable[Iterable[int]]) -> Formula:
    """Also takes a flat array, and python-sat's CNF, which declares `nv` variables."""
    if isinstance(clauses, np.ndarray) and clauses.ndim == 1 and clauses.dtype != object:
        return _from_flat(clauses)
    if getattr(clauses, "atmosts", None) or hasattr(clauses, "soft"):
        raise FormulaError("only plain CNF is supported; encode other constraints as clauses")
    literals: list[int] = []
    for number, clause in enumerate(clauses, 1):
        literals += check_literals(clause, f"clause {number}")
        literals.append(0)
    array = np.array(literals, np.int32)
    declared = min(getattr(clauses, "nv", 0), MAX_VARIABLES)
    return Formula(max(declared, int(np.abs(array).max(initial=0))), array)


def _from_flat(array: NDArray[np.int64]) -> Formula:
    if len(array) and (array.dtype.kind not in "iu" or array[-1]):
        raise FormulaError("a flat array must hold integers, with a 0 after each clause")
    largest = max(int(array.max(initial=0)), -int(array.min(initial=0)))
    check_literals([largest or 1], "the array")
    return Formula(largest, array.astype(np.int32))
