"""What may be asked of rules, checked once. kernels/measures.hpp computes the measures."""

import math
import numbers
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from dots_mining import _kernels
from dots_mining._query import UNLIMITED, check_choice, several, share, whole

Measure = Literal[
    "support",
    "confidence",
    "lift",
    "leverage",
    "conviction",
    "zhangs_metric",
    "jaccard",
    "certainty",
    "kulczynski",
]
MEASURES: tuple[str, ...] = get_args(Measure)
USUAL = MEASURES[:5]
MORE = ("antecedent_support", "consequent_support", "representativity", *MEASURES[5:])


class RuleQuery(NamedTuple):
    min_confidence: float
    min_lift: float
    top: int | None
    by: Measure
    antecedents: tuple[Any, ...]
    consequents: tuple[Any, ...]
    max_consequents: int
    drop_redundant: bool
    significance: float | None
    more_measures: tuple[str, ...]

    def is_narrow(self) -> bool:
        """Whether it wants few of the rules that the itemsets give."""
        return bool(self.top or self.antecedents or self.consequents)

    def keeps_certain_rules(self) -> bool:
        filters = self.drop_redundant or self.significance or self.max_consequents < UNLIMITED
        return not (self.is_narrow() or filters or self.min_lift > 1)

    def log_levels(self, items: int, largest: int) -> list[float]:
        """For each size of rule, the log of the highest p-value that passes. Empty for no test.

        Pairs share half of the significance, triples a quarter, and so on, each among all the rules
        that the items allow (Bonferroni's correction, in layers). So no other option affects it.
        """
        if self.significance is None:
            return []
        rules = (math.comb(items, size) * (2**size - 2) for size in range(2, max(2, largest) + 1))
        levels = [
            math.log(self.significance) - math.log(max(1, x) << n) for n, x in enumerate(rules, 1)
        ]
        # Where sizes near the number of items, a larger rule must not pass more easily.
        return np.minimum.accumulate([levels[0]] * 2 + levels).tolist()  # type: ignore[no-any-return]


def make_rule_query(
    min_confidence: float | str,
    min_lift: float,
    top: int | None,
    by: Measure,
    antecedents: Any,
    consequents: Any,
    max_consequents: int | None,
    drop_redundant: bool,
    significance: float | str | None,
    measures: Any,
) -> RuleQuery:
    if isinstance(min_lift, bool) or not (
        isinstance(min_lift, numbers.Real) and float(min_lift) >= 0
    ):
        raise ValueError(f"min_lift must be a number, 0 or more, not {min_lift!r}")
    check_choice("by", by, Measure)
    wanted = {by, *several(measures)}
    if unknown := wanted - {"all", *USUAL, *MORE}:
        raise ValueError(
            f"a measure is all, or one of {', '.join(USUAL + MORE)}, not {unknown.pop()!r}"
        )
    return RuleQuery(
        share("min_confidence", min_confidence, zero=True),
        float(min_lift),
        None if top is None else min(whole("top", top), UNLIMITED),
        by,
        several(antecedents),
        several(consequents),
        UNLIMITED
        if max_consequents is None
        else min(whole("max_consequents", max_consequents), UNLIMITED),
        bool(drop_redundant),
        None if significance is None else share("significance", significance),
        tuple(each for each in MORE if {each, "all"} & wanted),
    )


def measure(name: str, every: float, left: Any, right: Any, both: Any) -> NDArray[np.float64]:
    """From the baskets in all, with each side, and with both."""
    if name in MEASURES:
        return _kernels.measure(MEASURES.index(name), every, left, right, both)
    counts = {"antecedent_support": left, "consequent_support": right}
    return np.asarray(counts[name] / every) if name in counts else np.ones(len(both))
