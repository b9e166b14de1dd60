"""Objects that are keyed and sent as the call that makes them, since pickle fails or misleads.

Stored pickles call this module's makers by name.
"""

import contextlib
import copyreg
import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

Call = tuple[Callable[..., Any], tuple[Any, ...]]


def call_for(value: Any) -> Call | None:
    kind = type(value)
    if found := _CALLS.get((str(kind.__module__).partition(".")[0], kind.__name__)):
        return found(value)
    return None


def call_for_class(cls: Any) -> Any:
    """Gives the call for a class that a library makes on demand, as `sympy.Function("f")` does."""
    if (metaclass := type(cls)) is type:
        return None
    if metaclass.__name__ == "JitClassType":
        return _jitclass, (cls.__bases__[0], tuple(cls.class_type.struct.items()))
    reducer = copyreg.dispatch_table.get(metaclass)
    return reducer(cls) if reducer and cls.__module__ is None else None


def _context_manager(manager: Any) -> Call | None:
    """A context manager holds a generator, which does not matter until it has started."""
    started = not hasattr(manager, "args")
    return None if started else (type(manager), (manager.func, manager.args, manager.kwds))


def _windows_path(path: Any) -> Call:
    return type(path), tuple(str(each).replace("\\", "/") for each in path.__reduce__()[1])


def _typed(container: Any) -> Call:
    """Gives the call that remakes numba's typed list or dict."""
    kind = type(container)
    if not container._typed:
        return kind, ()
    contents = dict(container) if hasattr(container, "keys") else list(container)
    return _filled, (kind, container._numba_type_, contents)


def _filled(kind: Any, numba_type: Any, contents: Any) -> Any:
    if isinstance(contents, dict):
        container = kind.empty(numba_type.key_type, numba_type.value_type)
        container.update(contents)
    else:
        container = kind.empty_list(numba_type.item_type)
        for each in contents:
            container.append(each)
    return container


def _curried(kind: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return kind(function, *args, **keywords)


@functools.lru_cache(256)
def _jitclass(cls: type, fields: tuple[Any, ...]) -> Any:
    for each in cls.__mro__:
        if "__slotnames__" in vars(each):  # Pickle's note, which numba takes for a member.
            type.__delattr__(each, "__slotnames__")
    return importlib.import_module("numba.experimental").jitclass(cls, list(fields))


def new(cls: Any) -> Any:
    """Makes an empty instance, even if `__new__` needs arguments or picks another class."""
    with contextlib.suppress(TypeError):
        if type(made := cls.__new__(cls)) is cls:
            return made
    native = (x for x in cls.__mro__ if isinstance(x.__new__, types.BuiltinFunctionType))
    return next(native).__new__(cls)


_CALLS: dict[tuple[str, str], Callable[[Any], Call | None]] = {
    ("_struct", "Struct"): lambda x: (type(x), (x.format,)),
    ("annotationlib", "ForwardRef"): lambda x: (type(x), (x.__forward_arg__,)),  # Holds globals.
    ("contextlib", "_AsyncGeneratorContextManager"): _context_manager,
    ("contextlib", "_GeneratorContextManager"): _context_manager,
    ("numba", "Dict"): _typed,
    ("numba", "List"): _typed,
    ("numpy", "finfo"): lambda x: (type(x), (x.dtype,)),
    ("pathlib", "WindowsPath"): _windows_path,
    ("random", "SystemRandom"): lambda x: (type(x), ()),
    ("toolz", "curry"): lambda x: (_curried, (type(x), x.func, x.args, x.keywords)),
}
