"""Seeded baskets after the Quest model, from Agrawal and Srikant's paper on association rules.

Baskets are filled from a pool of patterns. Each pattern takes some items from the one before it,
has its own popularity, and loses some of its items each time that it is used.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow
from dots_mining._ragged import running

_BLOCK_ITEMS = 10**6
_INHERITED_SHARE = 0.5
_LOSS_MEAN, _LOSS_DEVIATION, _MOST_LOSS = 0.5, 0.1, 0.9


def generate(
    transactions: int, items: int, length: float, patterns: int, pattern_length: float, seed: int
) -> Iterator[pa.RecordBatch]:
    """Batches of one list column. A longer file begins with the shorter one of the same seed."""
    random = np.random.default_rng(seed)
    pool = _patterns(random, items, patterns, pattern_length)
    sizes = np.array([len(each) for each in pool])
    firsts, members = running(sizes), np.concatenate(pool)
    popularity = random.dirichlet(np.ones(patterns))
    # On average a use drops loss / (1 - loss) items, as in Quest, but never them all.
    loss = np.clip(random.normal(_LOSS_MEAN, _LOSS_DEVIATION, patterns), 0, _MOST_LOSS)
    dropped = np.minimum(loss / (1 - loss) / sizes, _MOST_LOSS)
    per_use = float((popularity * sizes * (1 - dropped)).sum())
    dictionary = _arrow.numbers(np.arange(items))
    while transactions:
        wanted = 1 + random.poisson(length - 1, int(_BLOCK_ITEMS / length) + 1)
        uses = random.choice(patterns, int(1.1 * wanted.sum() / per_use) + 10, p=popularity)
        starts = running(sizes[uses])
        stream = members[np.arange(starts[-1]) + np.repeat(firsts[uses] - starts[:-1], sizes[uses])]
        kept = random.random(len(stream)) >= np.repeat(dropped[uses], sizes[uses])
        ends = running(kept)[starts]
        # A basket ends with a pattern, so none is cut in two.
        offsets = np.unique(ends[np.searchsorted(ends, running(wanted)).clip(max=len(uses))])
        offsets = offsets[: transactions + 1]
        keys = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) * items
        keys += stream[kept][: len(keys)]
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        offsets = running(np.bincount(keys // items)).astype(np.int32)
        baskets = _arrow.lists(offsets, (keys % items).astype(np.int32), dictionary)
        transactions -= len(baskets)
        yield pa.RecordBatch.from_arrays([baskets], ["items"])


def _patterns(
    random: np.random.Generator, items: int, count: int, length: float
) -> list[NDArray[np.int64]]:
    shares = np.cumsum(random.dirichlet(np.ones(items)))
    pool = [np.zeros(0, np.int64)]
    for size in 1 + random.poisson(length - 1, count):
        inherited = random.permutation(pool[-1])[
            : round(size * min(1, random.exponential(_INHERITED_SHARE)))
        ]
        new = np.searchsorted(shares, random.random(size - len(inherited))).clip(max=items - 1)
        pool.append(np.union1d(inherited, new))
    return pool[1:]
