"""Forks the search's threads, gathers their reports, and keeps the explicit checkpoint.

The coordinator runs in the caller's process. It begins with a solver of its own and Kissat, so an
easy formula needs no cluster, and they keep working while a cluster starts.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xxhash

import dots
from _dots_apps.head_start import HeadStart
from dots_sat import _former, _kissat
from dots_sat._dealer import Dealer
from dots_sat._exchange import Exchange
from dots_sat._formula import Clause, Formula, Literals, flatten, rename, shortest
from dots_sat._paths import Closed, Path, Paths, Split, negated
from dots_sat._problem import Problem
from dots_sat._proof import Mark, Proof
from dots_sat._racer import Racer
from dots_sat._searcher import Searcher, short_clauses
from dots_sat._strategy import Strategy
from dots_sat._thread import Report, Turn, race, search

# Of the head start, so that a run of a second has a cluster. The second is for when a checkpoint
# may be waiting, which makes all work until then a waste.
_PATIENCE, _PATIENCE_WITH_STATE = 0.5, 0.15
_WORTH_SAVING_S, _LEAST_WORK_S = 0.6, 0.7
_LAST_CHANCE_S = 3.0  # For a cluster that is still starting when the run must stop.
_OWN_RACE_S = 0.2  # After this its solver splits, which shows early whether splitting pays.
_OWN_SLICE_S = 0.03
_SLOW_TO_LOAD_LITERALS = 30_000
_CHECKPOINT_S = 0.5
_FIRST_IMAGE_S = 0.05  # The wait for an image, from which the other Kissats begin.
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
    ) -> None:
        compact, originals = formula.compacted()
        binary, first = bool(proof and proof.binary), np.searchsorted(originals, first_splits)
        run, proving = os.urandom(8).hex(), proof is not None
        name = _name_of(compact, originals, proof)
        self.problem = Problem(run, name, compact, originals, proving, binary, seed, first.tolist())
        self.model: list[int] | None = None  # In the input's numbers.
        self._proof = proof
        self._should_stop = should_stop
        self._report = report
        self._saved = Saved()
        self.racer = Racer(self.problem, 0, proof)
        self._threads: dots.Group[Report] = dots.Group()
        self._turns: dict[dots.Thread[Report], Turn] = {}
        self._serials: dict[bytes, int] = {}
        self._forked_at = self._learned_at = self._saved_at = 0.0
        self._began_at, self._asked_at, self._loaded_at = time.monotonic(), 0.0, 0.0
        self._shipped = self.problem
        self._learned: Literals = flatten([])
        self._dealer = Dealer(more_kissats=_kissat.AVAILABLE and not proof)
        self._store = dots.stored(name, affects_result=False)

    def run(self) -> None:
        """Returns with a model or with every path closed, or raises Stopped."""
        try:
            if not self._solve_alone():
                saved = self._store.read() or _former.move(self.problem, self._store)
                self._search_together(saved or Saved())
        finally:
            self.racer.close()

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
        self._asked_at = self._asked_at or time.monotonic()
        if self._asked_at - self._began_at < _WORTH_SAVING_S:
            return True
        if self._loaded_at:
            return time.monotonic() >= self._loaded_at + _LEAST_WORK_S
        return time.monotonic() >= self._asked_at + _LAST_CHANCE_S

    def summary(self) -> str:
        strategy = self._saved.strategy
        return (
            f"{strategy.race_s:.1f} seconds of racing and {strategy.split_s:.1f} of splitting over "
            f"all runs, {len(self._saved.clauses)} short clauses kept"
        )

    def open_paths(self) -> list[list[int]]:
        return [self._as_given(each) for each in self._saved.paths.open]

    def _as_given(self, literals: Sequence[int]) -> list[int]:
        return rename(np.array(literals, np.int32), self.problem.originals).tolist()  # type: ignore[no-any-return]

    def _answered(self) -> bool:
        return self.model is not None or not self._saved.paths.open

    def _solve_alone(self) -> bool:
        head_start, formula = HeadStart(), self.problem.formula
        slots, patience = dots.slot_count(), _PATIENCE_WITH_STATE if _has_state() else _PATIENCE
        if slots > 1 and len(formula.literals) > _SLOW_TO_LOAD_LITERALS:
            self.racer.start()
        stack, strategy = list(self._saved.paths.open), self._saved.strategy
        own = Searcher(self.problem)
        with contextlib.closing(own):
            while not head_start.is_over():
                splitting = head_start.seconds() > _OWN_RACE_S and strategy.splitters(2)
                # A cluster starts on the core of the solver that has the worse prospects.
                starting, promising = head_start.is_ending(), strategy.split_share() == 1
                if starting and not promising and self.racer.is_alive():
                    self.racer.wait(_SETTLE_S)
                else:
                    self._work_here(own, stack if splitting else [])
                self._poll_kissat(wanted=not (starting and promising))
                if self._answered():
                    return True
                head_start.start_cluster_if_due(patience)
                if self._must_stop():
                    raise Stopped
                if slots > 1:
                    self.racer.start()
                time.sleep(0.003 * starting)  # Starting it needs the GIL, which a solver may hold.
        head_start.check_cluster()
        return False

    def _work_here(self, own: Searcher, stack: list[Path]) -> None:
        """One step on the paths, or without any, one slice of a race."""
        start, strategy = time.monotonic(), self._saved.strategy
        splitting = bool(stack)
        own.configure(None if splitting else 0)
        steps = own.advance(stack, split_now=False) if splitting else own.race(_OWN_SLICE_S)
        self.racer.give(short := own.take_short_clauses())
        self._keep(short_clauses(short))
        self._take(steps, own.model, own.take_proof())
        if splitting:
            strategy.note_split(time.monotonic() - start, self._saved.paths.open_share())
        else:
            strategy.race_s += time.monotonic() - start

    def _poll_kissat(self, *, wanted: bool) -> None:
        self._saved.strategy.race_s += self.racer.run_if(wanted)
        if active := self.racer.active_variables():
            self._saved.strategy.note_simplified(active / self.problem.formula.variables)
        steps, model = self.racer.answer()
        if steps or model is not None:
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
        self.racer.resume(flatten(saved.clauses))
        self.racer.save(_FIRST_IMAGE_S)
        self._shipped = dots.put(self.problem)
        exchange, self._loaded_at = Exchange(self.problem), time.monotonic()
        self._report(self._progress(resumed=resumed))
        try:
            while not self._answered():
                if self._must_stop():
                    raise Stopped
                self._deal()
                self._poll_kissat(wanted=self._dealer.kissat_runs)
                if exchange.is_due():
                    self._trade(exchange)
                self._collect(_SETTLE_S)
                if time.monotonic() - self._saved_at >= _CHECKPOINT_S and not self._answered():
                    self._checkpoint()
                self.racer.save_if_due()
        except Stopped:
            self.racer.save()
            self._checkpoint()
            raise
        finally:
            dots.cancel(self._threads)

    def _trade(self, exchange: Exchange) -> None:
        others = exchange.trade(own := self.racer.take_clauses())
        self.racer.give(others)
        both = np.concatenate([own, others])
        self._keep(short_clauses(shortest(both, len(both), _KEPT_PER_TRADE)))

    def _checkpoint(self) -> None:
        if self._proof:
            self._saved.proof = self._proof.sync()
        if self._store.save(self._saved, wait=False):
            self._report(self._progress(resumed=False))
        self._saved_at = time.monotonic()

    def _progress(self, *, resumed: bool) -> Progress:
        paths = self._saved.paths
        slots = self._dealer.slots or dots.slot_count()
        return Progress(1 - paths.open_share(), len(paths.open), slots, resumed)

    def _deal(self) -> None:
        if time.monotonic() - self._forked_at < _SETTLE_S:
            return
        free = dots.idle_slots() if self._turns else max(1, dots.idle_slots())
        saved = self._saved
        self._dealer.has_kissat = self.racer.is_alive()
        for turn in self._dealer.deal(saved.paths, saved.strategy, self._turns.values(), free):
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
            time.sleep(wait_s)
        while self._threads and not self._answered():
            try:
                thread = self._threads.join_any(wait_s)
            except TimeoutError:
                return
            turn, report, wait_s = self._turns.pop(thread), dots.join(thread), 0
            if report.has_failed and self._dealer.more_kissats:
                self._dealer.more_kissats = False
                logging.getLogger("dots_sat").warning("a worker's Kissat failed, so CaDiCaLs race")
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
        if model is not None:
            self.model = self._as_given(model)
        lemmas = [lemma for step in steps for lemma in self._saved.paths.apply(step)]
        self._keep([negated(step.core) for step in steps if isinstance(step, Closed)])
        if self._proof:
            self._proof.append(proof + self.problem.proof_of(flatten(lemmas)))

    def _keep(self, clauses: Iterable[Clause]) -> None:
        kept = self._saved.clauses
        kept.update(dict.fromkeys(clauses))
        if len(kept) > _KEPT_CLAUSES:  # The shortest, and of those the latest.
            by_length = sorted(kept, key=len, reverse=True)
            self._saved.clauses = dict.fromkeys(by_length[-_KEPT_CLAUSES // 2 :])


def _has_state() -> bool:
    return "DOTS_ACCESS" in os.environ or os.path.isdir(os.environ.get("DOTS_DIR") or ".dots")


def _name_of(formula: Formula, originals: Literals, proof: Proof | None) -> str:
    """Of its checkpoint: the formula's contents, and how it is being proved."""
    digest = xxhash.xxh3_128(f"{len(originals)} {proof is not None}".encode())
    digest.update(originals.tobytes())
    digest.update(formula.literals.data)
    return f"dots-sat 1 {digest.hexdigest()}" + " binary" * bool(proof and proof.binary)
