"""lmfit's parameters, whose pickles list their symbols in the order of a set."""

from typing import Any

from dots._keys.registry import register


def _sorted(_parameters: Any, state: Any) -> object:
    return state | {"unique_symbols": dict(sorted(state["unique_symbols"].items()))}


register("lmfit.Parameters", state=_sorted)
