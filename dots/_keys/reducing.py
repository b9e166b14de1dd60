"""What pickle would save of an object, and what it would lose.

A subclass of `Counter` with an attribute of its own loses it in a plain pickle. `reduce` adds such
attributes. Keys and pickles both ask here, so that a thread receives all that its key has counted.
"""

import copy
import copyreg
import enum
import sys
import types
from typing import Any, NamedTuple

from dots._keys import homes, origins, registry
from dots._random import kinds

_CACHED = 4096
_THIRD_PARTY = "*"
_KEEP_PRIVATE = (_THIRD_PARTY, "pathlib", "numpy", "_ctypes")  # Such attributes are theirs.


class Traits(NamedTuple):
    """What keys and pickles need to know of a class, worked out once."""

    kind: type
    library: bool
    by_identity: bool  # The user's, with no `__eq__`, so a copy is not equal.
    proxy: bool  # For an object in a `multiprocessing.Manager`.
    forgets: str  # Whose way to pickle it may leave attributes out: a package, or `_THIRD_PARTY`.
    picky: bool  # Its `__new__` is written in Python, and may not do without arguments.
    untried: bool  # The user's, with a `__setstate__` that was written for a base class.
    hooks: registry.Hooks | None
    named: dict[int, tuple[str, str]]  # The instances that its library offers.
    generator: type[kinds.Generator] | None  # If it is one of random numbers.


_traits: dict[int, Traits] = {}  # By id, since a metaclass may make its classes unhashable.
_restorable: set[int] = set()
_names: dict[int, set[str]] = {}
registry.on_change.append(_traits.clear)


def traits_of(kind: type) -> Traits:
    if (found := _traits.get(id(kind))) is None:
        if len(_traits) >= _CACHED:
            _traits.clear()
            _restorable.clear()
            _names.clear()
        users, hooks = origins.is_users_class(kind), registry.hooks_for(kind)
        library = origins.origin(kind.__module__) is origins.CodeOrigin.LIBRARY
        found = _traits[id(kind)] = Traits(
            kind,
            library,
            users and kind.__eq__ is object.__eq__ and not issubclass(kind, BaseException),  # type: ignore[comparison-overlap]
            any(
                base.__name__ == "BaseProxy" and "_callmethod" in vars(base)
                for base in kind.__mro__
            ),
            _forgetful_package(kind, users=users),
            type(kind.__new__) is types.FunctionType and not issubclass(kind, tuple | enum.Enum),
            users and _inherits_setstate(kind),
            hooks,
            homes.library_objects(kind) if library else {},
            kinds.kind_of(kind),
        )
    return found


def _inherits_setstate(kind: type) -> bool:
    base = next((each for each in kind.__mro__ if "__setstate__" in vars(each)), kind)
    return base is not kind and origins.is_users_class(base)


def _forgetful_package(kind: type, *, users: bool) -> str:
    """Names the package whose pickle drops a subclass's attributes, as `datetime`'s does."""
    base = next(each for each in kind.__mro__ if not vars(each).keys().isdisjoint(homes.REDUCERS))
    top = str(base.__module__).partition(".")[0]
    if base is object or origins.is_users_class(base):
        return ""
    if top == "numpy" or top in sys.stdlib_module_names:
        return top if users else ""
    return _THIRD_PARTY if kind.__dictoffset__ and top not in origins.OURS else ""


def reduce(value: Any, kind: type, traits: Traits) -> Any:
    hooks = traits.hooks
    is_for_keys = hooks and hooks.reduce and not hooks.key
    if is_for_keys and (reduced := hooks.reduce(value)) is not NotImplemented:  # type: ignore[union-attr, misc]
        return with_attributes(value, reduced, traits)
    if reducer := copyreg.dispatch_table.get(kind):
        return reducer(value)
    if traits.untried and id(kind) not in _restorable:
        copy.copy(value)  # Better to fail here, where a slot can be left to import its own.
        _restorable.add(id(kind))
    return with_attributes(value, value.__reduce_ex__(5), traits)


def with_attributes(value: Any, reduced: Any, traits: Traits) -> Any:
    """Adds to a reduction the attributes that whoever wrote it cannot have known of."""
    if not traits.forgets or isinstance(reduced, str):
        return reduced
    maker, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    saved = state[0] if type(state) is tuple and len(state) == 2 else state
    is_foreign = traits.forgets == _THIRD_PARTY
    left_out = {
        name: each
        for name, each in attributes(value, slots=not is_foreign).items()
        if type(name) is str and not (isinstance(saved, dict) and name in saved)
        if not (name.startswith("_") and traits.forgets in _KEEP_PRIVATE)
        if not (is_foreign and name in _names_known_to(traits.kind))
    }
    if setter or not left_out:
        return reduced
    return maker, arguments, (state, left_out), items, pairs, set_state


def _names_known_to(kind: type) -> set[str]:
    """Lists all that the library's own classes define or mention. They drop those on purpose."""
    if (found := _names.get(id(kind))) is None:
        found = _names[id(kind)] = set()
        for base in kind.__mro__:
            for name, member in () if origins.is_users_class(base) else vars(base).items():
                found |= {name, *_mentioned(member, depth=3)}
    return found


def _mentioned(thing: Any, depth: int) -> list[str]:
    kind = type(thing)
    if kind is str or not depth:
        return [thing] * (kind is str)
    if kind is types.CodeType:
        return [*thing.co_names, *(x for y in thing.co_consts for x in _mentioned(y, depth))]
    if kind is types.FunctionType:
        inner = [thing.__code__, vars(thing).get("__wrapped__")]
    elif kind is property:
        inner = [thing.fget, thing.fset]
    else:
        inner = thing if kind in (tuple, list, set, frozenset) else []
    return [name for each in inner for name in _mentioned(each, depth - 1)]


def attributes(value: object, *, slots: bool) -> dict[str, Any]:
    """Returns the attributes in the object's `__dict__`, and in the slots of the user's classes."""
    found = dict(getattr(value, "__dict__", ()))
    for base in filter(origins.is_users_class, type(value).__mro__) if slots else ():
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def set_state(value: Any, both: tuple[Any, dict[str, Any]]) -> None:
    """Restores a state and the attributes that it left out. Stored pickles call this by name."""
    state, left_out = both
    if state is not None and hasattr(value, "__setstate__"):
        value.__setstate__(state)
    elif state is not None:
        parts = state if type(state) is tuple else (state,)
        left_out = {name: each for part in parts for name, each in (part or {}).items()} | left_out
    for name, each in left_out.items():
        object.__setattr__(value, name, each)
