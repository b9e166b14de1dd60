"""Finds the module and name under which every process has an object that must not be copied.

Pickle names a class or a function by what that says of itself. This is for the rest: a hidden
generator, a sentinel, a renamed class, a compiled function with no pickle. A copy of one would be
another object, or cannot be made. So it is looked for, by identity, among the modules' globals.
"""

import collections
import copyreg
import functools
import os
import sys
import types
from typing import Any

from dots._formats.keys import names_no_callables
from dots._keys import registry
from dots._keys.origins import (
    MISSING,
    CodeOrigin,
    is_library,
    is_users_class,
    look_up,
    origin,
    users_modules,
)

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)
REDUCERS = ("__reduce_ex__", "__reduce__", "__getstate__")
_PYTHONS_TYPES = frozenset(map(id, vars(types).values()))  # cloudpickle names these.


def process_object(value: object) -> tuple[str, str] | None:
    """Returns the module and name of an object that each process has its own of.

    `from random import gauss` is a method of a hidden generator. Copying that with its state
    would give every thread the same numbers. SciPy's distributions hold NumPy's.
    """
    if value is os.environ:
        return "os", "environ"
    if type(value).__module__ == "sys" and getattr(sys, type(value).__name__, None) is value:
        return "sys", type(value).__name__  # Nothing can make another `float_info`.
    for hidden in registry.process_objects.get(type(value).__name__, ()):
        if look_up(*hidden) is value:
            return hidden if is_library(hidden[0]) else None
    for name in ("stdout", "stderr", "stdin"):
        if value is getattr(sys, name) or value is getattr(sys, f"__{name}__"):
            return "sys", name
    if not callable(value):
        return None
    if (owner := getattr(value, "__self__", None)) is not None:
        # Polars's `col` makes up an answer for any attribute.
        module, name = type(owner).__module__, getattr(value, "__name__", "")
        if type(name) is str and look_up(module, name) is value and is_library(module):
            return module, name
    return library_callable(value)


def sentinel(value: object) -> tuple[str, str] | None:
    """Returns the module and name of the user's global that is this very object."""
    for name in users_modules():
        for attribute, each in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
            if each is value:
                return name, attribute
    return None


def library_sentinel(value: object) -> tuple[str, str] | None:
    """Returns the module and name of a library's bare `object()`, such as a default."""
    return _library_sentinels(len(sys.modules)).get(id(value))


@functools.lru_cache(1)
def _library_sentinels(_count: int) -> dict[int, tuple[str, str]]:
    return {
        id(each): (name, attribute)
        for name, module in sorted(sys.modules.copy().items(), reverse=True)
        if type(module) is types.ModuleType
        for attribute, each in vars(module).copy().items()
        if type(each) is object and origin(name) is CodeOrigin.LIBRARY
    }


def offered_as(thing: Any) -> tuple[str, str] | None:
    """Returns where a library keeps a class that is not where it says it is.

    `mpmath.matrix` was made by a call, PyTorch renames `SDPBackend`, and Polars's `PanicException`
    names a module that does not exist. A copy of one would be another class.
    """
    module, name = str(thing.__module__), thing.__name__
    if not isinstance(thing, type) or look_up(module, thing.__qualname__) is thing:
        return None
    if is_users_class(thing) or id(thing) in _PYTHONS_TYPES:
        return None
    if (named := look_up(module, name)) is not MISSING and type(named) is thing:
        return module, f"{name}.__class__"  # Its instance has taken its name.
    if look_up(top := module.partition(".")[0], name) is thing and is_library(top):
        return top, name
    return _imported_as(thing)


def library_callable(value: object) -> tuple[str, str] | None:
    """Returns where a library keeps a function that is of a type of its own, and has no pickle.

    Such are RDKit's `MolFromSmiles`, SciPy's `dgemm` and JAX's `enable_x64`.
    """
    kind = type(value)
    if not callable(value) or id(kind) in _PYTHONS_TYPES or issubclass(kind, type):
        return None
    if any(type(getattr(kind, each)) is types.FunctionType for each in REDUCERS):
        return None
    try:
        value.__reduce_ex__(5)
    except TypeError:
        is_registered = kind in copyreg.dispatch_table or registry.hooks_for(kind)
        return None if is_registered or names_no_callables.get() else _imported_as(value)
    except Exception:
        pass
    return None


def _imported_as(thing: object) -> tuple[str, str] | None:
    """Returns a library's global that is sure to be this class or function after an import.

    A compiled module's is. A Python module's may have been assigned later, so it counts only if it
    has the name of what it holds, and no function defines that.
    """
    for is_python, module, name in sorted(_library_globals(len(sys.modules)).get(id(thing), ())):
        is_local = is_python and "<locals>" in str(getattr(thing, "__qualname__", ""))
        is_sure = not is_python or (name == getattr(thing, "__name__", "") and not is_local)
        if is_sure and look_up(module, name) is thing:
            return module, name
    return None


@functools.lru_cache(1)
def _library_globals(_count: int) -> dict[int, list[tuple[bool, str, str]]]:
    """Lists by id where classes and such functions are, and whether that module is in Python."""
    found = collections.defaultdict(list)
    for name, module in sys.modules.copy().items():
        if type(module) is not types.ModuleType or name == "builtins":
            continue
        own = vars(module).copy()
        held = [x for x, each in own.items() if callable(each) and type(each) not in _FUNCTIONS]
        is_python = str(own.get("__file__")).endswith((".py", ".pyc"))
        for attribute in held if held and origin(name) is CodeOrigin.LIBRARY else ():
            found[id(own[attribute])].append((is_python, name, attribute))
    return found


def library_objects(kind: type) -> dict[int, tuple[str, str]]:
    """Finds the instances that the class's library offers by name, such as `mpmath.mp`, by id."""
    found, module = {}, str(kind.__module__)
    while module not in ("", "builtins") and origin(module) is CodeOrigin.LIBRARY:
        for name, each in list(vars(sys.modules[module]).items()):
            # A private one that holds nothing is a sentinel.
            if type(each) is kind and (name[0] != "_" or not getattr(each, "__dict__", True)):
                found[id(each)] = module, name
        module = module.rpartition(".")[0]
    return found
