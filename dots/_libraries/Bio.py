"""Biopython's substitution matrices, whose pickles leave out attributes such as the header."""

from typing import Any

from dots._keys.registry import register
from dots._libraries import when_imported


def _reduce(matrix: Any) -> Any:
    public = {name: each for name, each in vars(matrix).items() if not name.startswith("_")}
    return (_matrix, (*matrix.__reduce__(), public)) if public else NotImplemented


def _matrix(make: Any, arguments: tuple[Any, ...], state: Any, public: dict[str, Any]) -> Any:
    """Stored pickles call this by name."""
    (matrix := make(*arguments)).__setstate__(state)
    vars(matrix).update(public)
    return matrix


@when_imported("Bio.Align.substitution_matrices")
def _matrices(module: Any) -> None:
    register(module.Array, reduce=_reduce)
