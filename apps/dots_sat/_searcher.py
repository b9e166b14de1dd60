"""One warm solver, run in slices so that it can share clauses, split, and be stopped."""

import os

from dots_sat._cadical import ANY_CONFLICTS, ANY_LENGTH, Lemmas
from dots_sat._cadical_direct import new_cadical
from dots_sat._formula import Clause, Formula, Literals, flatten, shortest
from dots_sat._lookahead import Lookahead
from dots_sat._paths import Closed, Path, Split, negated
from dots_sat._problem import Problem

SHARED_LITERALS = 6
_SHARED_PER_SLICE = 1200  # Literals.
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
        self._solver = new_cadical(ANY_LENGTH if problem.proving else SHARED_LITERALS)
        self._solver.add(self._formula.literals)
        self._lookahead: Lookahead | None = None
        self._closing_depth, self._has_closed = 0.0, False
        self._known: set[Clause] = set()
        self._lemmas: list[Lemmas] = []

    def close(self) -> None:
        self._solver.close()
        if self._lookahead:
            self._lookahead.close()

    def configure(self, racer: int | None) -> None:
        options = _SPLITTER if racer is None else _RACERS[racer % len(_RACERS)]
        self._solver.configure(options | {"seed": self._problem.seed + (racer or 0)})

    def race(self, seconds: float) -> list[Closed]:
        """One slice on the whole formula."""
        verdict = self._solve((), ANY_CONFLICTS, seconds)
        return [self._refuted(())] if verdict is False else []

    def advance(self, stack: list[Path], *, split_now: bool) -> list[Split | Closed]:
        """Closes the last path or splits it, and leaves what is still open on the stack."""
        path = stack[-1]
        # Above the depth at which paths close, a try would be wasted.
        worth_trying = not split_now and len(path) >= self._closing_depth
        if worth_trying and (verdict := self._try(path)) is not None:
            return [] if verdict else self._closed(stack)
        if worth_trying and not self._has_closed:  # The sooner one closes, the sooner it is judged.
            self._closing_depth = 1.25 * len(path) + 2
        literal = self._choose(path)
        if literal is None:
            return self._closed(stack) if self._try(path) is False else []
        stack[-1:] = [(*path, -literal), (*path, literal)]
        return [Split(path, literal)]

    def learn(self, clauses: Literals) -> None:
        """Of these it takes only short ones, since it can never drop them."""
        self._solver.add(self._new(clauses))

    def take_short_clauses(self) -> Literals:
        """What is worth sharing of the last slices. A proof takes all, and shares nothing."""
        if self._problem.proving:
            return flatten([])
        return self._new(
            shortest(self._solver.take_lemmas().added, SHARED_LITERALS, _SHARED_PER_SLICE)
        )

    def take_proof(self) -> bytes:
        """DRAT for all that was derived since the last call, in the input's numbering."""
        if self._problem.proving:
            self._lemmas.append(self._solver.take_lemmas())
        lemmas, self._lemmas, proof_of = self._lemmas, [], self._problem.proof_of
        return b"".join(proof_of(x.added) + proof_of(x.deleted, deleted=True) for x in lemmas)

    def _choose(self, path: Path) -> int | None:
        if len(path) < len(self._problem.first_splits):
            return self._problem.first_splits[len(path)]
        self._lookahead = self._lookahead or Lookahead(
            self._formula.assuming(self._problem.assumptions)
        )
        return self._lookahead.choose(path) if len(path) < _DEEPEST else None

    def _new(self, clauses: Literals) -> Literals:
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        new = short_clauses(clauses) - self._known
        self._known |= new
        return flatten(new)

    def _closed(self, stack: list[Path]) -> list[Split | Closed]:
        path = stack[-1]
        core = set((closed := self._refuted(path)).core)
        if self._problem.proving:  # This rests on lemmas that a later slice may delete.
            self._lemmas += (
                self._solver.take_lemmas(),
                Lemmas(flatten([negated((*core,))]), flatten([])),
            )
        stack[:] = [each for each in stack if not core.issubset(each)]
        self._closing_depth = min(len(path) - 0.75, self._closing_depth + 0.25)
        self._has_closed = True
        return [closed]

    def _refuted(self, path: Path) -> Closed:
        assumed = self._problem.assumptions
        core = set(self._solver.core([*assumed, *path]))
        return Closed(path, tuple(sorted(core.difference(assumed))), (*core.intersection(assumed),))

    def _try(self, path: Path) -> bool | None:
        return self._solve(path, _PATH_CONFLICTS, _SLOWEST_PATH_S)

    def _solve(self, path: Path, conflicts: int, seconds: float) -> bool | None:
        verdict = self._solver.solve([*self._problem.assumptions, *path], conflicts, seconds)
        if verdict is None:
            self._solver.configure({"lucky": 0})  # Guesses that failed once would fail each slice.
        elif verdict:
            self.model = self._solver.model()
        return verdict


def short_clauses(clauses: Literals) -> set[Clause]:
    short = Formula(0, shortest(clauses, SHARED_LITERALS, len(clauses)))
    return {tuple(sorted(clause)) for clause in short.clauses() if clause}
