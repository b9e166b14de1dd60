"""A part of the search, and the DOTS thread that mines it.

A part does a fixed amount of counted work, and hands back the rest of its range as further parts.
So heavy branches split as often as they need to, and the parts depend only on the task: never on
timing or on the number of slots. That is what lets a rerun find them in the history.

On a device a part is timed instead. All parts then run on the cluster, so a rerun still meets the
same ones: each is named by the recorded result of another.
"""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import dots
from dots_mining import _kernels
from dots_mining._baskets import Words
from dots_mining._task import Index, Task

# Work is in about nanoseconds. Early parts are short, to spread out soon, and later ones longer, to
# keep the history small.
FIRST_WORK = 8_000_000
_GROWTH = 5, 4
_LAST_GROWING = 22
_PIECES = 3

Tally = tuple[int, int, int, int]  # Fixed items, optional items, groups, and their total support.


class Part(NamedTuple):
    """See kernels/walk.hpp. Sorting parts by `start` puts them in depth-first order."""

    start: tuple[int, ...] = ()
    floor: int = 0
    end: int = 2**32 - 1
    generation: int = 0


class Mined(NamedTuple):
    tallies: list[Tally]
    nodes: Words
    rest: list[Part]


class Job(NamedTuple):
    digest: str  # Names the task, for a slot's cache.
    kernels: str  # Other kernels may cut the search elsewhere, so their parts must not be mixed.
    first_work: int
    task: Task
    rows_of_items: Index  # Made once, so that a host's slots map one copy.


class Miner(Protocol):
    def mine(
        self, start: Sequence[int], floor: int, end: int, budget: int, listing: bool, /
    ) -> tuple[list[Tally], Words, list[tuple[int, int]]]: ...


def mine_here(miner: Miner, part: Part, first_work: int, listing: bool) -> Mined:
    steps = min(part.generation, _LAST_GROWING)
    budget = first_work * _GROWTH[0] ** steps // _GROWTH[1] ** steps
    tallies, nodes, rest = miner.mine(part.start, part.floor, part.end, budget, listing)
    return Mined(tallies, nodes, _cut(part, rest) if rest else [])


@dots.fork
def mine_part(job: Job, part: Part, listing: bool) -> Mined:
    if job.kernels != _kernels.SOURCES:
        raise dots.DotsError(
            "a worker has other mining kernels; install the same DOTS on all hosts"
        )
    cache, (card, *_) = dots.slot_cache(), dots.gpus() or (0,)
    made_for, miner = cache.pop(__name__, (None, None))
    if made_for != (job.digest, card):
        del miner
        on_cpu = job.task.device == "cpu"
        miner = job.task.miner(1, job.rows_of_items) if on_cpu else _on_device(job.task, card)
    cache[__name__] = (job.digest, card), miner
    return mine_here(miner, part, job.first_work, listing)


def _on_device(task: Task, card: int) -> Miner:
    from dots_mining._device.device import open_device
    from dots_mining._device.miner import DeviceMiner

    cache, key = dots.slot_cache(), (__name__, task.device, card)
    if key not in cache:
        cache[key] = device = open_device(task.device, card)
        notes = logging.getLogger("dots_mining")
        if device.is_card:
            notes.info(f"Mining on {device.name}.")
        else:
            notes.warning(f"Found no card, so mining on a processor: {device.name}.")
    return DeviceMiner(task, cache[key])


def _cut(part: Part, rest: list[tuple[int, int]]) -> list[Part]:
    """Cuts among the siblings nearest the root, since those are the largest pieces."""
    start, generation = tuple(index for index, _ in rest), part.generation + 1
    for depth, (index, end) in enumerate(rest):
        if end - index > 1:
            pieces = min(_PIECES, end - index)
            cuts = [end - (end - index) * piece // pieces for piece in range(pieces)][::-1]
            later = [
                Part((*start[:depth], first), depth, last, generation)
                for first, last in itertools.pairwise(cuts)
            ]
            return [Part(start, depth, cuts[0], generation), *later]
    return [Part(start, part.floor, part.end, generation)]
