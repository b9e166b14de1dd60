"""The two ways to rules: splitting listed itemsets, and searching the baskets for a chosen few."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining import _kernels
from dots_mining._errors import TooLarge
from dots_mining._measures import MEASURES, RuleQuery
from dots_mining._query import UNLIMITED, Query, codes_of
from dots_mining._reading.cells import running
from dots_mining._rules import Found, Rules
from dots_mining._sets import Sets
from dots_mining._summary import Summary
from dots_mining._task import Prepared, Task

_BATCH_RULES = 2**18
_SPARSE_TABLE, _DENSE_TABLE = (2**18, 2**25), (2**23, 2**35)
_SAMPLE_STEP, _LEAST_SAMPLE = 64, 1000
_TESTED_SIZE = 1000  # A larger rule has the level of this size, which none can meet.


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


def split_itemsets(
    own: Sets,
    table: Sets,
    names: Sequence[Any],
    items: Sequence[Any],
    summary: Summary,
    asked: RuleQuery,
    limit: int,
) -> Rules:
    """`table` has all the subsets of `own`. `names` are the labels', and `items` the data's."""
    counts, every, top = table.counts.view(np.uint32), summary.transactions, asked.top
    offsets, labels = table.for_kernels()
    thresholds = asked.min_confidence, asked.min_lift
    kernel = _kernels.Rules(offsets, labels, counts, every, *thresholds, asked.drop_redundant)
    sizes = np.diff(table.offsets)
    lefts = _rows_within(table, _allowed(asked.antecedents, names, items))
    rights = _rows_within(table, _allowed(asked.consequents, names, items))
    rights &= sizes <= asked.max_consequents
    levels = np.array(asked.log_levels(summary.items, int(sizes.max(initial=0))))
    sides_are_free = lefts.all() and rights.all()

    def wanted(found: Found) -> Found:
        if not sides_are_free:
            found = found[:, lefts[found[0]] & rights[found[1]]]
        if len(levels):
            found = found[
                :, _kernels.is_significant(levels[sizes[found[2]]], every, *counts[found])
            ]
        return found

    if own is table and not top and len(own.counts) >= _SAMPLE_STEP * _LEAST_SAMPLE:
        sample = own.take(np.arange(_SAMPLE_STEP // 2, len(own.counts), _SAMPLE_STEP))
        enough = 2 * limit // _SAMPLE_STEP + _LEAST_SAMPLE * 100
        if (
            wanted(np.stack(kernel.find(*sample.for_kernels(), 0, 2 * enough)[:3])).shape[1]
            > enough
        ):
            raise too_many_rules(limit, ", as a sample of the itemsets shows")

    rules = Rules(np.zeros((3, 0), np.uint32), table, names, every, asked)
    arrays, row, batches, total = own.for_kernels(), 0, [rules._found], 0
    while row < len(own.counts):
        *found, row = kernel.find(*arrays, row, max(_BATCH_RULES, min(top or 0, limit)))
        batches.append(wanted(np.stack(found)))
        total = min(total + batches[-1].shape[1], top or limit + 1)
        if top:
            batches = [rules._with(np.hstack(batches))._top(top)._found]
            if total == top and asked.by in ("lift", "confidence"):  # Skip what cannot beat them.
                worst = rules._measures(batches[0][:, -1:], [asked.by])[1][0]
                rarest = int(counts.min()) / every if asked.by == "lift" else 1
                kernel.raise_confidence(worst * rarest * (1 - 1e-9))
        if total > limit:
            raise too_many_rules(limit, f", in the first {row:,} of {len(own.counts):,} itemsets")
    return rules._with(np.hstack(batches))


def search_rules(whole: Prepared, query: Query, asked: RuleQuery, limit: int) -> Rules:
    """`whole` is for the query without its required items."""
    task, ranking, items = whole
    labels, names = ranking.labels(items)
    ranked = [items[code] for code in ranking.items.tolist()]
    required = np.flatnonzero(np.isin(ranking.items, wanted := codes_of(query.require, items)))
    largest = min(query.max_size, int(np.diff(task.offsets).max(initial=0)) + task.universal)
    offsets, ranks, counts = _kernels.search_rules(
        *_with_universal_items(whole),
        transactions=task.transactions,
        least=task.least if len(required) == len(wanted) else UNLIMITED,
        min_confidence=asked.min_confidence,
        min_lift=asked.min_lift,
        by=MEASURES.index(asked.by),
        top=min(asked.top or 0, limit + 1),
        limit=limit,
        min_size=query.min_size,
        max_size=largest if largest >= len(required) else 0,
        max_right=asked.max_consequents,
        drop_redundant=asked.drop_redundant,
        log_levels=asked.log_levels(len(items), min(largest, _TESTED_SIZE)),
        required=required.tolist(),
        may_be_left=_allowed(asked.antecedents, ranked, items).tolist(),
        may_be_right=_allowed(asked.consequents, ranked, items).tolist(),
    )
    if len(counts) > 3 * limit:
        raise too_many_rules(limit, "")
    own = labels[ranks].astype(np.int32)
    owners = np.repeat(np.arange(len(counts)), np.diff(offsets))
    table = Sets(offsets, own[np.lexsort((own, owners))], counts.view(np.int32))
    found = np.arange(len(counts), dtype=np.uint32).reshape(-1, 3).T
    return Rules(found, table, names, task.transactions, asked)


def _with_universal_items(whole: Prepared) -> tuple[Any, Any, Any, Any]:
    """A task's rows leave out the items that are in every basket."""
    task = whole.task
    if not task.universal:
        return task.rows
    rest, ranks = task.transactions - int(task.weights.sum()), np.arange(task.universal)
    weights = np.append(task.weights, [rest] * bool(rest)).astype(np.uint32)
    offsets = np.append(task.offsets, [task.offsets[-1]] * bool(rest)).astype(np.int64)
    added = np.tile(len(task.supports) + ranks, len(weights))
    items = np.insert(task.items, np.repeat(offsets[1:], len(ranks)), added)
    supports = np.append(task.supports, [task.transactions] * len(ranks)).astype(np.uint32)
    return offsets + len(ranks) * np.arange(len(offsets)), items, weights, supports


def _allowed(given: Sequence[Any], names: Sequence[Any], items: Sequence[Any]) -> NDArray[np.bool_]:
    chosen = {items[code] for code in codes_of(given, items)}
    return np.array([not given or name in chosen for name in names], np.bool_)


def _rows_within(table: Sets, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    if allowed.all():
        return np.ones(len(table.counts), np.bool_)
    return np.logical_not(np.diff(running(~allowed[table.labels])[table.offsets]))  # type: ignore[no-any-return]
