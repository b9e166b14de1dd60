"""SciPy's trees and splines, whose pickles hold stray bytes, its error handling and its workers."""

import sys
from typing import Any

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting, register_table
from dots._libraries import when_imported
from dots._libraries.numpy import only_raising


def _kd_tree(tree: Any) -> object:
    """A tree's nodes hold pointers, but follow from the points, their order and the splits."""
    splits, stack = [], [tree.tree]
    while stack:
        node = stack.pop()
        node = getattr(node, "_node", node)
        if node.split_dim != -1:
            splits.append((node.split_dim, node.split))
            stack += node.lesser, node.greater
    return tree.data, tree.indices, tree.leafsize, tree.boxsize, splits


def _spline(spline: Any) -> object:
    """A spline's work arrays are partly uninitialised, but follow from the points and knots."""
    knots, coefficients, degree = spline._eval_args
    used = coefficients[: len(knots) - degree - 1]
    return spline.ext, getattr(spline, "_data", ())[:7], knots, used, degree


register("scipy.cKDTree", key=_kd_tree)
register("scipy.UnivariateSpline", key=_spline)


@when_imported("scipy.special")
def _special(special: Any) -> None:
    register_table(
        "SciPy's error handling",
        special.geterr,
        lambda changes: special.seterr(**changes),
        "scipy.special",
        {name: "raise" if name == "memory" else "ignore" for name in special.geterr()},
        per_os_thread=True,
        keyed=only_raising,
    )


@when_imported("scipy.fft")
def _fft(fft: Any) -> None:
    def put(count: int | None) -> None:
        sys.modules[fft.get_workers.__module__]._config.default_workers = count or 1

    register_setting(
        "SciPy's workers for transforms",
        lambda: (now := fft.get_workers()) != 1 and now,
        put,
        "scipy.fft",
        per_os_thread=True,
        keyed=lambda _: None,
    )


carries("scipy", r"special\.(seterr|errstate)|fft\.set_workers")
