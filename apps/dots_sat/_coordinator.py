"""Deals guiding paths out to threads, and keeps the search's explicit checkpoint.

The coordinator runs in the caller's process, with a solver of its own. That solver starts at once,
so an easy formula needs no cluster, and it keeps racing while a cluster starts.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dots
from dots_sat._formula import Clause, Formula, Literals, flatten
from dots_sat._paths import Closed, Path, Paths, Split, negated
from dots_sat._proof import Mark, Proof
from dots_sat._searcher import Searcher, proof_text
from dots_sat._strategy import Strategy
from dots_sat._thread import Problem, Report, Turn, channel, search

ALONE_S = 0.3  # How long the caller solves before it starts a cluster.
_OWN_SLICE_S = 0.1
_TURN_S = 1.0  # Also the most work that a kill loses on each slot.
_FIRST_TURN_S = 0.3
_CHECKPOINT_S = 1.0
_SETTLE_S = 0.01  # Until the count of idle slots reflects the last forks.
_SMALL_CLUSTER = 4  # With more slots, dealing out work matters more than one more solver.
_PATHS_PER_TURN = 64
_KEPT_CLAUSES = 10_000
_LEARNED_S = 10.0


class Progress(NamedTuple):
    """A search's state, as `solve` reports it."""

    closed_share: float
    open_paths: int
    slots: int
    resumed: bool  # True only in the first report after loading a checkpoint.


@dataclass
class Saved:
    """The checkpoint. Its fields are a stored format: change them only with `_resume`'s version."""

    paths: Paths = field(default_factory=Paths)
    clauses: dict[Clause, None] = field(default_factory=dict)  # Negated cores, and shared clauses.
    strategy: Strategy = field(default_factory=Strategy)
    proof: Mark = field(default_factory=Mark)


class Stopped(Exception):
    """The search ended without an answer. Raising this keeps the checkpoint."""


