"""Brings the two bounds together, and keeps both in the checkpoint.

One prover runs in the caller's process. Once a cluster is up, each further slot takes short turns:
at improving the best model while that pays, and otherwise as a prover with cores of its own. A
bound is reported only when it has been saved, so a rerun never starts behind what was reported.
The checkpoint has the best model and each prover's cores, but no learned clauses.
"""

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

import dots
from _dots_apps.head_start import HeadStart, has_state
from dots_sat._maxsat.cores import Prover, Step
from dots_sat._maxsat.neighbourhoods import Improver
from dots_sat._maxsat.wcnf import Model, Weighted

_SLICE_S = 0.1
_TURN_S, _LONGEST_TURN_S = 0.3, 2.0  # Between them, a prover gets a fifth of the time so far.
_PATIENCE = 0.1  # Of the head start.
_PATIENCE_TO_SAVE = 5.0  # Of the last chance. A stopped run has a solution to lose.
_IMPROVING_SHARE = 0.07  # Of the time so far, for how long the improvers go on without success.
_WARM_PROVERS = 2  # In a slot.
_PER_SAVING = 20


@dataclass
class Bounds:
    """The checkpoint. It is a stored format, so it may only gain fields that have defaults."""

    model: Model | None = None
    cost: int | None = None
    lower: int = 0
    # Of each prover, by its seed. They are sound for all models that cost less.
    steps: dict[int, list[Step]] = field(default_factory=dict)
    is_unsatisfiable: bool = False

    def have_met(self) -> bool:
        return self.is_unsatisfiable or self.lower == self.cost


class Found(NamedTuple):
    model: Model | None
    lower: int = 0
    steps: list[Step] | None = None


@dots.fork(checkpoint=False, version=1)
def improve(formula: Weighted, run: str, seed: int, model: Model) -> Found:
    warm = _warm(run)
    if "improver" not in warm:
        warm["improver"] = Improver(formula, seed)
    return Found(warm["improver"].improve(model, _TURN_S))


@dots.fork(checkpoint=False, version=1)
def prove(
    formula: Weighted, run: str, seed: int, steps: list[Step], cost: int, seconds: float
) -> Found:
    provers = _warm(run).setdefault("provers", {})
    prover = provers.pop(seed, None)
    if prover is None or prover.steps != steps[: len(prover.steps)]:
        prover = Prover(formula, seed)
    prover.catch_up(steps, cost)
    if not steps:
        prover.find_exclusive_wishes()
    model = prover.work(seconds)
    provers[seed] = prover
    for oldest in [*provers][:-_WARM_PROVERS]:
        provers.pop(oldest).close()
    return Found(model, prover.lower, [*prover.steps])


def _warm(run: str) -> dict[str, Any]:
    """The slot's solvers for this call of `optimize`."""
    if dots.slot_cache().get(__name__, {}).get("run") != run:
        dots.slot_cache()[__name__] = {"run": run}
    return dots.slot_cache()[__name__]  # type: ignore[no-any-return]


