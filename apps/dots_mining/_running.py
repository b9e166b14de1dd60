"""Runs the parts of any search: on this process's threads at first, and on the cluster if it lasts.

A part is a call whose arguments depend only on the search, never on timing or on the number of
slots. That is what lets a rerun find the finished ones in the history.

Where a search stops early, or hands later parts what earlier ones found, that takes care. Its parts
are then taken in turn: their results are read in the order in which they were started, and the
number under way depends only on how many have been read.
"""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash

import dots
from _dots_apps import head_start
from dots_mining import _kernels
from dots_mining._task import own_cores

Arguments = tuple[Any, ...]
Progress = Callable[[float], None]

_AHEAD_PER_SLOT = 4
_MOST_IN_TURN = 64


class Work(Protocol):
    """A named tuple with all that the parts of one search need."""

    @property
    def device(self) -> str: ...

    def worker(self, cores: int) -> Callable[..., Any]:
        """Makes what runs a part. Several OS threads may call that at once."""


class Job(NamedTuple):
    digest: str  # Names the work, for a slot's cache.
    kernels: str  # Other kernels may cut the search elsewhere, so their parts must not be mixed.
    work: Work


@dots.fork
def search_part(job: Job, *arguments: Any) -> Any:
    if job.kernels != _kernels.SOURCES:
        raise dots.DotsError(
            "a worker has other mining kernels; install the same DOTS on all hosts"
        )
    cache, wanted = dots.slot_cache(), (job.digest, dots.gpus())
    made_for, worker = cache.pop(__name__, (None, None))
    if made_for != wanted:
        del worker
        worker = job.work.worker(1)
    cache[__name__] = wanted, worker
    return worker(*arguments)


def run_parts(
    work: Work, take: Callable[[], Arguments | None], *, in_turn: bool
) -> Generator[tuple[Arguments, Any], None, None]:
    """Gives each part with its result. `take` gives the next to start, or None if none waits."""
    started: collections.OrderedDict[Any, Arguments] = collections.OrderedDict()
    finished = 0

    def top_up(start: Callable[..., Any], room: int) -> None:
        room = min(_MOST_IN_TURN, 2 + finished // 4) if in_turn else room
        while len(started) < room and (arguments := take()) is not None:
            started[start(*arguments)] = arguments

    if head_start.ALONE_S and work.device == "cpu":
        alone, cores = head_start.HeadStart(), own_cores()
        worker, pool = work.worker(cores), ThreadPoolExecutor(cores)
        try:
            while not alone.is_over():
                top_up(lambda *arguments: pool.submit(worker, *arguments), cores + 1)
                if not started:
                    return
                alone.start_cluster_if_due()
                first = [next(iter(started))] if in_turn else started
                future = wait(first, return_when=FIRST_COMPLETED).done.pop()
                finished += 1
                yield started.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)
        del worker
        alone.check_cluster()

    job, threads = dots.put(Job(_digest(work), _kernels.SOURCES, work)), dots.Group[Any]()

    def fork(*arguments: Any) -> dots.Thread[Any]:
        thread = _placing(work)[0](job, *arguments)
        threads.add(thread)
        return thread

    try:
        started = collections.OrderedDict(
            (fork(*each) if future.cancelled() else future, each)
            for future, each in started.items()
        )
        while True:
            top_up(fork, _placing(work)[1])
            if not started:
                return
            done = next(iter(started))
            if not in_turn:
                done = (
                    next((x for x in started if isinstance(x, Future)), None) or threads.join_any()
                )
            finished += 1
            yield started.pop(done), done.result() if isinstance(done, Future) else dots.join(done)
    finally:
        dots.cancel(threads)


def _placing(work: Work) -> tuple[Callable[..., dots.Thread[Any]], int]:
    """How to fork a part, and how many to keep under way."""
    if work.device == "cpu":
        return search_part, _AHEAD_PER_SLOT * dots.slot_count()
    if cards := dots.gpu_count():
        return search_part.options(resources={"gpu": 1}), _AHEAD_PER_SLOT * cards
    return search_part, 1  # The slot finds a device of another kind, or says what to install.


def _digest(work: Work) -> str:
    digest = xxhash.xxh3_128()

    def add(field: Any) -> None:
        is_plain = not isinstance(field, np.ndarray | tuple)
        digest.update(repr(field if is_plain else (type(field), len(field))).encode() + b",")
        if isinstance(field, np.ndarray):
            digest.update(np.ascontiguousarray(field).data)
        for each in field if isinstance(field, tuple) else ():
            add(each)

    add(work)
    return digest.hexdigest()
