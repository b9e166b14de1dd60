"""Pickles for objects of the standard library, and for arrays, that would fail or come out wrong.

Stored pickles call this module's makers by name.
"""

import ctypes
import importlib
import operator
import os
import pathlib
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from dots._errors import DotsError
from dots._keys import memmaps, origins, reducing, remade, views

_PATH, _FUNCTIONS = type(pathlib.Path()), (types.FunctionType, types.BuiltinFunctionType)
_SYSTEMS_OWN = {os.name: "os", os.path.__name__: "os.path"}
_VARIANCES = ("covariant", "contravariant", "infer_variance")


def reduce_for_any_system(value: Any, kind: type) -> Any:
    """Reduces paths, and the functions of `os`, to names that any other system has too."""
    if kind is _PATH:
        return pathlib.Path, reducing.reduce(value, kind, reducing.traits_of(kind))[1]
    if kind in _FUNCTIONS and (home := _SYSTEMS_OWN.get(value.__module__)):
        name = value.__name__.removeprefix("_path_")
        for module in (home, "os.path"):
            if getattr(sys.modules[module], name, None) is value:
                return getattr, (_Imported(module), name)
    return None


class _Imported(NamedTuple):
    module: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.module,)


def reduce_c_type(cls: Any) -> Any:
    """Reduces a pointer or array type, which is made on demand and has no name to be found by."""
    if origins.look_up(cls.__module__, cls.__qualname__) is cls:
        return None
    if issubclass(cls, ctypes._Pointer):
        return ctypes.POINTER, (cls._type_,)
    if issubclass(cls, ctypes.Array):
        return operator.mul, (cls._type_, cls._length_)
    return None


def reduce_as_it_is(value: Any, kind: type) -> Any:
    """Reduces objects whose own pickles would give something else that merely looks alike."""
    if issubclass(kind, dict) and kind.__dictoffset__ and vars(value) is value:
        return remade.new, (kind,), True, None, iter(dict.items(value)), _be_own_attributes
    if issubclass(kind, list | dict) and _adds_in_python(kind):
        maker, arguments, state, *_ = value.__reduce_ex__(5)
        items = list.copy(value) if isinstance(value, list) else list(dict.items(value))
        return maker, arguments, (state, items), None, None, _fill_container
    return None


def _adds_in_python(kind: Any) -> bool:
    """Pickle would add its items by methods whose attributes are not there yet."""
    is_usual = all(getattr(kind, x) is getattr(object, x) for x in ("__reduce__", "__reduce_ex__"))
    names = ("append", "extend") if issubclass(kind, list) else ("__setitem__",)
    return is_usual and any(type(getattr(kind, each)) is types.FunctionType for each in names)


def _fill_container(value: Any, both: tuple[Any, list[Any]]) -> None:
    (list.extend if isinstance(value, list) else dict.update)(value, both[1])
    reducing.set_state(value, (both[0], {}))


def _be_own_attributes(value: Any, _state: object) -> None:
    object.__setattr__(value, "__dict__", value)


def reduce_view(array: Any, view: views.ArrayView) -> Any:
    place = array.shape, array.dtype, view.offset, array.strides
    if view.make:
        return view.make, (view.whole, *place)
    return _view, (view.whole, *place, array.flags.writeable)


def _view(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    array = type(whole)(shape, dtype, whole.ravel("K"), offset, strides)
    array.flags.writeable = writeable
    return array


def reduce_proxy(proxy: Any) -> Any:
    """Adds the manager's password, which a pool's processes inherit and a slot does not."""
    rebuild, (maker, token, serializer, options) = proxy.__reduce__()
    return rebuild, (maker, token, serializer, options | {"authkey": bytes(proxy._authkey)})


def reduce_window(array: Any, window: memmaps.FileWindow) -> Any:
    return _mapped, (type(array), tuple(window), memmaps.identity(window.file))


def _mapped(kind: type, place: tuple[Any, ...], identity: object) -> Any:
    numpy, window = importlib.import_module("numpy"), memmaps.FileWindow(*place)
    memmaps.check_is_here(window.file, identity)
    whole = numpy.memmap(window.file, mode="r+")
    array = numpy.ndarray(window.shape, window.dtype, whole, window.offset, window.strides)
    if not issubclass(kind, numpy.memmap):
        return array
    array = array.view(kind)
    vars(array).update(vars(whole), offset=window.offset)
    return array


def _read_only(kind: type, array: Any) -> Any:
    """Only the arguments that earlier releases have stored need this."""
    array = array.view(kind)
    array.flags.writeable = False
    return array


def reduce_typing(value: Any) -> Any:
    """Reduces a type alias or variable that no import would find."""
    kind, name = type(value), getattr(value, "__name__", "")
    if kind.__name__ == "TypeAliasType" and sys.version_info >= (3, 12):
        later: list[Any] = []
        try:
            meaning = [value.__value__]
        except Exception:  # It names what only a type checker imports.
            meaning = []
        arguments = name, value.__module__, value.__type_params__, later
        return _alias, arguments, (later, meaning), None, None, _fill_alias
    if kind in (typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple):
        options = {each: True for each in _VARIANCES if getattr(value, f"__{each}__", None)}
        try:
            constraints = getattr(value, "__constraints__", ())
            options |= {"bound": bound} if (bound := getattr(value, "__bound__", None)) else {}
        except Exception:
            constraints = ()
        return _variable, (kind, name, constraints, options, id(value))
    return None


def _alias(name: str, module: str, parameters: tuple[Any, ...], later: list[Any]) -> Any:
    """Makes an alias by the `type` statement, whose lazy value a recursive alias needs."""
    stars = {typing.TypeVarTuple: "*", typing.ParamSpec: "**"}
    names = ", ".join(stars.get(type(each), "") + each.__name__ for each in parameters)
    namespace = {"__name__": module, "later": later}
    exec(f"type {name}{names and f'[{names}]'} = later[0]", namespace)
    return namespace[name]


def _fill_alias(_alias: object, state: tuple[list[Any], list[Any]]) -> None:
    state[0].extend(state[1])


_variables: dict[tuple[str, int], Any] = {}  # A class that is sent again keeps its parameters.


def _variable(
    kind: Callable[..., Any], name: str, constraints: tuple[Any, ...], options: Any, number: int
) -> Any:
    return _variables.setdefault((name, number), kind(name, *constraints, **options))


def unpatched(module: str, name: str) -> Any:
    """Finds a builtin whose name the program has given to something else."""
    found = getattr(importlib.import_module(module), name)
    kept = [x for each in origins.users_modules() for x in vars(sys.modules[each]).values()]
    builtins = [each for each in (found, *kept) if type(each) is types.BuiltinFunctionType]
    for each in builtins:
        if each.__module__ == module and each.__name__ == name:
            return each
    raise DotsError(f"{module}.{name} has been replaced, and the original cannot be found")
