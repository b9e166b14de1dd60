"""The functions of `mlxtend.frequent_patterns`, so that changing the import is enough.

They need pandas, and not mlxtend. Itemsets come by size and then by column, as from its `apriori`.
Each spells out mlxtend's own parameters, though all share one search.

With `null_values`, a missing cell takes its row out of the count for each itemset of that column
(Ragel and Cremilleux), so that a support is a share of the rows in which the itemset is known.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dots_mining import _asking, _kernels
from dots_mining._baskets import Baskets
from dots_mining._query import MAX_RESULTS, Target, make_query
from dots_mining._reading import frames
from dots_mining._reading.tables import Grid
from dots_mining._rule_finding import too_many_rules

__all__ = ["apriori", "association_rules", "fpgrowth", "fpmax", "hmine"]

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
    return _mine(df, min_support, use_colnames, max_len, "all", null_values)


def fpmax(
    df: Any,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> Any:
    """The frequent itemsets that have no frequent superset."""
    return _mine(df, min_support, use_colnames, max_len, "maximal", null_values)


def apriori(
    df: Any,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
    low_memory: bool = False,
    n_jobs: int = 1,
) -> Any:
    """Gives the same itemsets as `fpgrowth`."""
    return _mine(df, min_support, use_colnames, max_len, "all")


def hmine(
    df: Any,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> Any:
    """Gives the same itemsets as `apriori`."""
    return apriori(df, min_support, use_colnames, max_len)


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
    if null_values and (df_orig is None or num_itemsets == 1):
        raise TypeError(
            "null_values needs df_orig, the one-hot frame, and num_itemsets, its length"
        )
    if df_orig is not None:
        _cells(df_orig, null_values)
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
    found = _splits(supports, min_threshold if metric == "confidence" and not null_values else 0)
    shares = np.array([*supports.values()], np.float64)[found]
    unknowns = _unknown_rows([*supports], found, df_orig) if null_values else np.zeros((5, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        kept = _metric(metric, shares, unknowns, num_itemsets or 1) >= min_threshold
        figures = shares[:, kept], unknowns[:, kept] if null_values else unknowns
        columns = {name: _metric(name, *figures, num_itemsets or 1) for name in return_metrics}
    sides = np.fromiter(supports, object, len(supports))[found[:2, kept]]
    rules = pd.DataFrame({"antecedents": sides[0], "consequents": sides[1], **columns})
    return rules if len(rules) else pd.DataFrame(columns=rules.columns)


def _cells(df: Any, null_values: bool) -> Any:
    """The frame as a dense or a sparse matrix, once it is known to be one-hot."""
    is_sparse = hasattr(df, "sparse") and df.size
    if is_sparse and not isinstance(df.columns[0], str) and df.columns[0] != 0:
        raise ValueError("the columns of a sparse frame must be named by text, or count from 0")
    has_nulls = any(each != np.bool_ for each in df.dtypes) and df.isna().any(axis=None)
    if has_nulls and not null_values:
        raise ValueError(
            "the frame has missing cells; fill them, or give fpgrowth null_values=True"
        )
    if is_sparse and not has_nulls and not any(each.fill_value for each in df.dtypes):
        cells = (matrix := df.sparse.to_coo()).data
    else:
        cells = matrix = df.to_numpy(np.float64, na_value=np.nan) if has_nulls else df.to_numpy()
    if cells.dtype != np.bool_ and len(
        odd := cells[(cells != 0) & (cells != 1) & (cells == cells)]
    ):
        raise ValueError(f"a cell must be True, False, 0 or 1, not {odd[0]}")
    return matrix


def _mine(
    df: Any,
    min_support: float,
    use_colnames: bool,
    max_len: int | None,
    target: Target,
    null_values: bool = False,
) -> Any:
    if not 0 < min_support <= 1:
        raise ValueError(f"min_support must be above 0 and at most 1, not {min_support!r}")
    matrix, unknown = _cells(df, null_values), None
    if hasattr(matrix, "tocsr"):
        baskets = frames.read_sparse(matrix)
    elif matrix.dtype.kind == "f" and np.isnan(matrix).any():
        unknown = np.isnan(matrix)
        # As in mlxtend, the candidates are what would be frequent if the missing cells were True.
        known = np.maximum(1, len(df) - unknown.sum(axis=0))
        baskets = frames.read_flags(
            (matrix != 0) & ((matrix == 1).sum(axis=0) / known >= min_support)
        )
    else:
        baskets = frames.read_flags(matrix.astype(bool))
    share, count = (
        (min_support, None) if unknown is None else (None, math.ceil(min_support * len(df)))
    )
    query = make_query(share, count, target, 1, max_len or None, "auto")
    itemsets = _asking.itemsets_in(baskets, query, None, MAX_RESULTS)
    sets = itemsets._all_sets()
    sizes = np.diff(sets.offsets)
    order = [np.zeros(0, np.intp)]
    for size in np.unique(sizes).tolist():
        rows = np.flatnonzero(sizes == size)
        order.append(rows[np.lexsort(sets.take(rows).labels.reshape(-1, size).T[::-1])])
    sets, columns = sets.take(np.concatenate(order)), df.columns.tolist()
    shares = sets.counts / max(1, len(df))
    if unknown is not None:
        lists = sets.offsets.astype(np.int64), np.array(itemsets._names, np.uint32)[sets.labels]
        shares = _holding(lists, matrix == 1) / np.maximum(1, _holding(lists, ~unknown))
        sets, shares = (
            sets.take(np.flatnonzero(shares >= min_support)),
            shares[shares >= min_support],
        )
    names = [columns[each] for each in itemsets._names] if use_colnames else itemsets._names
    found = pd.Series(sets.frozensets(names), dtype=object)
    return pd.DataFrame({"support": shares, "itemsets": found})


def _holding(sets: tuple[Any, Any], flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each set of columns, the rows that have all their flags."""
    rows: Baskets = frames.read_flags(flags)
    columns = np.array(rows.items, np.uint32)[rows._codes]
    return _kernels.count_sets(*sets, rows._offsets, columns, flags.shape[1]).astype(np.int64)


