"""Matplotlib's rcParams and one-letter colours, and the bookkeeping within its figures."""

from typing import Any

import matplotlib
from matplotlib.colors import BASE_COLORS, get_named_colors_mapping

from dots._keys.registry import carries, register
from dots._keys.settings import register_table

_USUAL = {
    name: value
    for name, value in dict.items(matplotlib.rcParamsOrig)
    if not name.startswith(("backend", "interactive"))
}


def _put_colours(changes: dict[str, Any]) -> None:
    for letter, colour in changes.items():  # Unlike `update`, this clears the cache.
        get_named_colors_mapping()[letter] = colour


def _groups_in_order(_grouper: Any, state: Any) -> object:
    """Axes that share a scale are in sets, whose order follows their addresses."""
    if not (order := state.get("_ordering")):
        return state
    return state | {"_mapping": {x: sorted(y, key=order.get) for x, y in state["_mapping"].items()}}


# A transform knows by their addresses which others to invalidate. Each pickling takes an id.
register("matplotlib.TransformNode", state=lambda _, state: state | {"_parents": {}})
register("matplotlib.CallbackRegistry", state=lambda _, state: state | {"_cid_gen": 0})
register("matplotlib.Grouper", state=_groups_in_order)
register_table(
    "Matplotlib's one-letter colours",
    lambda: {letter: get_named_colors_mapping()[letter] for letter in BASE_COLORS},
    _put_colours,
    "matplotlib",
    BASE_COLORS,
)
register_table(
    "Matplotlib's rcParams",
    lambda: {name: value for name, value in dict.items(matplotlib.rcParams) if name in _USUAL},
    matplotlib.rcParams.update,
    "matplotlib",
    _USUAL,
)
carries("matplotlib", r"(?!(pyplot\.)?colormaps\.|.*addfont|.*\.register_\w+).*")
carries("seaborn")
