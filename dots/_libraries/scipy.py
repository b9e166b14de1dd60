"""SciPy's trees and splines, whose pickles hold stray bytes, and its error handling."""

from typing import Any

from dots._keys.registry import carries, register
from dots._keys.settings import register_table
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


carries("scipy", r"special\.(seterr|errstate)|fft\.set_workers")
