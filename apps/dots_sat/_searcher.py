"""One warm solver, run in slices so that it can share clauses, split, and be stopped."""

import os
import time
from collections.abc import Iterable

import numpy as np

from dots_sat._cadical import Cadical
from dots_sat._formula import Clause, Literals
from dots_sat._lookahead import Lookahead
from dots_sat._paths import Closed, Path, Split
from dots_sat._problem import Problem

SHARED_LITERALS = 6
_SHARED_PER_SLICE = 200
_REMEMBERED = 200_000
_PATH_CONFLICTS = 3000  # A path that takes more is split.
_SLOWEST_PATH_S = 0.4
_DEEPEST = 200

# Racers differ in which of CaDiCaL's two modes they use, and in the value that they try first.
_DEFAULT = {"stabilize": 1, "stabilizeonly": 0, "phase": 1, "rephase": 1, "walk": 1}
_DEFAULT |= {"reduceint": 300, "reducetarget": 75, "reducetier2glue": 6}
_RACERS = [
    _DEFAULT,
    _DEFAULT | {"stabilizeonly": 1},
    _DEFAULT | {"stabilize": 0},
    _DEFAULT | {"phase": 0},
    _DEFAULT | {"stabilizeonly": 1, "phase": 0},
    _DEFAULT | {"stabilize": 0, "phase": 0},
]
# What is learned on one path is of little use on the next, so a splitter forgets it quickly.
_SPLITTER = _DEFAULT | {"stabilizeonly": 1, "rephase": 0, "walk": 0}
_SPLITTER |= {"reduceint": 50, "reducetarget": 90, "reducetier2glue": 3}


class Searcher:
    def __init__(self, problem: Problem) -> None:
        self.id = os.urandom(8)
        self.turns = 0
        self.model: list[int] | None = None
        self._problem, self._formula = problem, problem.formula
        self._solver = Cadical()
        self._solver.add(self._formula.clauses())
        self._lookahead: Lookahead | None = None
        self._conflicts_per_s = 5000.0
        self._closing_depth = 0.0
        self._known: set[Clause] = set()
        self._lemmas: list[Literals] = []

    def close(self) -> None:
        self._solver.close()
        if self._lookahead:
            self._lookahead.close()

    def configure(self, racer: int | None) -> None:
        options = _SPLITTER if racer is None else _RACERS[racer % len(_RACERS)]
        self._solver.configure(options | {"seed": self._problem.seed + (racer or 0)})

    def race(self, seconds: float) -> list[Closed]:
        """One slice on the whole formula."""
        verdict = self._solve((), int(self._conflicts_per_s * seconds))
        return [Closed((), ())] if verdict is False else []

    def advance(self, stack: list[Path], *, split_now: bool) -> list[Split | Closed]:
        """Closes the last path or splits it, and leaves what is still open on the stack."""
        path = stack[-1]
        conflicts = min(_PATH_CONFLICTS, int(self._conflicts_per_s * _SLOWEST_PATH_S))
        # Above the depth at which paths close, a try would be wasted.
        worth_trying = not split_now and len(path) >= self._closing_depth
        if worth_trying and (verdict := self._solve(path, conflicts)) is not None:
            return [] if verdict else self._closed(stack)
        literal = self._choose(path)
        if literal is None:
            return self._closed(stack) if self._solve(path, conflicts) is False else []
        stack[-1:] = [(*path, -literal), (*path, literal)]
        return [Split(path, literal)]

    def learn(self, clauses: Iterable[Clause]) -> None:
        new = [clause for clause in clauses if clause not in self._known]
        self._remember(new)
        self._solver.add(new)

    def take_short_clauses(self) -> list[Clause]:
        """What is worth sharing of the last slices. A proof takes all, and shares nothing."""
        if self._problem.proving:
            self._lemmas.append(self._solver.take_lemmas())
            return []
        literal_bytes = -(-(2 * self._formula.variables + 1).bit_length() // 7)
        lemmas = self._solver.take_lemmas(SHARED_LITERALS * literal_bytes)
        ends = np.flatnonzero(lemmas == 0)
        lengths = np.diff(ends, prepend=-1) - 1
        # The shortest, and of those the latest.
        best = np.lexsort((-ends, lengths))[:_SHARED_PER_SLICE]
        clauses = {
            tuple(sorted(lemmas[end - length : end].tolist()))
            for end, length in zip(ends[best].tolist(), lengths[best].tolist(), strict=True)
            if 0 < length <= SHARED_LITERALS
        }
        new = list(clauses - self._known)
        self._remember(new)
        return new

    def take_proof(self) -> bytes:
        """DRAT for all that was derived since the last call, in the input's numbering."""
        lemmas, self._lemmas = self._lemmas, []
        return b"".join(map(self._problem.proof_of, lemmas))

    def _choose(self, path: Path) -> int | None:
        if len(path) < len(self._problem.first_splits):
            return self._problem.first_splits[len(path)]
        self._lookahead = self._lookahead or Lookahead(self._formula)
        return self._lookahead.choose(path) if len(path) < _DEEPEST else None

    def _remember(self, clauses: list[Clause]) -> None:
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        self._known.update(clauses)

    def _closed(self, stack: list[Path]) -> list[Split | Closed]:
        path = stack[-1]
        core = set(self._solver.core(path))
        stack[:] = [each for each in stack if not core.issubset(each)]
        self._closing_depth = min(len(path) - 0.75, self._closing_depth + 0.25)
        return [Closed(path, tuple(sorted(core)))]

    def _solve(self, path: Path, conflicts: int) -> bool | None:
        conflicts, start = max(conflicts, 10), time.perf_counter()
        verdict = self._solver.solve(path, conflicts)
        if verdict is None:
            rate = conflicts / (time.perf_counter() - start)
            self._conflicts_per_s = min(
                2 * self._conflicts_per_s, (self._conflicts_per_s + rate) / 2
            )
            self._solver.configure({"lucky": 0})  # Guesses that failed once would fail each slice.
        elif verdict:
            self.model = self._solver.model()
        return verdict
