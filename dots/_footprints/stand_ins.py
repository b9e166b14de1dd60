"""Puts functions of DOTS's own in place of a library's, so that it hears of their calls.

A stand-in gives what its original gives, and counts in a key as that does.
"""

import ctypes
import functools
import gc
import importlib._bootstrap
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any

originals: dict[int, Any] = {}  # By the ids of their stand-ins.
before_any_import: list[Callable[[ModuleSpec], None]] = []
after_any_import: list[Callable[[str], None]] = []
_kept: list[object] = []
_waiting: dict[str, list[Callable[[Any], None]]] = {}
_bootstrap = vars(importlib._bootstrap)
_load = _bootstrap["_load_unlocked"]


def after_import(name: str, action: Callable[[Any], None]) -> None:
    """Gives the module to `action`, now or as soon as something has imported it."""
    if module := sys.modules.get(name):
        action(module)
    else:
        _waiting.setdefault(name, []).append(action)


def _load_and_act(spec: ModuleSpec) -> Any:
    for watcher in before_any_import:
        watcher(spec)
    module = _load(spec)
    for action in _waiting.pop(spec.name, ()):
        action(module)
    for listener in after_any_import:
        listener(spec.name)
    return module


# Tracebacks and warnings leave out the frames of that file.
_load_and_act.__code__ = _load_and_act.__code__.replace(co_filename=_load.__code__.co_filename)
_bootstrap["_load_unlocked"] = _load_and_act


def replace(module: ModuleType, name: str, stand_in: Callable[..., Any]) -> None:
    original = getattr(module, name)
    note_stand_in(stand_in, original)
    rebind(name, original, stand_in)


def note_stand_in(stand_in: Callable[..., Any], original: Any) -> None:
    functools.update_wrapper(stand_in, original)
    originals[id(stand_in)] = original
    _kept.append(stand_in)


def rebind(name: str, old: object, new: object) -> None:
    """Also reaches the modules that have imported the name, and the script under any name."""
    for namespace in _namespaces(sys.modules.copy().values()):
        if namespace.get(name) is old:
            namespace[name] = new
    for namespace in _namespaces([sys.modules.get("__main__")]):
        namespace.update({alias: new for alias, each in namespace.items() if each is old})


def _namespaces(modules: Iterable[object]) -> list[dict[str, Any]]:
    return [vars(each) for each in modules if type(each) is ModuleType]


def set_on_native_type(kind: type, name: str, value: object) -> None:
    gc.get_referents(vars(kind))[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def replace_method(kind: type, name: str, stand_in: Callable[..., Any]) -> None:
    """For a class that is written in C."""
    originals[id(stand_in)] = original = vars(kind)[name]
    set_on_native_type(kind, name, functools.update_wrapper(stand_in, original))


def replace_class_method(
    kind: type, name: str, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
) -> None:
    """For a class that is written in C. `wrap` gets a function whose first argument is a class."""
    original = vars(kind)[name]
    stand_in = functools.update_wrapper(wrap(original), original)
    originals[id(stand_in)] = original
    set_on_native_type(kind, name, classmethod(stand_in))


def original_of(value: Any) -> Any:
    """Returns the value itself unless it is a stand-in, or a bound one."""
    if type(value) is MethodType and (method := originals.get(id(value.__func__))):
        owner = value.__self__
        return method.__get__(None, owner) if isinstance(owner, type) else method.__get__(owner)
    return originals.get(id(value), value)
