"""The first pass: each rank reads its share, and the items' counts are all-reduced."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from dots_mining import _kernels
from dots_mining._baskets import Baskets, check_size, name_order
from dots_mining._errors import InputError
from dots_mining._ranks.blocks import READ_WHOLE, Blocks, FileBlocks
from dots_mining._ranks.drills import Drill
from dots_mining._ranks.report import Report
from dots_mining._ranks.team import Team
from dots_mining._reading.names import twins


class Rows(NamedTuple):
    """A block's transactions, in the narrowest integers that hold them."""

    lengths: NDArray[Any]
    codes: NDArray[Any]

    @staticmethod
    def of(baskets: Baskets) -> "Rows":
        return Rows(narrow(np.diff(baskets._offsets)), narrow(baskets._codes))


class Census(NamedTuple):
    supports: Counter[Any]
    sizes: dict[int, int]  # Each block's transactions.
    digests: dict[int, bytes]


class Share(NamedTuple):
    rows: dict[int, Rows]
    names: dict[int, tuple[Any, ...]]  # What each block's codes stand for.


class Counted(NamedTuple):
    """The same on all ranks."""

    names: tuple[Any, ...]
    supports: NDArray[np.int64]
    sizes: dict[int, int]
    digests: dict[int, bytes]
    owners: dict[int, list[int]]  # Each survivor's blocks.


def count_items(team: Team, source: Blocks, drill: Drill, report: Report) -> tuple[Counted, Share]:
    count = source.block_count(team.size)
    share, own = Share({}, {}), Census(Counter(), {}, {})
    owners = deal(list(range(count)), list(range(team.size)))
    while True:
        unread = [block for block in sorted(owners[team.rank]) if block not in share.rows]
        drill.reached("read", 0)
        for block, baskets in zip(unread, source.read(unread, count), strict=True):
            supports = _kernels.supports(baskets._offsets, baskets._codes, len(baskets.items))
            own.supports.update(dict(zip(baskets.items, supports.tolist(), strict=True)))
            own.sizes[block], own.digests[block] = len(baskets), digest(baskets)
            share.rows[block], share.names[block] = Rows.of(baskets), baskets.items
            drill.reached("read", len(share.rows), len(owners[team.rank]))
        total = _all_reduce(team, list(owners), own)
        survivors = team.exchange(None)
        if len(survivors) == len(owners):
            break
        lost = {rank: owners.pop(rank) for rank in list(owners) if rank not in survivors}
        report.lost(lost, "reading", "the others read that share from the input")
        orphans = sorted(block for blocks in lost.values() for block in blocks)
        for rank, blocks in deal(orphans, list(survivors)).items():
            owners[rank] = sorted(owners[rank] + blocks)
    check_size(sum(total.sizes.values()), 0)
    names = tuple(sorted(total.supports, key=name_order))
    for old, new in twins(names, total.supports).items() if isinstance(source, FileBlocks) else ():
        raise InputError(f"{old!a} and {new!a} are one item, which ranks cannot join; {READ_WHOLE}")
    counts = np.array([total.supports[name] for name in names], np.int64)
    return Counted(names, counts, total.sizes, total.digests, owners), share


def _all_reduce(team: Team, ranks: list[int], own: Census) -> Census:
    """To the first rank and back. A loss makes the sum wrong, as the next exchange shows."""
    if team.rank != ranks[0]:
        team.send(ranks[0], own)
        return team.receive(ranks[0])  # type: ignore[no-any-return]
    total = Census(Counter(), {}, {})
    for rank in ranks:
        for into, more in zip(
            total, own if rank == team.rank else team.receive(rank) or (), strict=False
        ):
            into.update(more)  # type: ignore[attr-defined]
    for rank in ranks[1:]:
        team.send(rank, total)
    return total


def deal(blocks: list[int], ranks: list[int]) -> dict[int, list[int]]:
    """A run of blocks for each rank."""
    cuts = [len(blocks) * at // len(ranks) for at in range(len(ranks) + 1)]
    return {rank: blocks[cuts[at] : cuts[at + 1]] for at, rank in enumerate(ranks)}


def digest(baskets: Baskets) -> bytes:
    hashed = xxhash.xxh3_128(repr(baskets.items).encode(errors="backslashreplace"))
    hashed.update(baskets._offsets.data)
    hashed.update(baskets._codes.data)
    return hashed.digest()


def narrow(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))
