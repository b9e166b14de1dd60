"""Matplotlib's rcParams."""

import matplotlib

from dots._keys.registry import carries
from dots._keys.settings import register_table

_USUAL = {
    name: value
    for name, value in dict.items(matplotlib.rcParamsOrig)
    if not name.startswith(("backend", "interactive"))
}

register_table(
    "Matplotlib's rcParams",
    lambda: {name: value for name, value in dict.items(matplotlib.rcParams) if name in _USUAL},
    matplotlib.rcParams.update,
    "matplotlib",
    _USUAL,
)
carries("matplotlib", r"(?!(pyplot\.)?colormaps\.|.*addfont|.*\.register_\w+).*")
carries("seaborn", r"(?!set_color_codes).*")
