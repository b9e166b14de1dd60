"""The DOTS threads: one turn of a solver, on some guiding paths or on the whole formula."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import dots
from dots_sat._exchange import TRADE_S, Exchange, Trader
from dots_sat._formula import Literals
from dots_sat._paths import Closed, Path, Split
from dots_sat._problem import Problem
from dots_sat._racer import Racer
from dots_sat._searcher import Searcher

_RACE_SLICE_S = 0.5


class Turn(NamedTuple):
    paths: list[Path]  # To split, from the last to the first. Empty for a race.
    racer: int | None
    seconds: float
    spared: int  # If more slots than this are idle, it ends early so that its paths are dealt out.
    generation: int  # A slot's solver from an earlier generation is replaced.
    kissat: int = 0  # The number of a racer that is a Kissat.


class Report(NamedTuple):
    steps: list[Split | Closed]
    model: list[int] | None
    seconds: float
    solver: bytes
    serial: int  # Counts the solver's turns, since its proof must have no gap.
    proof: bytes
    has_failed: bool = False  # A Kissat could not run.


@dots.fork(checkpoint=False, version=1)
def search(problem: Problem, learned: Literals, turn: Turn) -> Report:
    exchange = Exchange(problem)
    return take_turn(_warm_searcher(problem, learned, turn), turn, exchange, dots.idle_slots)


def take_turn(
    searcher: Searcher, turn: Turn, exchange: Trader, idle_slots: Callable[[], int]
) -> Report:
    searcher.turns += 1
    searcher.configure(turn.racer)
    stack, start = list(turn.paths), time.monotonic()
    steps: list[Split | Closed] = []
    while searcher.model is None:
        wanted = bool(stack) and idle_slots() > turn.spared
        if wanted and len(stack) > 1 and steps:
            break
        if turn.racer is None:
            steps += searcher.advance(stack, split_now=wanted and len(stack) == 1 and bool(steps))
        else:
            steps += searcher.race(min(turn.seconds, _RACE_SLICE_S))
        if exchange.is_due():
            searcher.learn(exchange.trade(searcher.take_short_clauses()))
        finished = not stack if turn.racer is None else bool(steps)
        if finished or time.monotonic() - start >= turn.seconds:
            break
        time.sleep(0)  # A solver that holds the GIL would keep the slot from its messages.
    proof = searcher.take_proof()
    seconds = time.monotonic() - start
    return Report(steps, searcher.model, seconds, searcher.id, searcher.turns, proof)


@dots.fork(checkpoint=False, version=1)
def race(problem: Problem, learned: Literals, turn: Turn) -> Report:
    """It starts from its image and ends with a new one, so any worker may take the next turn."""
    start, model, exchange = time.monotonic(), None, Exchange(problem)
    steps: list[Closed] = []
    with contextlib.closing(Racer(problem, turn.kissat)) as racer:
        racer.resume(learned)
        while not steps and model is None:
            racer.wait(TRADE_S)
            racer.give(exchange.trade(racer.take_clauses()))
            racer.run_if(True)
            alive = racer.is_alive()
            steps, model = racer.answer()
            if not (alive or steps or model is not None or racer.is_resumed()):
                return Report([], None, 0, b"", 0, b"", has_failed=True)
            if racer.save_if_due() and time.monotonic() - start >= turn.seconds:
                break
    return Report([*steps], model, time.monotonic() - start, b"", 0, b"")


def _warm_searcher(problem: Problem, learned: Literals, turn: Turn) -> Searcher:
    """A slot has one for each task, since a splitter throws away what a racer needs."""
    cache, place = dots.slot_cache(), (__name__, turn.racer is None)
    name, searcher = cache.pop(place, (None, None))
    if name != (problem.run, turn.generation):
        if searcher:
            searcher.close()
        searcher = Searcher(problem)
        searcher.learn(learned)
    cache[place] = (problem.run, turn.generation), searcher
    assert isinstance(searcher, Searcher)
    return searcher