def _unknown_rows(itemsets: list[frozenset[Any]], found: Any, frame: Any) -> NDArray[Any]:
    """For each rule, the rows that lack a cell of the left side, of the right, and of either. Then
    those that hold the left side and lack a cell of the right, and the reverse."""
    matrix = frame.to_numpy(np.float64, na_value=np.nan)
    width, is_named = matrix.shape[1], not all(isinstance(x, int | np.integer) for x in itemsets[0])
    columns = [[frame.columns.get_loc(x) if is_named else x for x in each] for each in itemsets]
    flags = np.hstack([~np.isnan(matrix), matrix == 1])

    def rows(known: Any, held: Any) -> NDArray[np.int64]:
        """How many know all the cells of one itemset, and hold all of another."""
        lists = [
            (columns[a] if a >= 0 else []) + [width + x for x in (columns[b] if b >= 0 else [])]
            for a, b in np.broadcast(known, held)
        ]
        members = np.fromiter(itertools.chain.from_iterable(lists), np.uint32)
        return _holding((np.cumsum([0, *map(len, lists)]), members), flags)

    left, right, _ = found
    lacking = [len(matrix) - rows(side, -1) for side in found]
    return np.array(
        [*lacking, *(rows(-1, a) - rows(b, a) for a, b in [(left, right), (right, left)])]
    )


def _splits(supports: dict[frozenset[Any], float], min_confidence: float) -> Any:
    """Three rows of places among the itemsets: each rule's two sides, and their union."""
    numbers: dict[Any, int] = {}
    grid = Grid([numbers.setdefault(x, len(numbers)) for x in each] for each in supports)
    shares = np.array([*supports.values()], np.float64)
    counts = np.ceil(shares / max(1.0, shares.max()) * _SCALE).clip(1).astype(np.uint32)
    arrays, slack = (grid.offsets, grid.all.codes.view(np.uint32)), 2 / int(counts.min())
    kernel = _kernels.Rules(*arrays, counts, _SCALE, 0, False)
    *rows, _ = kernel.find(*arrays, 0, MAX_RESULTS + 1, min_confidence - slack)
    if (found := np.stack(rows)).shape[1] > MAX_RESULTS:
        raise too_many_rules(MAX_RESULTS, "")
    if len(lacking := found[2, (found == _NO_ROW).any(axis=0)]):
        raise KeyError(
            f"the frame lacks a subset of {set([*supports][lacking[0]])}, as after fpmax or a "
            "filter; give all the itemsets, or support_only=True"
        )
    return found


def _metric(name: str, shares: Any, unknowns: Any, rows: int) -> Any:
    """From shares and not from counts, so that a threshold cuts just where it does in mlxtend."""
    left, right, both = shares
    no_left, no_right, no_both, only_left, only_right = unknowns
    forward = both * (rows - no_both) / (left * (rows - no_left) - only_left)
    excess = both - left * right
    match name:
        case "confidence":
            return forward
        case "lift":
            return forward / right
        case "representativity":
            return np.broadcast_to((rows - no_both) / rows, both.shape)
        case "leverage":
            return excess
        case "conviction":
            return np.where(forward < 1, (1 - right) / (1 - forward), np.inf)
        case "zhangs_metric":
            most = np.maximum(both * (1 - left), left * (right - both))
            return np.where(most == 0, 0, excess / most)
        case "jaccard":
            return both / (left + right - both)
        case "certainty":
            return np.where(right == 1, 0, (forward - right) / (1 - right))
        case "kulczynski":
            return (
                forward + both * (rows - no_both) / (right * (rows - no_right) - only_right)
            ) / 2
    return shares[_METRICS.index(name)]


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
