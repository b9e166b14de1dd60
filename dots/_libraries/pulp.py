"""PuLP's variables, which keep their address as their hash.

Another process may have another variable at that address, and PuLP would take the two for one. So
a copy gets a hash of its own, and none counts in a key.
"""

from typing import Any

from dots._keys.registry import register


def _reduce(element: Any) -> Any:
    return _element, (type(element),), {x: each for x, each in vars(element).items() if x != "hash"}


def _element(kind: Any) -> Any:
    """Stored pickles call this by name."""
    element = kind.__new__(kind)
    element.hash = id(element)
    return element


register("pulp.LpElement", reduce=_reduce)
