"""The search for itemsets: which of its parts goes next, and how far along it is."""

import contextlib
import functools
import heapq
import logging
import math
import time
from collections.abc import Callable, Generator
from typing import NamedTuple

import dots
from dots_mining import _parts
from dots_mining._found import Finder, Found
from dots_mining._parts import Mined, Miner, Part, mine_here
from dots_mining._query import Query
from dots_mining._running import Arguments, Progress, run_parts
from dots_mining._task import Index, Prepared, Task

_SIZING_S = 2.0  # How long a refused result is counted on, to tell its exact size.


def on_threads(prepared: Prepared, progress: Progress | None = None) -> Finder:
    task, ranking, names = prepared

    def find(query: Query, limit: int | None) -> Found:
        sizes = {} if ranking.required else {"min_size": query.min_size, "max_size": query.max_size}
        wanted = task._replace(target=query.target, **sizes)  # type: ignore[arg-type]
        search = Search(wanted, listing=limit is not None, progress=progress)
        found, deadline = Found(query, limit, ranking, names), math.inf
        with contextlib.closing(search.results(in_turn=False)) as results:
            for part, mined in results:
                found.add(part, mined)
                if search.listing and not found.listing():
                    search.listing, deadline = False, time.monotonic() + _SIZING_S
                elif time.monotonic() > deadline:
                    found.give_up()
                    break
        return found

    return find


def probe(
    prepared: Prepared, query: Query, most: int, progress: Progress | None, *, listing: bool
) -> tuple[Found, bool]:
    """Mines until there are over `most` itemsets, always the same. Says whether that was all."""
    task, ranking, names = prepared
    found = Found(query, math.inf if listing else None, ranking, names)
    search = Search(task, listing=listing, progress=progress)
    with contextlib.closing(search.results(in_turn=listing)) as results:
        for part, mined in results:
            found.add(part, mined)
            if found.count() > most:
                return found, False
    return found, True


class _Mining(NamedTuple):
    task: Task
    rows_of_items: Index  # Made once, so that a host's slots map one copy.
    first_work: int

    @property
    def device(self) -> str:
        return self.task.device

    def worker(self, cores: int) -> Callable[[Part, bool], Mined]:
        on_cpu = self.device == "cpu"
        miner = self.task.miner(cores, self.rows_of_items) if on_cpu else _on_device(self.task)
        return functools.partial(_mine, miner, self.first_work)


def _mine(miner: Miner, first_work: int, part: Part, listing: bool) -> Mined:
    return mine_here(miner, part, first_work, listing)


def _on_device(task: Task) -> Miner:
    from dots_mining._device.miner import DeviceMiner
    from dots_mining._device.opening import open_device

    card, *_ = dots.gpus() or (0,)
    cache, key = dots.slot_cache(), (__name__, task.device, card)
    if key not in cache:
        cache[key] = device = open_device(task.device, card)
        notes = logging.getLogger("dots_mining")
        if device.is_card:
            notes.info(f"Mining on {device.name}.")
        else:
            notes.warning(f"Found no card, so mining on a processor: {device.name}.")
    return DeviceMiner(task, cache[key])


class Search:
    def __init__(self, task: Task, *, listing: bool, progress: Progress | None = None) -> None:
        self.listing = listing  # May be turned off on the way, to count the rest.
        self._work = _Mining(task, task.row_index(), _parts.FIRST_WORK)
        self._progress = progress
        self._done = 0.0
        # With a guess at its share of the whole. Large and late ones first, as they are heavier.
        self._waiting: list[tuple[float, list[int], Part]] = [(-1.0, [], Part())]
        self._shares: dict[Part, float] = {}

    def results(self, *, in_turn: bool) -> Generator[tuple[Part, Mined], None, None]:
        with contextlib.closing(run_parts(self._work, self._take, in_turn=in_turn)) as results:
            for (part, _), mined in results:
                yield self._finished(part, mined)

    def _take(self) -> Arguments | None:
        if not self._waiting:
            return None
        negated_share, _, part = heapq.heappop(self._waiting)
        self._shares[part] = -negated_share
        return part, self.listing

    def _finished(self, part: Part, mined: Mined) -> tuple[Part, Mined]:
        # Later siblings have more candidates, so each piece is taken as twice the one before.
        share = self._shares.pop(part) / (2 ** (len(mined.rest) + 1) - 1)
        self._done += share
        for number, piece in enumerate(mined.rest, 1):
            heapq.heappush(self._waiting, (-share * 2**number, [-x for x in piece.start], piece))
        if self._progress:
            self._progress(self._done)
        return part, mined
