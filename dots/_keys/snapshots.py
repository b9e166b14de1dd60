"""Shows at the speed of C that ordinary data has not changed, as all in it are the same objects."""

from itertools import chain, filterfalse
from operator import is_
from typing import Any, Self

from dots._keys import origins
from dots._keys.data import ATOMS, CODE, is_immutable

_OWN_WAYS = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__slots__")


class Snapshot:
    def __init__(self, containers: list[Any], instances: list[Any]) -> None:
        self._containers, self._instances = containers, instances
        self._sizes = list(map(len, containers))
        self._items = list(self._contents())

    @classmethod
    def of(cls, value: object) -> Self | None:
        """None if something in it could change unseen."""
        containers: list[Any] = []
        instances: list[Any] = []
        queue: list[Any] = [value]
        seen = set()
        for each in queue:
            if id(each) in seen:
                continue
            seen.add(id(each))
            if (kind := type(each)) is list or kind is set:
                containers.append(each)
            elif kind is dict:
                containers += each, each.values()
                each = [*each, *each.values()]
            elif _is_record(kind):
                instances.append(each)
                each = [vars(each)]
            elif isinstance(each, CODE) or kind in ATOMS or _is_leaf(each):
                continue
            elif not (isinstance(each, tuple | frozenset) and not hasattr(each, "__dict__")):
                return None
            if not ATOMS.issuperset(map(type, each)):
                queue += filterfalse(_is_atom, each)
        return cls(containers, instances)

    def holds(self) -> bool:
        same_sizes = list(map(len, self._containers)) == self._sizes
        return same_sizes and all(map(is_, self._contents(), self._items))

    def _contents(self) -> "chain[object]":
        instances = self._instances
        items = chain.from_iterable(self._containers)
        return chain(items, map(type, instances), map(vars, instances)) if instances else items


def _is_atom(value: object) -> bool:
    return type(value) in ATOMS


def _is_leaf(value: object) -> bool:
    """A date, a path, a number of NumPy's or the like."""
    library = not origins.is_users_class(type(value)) and not hasattr(value, "__dataclass_fields__")
    holder = isinstance(value, tuple | frozenset | slice) or hasattr(type(value), "_dots_key")
    return library and not holder and is_immutable(value)


def _is_record(kind: type) -> bool:
    """Whether its instances are no more than their attributes."""
    if kind.__base__ is not object or type(kind) is not type or not origins.is_users_class(kind):
        return False
    return vars(kind).keys().isdisjoint(_OWN_WAYS) and len(kind.__mro__) == 2