class Coordinator:
    def __init__(
        self,
        formula: Formula,
        proof: Proof | None,
        should_stop: Callable[[], bool],
        report: Callable[[Progress], None],
    ) -> None:
        compact, originals = formula.compacted()
        self.problem = Problem(os.urandom(8).hex(), compact, originals, proof is not None)
        self.model: list[int] | None = None
        self._proof = proof
        self._should_stop = should_stop
        self._report = report
        self._saved = Saved()
        self._own = Searcher(compact, proving=proof is not None)
        self._threads: dots.Group[Report] = dots.Group()
        self._turns: dict[dots.Thread[Report], Turn] = {}
        self._serials: dict[bytes, int] = {}
        self._generation = self._slots = 0
        self._forked_at = self._learned_at = self._saved_at = 0.0
        self._shipped = self.problem
        self._learned: Literals = flatten([])
        self._racing = True

    def __reduce__(self) -> tuple[Any, ...]:
        """What `_resume` is keyed by: the formula's contents, and whether it is being proved."""
        return tuple, (
            (self.problem.formula.literals, self.problem.originals, self.problem.proving),
        )

    def run(self) -> None:
        """Returns with a model or with every path closed, or raises Stopped."""
        try:
            if not self._solve_alone():
                _resume.local(self)
        finally:
            self._own.close()

    def _answered(self) -> bool:
        return self.model is not None or not self._saved.paths.open

    def _solve_alone(self) -> bool:
        start = time.monotonic()
        cluster: Future[int] | None = None
        with ThreadPoolExecutor(1) as starter:
            while not (cluster and cluster.done()):
                self._keep(self._race_here())
                if self._answered():
                    return True
                if self._should_stop():
                    raise Stopped
                if not cluster and time.monotonic() - start >= ALONE_S:
                    cluster = starter.submit(dots.idle_slots)
                time.sleep(0.003 if cluster else 0)  # Starting it needs the GIL now and then.
        cluster.result()
        return False

    def search_together(self, saved: Saved) -> None:
        resumed = saved.strategy.race_s > 0
        if self._proof and not self._proof.resume(saved.proof):
            vars(saved).update(vars(Saved()))
            resumed = False
        saved.strategy.race_s += self._saved.strategy.race_s
        early, self._saved = list(self._saved.clauses), saved
        if not self._proof:
            self._own.learn(saved.clauses)
            self._keep(early)
        self._shipped = dots.put(self.problem)
        clauses = channel(self.problem)
        try:
            while not self._answered():
                self._report(
                    Progress(
                        1 - saved.paths.open_share(), len(saved.paths.open), self._slots, resumed
                    )
                )
                resumed = False
                if self._should_stop():
                    raise Stopped
                self._deal()
                heard = [clause for message in clauses.receive() for clause in message]
                self._keep(heard)
                if self._racing:
                    self._own.learn(heard)
                    if short := self._race_here():
                        clauses.send(short)
                        self._keep(short)
                self._collect(0.002 if self._racing else _SETTLE_S)
                if time.monotonic() - self._saved_at >= _CHECKPOINT_S:
                    self._checkpoint()
        except Stopped:
            self._checkpoint()
            raise
        finally:
            dots.cancel(self._threads)

    def _checkpoint(self) -> None:
        if self._proof:
            self._saved.proof = self._proof.sync()
        dots.checkpoint(every=0)  # With `every`, it does not wait for a Commander that is away.
        self._saved_at = time.monotonic()

    def _race_here(self) -> list[Clause]:
        start = time.monotonic()
        steps = self._own.race(_OWN_SLICE_S)
        short = self._own.take_short_clauses()
        self._saved.strategy.race_s += time.monotonic() - start
        self._take(steps, self._own.model, self._own.take_proof(self.problem.originals))
        return short

    def _deal(self) -> None:
        if time.monotonic() - self._forked_at < _SETTLE_S:
            return
        free = dots.idle_slots() if self._turns else max(1, dots.idle_slots())
        self._slots = len(self._turns) + free
        splitters = self._saved.strategy.splitters(self._slots)
        racers = [turn.racer for turn in self._turns.values() if turn.racer is not None]
        # While it races here, a slot is left idle for it.
        self._racing = (
            self._slots <= _SMALL_CLUSTER and splitters < self._slots and (self._racing or free > 0)
        )
        free -= self._racing
        wanted = min(free, splitters - (len(self._turns) - len(racers)))
        dealt = {path for turn in self._turns.values() for path in turn.paths}
        paths = sorted(self._saved.paths.open.keys() - dealt, key=lambda path: (len(path), path))
        hands: list[list[Path]] = [
            paths[index::wanted][-_PATHS_PER_TURN:] for index in range(wanted)
        ]
        first = self._saved.strategy.split_s < _TURN_S
        for hand in filter(None, hands):
            self._fork(hand, None, _FIRST_TURN_S if first else _TURN_S)
        unused = (number for number in range(1, self._slots + 2) if number not in racers)
        for _ in range(
            min(free - max(wanted, 0), self._slots - splitters - self._racing - len(racers))
        ):
            self._fork([], next(unused), _TURN_S)

    def _fork(self, paths: list[Path], racer: int | None, seconds: float) -> None:
        if time.monotonic() - self._learned_at > _LEARNED_S and not self._proof:
            self._learned, self._learned_at = (
                dots.put(flatten(self._saved.clauses)),
                time.monotonic(),
            )
        turn = Turn(paths, racer, seconds, not self._racing, self._generation)
        thread = search(self._shipped, self._learned, turn)
        self._threads.add(thread)
        self._turns[thread] = turn
        self._forked_at = time.monotonic()

    def _collect(self, wait_s: float) -> None:
        if not self._threads:
            time.sleep(wait_s)
        while self._threads and not self._answered():
            try:
                thread = self._threads.join_any(wait_s)
            except TimeoutError:
                return
            turn, report, wait_s = self._turns.pop(thread), dots.join(thread), 0
            if self._proof and report.model is None:
                if report.serial != self._serials.get(report.solver, 0) + 1:
                    self._generation += 1  # A report was lost, and later lemmas rest on its own.
                    continue
                self._serials[report.solver] = report.serial
            self._take(report.steps, report.model, report.proof)
            if turn.racer is None:
                self._saved.strategy.note_split(report.seconds, self._saved.paths.open_share())
            else:
                self._saved.strategy.race_s += report.seconds

    def _take(
        self, steps: list[Split | Closed] | list[Closed], model: list[int] | None, proof: bytes
    ) -> None:
        self.model = self.model if model is None else model
        lemmas = [lemma for step in steps for lemma in self._saved.paths.apply(step)]
        self._keep([negated(step.core) for step in steps if isinstance(step, Closed)])
        if self._proof:
            self._proof.append(proof + proof_text(flatten(lemmas), self.problem.originals))

    def _keep(self, clauses: list[Clause]) -> None:
        kept = self._saved.clauses
        kept.update(dict.fromkeys(clauses))
        if len(kept) > _KEPT_CLAUSES:  # The shortest, and of those the latest.
            by_length = sorted(kept, key=len, reverse=True)
            self._saved.clauses = dict.fromkeys(by_length[-_KEPT_CLAUSES // 2 :])


@dots.fork(version=1)
def _resume(coordinator: Coordinator) -> None:
    """Called locally, for a checkpoint that goes when there is an answer and stays otherwise."""
    coordinator.search_together(dots.state(Saved()))
