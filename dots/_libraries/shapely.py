"""Shapely's geometries, whose pickles leave out the grid that later operations round to."""

from typing import Any

import shapely

from dots._keys.registry import register


def _reduce(geometry: Any) -> Any:
    if not (grid := float(shapely.get_precision(geometry))):
        return NotImplemented
    return _on_grid, (*geometry.__reduce__(), grid)


def _on_grid(make: Any, arguments: tuple[Any, ...], grid: float) -> Any:
    """Stored pickles call this by name."""
    return shapely.set_precision(make(*arguments), grid, mode="pointwise")


if shapely.geos_version >= (3, 10):
    register(shapely.Geometry, reduce=_reduce)
