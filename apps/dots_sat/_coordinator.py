"""Deals out the search's turns, gathers their reports, and keeps the explicit checkpoint.

The coordinator runs in the caller's process. It begins at once with a Kissat or one of its own OS
threads on each core, so an easy formula needs no cluster. They keep working while a cluster starts.
From then on the turns are DOTS threads, and the Kissats stay.

The checkpoint holds the open paths, the shortest cores and shared clauses, and the strategy's
rates. Each Kissat's image is saved apart from it, by `_racer`.
"""

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xxhash

import dots
from _dots_apps.head_start import HeadStart, has_state
from dots_sat import _former, _libraries
from dots_sat._dealer import Dealer
from dots_sat._exchange import Exchange, Neighbour
from dots_sat._formula import Clause, Formula, Literals, flatten, rename, shortest
from dots_sat._own_kissats import OwnKissats
from dots_sat._own_threads import OwnThreads
from dots_sat._paths import Closed, Paths, Split, negated
from dots_sat._problem import Problem
from dots_sat._proof import Mark, Proof
from dots_sat._racer import Racer
from dots_sat._searcher import SHARED_LITERALS, Searcher, short_clauses
from dots_sat._strategy import Strategy
from dots_sat._thread import Report, Turn, race, search

# Of the head start. A cluster costs about a second of one core, which a run of a few seconds would
# feel. The second is for when a checkpoint may be waiting, which makes all work until then a waste.
_PATIENCE, _PATIENCE_WITH_STATE = 4.0, 0.15
_WORTH_SAVING_S, _LEAST_WORK_S = 0.6, 0.7
_FIRST_TRY_S = 0.03  # Many small formulas take less time than Kissat needs to start.
_SLOW_TO_LOAD_LITERALS = 30_000
_PAIRS = 0.05  # The share of clauses with two literals, above which a formula is structured.
_CHECKPOINT_S = 0.5
_FIRST_IMAGE_S = 0.05  # The wait for an image, from which the other Kissats begin.
_LAST_IMAGE_S = 2.0  # Kissat may be in a long simplification.
_POLL_S = 0.025
_SETTLE_S = 0.01  # Until the count of idle slots reflects the last forks.
_KEPT_CLAUSES = 10_000
_KEPT_PER_TRADE = 300  # Literals.
_LEARNED_S = 10.0


class Progress(NamedTuple):
    """What the last checkpoint holds."""

    closed_share: float
    open_paths: int
    slots: int
    resumed: bool  # True only in the first report after loading a checkpoint.


@dataclass
class Saved:
    """The checkpoint. It is a stored format, so it may only gain fields that have defaults."""

    paths: Paths = field(default_factory=Paths)
    clauses: dict[Clause, None] = field(default_factory=dict)  # Negated cores, and shared clauses.
    strategy: Strategy = field(default_factory=Strategy)
    proof: Mark = field(default_factory=Mark)
    kissats: int = 1  # That may have an image.
    blamed: frozenset[int] = frozenset()  # The assumptions that the closed paths needed.


class Stopped(Exception):
    """The search ended without an answer."""


