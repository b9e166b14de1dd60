"""The functions of `mlxtend.frequent_patterns`, so that changing the import is enough.

They need pandas, and not mlxtend. Itemsets come by size and then by column, as from its `apriori`.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dots_mining import _asking, _kernels
from dots_mining._measures import measure
from dots_mining._query import MAX_RESULTS, Target, make_query
from dots_mining._reading import frames
from dots_mining._reading.cells import Options, encode
from dots_mining._rule_finding import too_many_rules

__all__ = ["apriori", "association_rules", "fpgrowth", "fpmax"]

_METRICS = (
    *("antecedent support", "consequent support", "support", "confidence", "lift"),
    *("representativity", "leverage", "conviction", "zhangs_metric", "jaccard", "certainty"),
    "kulczynski",
)
_SCALE = 2**31  # The kernel takes counts, so it only proposes rules. Their shares decide.
_NO_ROW = 2**32 - 1


def fpgrowth(
    df: Any,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> Any:
    """The frequent itemsets of a one-hot data frame, in the columns `support` and `itemsets`."""
    return _mine(df, min_support, use_colnames, max_len, "all")


def apriori(
    df: Any,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
    low_memory: bool = False,
    n_jobs: int = 1,
) -> Any:
    """The same as `fpgrowth`."""
    return _mine(df, min_support, use_colnames, max_len, "all")


def fpmax(
    df: Any,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> Any:
    """Only those that have no frequent superset."""
    return _mine(df, min_support, use_colnames, max_len, "maximal")


def association_rules(
    df: Any,
    num_itemsets: int | None = 1,
    df_orig: Any = None,
    null_values: bool = False,
    metric: str = "confidence",
    min_threshold: float = 0.8,
    support_only: bool = False,
    return_metrics: Sequence[str] = _METRICS,
) -> Any:
    """The rules of a frame of itemsets whose `metric` is at least `min_threshold`."""
    if null_values:
        if df_orig is None:
            raise TypeError("null_values needs df_orig, the one-hot frame")
        _check_no_nulls(df_orig)
    if not len(df):
        raise ValueError("the frame of itemsets is empty; lower min_support")
    if not {"support", "itemsets"} <= set(df.columns):
        raise ValueError("the frame needs the columns 'support' and 'itemsets'")
    metric = "support" if support_only else metric
    if unknown := {metric, *return_metrics} - set(_METRICS):
        raise ValueError(f"a metric is one of {', '.join(_METRICS)}, not {unknown.pop()!r}")
    supports = dict(zip(map(frozenset, df["itemsets"]), df["support"].tolist(), strict=True))
    if support_only:
        return _by_support_alone(supports, min_threshold, return_metrics)
    found = _splits(supports, min_threshold if metric == "confidence" else 0)
    shares = np.array([*supports.values()], np.float64)[found]
    kept = _metric(metric, shares) >= min_threshold
    sides = np.fromiter(supports, object, len(supports))[found[:2, kept]]
    columns = {name: _metric(name, shares[:, kept]) for name in return_metrics}
    return pd.DataFrame({"antecedents": sides[0], "consequents": sides[1], **columns})


def _mine(
    df: Any, min_support: float, use_colnames: bool, max_len: int | None, target: Target
) -> Any:
    if not min_support > 0:
        raise ValueError(f"min_support must be above 0, not {min_support!r}")
    _check_no_nulls(df)
    is_sparse = hasattr(df, "sparse") and df.size and not any(x.fill_value for x in df.dtypes)
    matrix = df.sparse.to_coo() if is_sparse else df.to_numpy()
    cells = matrix.data if is_sparse else matrix
    if cells.dtype != np.bool_ and len(odd := cells[(cells != 0) & (cells != 1)]):
        raise ValueError(f"a cell must be True, False, 0 or 1, not {odd[0]!r}")
    baskets = (
        frames.read_sparse(matrix)
        if is_sparse
        else frames.read_dense(matrix.astype(bool), Options())
    )
    share, count = (min_support, None) if min_support <= 1 else (None, len(df) + 1)
    query = make_query(share, count, target, 1, max_len or None, "auto")
    itemsets = _asking.itemsets_in(baskets, query, None, MAX_RESULTS)
    sets = itemsets._all_sets()
    sizes = np.diff(sets.offsets)
    order = [np.zeros(0, np.intp)]
    for size in np.unique(sizes).tolist():
        rows = np.flatnonzero(sizes == size)
        order.append(rows[np.lexsort(sets.take(rows).labels.reshape(-1, size).T[::-1])])
    sets, columns = sets.take(np.concatenate(order)), df.columns.tolist()
    names = [columns[each] for each in itemsets._names] if use_colnames else itemsets._names
    found = pd.Series(sets.frozensets(names), dtype=object)
    return pd.DataFrame({"support": sets.counts / max(1, len(df)), "itemsets": found})


def _check_no_nulls(df: Any) -> None:
    if any(each != np.bool_ for each in df.dtypes) and df.isna().any(axis=None):
        raise ValueError(
            "the frame has missing cells, for which DOTS has no estimate of support; fill them "
            "with False, or drop those rows"
        )


def _splits(supports: dict[frozenset[Any], float], min_confidence: float) -> Any:
    """Three rows of places among the itemsets: each rule's two sides, and their union."""
    numbers: dict[Any, int] = {}
    grid = encode([numbers.setdefault(x, len(numbers)) for x in each] for each in supports)
    shares = np.array([*supports.values()], np.float64)
    counts = np.ceil(shares / max(1.0, shares.max()) * _SCALE).clip(1).astype(np.uint32)
    arrays, slack = (grid.offsets, grid.codes.view(np.uint32)), 2 / int(counts.min())
    kernel = _kernels.Rules(*arrays, counts, _SCALE, min_confidence - slack, 0, False)
    *rows, _ = kernel.find(*arrays, 0, MAX_RESULTS + 1)
    if (found := np.stack(rows)).shape[1] > MAX_RESULTS:
        raise too_many_rules(MAX_RESULTS, "")
    if len(lacking := found[2, (found == _NO_ROW).any(axis=0)]):
        raise KeyError(
            f"the frame lacks a subset of {set([*supports][lacking[0]])}, as after fpmax or a "
            "filter; give all the itemsets, or support_only=True"
        )
    return found


def _metric(name: str, shares: Any) -> Any:
    left, right, both = shares
    if name == "lift":  # In this order of divisions, a threshold cuts where it does in mlxtend.
        return both / left / right
    return measure(name.replace(" ", "_"), 1, left, right, both)


def _by_support_alone(
    supports: dict[frozenset[Any], float], least: float, metrics: Sequence[str]
) -> Any:
    rules = [
        (frozenset(left), itemset.difference(left), support)
        for itemset, support in supports.items()
        if support >= least
        for size in range(len(itemset) - 1, 0, -1)
        for left in itertools.combinations(itemset, size)
    ]
    frame = pd.DataFrame(rules, columns=["antecedents", "consequents", "support"])
    return frame.reindex(columns=["antecedents", "consequents", *metrics])
