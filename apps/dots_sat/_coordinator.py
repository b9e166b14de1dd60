"""Forks the search's threads, gathers their reports, and keeps the explicit checkpoint.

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
from dots_sat._dealer import Dealer
from dots_sat._formula import Clause, Formula, Literals, flatten
from dots_sat._paths import Closed, Paths, Split, negated
from dots_sat._proof import Mark, Proof
from dots_sat._searcher import Searcher, proof_text
from dots_sat._strategy import Strategy
from dots_sat._thread import Problem, Report, Turn, channel, search

ALONE_S = 0.3  # How long the caller solves before it starts a cluster.
_OWN_SLICE_S = 0.1
_CHECKPOINT_S = 0.5
_SETTLE_S = 0.01  # Until the count of idle slots reflects the last forks.
_KEPT_CLAUSES = 10_000
_LEARNED_S = 10.0


class Progress(NamedTuple):
    """What the last checkpoint holds."""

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
        self._forked_at = self._learned_at = self._saved_at = 0.0
        self._shipped = self.problem
        self._learned: Literals = flatten([])
        self._dealer = Dealer()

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
        resumed = saved.strategy.race_s + saved.strategy.split_s > 0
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
        self._report(self._progress(resumed=resumed))
        try:
            while not self._answered():
                if self._should_stop():
                    raise Stopped
                self._deal()
                heard = [clause for message in clauses.receive() for clause in message]
                self._keep(heard)
                if self._dealer.racing_here:
                    self._own.learn(heard)
                    if short := self._race_here():
                        clauses.send(short)
                        self._keep(short)
                self._collect(0.002 if self._dealer.racing_here else _SETTLE_S)
                if time.monotonic() - self._saved_at >= _CHECKPOINT_S and not self._answered():
                    self._checkpoint()
        except Stopped:
            self._checkpoint()
            raise
        finally:
            dots.cancel(self._threads)

    def _checkpoint(self) -> None:
        if self._proof:
            self._saved.proof = self._proof.sync()
        # With `every`, it does not wait for a Commander that is away.
        if dots.checkpoint(every=0):
            self._report(self._progress(resumed=False))
        self._saved_at = time.monotonic()

    def _progress(self, *, resumed: bool) -> Progress:
        paths = self._saved.paths
        return Progress(1 - paths.open_share(), len(paths.open), self._dealer.slots, resumed)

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
        saved = self._saved
        for turn in self._dealer.deal(saved.paths, saved.strategy, self._turns.values(), free):
            self._forked_at = time.monotonic()
            if self._forked_at - self._learned_at > _LEARNED_S and not self._proof:
                self._learned, self._learned_at = dots.put(flatten(saved.clauses)), self._forked_at
            thread = search(self._shipped, self._learned, turn)
            self._threads.add(thread)
            self._turns[thread] = turn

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
                    self._dealer.generation += 1  # Later lemmas rest on a lost report.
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
