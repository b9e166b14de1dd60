"""Helps to read settings whose values are nested, slow to read, or not comparable."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from dots._keys.settings import register_setting

Options = dict[tuple[str, ...], Any]  # By their paths.


class Held:
    """Holds objects as part of a setting's value, and is equal only if it holds the very same."""

    def __init__(self, *things: Any) -> None:
        self.things = things

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Held) or len(self.things) != len(other.things):
            return False
        return all(map(operator.is_, self.things, other.things))

    def __repr__(self) -> str:
        return f"Held({', '.join(type(each).__name__ for each in self.things)})"


@functools.cache
def call_counter(*setters: tuple[object, str]) -> Callable[[], int]:
    """Returns a probe that changes with each call of these functions, given by owner and name."""
    count = [0]

    def counting(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                count[0] += 1

        return call

    for owner, name in setters:
        setattr(owner, name, counting(getattr(owner, name)))
    return functools.partial(count.__getitem__, 0)


def copy_of_tree(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: copy_of_tree(each) for name, each in dict.items(tree)}
    return copy.copy(tree) if type(tree) in (list, set) else tree


def _leaves(tree: Mapping[str, Any], path: tuple[str, ...] = ()) -> Options:
    found: Options = {}
    for name, each in tree.items():
        is_branch = type(each) is dict and each
        found |= _leaves(each, (*path, name)) if is_branch else {(*path, name): copy_of_tree(each)}
    return found


def _grow(tree: dict[str, Any], leaves: Options) -> dict[str, Any]:
    for (*path, name), value in leaves.items():
        branch = tree
        for step in path:
            if type(branch.get(step)) is not dict:
                branch[step] = {}
            branch = branch[step]
        branch[name] = copy_of_tree(value)
    return tree


def register_tree(
    name: str,
    tree: dict[str, Any],
    usual: Callable[[], dict[str, Any]],
    module: str,
    sendable: Callable[[Options], Options] = lambda changes: changes,
    **options: Any,
) -> None:
    """Registers a setting for options in nested dicts, which reads as the unusual ones."""
    last: tuple[object, Options] = None, {}

    def get() -> Options:
        nonlocal last
        if (known := last)[0] != tree:
            base, now = _leaves(usual()), _leaves(tree)
            changes = {
                x: now[x] for x in sorted(now, key=str) if x not in base or now[x] != base[x]
            }
            known = last = copy_of_tree(tree), sendable(changes)
        return known[1]

    def put(changes: Options | None) -> None:
        wanted = _grow(copy_of_tree(usual()), changes or {})
        tree.update(wanted)
        for added in tree.keys() - wanted.keys():
            del tree[added]

    register_setting(name, get, put, module, **options)
