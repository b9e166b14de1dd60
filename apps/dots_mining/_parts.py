"""A part of the search for itemsets.

A part does a fixed amount of counted work, and hands back the rest of its range as further parts.
So heavy branches split as often as they need to, and the parts depend only on the task.

On a device a part is timed instead. All parts then run on the cluster, so a rerun still meets the
same ones: each is named by the recorded result of another.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dots_mining._ragged import Words

# Work is in about nanoseconds. Early parts are short, to spread out soon, and later ones longer, to
# keep the history small.
FIRST_WORK = 20_000_000
_GROWTH = 5, 4
_LAST_GROWING = 18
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


class Miner(Protocol):
    def mine(
        self, start: Sequence[int], floor: int, end: int, budget: int, listing: bool, /
    ) -> tuple[list[Tally], Words, list[tuple[int, int]]]: ...


def budget(first_work: int, generation: int) -> int:
    if not generation:
        return first_work // 64  # All other cores wait for this one.
    steps = min(generation, _LAST_GROWING)
    return int(first_work * _GROWTH[0] ** steps // _GROWTH[1] ** steps)


def mine_here(miner: Miner, part: Part, first_work: int, listing: bool) -> Mined:
    work = budget(first_work, part.generation)
    tallies, nodes, rest = miner.mine(part.start, part.floor, part.end, work, listing)
    return Mined(tallies, nodes, _cut(part, rest) if rest else [])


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