class Optimizer:
    def __init__(self, formula: Weighted, report: Callable[[Bounds], None], seed: int) -> None:
        self.bounds = Bounds()
        self._formula, self._report, self._seed = formula, report, 4 * seed
        digest = xxhash.xxh3_128(f"{len(formula.hard)} {len(formula.soft)}".encode())
        for array in formula[1:]:
            digest.update(array.tobytes())
        self._store = dots.stored(f"dots-sat maxsat 1 {digest.hexdigest()}", affects_result=False)
        self._prover, self._shipped = Prover(formula, self._seed), formula
        # With one slot there is no core for a thread, so the caller takes the improver's turns.
        self._improver = Improver(formula, seed) if dots.slot_count() == 1 else None
        self._threads: dots.Group[Found] = dots.Group()
        self._seeds: dict[dots.Thread[Found], int | None] = {}  # None for an improver.
        self._run, self._numbers = os.urandom(8).hex(), itertools.count(seed)
        self._began = self._improved_at = time.monotonic()
        self._is_loaded, self._next_save_at, self._improving_s = False, 0.0, 0.0
        self._reported: tuple[int | None, int] = None, 0

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Until the bounds meet, or it is stopped."""
        head_start, may_resume = HeadStart(), has_state()
        try:
            self._prover.find_exclusive_wishes()
            while not self.bounds.have_met():
                if should_stop():
                    head_start.note_stop()
                    is_empty = self.bounds.cost is None and not may_resume
                    if self._is_loaded or is_empty or head_start.is_too_late(_PATIENCE_TO_SAVE):
                        break
                head_start.start_cluster_if_due(0 if may_resume else _PATIENCE)
                if not self._is_loaded and head_start.is_over():
                    head_start.check_cluster()
                    self._load()
                    continue
                self._work()
                if self._is_loaded and not self.bounds.have_met():
                    self._use_helpers()
                    self._save_if(time.monotonic() >= self._next_save_at)
            if self._is_loaded or self.bounds.have_met():
                self._save_if(True)
            elif self.bounds.cost is not None:
                logging.getLogger("dots_sat").warning(
                    "the cluster had not started when the run had to stop, so this solution is "
                    "not saved; give the next run more time"
                )
        finally:
            if self._threads:
                dots.cancel(self._threads)
            self._prover.close()

    def forget(self) -> None:
        if self._is_loaded:
            self._store.delete()

    def _load(self) -> None:
        self._is_loaded, self._shipped = True, dots.put(self._formula)
        if (saved := self._store.read()) is None:
            return
        self._offer(saved.model)
        self.bounds.lower = max(self.bounds.lower, saved.lower)
        self.bounds.steps = saved.steps
        if self.bounds.cost is not None and (steps := saved.steps.get(self._seed)):
            self._prover.close()
            self._prover = Prover(self._formula, self._seed)
            self._prover.catch_up(steps, self.bounds.cost)

    def _work(self) -> None:
        if (cost := self.bounds.cost) is None:
            found = self._prover.any_model(_SLICE_S)
            self.bounds.is_unsatisfiable = found is False
            self._offer(None if isinstance(found, bool) else found)
            return
        if self._improver and self.bounds.model is not None and self._wants_an_improver():
            self._improving_s += _SLICE_S
            self._offer(self._improver.improve(self.bounds.model, _SLICE_S))
        if cost < self._prover.upper:
            self._prover.bound_by(cost)
        model = self._prover.work(_SLICE_S)
        self._take(self._seed, Found(model, self._prover.lower, self._prover.steps))

    def _take(self, seed: int | None, found: Found) -> None:
        self._offer(found.model)
        if seed is not None and found.steps and self.bounds.cost is not None:
            self.bounds.steps[seed] = found.steps
        self.bounds.lower = min(self.bounds.cost or 0, max(self.bounds.lower, found.lower))

    def _offer(self, model: Model | None) -> None:
        if model is None:
            return
        cost, best = self._formula.cost(model), self.bounds.cost
        if best is None or cost <= best:
            self.bounds.model, self.bounds.cost = model, cost
        if best is None or cost < best:
            self._improved_at = time.monotonic()

    def _use_helpers(self) -> None:
        with contextlib.suppress(TimeoutError):
            while self._threads:
                thread = self._threads.join_any(0)
                self._take(self._seeds.pop(thread), dots.join(thread))
        model, cost, slots = self.bounds.model, self.bounds.cost, dots.slot_count()
        while model is not None and cost and len(self._threads) < slots - 1:
            seed, busy = None, [*self._seeds.values()]
            if busy.count(None) < max(1, slots // 3) and self._wants_an_improver():
                self._improving_s += _TURN_S
                thread = improve(self._shipped, self._run, next(self._numbers), model)
            else:
                seed = next(x for x in itertools.count(self._seed + 1) if x not in busy)
                seconds = min(_LONGEST_TURN_S, _TURN_S + (time.monotonic() - self._began) / 5)
                steps = self.bounds.steps.get(seed, [])
                thread = prove(self._shipped, self._run, seed, steps, cost, seconds)
            self._threads.add(thread)
            self._seeds[thread] = seed

    def _wants_an_improver(self) -> bool:
        now = time.monotonic()
        allowed_s = _IMPROVING_SHARE * (now - self._began)
        return now - self._improved_at < 2 * _TURN_S + allowed_s or self._improving_s < allowed_s

    def _save_if(self, is_due: bool) -> None:
        if not is_due or (figures := (self.bounds.cost, self.bounds.lower)) == self._reported:
            return
        began = time.monotonic()
        if self._is_loaded:
            self._store.save(self.bounds)
        self._next_save_at = began + _PER_SAVING * (time.monotonic() - began)
        self._reported = figures
        self._report(self.bounds)
