"""numba's compiled functions and classes, its containers, and what a program teaches it."""

import functools
import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from dots._keys import bytecode, origins, registry
from dots._keys.bindings import ExternalBinding, Spot
from dots._keys.registry import ByName, register, stored_in
from dots._keys.settings import register_setting

# Functions


def _states(value: Any) -> dict[str, Any]:
    """Returns how numba would remake the object, less the types that it has happened to meet."""
    states: dict[str, Any] = value._reduce_states()
    if not states.get("frozen", True):
        states |= {name: [] for name in ("siglist", "typesigs") if name in states}
    if states.get("identity", 0) is None and getattr(value, "reorderable", False):
        states["identity"] = "reorderable"  # Its own pickle forgets that.
    return states


def _key(value: Any) -> object:
    states = _states(value)
    types = {name: list(map(str, states.get(name, ()))) for name in ("sigs", "siglist", "typesigs")}
    return {**states, **types, "uuid": None, "locals": str(states.get("locals"))}


def _reduce(value: Any) -> ByName:
    """Its own pickle would take private copies of its globals."""
    function = getattr(getattr(value, "_dispatcher", None), "py_func", None)
    named = function or value
    module, name = getattr(named, "__module__", ""), getattr(named, "__qualname__", "")
    return ByName(module, name, lambda: _by_value(value, function))


def _by_value(value: Any, function: Any) -> Any:
    if hasattr(value, "_pyfunc") and not hasattr(value, "_reduce_states"):
        return _c_callback, (value._pyfunc, value._sig, _globals_behind(value._pyfunc, value))
    states = _states(value)
    function = function or states.get("py_func") or states.get("pyfunc")
    # With declared types it is compiled at once, before a thread's globals are bound.
    early: dict[str, Any] = {}
    if function and any(states.get(each) for each in ("sigs", "siglist", "typesigs")):
        early = _globals_behind(function, value)
    return _compiled, (type(value), states, early)


def _globals_behind(function: Any, but: object) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    stack = [function]
    while stack:
        function = stack.pop()
        for name, *_ in bytecode.scan(function.__code__).chains:
            place, value = (origins.home(function), name), function.__globals__.get(name, but)
            if place[0] and value is not but and place not in found:
                found[place] = value
                stack += filter(None, [getattr(value, "py_func", None)])
    return found


@stored_in("dots._values.foreign")
def _compiled(kind: Any, states: dict[str, Any], early: dict[Any, Any]) -> Any:
    _bind(early)
    return kind._rebuild(**states)


@stored_in("dots._values.foreign")
def _c_callback(function: Any, signature: Any, early: dict[Any, Any]) -> Any:
    _bind(early)
    return importlib.import_module("numba").cfunc(signature)(function)


def _bind(early: dict[Any, Any]) -> None:
    for (module, name), value in early.items():
        setattr(module, name, value)


# Containers and classes


def _typed(container: Any) -> Any:
    """Gives the call that remakes numba's typed list or dict."""
    kind = type(container)
    if not container._typed:
        return kind, ()
    contents = dict(container) if hasattr(container, "keys") else list(container)
    return _filled, (kind, container._numba_type_, contents)


@stored_in("dots._keys.remade")
def _filled(kind: Any, numba_type: Any, contents: Any) -> Any:
    if isinstance(contents, dict):
        container = kind.empty(numba_type.key_type, numba_type.value_type)
        container.update(contents)
    else:
        container = kind.empty_list(numba_type.item_type)
        for each in contents:
            container.append(each)
    return container


@stored_in("dots._keys.remade")
@functools.lru_cache(256)
def _jitclass(cls: type, fields: tuple[Any, ...]) -> Any:
    for each in cls.__mro__:
        if "__slotnames__" in vars(each):  # Pickle's note, which numba takes for a member.
            type.__delattr__(each, "__slotnames__")
    return importlib.import_module("numba.experimental").jitclass(cls, list(fields))


# Overloads


def _table() -> list[tuple[Any, Any]]:
    templates = sys.modules.get("numba.core.typing.templates")
    return templates.builtin_registry.globals if templates else []


def _registered() -> Iterator["Overload"]:
    for function, kind in list(_table()):
        for template in getattr(kind, "templates", ()):
            if chooser := getattr(template, "_overload_func", None):
                options = {"jit_options": template._jit_options, "strict": template._strict}
                options |= {"inline": template._inline.value}
                options |= {"prefer_literal": template.prefer_literal, **template.metadata}
                yield Overload(function, chooser.__code__.co_name, (chooser, options))


class Overload(ExternalBinding):
    """A binding for an overload of the owner. Its value is the chooser, and numba's options."""

    __slots__ = ("_made",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._made = False

    def spot(self) -> Spot:
        return id(self.owner), self.value[0].__code__

    def present(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        if not (self._made or any(each.spot() == self.spot() for each in _registered())):
            importlib.import_module("numba.extending").overload(self.owner, **value[1])(value[0])
        self._made = True


def _overloads() -> Iterator[tuple[str, Any, Any, Any]]:
    for each in _registered():
        yield f"the overload {each.name}", each.owner, each.value[0], each


# The size of a parallel loop's chunks


def _chunk_size() -> int:
    """Asking would start numba's threads, which a program that has set it has done."""
    parallel = sys.modules.get("numba.np.ufunc.parallel")
    return parallel.get_parallel_chunksize() if parallel and parallel._is_initialized else 0


register_setting(
    "numba's chunk size",
    _chunk_size,
    lambda size: sys.modules["numba"].set_parallel_chunksize(size or 0),
    "numba",
    per_os_thread=True,
)
register("numba.CFunc", lambda x: (x._pyfunc, str(x._sig)), _reduce)
register("numba.ReduceMixin", _key, _reduce)
register("numba.Type", key=lambda kind: re.sub("#[0-9a-f]+", "", str(kind)))
register("numba.Dict", reduce=_typed)
register("numba.List", reduce=_typed)
register(
    "numba.JitClassType",
    reduce=lambda cls: (_jitclass, (cls.__bases__[0], tuple(cls.class_type.struct.items()))),
)
registry.registrations["numba"] = registry.Registrations(lambda: len(_table()), _overloads)
registry.carries("numba", r"extending\.(overload|register_jitable)|(set_)?parallel_chunksize")
