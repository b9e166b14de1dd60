"""No model is given out before it has been checked against the input.

A formula may grow by a clause for each model. So once it is long, each clause is filed under a
literal that was true in the last model, its witness, and is read again only when that is false.
"""

import array
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dots_sat._formula import Formula, Literals

_FEW_LITERALS = 200  # For each variable. The latest clauses are filed once they have more.


class Checker:
    def __init__(self, formula: Formula) -> None:
        self.variables = formula.variables
        self._literals = array.array("i", formula.literals.astype(np.int32, copy=False).tobytes())
        ends = np.flatnonzero(formula.literals == 0) + 1
        self._starts = array.array("q", np.append(0, ends).astype(np.int64).tobytes())
        self._filed: dict[int, list[NDArray[np.intp]]] = {}  # The clauses of each witness.
        self._witnesses, self._filed_count = np.zeros(0, np.intp), 0
        self._failures = np.zeros(0, np.int64)  # Of each variable. A steady one is a good witness.

    def add(self, clause: list[int]) -> None:
        """Raise `variables` first, if it has new ones."""
        self._literals.fromlist([*clause, 0])
        self._starts.append(len(self._literals))

    def formula(self) -> Formula:
        return Formula(self.variables, np.array(self._literals, np.int32))

    def checked(self, found: Sequence[int] | Literals, assumed: Sequence[int] = ()) -> Literals:
        """A solver's model, with a literal for each of the formula's variables."""
        given = np.asarray(found, np.int32)
        model, true = np.arange(-1, -self.variables - 1, -1, dtype=np.int32), given[given > 0]
        model[true - 1] = true
        holds = np.zeros(2 * len(model) + 1, np.bool_)  # Negative literals count from the end.
        holds[model] = True
        if not (self._all_hold(holds) and holds.take(np.array(assumed, np.intp)).all()):
            raise RuntimeError("a solver's model does not satisfy the formula; please report this")
        return model

    def _all_hold(self, holds: NDArray[np.bool_]) -> bool:
        literals = np.frombuffer(self._literals, np.int32)
        starts = np.frombuffer(self._starts, np.int64)
        count = self._filed_count
        if has_many := len(literals) - self._starts[count] > _FEW_LITERALS * self.variables:
            count = len(starts) - 1
        if (has_many or not holds.take(self._witnesses).all()) and not self._file(holds, count):
            return False
        latest = holds.take(literals[(first := self._starts[count]) :])
        return bool(np.logical_or.reduceat(latest, starts[count:-1] - first).all())

    def _file(self, holds: NDArray[np.bool_], count: int) -> bool:
        """Gives true witnesses to that many clauses, if they all have one."""
        literals = np.frombuffer(self._literals, np.int32)
        starts = np.frombuffer(self._starts, np.int64)
        failed = self._witnesses[~holds.take(self._witnesses)].tolist()
        again = [part for witness in failed for part in self._filed[witness]]
        doubtful = np.concatenate([np.arange(self._filed_count, count), *again])
        sizes = starts[doubtful + 1] - starts[doubtful]
        firsts = np.cumsum(sizes) - sizes
        own = literals[np.arange(sizes.sum()) + np.repeat(starts[doubtful] - firsts, sizes)]
        self._failures.resize(self.variables + 1, refcheck=False)
        self._failures[np.abs(failed).astype(np.intp)] += 1
        ranks = np.where(
            holds.take(own), self._failures.take(np.abs(own)), self._failures.max() + 1
        )
        places = np.minimum.reduceat(ranks * len(own) + np.arange(len(own)), firsts) % len(own)
        if not holds.take(own[places]).all():
            return False
        for witness in failed:
            del self._filed[witness]
        order = np.argsort(chosen := own[places])
        chosen, doubtful = chosen[order], doubtful[order]
        cuts = [0, *(np.flatnonzero(chosen[1:] != chosen[:-1]) + 1).tolist(), len(chosen)]
        for start, end in itertools.pairwise(cuts):
            self._filed.setdefault(int(chosen[start]), []).append(doubtful[start:end].copy())
        self._witnesses, self._filed_count = np.fromiter(self._filed, np.intp), count
        return True
