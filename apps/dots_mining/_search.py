"""Runs a task's parts: on this process's threads at first, and on the cluster if it lasts."""

import contextlib
import heapq
import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np
import xxhash

import dots
from _dots_apps import head_start
from dots_mining import _kernels, _parts
from dots_mining._found import Finder, Found, Progress
from dots_mining._parts import Job, Mined, Part, mine_here, mine_part
from dots_mining._query import Query
from dots_mining._task import Prepared, Task, own_cores

_AHEAD_PER_SLOT = 4
_SIZING_S = 2.0  # How long a refused result is counted on, to tell its exact size.


def on_threads(prepared: Prepared, progress: Progress | None = None) -> Finder:
    task, ranking, names = prepared

    def find(query: Query, limit: int | None) -> Found:
        sizes = {} if ranking.required else {"min_size": query.min_size, "max_size": query.max_size}
        wanted = task._replace(target=query.target, **sizes)  # type: ignore[arg-type]
        search = Search(wanted, listing=limit is not None, progress=progress)
        found, deadline = Found(query, limit, ranking, names), math.inf
        with contextlib.closing(search.results()) as results:
            for part, mined in results:
                found.add(part, mined)
                if search.listing and not found.listing():
                    search.listing, deadline = False, time.monotonic() + _SIZING_S
                elif time.monotonic() > deadline:
                    found.give_up()
                    break
        return found

    return find


def probe(prepared: Prepared, query: Query, most: int, *, listing: bool) -> tuple[Found, bool]:
    """Mines here and in order, until there are over `most` itemsets. Says whether that was all."""
    task, ranking, names = prepared
    found = Found(query, math.inf if listing else None, ranking, names)
    miner, parts = task.miner(cores=1), [Part()]
    while parts and found.count() <= most:
        found.add(part := parts.pop(), mined := mine_here(miner, part, _parts.FIRST_WORK, listing))
        parts += reversed(mined.rest)
    return found, found.count() <= most


class Search:
    def __init__(self, task: Task, *, listing: bool, progress: Progress | None = None) -> None:
        self.listing = listing  # May be turned off on the way, to count the rest.
        self._task, self._index = task, task.row_index()
        self._progress = progress
        self._done = 0.0
        # With a guess at its share of the whole. Large and late ones first, as they are heavier.
        self._waiting: list[tuple[float, list[int], Part]] = [(-1.0, [], Part())]

    def results(self) -> Generator[tuple[Part, Mined], None, None]:
        """In the order in which they finish."""
        if head_start.ALONE_S and self._task.device == "cpu":
            yield from self._alone()
        if self._waiting:
            yield from self._on_cluster()

    def _alone(self) -> Generator[tuple[Part, Mined], None, None]:
        alone = head_start.HeadStart()
        cores = own_cores()
        miner = self._task.miner(cores, self._index)
        running: dict[Future[Mined], tuple[float, Part]] = {}
        with ThreadPoolExecutor(cores) as pool:
            while True:
                while self._waiting and len(running) < cores and not alone.is_over():
                    share, part = self._next()
                    future = pool.submit(mine_here, miner, part, _parts.FIRST_WORK, self.listing)
                    running[future] = share, part
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield self._finished(*running.pop(future), future.result())
                if self._waiting:
                    alone.start_cluster_if_due()
        if self._waiting:
            alone.check_cluster()

    def _on_cluster(self) -> Generator[tuple[Part, Mined], None, None]:
        task = self._task
        job = dots.put(Job(_digest(task), _kernels.SOURCES, _parts.FIRST_WORK, task, self._index))
        threads: dots.Group[Mined] = dots.Group()
        running: dict[dots.Thread[Mined], tuple[float, Part]] = {}
        try:
            while self._waiting or running:
                function, ahead = self._placing()
                while self._waiting and len(running) < ahead:
                    share, part = self._next()
                    threads.add(thread := function(job, part, self.listing))
                    running[thread] = share, part
                thread = threads.join_any()
                yield self._finished(*running.pop(thread), dots.join(thread))
        finally:
            dots.cancel(threads)

    def _placing(self) -> tuple[Callable[[Job, Part, bool], dots.Thread[Mined]], int]:
        """How to fork a part, and how many to keep in flight."""
        if self._task.device == "cpu":
            return mine_part, _AHEAD_PER_SLOT * dots.slot_count()
        if cards := dots.gpu_count():
            return mine_part.options(resources={"gpu": 1}), _AHEAD_PER_SLOT * cards
        return mine_part, 1  # The slot finds a device of another kind, or says what to install.

    def _next(self) -> tuple[float, Part]:
        negated_share, _, part = heapq.heappop(self._waiting)
        return -negated_share, part

    def _finished(self, share: float, part: Part, mined: Mined) -> tuple[Part, Mined]:
        # Later siblings have more candidates, so each piece is taken as twice the one before.
        share /= 2 ** (len(mined.rest) + 1) - 1
        self._done += share
        for number, piece in enumerate(mined.rest, 1):
            heapq.heappush(self._waiting, (-share * 2**number, [-x for x in piece.start], piece))
        if self._progress:
            self._progress(self._done)
        return part, mined


def _digest(task: Task) -> str:
    digest = xxhash.xxh3_128()
    for field in task:
        digest.update(repr(len(field) if isinstance(field, np.ndarray) else field).encode() + b",")
        if isinstance(field, np.ndarray):
            digest.update(field.data)
    return digest.hexdigest()
