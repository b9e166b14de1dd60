"""Exact frequent itemsets and association rules, on a DOTS cluster.

itemsets = dots_mining.mine("orders.csv", min_support=0.01)
print(itemsets.rules(min_confidence=0.5, top=10).to_pandas())
"""

from dots_mining import _built  # noqa: F401
from dots_mining._asking import Threshold
from dots_mining._baskets import Baskets
from dots_mining._errors import InputError, InputWarning, TooLarge
from dots_mining._itemsets import Itemset, Itemsets
from dots_mining._mine import count, mine, rules, sweep
from dots_mining._read import read
from dots_mining._recommendations import Recommendation, Recommendations
from dots_mining._rules import Rule, Rules
from dots_mining._summary import Summary

__all__ = [
    "Baskets",
    "InputError",
    "InputWarning",
    "Itemset",
    "Itemsets",
    "Recommendation",
    "Recommendations",
    "Rule",
    "Rules",
    "Summary",
    "Threshold",
    "TooLarge",
    "count",
    "mine",
    "read",
    "rules",
    "sweep",
]
