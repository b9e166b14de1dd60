"""Mends what cloudpickle loses when it sends a class by value.

It makes an empty class and then fills it. That drops `__slots__` and an enum's aliases and members'
attributes, and runs the user's metaclass and `__init_subclass__` again, on a class with no body.
"""

import abc
import contextlib
import enum
import types
from collections.abc import Callable, Iterator
from typing import Any

from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID

from dots._keys import origins, registry
from dots._keys.data import member_data

_HOOKS = ("__prepare__", "__new__", "__init__", "__setattr__")
_ENUM_TABLES = frozenset({"_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"})


def repair(cls: type, reduced: Any) -> Any:
    """Mends cloudpickle's reduction of a class. Returns None if that sends it by name."""
    if reduced is NotImplemented or len(reduced) < 6:
        return None
    make, arguments, (attributes, more), _, _, fill = reduced
    # cloudpickle leaves out what a base has too, such as a setting that the class repeats.
    own = {name: vars(cls)[name] for name in vars(cls) if not name.startswith("_")}
    own = {k: v for k, v in own.items() if type(v) is not types.MemberDescriptorType}
    attributes, members = own | attributes, {}
    if issubclass(cls, enum.Enum):
        members = {name: member_data(member) for name, member in cls.__members__.items()}
        attributes = {k: v for k, v in attributes.items() if k not in {*members, *_ENUM_TABLES}}
        make, arguments = _make_enum, (make, arguments, _bare_members(cls))
    elif "__slots__" in vars(cls) and not issubclass(cls, tuple):
        slots = vars(cls)["__slots__"]
        for namespace in [each for each in arguments if isinstance(each, dict)][:1]:
            namespace["__slots__"] = slots if isinstance(slots, str) else tuple(slots)
        attributes = {
            k: v for k, v in attributes.items() if type(v) is not types.MemberDescriptorType
        }
    state = fill, (attributes, more), members, list(vars(cls))
    return _build, (make, arguments, cls.__mro__[1:], type(cls)), state, None, None, _complete


def _bare_members(cls: Any) -> list[tuple[str, str, Any, Any]]:
    """Lists an enum's names, each with its member's own name, value, and bare int or str."""
    mixed = cls._member_type_
    return [
        (name, each._name_, each._value_, _as_builtin(each, mixed))
        for name, each in cls.__members__.items()
    ]


def _as_builtin(member: Any, mixed: type) -> tuple[Any, ...]:
    return tuple(mixed.__getnewargs__(member)) if hasattr(mixed, "__getnewargs__") else ()


def _make_enum(
    make: Callable[..., Any], arguments: tuple[Any, ...], members: list[tuple[str, str, Any, Any]]
) -> type:
    """Makes an enum and puts its members in, since their `__new__` took other arguments."""
    cls = make(*(({} if isinstance(each, dict) else each) for each in arguments))
    base = next(
        x for x in cls._member_type_.__mro__ if isinstance(x.__new__, types.BuiltinFunctionType)
    )
    for name, own_name, value, builtin in members if not cls._member_map_ else ():
        if (member := cls._member_map_.get(own_name)) is None:
            member = base.__new__(cls, *builtin)
            vars(member).update(_name_=own_name, _value_=value, __objclass__=cls)
            vars(member)["_sort_order_"] = len(cls._member_names_)
            if not issubclass(cls, enum.Flag) or (value > 0 and value & (value - 1) == 0):
                cls._member_names_.append(name)
            with contextlib.suppress(TypeError):
                cls._value2member_map_.setdefault(value, member)
        cls._member_map_[name] = member
        if name not in ("name", "value"):
            type.__setattr__(cls, name, member)
    return cls  # type: ignore[no-any-return]


@contextlib.contextmanager
def _without_hooks(bases: tuple[type, ...], metaclass: type) -> Iterator[None]:
    """Suspends the user's class hooks. What they did in the program travels with the class."""
    places = [(base, "__init_subclass__") for base in bases]
    places += [(base, name) for base in metaclass.__mro__ for name in _HOOKS]
    hooks = {
        (base, name): vars(base)[name]
        for base, name in places
        if name in vars(base) and origins.is_users_class(base)
    }
    for base, name in hooks:
        type.__delattr__(base, name)
    try:
        yield
    finally:
        for (base, name), hook in hooks.items():
            type.__setattr__(base, name, hook)


# Stored pickles call the functions below by name. The last two are for those of format 2.


def _build(
    make: Callable[..., type], arguments: tuple[Any, ...], bases: tuple[type, ...], metaclass: type
) -> type:
    """Makes an empty class, unless it is known: a second would stay in its bases' subclasses."""
    if make is not _make_enum and arguments[-2] in _DYNAMIC_CLASS_TRACKER_BY_ID:
        return _DYNAMIC_CLASS_TRACKER_BY_ID[arguments[-2]]  # type: ignore[no-any-return]
    with _without_hooks(bases, metaclass):
        return make(*arguments)


def _complete(cls: Any, parts: tuple[Any, ...]) -> None:
    """Fills a class. One that is sent again is the same object, and loses its old attributes."""
    fill, state, members, names = parts
    for name in vars(cls).keys() - {*names, *registry.class_noise, *members}:
        if not (name.startswith("_") and name.endswith("_")):
            type.__delattr__(cls, name)
    with _without_hooks((), type(cls)):
        fill(cls, state)
    for name, data in members.items():
        vars(cls[name]).update(data)
    abc.update_abstractmethods(cls)


def _make(make: Callable[..., type], arguments: tuple[Any, ...], bases: tuple[type, ...]) -> type:
    return _build(make, arguments, bases, type)


def _fill(cls: Any, parts: tuple[Any, ...]) -> None:
    _complete(cls, (*parts, list(vars(cls))))
