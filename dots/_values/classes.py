"""Mends what cloudpickle loses when it sends a class by value.

It makes an empty class and then fills it. That drops `__slots__` and the attributes of enum
members, and runs `__init_subclass__` again, without its keywords.
"""

import enum
from collections.abc import Callable
from typing import Any

from dots._keys import origins
from dots._keys.data import member_data


def repair(cls: type, reduced: Any) -> Any:
    """Returns None if cloudpickle sends the class by name."""
    if reduced is NotImplemented or len(reduced) < 6:
        return None
    make, arguments, state, _, _, fill = reduced
    members = {}
    if issubclass(cls, enum.Enum):
        members = {name: member_data(member) for name, member in cls.__members__.items()}
    elif "__slots__" in vars(cls) and not issubclass(cls, tuple):
        slots = vars(cls)["__slots__"]
        for namespace in [each for each in arguments if isinstance(each, dict)][:1]:
            namespace["__slots__"] = slots if isinstance(slots, str) else tuple(slots)
    return _make, (make, arguments, cls.__mro__[1:]), (fill, state, members), None, None, _fill


def _make(make: Callable[..., type], arguments: tuple[Any, ...], bases: tuple[type, ...]) -> type:
    # What the user's hooks did in the program travels with the class and the globals.
    hooks = {
        base: vars(base)["__init_subclass__"]
        for base in bases
        if "__init_subclass__" in vars(base)
        and origins.origin(base.__module__) is not origins.Origin.LIBRARY
    }
    for base in hooks:
        del base.__init_subclass__
    try:
        return make(*arguments)
    finally:
        for base, hook in hooks.items():
            base.__init_subclass__ = hook  # type: ignore[method-assign]


def _fill(cls: Any, parts: tuple[Callable[..., None], object, dict[str, dict[str, Any]]]) -> None:
    fill, state, members = parts
    fill(cls, state)
    for name, data in members.items():
        vars(cls[name]).update(data)
