"""No model is given out before it has been checked against the input.

A formula may grow by a clause for each model. So each clause keeps a literal that was true in the
last model, and only a clause whose literal is now false is read again.
"""

import array
from collections.abc import Sequence

import numpy as np

from dots_sat._formula import Formula, Literals

_FEW_LITERALS = 2**15  # Then it is quicker to read them all.


class Checker:
    def __init__(self, formula: Formula) -> None:
        self.variables = formula.variables
        self._literals = array.array("i", formula.literals.astype(np.int32, copy=False).tobytes())
        ends = np.flatnonzero(formula.literals == 0) + 1
        self._starts = array.array("q", np.append(0, ends).astype(np.int64).tobytes())
        self._witnesses = array.array("q", bytes(8 * len(ends)))

    def add(self, clause: list[int]) -> None:
        """Raise `variables` first, if it has new ones."""
        self._literals.fromlist([*clause, 0])
        self._starts.append(len(self._literals))
        self._witnesses.append(0)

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

    def _all_hold(self, holds: np.typing.NDArray[np.bool_]) -> bool:
        literals, starts = (
            np.frombuffer(self._literals, np.int32),
            np.frombuffer(self._starts, np.int64),
        )
        if len(literals) < _FEW_LITERALS:
            return bool(np.logical_or.reduceat(holds.take(literals), starts[:-1]).all())
        witnesses = np.frombuffer(self._witnesses, np.int64)
        doubtful = np.flatnonzero(~holds.take(witnesses))
        sizes = starts[doubtful + 1] - starts[doubtful]
        firsts = np.cumsum(sizes) - sizes
        own = literals[np.arange(sizes.sum()) + np.repeat(starts[doubtful] - firsts, sizes)]
        true = np.append(np.flatnonzero(holds.take(own)), len(own))
        chosen = true[np.searchsorted(true, firsts)]
        if (chosen >= firsts + sizes).any():
            return False
        witnesses[doubtful] = own[chosen]
        return True
