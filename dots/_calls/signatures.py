"""Brings a call into one form, so that `f(1)` and `f(n=1)` have one key."""

import inspect
import sys
import types
from collections.abc import Callable, Collection
from typing import Any

from dots._keys.data import ATOMS

_NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF


def parameter_count(function: Callable[..., Any]) -> int:
    """-1 if the function has `*args`, `**kwargs` or a parameter that is only a keyword."""
    code = function.__code__
    return -1 if code.co_kwonlyargcount or code.co_flags & _NOT_PLAIN else code.co_argcount


def as_plain(
    function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A bound method, a partial or a callable object holds data, so it becomes an argument."""
    if type(function) is types.FunctionType:
        return function, args
    if type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
        return function.__func__, (function.__self__, *args)
    return _apply, (function, *args)


def as_given(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    return args[1:] if function is _apply else args


def _apply(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


def normalize(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[Any, ...]]:
    """Returns a shape, which is empty if each parameter has a value, the names, and the values."""
    count = parameter_count(function)
    if len(args) == count and not kwargs:
        return (), function.__code__.co_varnames[:count], args
    if len(args) < count and (in_order := _in_order(function, count, args, kwargs)):
        return (), function.__code__.co_varnames[:count], in_order
    # A decorator may treat keywords differently from the function under it.
    signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{function.__qualname__}(): {error}") from None
    shape: list[str] = []
    values: list[tuple[str, Any]] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            shape.append(f"*{len(given.get(name, ()))}")
            values += [(f"{name}[{n}]", each) for n, each in enumerate(given.get(name, ()))]
        elif parameter.kind is parameter.VAR_KEYWORD:
            shape += [f"={keyword}" for keyword in given.get(name, ())]
            values += [(ascii(k)[1:-1][:100], each) for k, each in given.get(name, {}).items()]
        elif name in given or type(parameter.default) in ATOMS:
            values.append((name, given.get(name, parameter.default)))
        else:
            shape.append(f"-{name}")
    return tuple(shape), tuple(name for name, _ in values), tuple(each for _, each in values)


def _in_order(
    function: Callable[..., Any], count: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """Empty unless each parameter gets one value, and the defaults among those are atoms."""
    code, defaults, used = function.__code__, function.__defaults__ or (), 0
    for index in range(len(args), count):
        if (name := code.co_varnames[index]) in kwargs and index >= code.co_posonlyargcount:
            args, used = (*args, kwargs[name]), used + 1
        elif count - index <= len(defaults) and type(defaults[index - count]) in ATOMS:
            args = *args, defaults[index - count]
        else:
            return ()
    return args if used == len(kwargs) and "__signature__" not in vars(function) else ()


def check_ignored(function: Callable[..., Any], ignored: Collection[str]) -> None:
    if type(function) is not types.FunctionType:
        return
    parameters = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED).parameters
    for name in parameters.keys() & ignored:
        if parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            raise TypeError(f"ignore_args must name the keywords themselves, not **{name}")
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in set(ignored) - parameters.keys():
            raise TypeError(f"ignore_args names {name!r}, but {function.__qualname__} has none")
