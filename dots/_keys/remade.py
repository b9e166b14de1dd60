"""Objects that are keyed and sent as the call that makes them, since pickle fails or misleads.

Stored pickles call this module's makers by name.
"""

import contextlib
import copyreg
import types
from typing import Any

from dots._keys import registry


def call_for_class(cls: Any) -> Any:
    """Gives the call for a class that a library makes on demand, as a compiler may."""
    if call := registered_call(cls):
        return call
    if (metaclass := type(cls)) is type:
        return None
    hooks = registry.hooks_for(metaclass)
    if hooks and hooks.reduce and (call := hooks.reduce(cls)) is not NotImplemented:
        return call
    reducer = copyreg.dispatch_table.get(metaclass)
    return reducer(cls) if reducer and cls.__module__ is None else None


def registered_call(cls: Any) -> Any:
    """Gives the call for a class that a library has made for this program, named or not."""
    if not registry.class_makers:
        return None
    maker = registry.class_makers.get(str(getattr(cls, "__module__", "")))
    return maker and maker(cls)


def new(cls: Any) -> Any:
    """Makes an empty instance, even if `__new__` needs arguments or picks another class."""
    with contextlib.suppress(TypeError):
        if type(made := cls.__new__(cls)) is cls:
            return made
    native = (x for x in cls.__mro__ if isinstance(x.__new__, types.BuiltinFunctionType))
    return next(native).__new__(cls)
