"""Brings the two bounds together, and keeps both in the checkpoint.

The prover runs in the caller's process. Once a cluster is up, each further slot takes short turns:
at improving the best model while that pays, and otherwise at the prover's present question. A bound
is reported only when it has been saved, so a rerun never starts behind what was reported.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

import dots
from _dots_apps.head_start import HeadStart
from dots_sat._coordinator import has_state
from dots_sat._maxsat.cores import Prover, Step
from dots_sat._maxsat.neighbourhoods import Improver
from dots_sat._maxsat.wcnf import Model, Weighted

_SLICE_S = 0.1
_TURN_S = 0.3
_PATIENCE = 0.3  # Of the head start.
_STUCK_S = 0.2  # From then on, a question is worth a second solver.
_IMPROVING_SHARE = 0.15  # Of the time so far, for how long the improvers go on without success.
_PER_SAVING = 20
_LAST_CHANCE_S = 3.0  # For a cluster that is still starting when the run must stop.


@dataclass
class Bounds:
    """The checkpoint. It is a stored format, so it may only gain fields that have defaults."""

    model: Model | None = None
    cost: int | None = None
    lower: int = 0
    steps: list[Step] = field(default_factory=list)  # Sound for all models that cost less.
    is_unsatisfiable: bool = False

    def have_met(self) -> bool:
        return self.is_unsatisfiable or self.lower == self.cost


class Turn(NamedTuple):
    run: str  # Names this call of `optimize`, so that another's solvers are not used.
    number: int
    model: Model
    cost: int
    steps: list[Step] | None = None  # With these it works on `question`, and improves otherwise.
    question: list[int] | None = None


@dots.fork(checkpoint=False, version=1)
def help_bounds(formula: Weighted, turn: Turn) -> Model | Step | None:
    cache = dots.slot_cache()
    if cache.get(__name__, [None])[0] != turn.run:
        cache[__name__] = [turn.run, Improver(formula, turn.number), None]
    _, improver, prover = own = cache[__name__]
    if turn.steps is None or turn.question is None:
        return improver.improve(turn.model, _TURN_S)  # type: ignore[no-any-return]
    if prover is None or len(prover.steps) > len(turn.steps):
        own[2] = prover = Prover(formula, 2 * turn.number + 1)
    for step in turn.steps[len(prover.steps) :]:
        prover.asked_s = 0
        prover.take(step)
    prover.bound_by(turn.cost)
    return prover.ask(turn.question[::-1], _TURN_S)  # type: ignore[no-any-return]


class Optimizer:
    def __init__(self, formula: Weighted, report: Callable[[Bounds], None], seed: int) -> None:
        self.bounds = Bounds()
        self._formula, self._report, self._seed = formula, report, 2 * seed
        digest = xxhash.xxh3_128(f"{len(formula.hard)} {len(formula.soft)}".encode())
        for array in formula[1:]:
            digest.update(array.tobytes())
        self._store = dots.stored(f"dots-sat maxsat 1 {digest.hexdigest()}", affects_result=False)
        self._prover, self._shipped = Prover(formula, self._seed), formula
        self._threads: dots.Group[Model | Step | None] = dots.Group()
        self._run, self._numbers = os.urandom(8).hex(), itertools.count(seed)
        self._began = self._improved_at = time.monotonic()
        self._is_loaded, self._next_save_at = False, 0.0
        self._reported: tuple[int | None, int] = None, 0

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Until the bounds meet, or it is stopped."""
        head_start, may_resume, stop_at = HeadStart(), has_state(), float("inf")
        try:
            self._prover.find_exclusive_wishes()
            while not self.bounds.have_met():
                if should_stop():
                    stop_at = min(stop_at, time.monotonic() + _LAST_CHANCE_S)
                    is_empty = self.bounds.cost is None and not may_resume
                    if self._is_loaded or is_empty or time.monotonic() > stop_at:
                        break
                head_start.start_cluster_if_due(0 if may_resume or should_stop() else _PATIENCE)
                if not self._is_loaded and head_start.is_over():
                    head_start.check_cluster()
                    self._load()
                    continue
                self._work()
                if self._is_loaded and not self.bounds.have_met():
                    self._use_helpers()
                    self._save_if(time.monotonic() >= self._next_save_at)
            self._save_if(True)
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
        if saved.lower > self.bounds.lower:
            self._prover.close()
            self._prover = Prover(self._formula, self._seed)
            self._prover.upper = saved.cost
            for step in saved.steps:
                self._prover.take(step)
        self._note_lower()

    def _work(self) -> None:
        if self.bounds.cost is None:
            found = self._prover.any_model(_SLICE_S)
            self.bounds.is_unsatisfiable = found is False
            self._offer(None if isinstance(found, bool) else found)
        else:
            self._offer(self._prover.advance(_SLICE_S))
        self._note_lower()

    def _offer(self, model: Model | None) -> None:
        if model is None:
            return
        cost, best = self._formula.cost(model), self.bounds.cost
        if best is None or cost <= best:
            self.bounds.model, self.bounds.cost = model, cost
        if best is None or cost < best:
            self._improved_at = time.monotonic()

    def _note_lower(self) -> None:
        if (cost := self.bounds.cost) is not None:
            if cost < self._prover.upper or not self._prover.asked_s:
                self._prover.bound_by(cost)
            self.bounds.lower, self.bounds.steps = min(cost, self._prover.lower), self._prover.steps

    def _use_helpers(self) -> None:
        with contextlib.suppress(TimeoutError):
            while self._threads:
                if isinstance(found := dots.join(self._threads.join_any(0)), Step):
                    self._prover.take_new(found)
                else:
                    self._offer(found)
                self._note_lower()
        model, cost = self.bounds.model, self.bounds.cost
        while model is not None and cost and len(self._threads) < dots.slot_count() - 1:
            turn = Turn(self._run, next(self._numbers), model, cost)
            if self._prover.asked_s >= _STUCK_S and not self._wants_an_improver():
                turn = turn._replace(steps=self.bounds.steps, question=self._prover.question())
            self._threads.add(help_bounds(self._shipped, turn))

    def _wants_an_improver(self) -> bool:
        now = time.monotonic()
        is_paying = now - self._improved_at < 1 + _IMPROVING_SHARE * (now - self._began)
        return is_paying or now % (1 / _IMPROVING_SHARE) < 1

    def _save_if(self, is_due: bool) -> None:
        if not is_due or (figures := (self.bounds.cost, self.bounds.lower)) == self._reported:
            return
        began = time.monotonic()
        if self._is_loaded:
            self._store.save(self.bounds)
        self._next_save_at = began + _PER_SAVING * (time.monotonic() - began)
        self._reported = figures
        self._report(self.bounds)