class Coordinator:
    def __init__(
        self,
        formula: Formula,
        proof: Proof | None,
        should_stop: Callable[[], bool],
        report: Callable[[Progress], None],
        seed: int,
        first_splits: list[int],
        assumptions: Sequence[int] = (),
    ) -> None:
        mentions = flatten((each, -each) for each in assumptions)  # So that each gets a number.
        compact, originals = (
            formula.with_clauses(mentions) if assumptions else formula
        ).compacted()
        assumed = np.sign(assumptions) * np.searchsorted(originals, np.abs(assumptions))
        binary, first = bool(proof and proof.binary), np.searchsorted(originals, first_splits)
        run, proving = os.urandom(8).hex(), proof is not None
        name = _name_of(compact, originals, proof, assumptions)
        self.problem = Problem(
            run,
            name,
            compact,
            originals,
            proving,
            binary,
            seed,
            first.tolist(),
            (*map(int, assumed),),
        )
        self.model: list[int] | None = None  # In the input's numbers.
        self._proof = proof
        self._should_stop = should_stop
        self._report = report
        sizes = np.diff(np.flatnonzero(compact.literals == 0), prepend=-1) - 1
        is_structured = bool((sizes == 2).sum() > _PAIRS * len(sizes)) and not assumptions
        self._saved = Saved(strategy=Strategy(is_structured=is_structured))
        neighbours: list[Neighbour] = []
        cores = max(1, min(dots.own_slot_count(), os.cpu_count() or 1))
        self.kissats = OwnKissats(self.problem, cores, proof, neighbours)
        self._own = OwnThreads(self.problem, cores if _libraries.HOOKS else 1, neighbours)
        self._neighbour = Neighbour(neighbours)
        self._threads: dots.Group[Report] = dots.Group()
        self._turns: dict[dots.Thread[Report], Turn] = {}
        self._serials: dict[bytes, int] = {}
        self._forked_at = self._learned_at = self._saved_at = 0.0
        self._head_start, self._loaded_at = HeadStart(), 0.0
        self._shipped, self._is_resumed = self.problem, False
        self._learned: Literals = flatten([])
        self._dealer = Dealer()
        self._store = dots.stored(name, affects_result=False)

    def run(self) -> None:
        """Returns with a model or with every path closed, or raises Stopped."""
        try:
            if not self._solve_alone():
                saved = self._store.read() or _former.move(self.problem, self._store)
                self._search_together(saved or Saved())
        finally:
            self.kissats.close()

    def forget(self) -> None:
        """Deletes the checkpoint, once the answer and its proof are safe."""
        if self._loaded_at:
            for number in range(self._saved.kissats):
                Racer(self.problem, number).delete()
            self._store.delete()

    def _must_stop(self) -> bool:
        """A run that is long enough first does some work from its checkpoint, so reruns advance."""
        if not self._should_stop():
            return False
        if self._head_start.note_stop() < _WORTH_SAVING_S:
            return True
        if self._loaded_at:
            return time.monotonic() >= self._loaded_at + _LEAST_WORK_S * self._is_resumed
        return self._head_start.is_too_late()

    def summary(self) -> str:
        strategy = self._saved.strategy
        return (
            f"{strategy.race_s:.1f} seconds of racing and {strategy.split_s:.1f} of splitting over "
            f"all runs, {len(self._saved.clauses)} short clauses kept"
        )

    def open_paths(self) -> list[list[int]]:
        return [self._as_given(each) for each in self._saved.paths.open]

    def core(self) -> list[int]:
        return self._as_given(
            [x for x in dict.fromkeys(self.problem.assumptions) if x in self._saved.blamed]
        )

    def _as_given(self, literals: Sequence[int]) -> list[int]:
        return rename(np.array(literals, np.int32), self.problem.originals).tolist()  # type: ignore[no-any-return]

    def _answered(self) -> bool:
        return self.model is not None or not self._saved.paths.open

    def _solve_alone(self) -> bool:
        head_start, patience = self._head_start, _PATIENCE_WITH_STATE if has_state() else _PATIENCE
        if len(self.problem.formula.literals) < _SLOW_TO_LOAD_LITERALS and not self._must_stop():
            self._try_here()
        if not self._answered():
            self.kissats.start()
        while not self._answered():
            if self._must_stop():
                raise Stopped
            head_start.start_cluster_if_due(patience)
            if not head_start.is_over():
                for turn in self._dealt(self._own.turns, self._own.idle_cores()):
                    self._own.start(turn)
            elif not self._own.turns:
                head_start.check_cluster()
                return False
            self._poll_kissats()
            if self._neighbour.is_due():
                self._keep_best(self._neighbour.trade(flatten([])))
            if not self._own.turns:
                self.kissats.wait(_POLL_S)
            elif finished := self._own.next_report(_POLL_S):
                self._take_report(*finished)
        return True

    def _try_here(self) -> None:
        with contextlib.closing(Searcher(self.problem)) as searcher:
            searcher.configure(0)
            steps = searcher.race(_FIRST_TRY_S)
            if steps or searcher.model is not None:
                self._take(steps, searcher.model, searcher.take_proof())

    def _dealt(self, running: Collection[Turn], free: int) -> list[Turn]:
        self._dealer.kissats = self.kissats.alive()
        return self._dealer.deal(self._saved.paths, self._saved.strategy, running, free)

    def _poll_kissats(self) -> None:
        self._saved.strategy.race_s += self.kissats.run(self._dealer.kissats_running)
        if active := next((racer.active_variables() for racer in self.kissats.racers), 0):
            self._saved.strategy.note_simplified(active / self.problem.formula.variables)
        for steps, model in itertools.islice(self.kissats.answers(), 1):
            self._take(steps, model, b"")

    def _search_together(self, saved: Saved) -> None:
        resumed = saved.strategy.race_s + saved.strategy.split_s > 0
        if self._proof and not self._proof.resume(saved.proof):
            logging.getLogger("dots_sat").warning(
                "the proof's .partial file is missing or has changed, so the search starts over"
            )
            resumed = False
        early = list(self._saved.clauses)
        if not resumed:
            vars(saved).update(vars(self._saved))
        self._saved = saved
        self._keep(early)
        self._is_resumed, racers = resumed, self.kissats.racers
        saved.kissats = max(saved.kissats, len(racers))
        self.kissats.resume(flatten(saved.clauses))
        self.kissats.save(_FIRST_IMAGE_S)
        self._dealer.move_to_cluster(more_kissats=bool(racers) and not self._proof)
        self._shipped = dots.put(self.problem)
        exchange, self._loaded_at = Exchange(self.problem), time.monotonic()
        if resumed:  # Otherwise the first checkpoint reports, as only what is saved is progress.
            self._report(self._progress(resumed=True))
        try:
            while not self._answered():
                if self._must_stop():
                    raise Stopped
                self._deal()
                self._poll_kissats()
                if exchange.is_due():
                    self._trade(exchange)
                self._collect(_SETTLE_S)
                every_s = _CHECKPOINT_S * (1 if self._turns else 4)  # Then only clauses change.
                if time.monotonic() - self._saved_at >= every_s and not self._answered():
                    self._checkpoint()
                for racer in racers:
                    racer.save_if_due()
        except Stopped:
            self.kissats.save(_LAST_IMAGE_S)
            self._checkpoint()
            raise
        finally:
            dots.cancel(self._threads)

    def _trade(self, exchange: Exchange) -> None:
        """Passes clauses between the solvers here and those in slots."""
        own = self._neighbour.trade(flatten([]))
        others = exchange.trade(own if self._turns else own[:0])
        self._keep_best(np.concatenate([own, others, self._neighbour.trade(others)]))

    def _keep_best(self, clauses: Literals) -> None:
        self._keep(short_clauses(shortest(clauses, SHARED_LITERALS, _KEPT_PER_TRADE)))

    def _checkpoint(self) -> None:
        if self._proof:
            self._saved.proof = self._proof.sync()
        if self._store.save(self._saved, wait=False):
            self._report(self._progress(resumed=False))
        self._saved_at = time.monotonic()

    def _progress(self, *, resumed: bool) -> Progress:
        paths = self._saved.paths
        slots = min(self._dealer.slots or 2**62, dots.slot_count())  # Its idle count may lag.
        return Progress(1 - paths.open_share(), len(paths.open), slots, resumed)

    def _deal(self) -> None:
        if time.monotonic() - self._forked_at < _SETTLE_S:
            return
        free = dots.idle_slots() if self._turns else max(1, dots.idle_slots())
        saved = self._saved
        for turn in self._dealt(self._turns.values(), free):
            self._forked_at = time.monotonic()
            if self._forked_at - self._learned_at > _LEARNED_S and not self._proof:
                self._learned, self._learned_at = dots.put(flatten(saved.clauses)), self._forked_at
            if turn.kissat:
                saved.kissats = max(saved.kissats, turn.kissat + 1)
                thread = race(self._shipped, self._learned, turn)
            else:
                thread = search(self._shipped, self._learned, turn)
            self._threads.add(thread)
            self._turns[thread] = turn

    def _collect(self, wait_s: float) -> None:
        if not self._threads:
            self.kissats.wait(_POLL_S)
        while self._threads and not self._answered():
            try:
                thread = self._threads.join_any(wait_s)
            except TimeoutError:
                return
            self._take_report(self._turns.pop(thread), dots.join(thread))
            wait_s = 0

    def _take_report(self, turn: Turn, report: Report) -> None:
        if report.has_failed and self._dealer.more_kissats:
            self._dealer.more_kissats = False
            logging.getLogger("dots_sat").warning("a worker's Kissat failed, so CaDiCaLs race")
        if self._proof and report.model is None:
            if report.serial != self._serials.get(report.solver, 0) + 1:
                self._dealer.generation += 1  # Later lemmas rest on a lost report.
                return
            self._serials[report.solver] = report.serial
        self._take(report.steps, report.model, report.proof)
        if turn.racer is None:
            self._saved.strategy.note_split(report.seconds, self._saved.paths.open_share())
        else:
            self._saved.strategy.race_s += report.seconds

    def _take(
        self, steps: list[Split | Closed] | list[Closed], model: list[int] | None, proof: bytes
    ) -> None:
        if model is not None:
            self.model = self._as_given(model)
        lemmas = [lemma for step in steps for lemma in self._saved.paths.apply(step)]
        closed = [step for step in steps if isinstance(step, Closed)]
        self._keep([negated(step.core + step.blamed) for step in closed])
        self._saved.blamed = self._saved.blamed.union(*(step.blamed for step in closed))
        if self._proof:
            self._proof.append(proof + self.problem.proof_of(flatten(lemmas)))

    def _keep(self, clauses: Iterable[Clause]) -> None:
        kept = self._saved.clauses
        kept.update(dict.fromkeys(clauses))
        if len(kept) > _KEPT_CLAUSES:  # The shortest, and of those the latest.
            by_length = sorted(kept, key=len, reverse=True)
            self._saved.clauses = dict.fromkeys(by_length[-_KEPT_CLAUSES // 2 :])


def _name_of(
    formula: Formula, originals: Literals, proof: Proof | None, assumptions: Sequence[int]
) -> str:
    """Of its checkpoint: the formula's contents, what is assumed, and how it is being proved."""
    digest = xxhash.xxh3_128(f"{len(originals)} {proof is not None}".encode())
    digest.update(originals.tobytes())
    digest.update(formula.literals.data)
    digest.update(np.array(assumptions, np.int32).tobytes())
    how = f" assuming {len(assumptions)}" * bool(assumptions)
    return f"dots-sat 1 {digest.hexdigest()}{how}" + " binary" * bool(proof and proof.binary)
