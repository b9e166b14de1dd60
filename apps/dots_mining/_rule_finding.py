"""Rules from listed itemsets, each of which is split in every way."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining import _kernels, _ragged
from dots_mining._errors import TooLarge
from dots_mining._measures import RuleQuery
from dots_mining._query import codes_of
from dots_mining._ragged import Offsets, Words
from dots_mining._rules import Found, Rules, best_of
from dots_mining._running import Arguments, Progress, run_parts
from dots_mining._sets import Sets
from dots_mining._summary import Summary
from dots_mining._task import Task

_BATCH_RULES = 2**18
_PART_SPLITS = 2**21
_SPARSE_TABLE, _DENSE_TABLE = (2**18, 2**25), (2**23, 2**35)
_SAMPLE_STEP, _LEAST_SAMPLE = 64, 1000


def table_limits(task: Task) -> tuple[int, int]:
    """The most itemsets, and splits of them, for which a table is the better way to a few rules.

    On dense rows the search is slow, and its bounds skip little.
    """
    is_dense = 3 * len(task.items) > len(task.weights) * len(task.supports)
    return _DENSE_TABLE if is_dense else _SPARSE_TABLE


def suits_a_table(summary: Summary, task: Task) -> bool:
    itemsets, splits = table_limits(task)
    return (
        summary.itemsets <= itemsets
        and sum(n << min(size, 64) for size, n in summary.by_size.items()) <= splits
    )


def too_many_rules(limit: int, where: str) -> TooLarge:
    return TooLarge(
        f"there are more than {limit:,} rules{where}; raise a threshold, or give --top, --max-size "
        "or a higher --max-results"
    )


class _Splitting(NamedTuple):
    own: tuple[Offsets, Words]  # The itemsets to split.
    table: tuple[Offsets, Words]  # All their subsets.
    counts: Words  # Of those, as are the next two.
    may_be_left: NDArray[np.bool_]
    may_be_right: NDArray[np.bool_]
    log_levels: NDArray[np.float64]
    transactions: int
    asked: RuleQuery
    limit: int
    device: str = "cpu"

    def worker(self, cores: int) -> Callable[[int, int, float], Found]:
        asked = self.asked
        kernel = _kernels.Rules(
            *self.table, self.counts, self.transactions, asked.min_lift, asked.drop_redundant
        )
        return functools.partial(self._split, kernel)

    def _split(self, kernel: _kernels.Rules, row: int, end: int, confidence: float) -> Found:
        """The wanted rules of these itemsets. It stops when they are too many."""
        (offsets, labels), top = self.own, self.asked.top
        batches, total = [np.zeros((3, 0), np.uint32)], 0
        while row < end and total <= self.limit:
            *rows, row = kernel.find(offsets[: end + 1], labels, row, _BATCH_RULES, confidence)
            found = np.stack(rows)
            if not (wanted := self.may_be_left[found[0]] & self.may_be_right[found[1]]).all():
                found = found[:, wanted]
            if len(self.log_levels):
                levels = self.log_levels[self.table[0][found[2] + 1] - self.table[0][found[2]]]
                counts = self.counts[found]
                found = found[:, _kernels.is_significant(levels, self.transactions, *counts)]
            batches.append(found)
            if top:
                found = np.hstack(batches)
                batches = [best_of(found, self.counts, self.transactions, self.asked.by, top)]
            total = sum(each.shape[1] for each in batches)
        return np.hstack(batches)


def split_itemsets(
    own: Sets,
    table: Sets,
    names: Sequence[Any],
    items: Sequence[Any],
    summary: Summary,
    asked: RuleQuery,
    limit: int,
    progress: Progress | None,
) -> Rules:
    """`table` has all the subsets of `own`. `names` are the labels', and `items` the data's."""
    sizes, top, arrays = np.diff(table.offsets), asked.top, table.for_kernels()
    work = _Splitting(
        arrays if own is table else own.for_kernels(),
        arrays,
        table.counts.view(np.uint32),
        _rows_within(table, allowed(asked.antecedents, names, items)),
        _rows_within(table, allowed(asked.consequents, names, items))
        & (sizes <= asked.max_consequents),
        np.array(asked.log_levels(summary.items, int(sizes.max(initial=0)))),
        summary.transactions,
        asked._replace(antecedents=(), consequents=()),
        limit,
    )
    if own is table and not top and len(own.counts) >= _SAMPLE_STEP * _LEAST_SAMPLE:
        _check_a_sample(work, own)
    rules = Rules(np.zeros((3, 0), np.uint32), table, names, summary.transactions, asked)
    splits = np.cumsum(2 ** np.minimum(np.diff(own.offsets), 21), dtype=np.int64) // _PART_SPLITS
    ends = [*(np.flatnonzero(np.diff(splits)) + 1).tolist(), len(own.counts)]
    ranges, confidence = zip([0, *ends], ends, strict=False), asked.min_confidence
    batches, total = [rules._found], 0

    def take() -> Arguments | None:
        return (*rows, confidence) if (rows := next(ranges, None)) else None

    with contextlib.closing(run_parts(work, take, in_turn=True)) as results:
        for (_, row, _), found in results:
            batches.append(found)
            total = min(total + found.shape[1], top or limit + 1)
            if total > limit:
                raise too_many_rules(limit, f", in the first {row:,} of {ends[-1]:,} itemsets")
            if top:
                batches = [rules._with(np.hstack(batches))._top(top)._found]
            if total == top and asked.by in ("lift", "confidence"):  # Skip what cannot beat them.
                worst = rules._measures(batches[0][:, -1:], [asked.by])[1][0]
                rarest = int(work.counts.min()) / summary.transactions if asked.by == "lift" else 1
                confidence = max(confidence, float(worst * rarest * (1 - 1e-9)))
            if progress:
                progress(row / max(1, ends[-1]))
    return rules._with(np.hstack(batches))


def _check_a_sample(work: _Splitting, own: Sets) -> None:
    """Refuses at once if there are clearly too many rules."""
    enough = 2 * work.limit // _SAMPLE_STEP + _LEAST_SAMPLE * 100
    sample = own.take(np.arange(_SAMPLE_STEP // 2, len(own.counts), _SAMPLE_STEP))
    if np.sum(2.0 ** np.minimum(np.diff(sample.offsets), 64)) > enough:
        split = work._replace(own=sample.for_kernels(), limit=enough).worker(1)
        if split(0, len(sample.counts), work.asked.min_confidence).shape[1] > enough:
            raise too_many_rules(work.limit, ", as a sample of the itemsets shows")


def allowed(given: Sequence[Any], names: Sequence[Any], items: Sequence[Any]) -> NDArray[np.bool_]:
    chosen = {items[code] for code in codes_of(given, items)}
    return np.array([not given or name in chosen for name in names], np.bool_)


def _rows_within(table: Sets, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    if allowed.all():
        return np.ones(len(table.counts), np.bool_)
    return np.logical_not(_ragged.sums(table.offsets, ~allowed[table.labels]))
