"""What every solver of one search is given."""

from typing import NamedTuple

from dots_sat import _proof
from dots_sat._formula import Formula, Literals, rename


class Problem(NamedTuple):
    run: str  # Names this call of `solve`, so that another's solvers and clauses are not used.
    name: str  # Of its checkpoint.
    formula: Formula
    originals: Literals  # The input's number for each of its variables.
    proving: bool
    binary: bool
    seed: int
    first_splits: list[int]  # Variables to split at before any other.
    assumptions: tuple[int, ...] = ()  # Only CaDiCaL can tell which of these are to blame.

    def proof_of(self, lemmas: Literals, *, deleted: bool = False) -> bytes:
        return _proof.encode(rename(lemmas, self.originals), binary=self.binary, deleted=deleted)
