"""Arrays that are views of another array in the same value. Plain pickles would part them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dots._keys.reducing import traits_of


class ArrayView(NamedTuple):
    whole: Any
    offset: int
    # For another library than NumPy. It takes the whole, a shape, a type, the offset and strides.
    make: Callable[..., Any] | None = None


def find(arrays: Iterable[Any]) -> dict[int, ArrayView]:
    """Finds which of the arrays are views of another among them, by the view's id."""
    by_finder: dict[Any, list[Any]] = {}
    for array in arrays:
        hooks = traits_of(type(array)).hooks
        by_finder.setdefault((hooks and hooks.find_views) or _find_in_numpy, []).append(array)
    return {key: x for finder, group in by_finder.items() for key, x in finder(group).items()}


def _find_in_numpy(arrays: list[Any]) -> dict[int, ArrayView]:
    groups: dict[int, list[Any]] = {}
    for array in arrays:
        owner = array
        while type(owner.base) is type(array):
            owner = owner.base
        groups.setdefault(id(owner), [owner]).append(array)
    found: dict[int, ArrayView] = {}
    for owner, *group in groups.values():
        whole = next((x for x in group if x.nbytes == owner.nbytes and x.flags.forc), None)
        if len(group) > 1 and whole is not None and whole.flags.writeable:
            views = [x for x in group if x is not whole and x.size and not x.dtype.hasobject]
            found |= {id(x): ArrayView(whole, _address(x) - _address(whole)) for x in views}
    return found


def layout(arrays: list[Any]) -> list[tuple[Any, ...]]:
    """Describes, for a key, which of these arrays is what part of which."""
    if len(arrays) < 2 or not (views := find(arrays)):
        return []
    numbers = {id(each): number for number, each in enumerate(arrays)}
    return [
        (number, numbers[id(view.whole)], view.offset, each.strides)
        for number, each in enumerate(arrays)
        if (view := views.get(id(each)))
    ]


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])
