"""Pickles an exception with all its fields, whatever its `__init__` takes."""

import contextlib
import re
import types
from typing import Any

_PLAIN = (str, bytes, int, float, bool, type(None))
_LINKS = ("__cause__", "__context__", "__suppress_context__", "__traceback__")


def has_own_way(kind: type) -> bool:
    """Whether the class says how it is pickled."""
    reducer = next(x for x in kind.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(x).keys())
    return reducer.__module__ != "builtins"


def text_of(error: BaseException) -> str | None:
    with contextlib.suppress(Exception):
        return str(error)
    return None


def say_the_same(one: BaseException, other: BaseException) -> bool:
    first, second = (re.sub("0x[0-9a-f]+", "", text_of(each) or "") for each in (one, other))
    return first == second


class Worded:
    """An error whose message needs a part that cannot be pickled. It arrives with that message."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _worded, (self._error, text_of(self._error) or "")


def reduce(error: BaseException, *, with_links: bool, bare: bool = False) -> tuple[Any, ...]:
    """With `bare`, the class's own way is passed over."""
    kind = type(error)
    fields = dict(vars(error))
    if bare or not has_own_way(kind):
        grouped = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
        maker, arguments, state = _bare, (kind, *grouped), None
        fields |= {"args": error.args, **_members(error)}
    else:
        reduced: Any = error.__reduce_ex__(5)
        maker, arguments, state = reduced[0], reduced[1], reduced[2] if len(reduced) > 2 else None
        if not with_links:  # Its class knows which attributes cannot be pickled.
            fields = {name: fields[name] for name in fields.keys() & {"__notes__"}}
        # Its class's way may make it from other arguments than it was raised with.
        if all(type(x) in _PLAIN or any(x is y for y in arguments) for x in error.args):
            fields["args"] = error.args
    if with_links:
        fields |= {name: getattr(error, name) for name in _LINKS}
    return maker, arguments, (state, fields), None, None, _fill


def _members(error: BaseException) -> dict[str, Any]:
    """Returns the fields in C or `__slots__`, but not an AttributeError's arbitrary object."""
    found = {}
    for base in type(error).__mro__:
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    value = member.__get__(error)
                    # Where C has nothing, it says None; to set that would change its message.
                    if value is not None or base.__module__ != "builtins":
                        found[name] = value
    if isinstance(error, BlockingIOError) and hasattr(error, "characters_written"):
        found["characters_written"] = error.characters_written
    if isinstance(error, AttributeError):
        found.pop("obj", None)
    return found


# Stored pickles call the functions below by name.


def _bare(kind: type[BaseException], *arguments: object) -> BaseException:
    base: Any = next(
        x for x in kind.__mro__ if type(vars(x).get("__new__")) is types.BuiltinFunctionType
    )
    return base.__new__(kind, *arguments)  # type: ignore[no-any-return]


def _worded(error: BaseException, text: str) -> BaseException:
    kind = type(error)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__slots__": ()}
    worded = type(kind.__name__, (kind,), {**names, "__str__": lambda _: text})
    object.__setattr__(error, "__class__", worded)
    return error


def _fill(error: BaseException, both: tuple[Any, dict[str, Any]]) -> None:
    state, fields = both
    if state is not None:
        error.__setstate__(state)
    for name, value in fields.items():
        with contextlib.suppress(AttributeError):  # Read-only, and so set by its maker.
            object.__setattr__(error, name, value)
