"""The interpreter's own settings, and the standard library's types that need no import."""

import _locale
import functools
import re
import sys
import warnings
from typing import Any

from dots._keys.registry import process_objects, register
from dots._keys.settings import register_setting

_LOCALE = {f"LC_{each}": "C" for each in ("COLLATE", "MONETARY", "NUMERIC", "TIME")}
_DIGITS = 4300


class _ByName(type):
    """Stands for a warning's class, which a slot then need not import."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name(each) == _name(cls) for each in other.__mro__)


def _name(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def _pattern(text: Any) -> tuple[str, int] | str | None:
    return (text.pattern, text.flags) if isinstance(text, re.Pattern) else text


_last_filters: tuple[list[Any], tuple[Any, ...]] = [], ()


def _get_filters() -> tuple[Any, ...]:
    global _last_filters
    if (last := _last_filters)[0] != warnings.filters:
        filters: list[Any] = list(warnings.filters)
        plain = [(a, _pattern(text), _name(c), _pattern(m), n) for a, text, c, m, n in filters]
        last = _last_filters = filters, tuple(plain)
    return last[1]


def _put_filters(filters: tuple[Any, ...] | None) -> None:
    warnings.resetwarnings()  # This also forgets what was shown under the old ones.
    warnings.filters.extend(map(_filter, filters or ()))  # type: ignore[attr-defined]


@functools.lru_cache(1024)
def _filter(plain: tuple[Any, ...]) -> tuple[Any, ...]:
    action, text, (home, name), module, line = plain
    text, module = (re.compile(*x) if isinstance(x, tuple) else x for x in (text, module))
    category = _ByName(name, (Warning,), {"__module__": home, "__qualname__": name})
    return action, text, category, module, line


def _raising(filters: tuple[Any, ...] | None) -> Any:
    """Keeps the filters up to the last that raises. Later ones change only what is printed."""
    errors = [index for index, each in enumerate(filters or ()) if each[0] == "error"]
    return filters[: errors[-1] + 1] if filters and errors else None


@functools.lru_cache(8)
def _locale_changes(_whole: str) -> dict[str, str]:
    now = {name: _locale.setlocale(getattr(_locale, name)) for name in _LOCALE}
    return {name: value for name, value in now.items() if value != "C"}


def _put_locale(changes: dict[str, str] | None) -> None:
    for name, value in (_LOCALE | (changes or {})).items():
        _locale.setlocale(getattr(_locale, name), value)


def _context_manager(manager: Any) -> Any:
    """A context manager holds a generator, which does not matter until it has started."""
    started = not hasattr(manager, "args")
    return (
        NotImplemented if started else (type(manager), (manager.func, manager.args, manager.kwds))
    )


def _semaphore(semaphore: Any) -> Any:
    return type(semaphore), (getattr(semaphore, "_bound_value", semaphore._value),)


def _windows_path(path: Any) -> Any:
    return type(path), tuple(str(each).replace("\\", "/") for each in path.__reduce__()[1])


def _without_empty_dict(_value: Any, state: Any) -> object:
    return (*state[:-1], None) if type(state) is tuple and state[-1] == {} else state


register_setting(
    "the warning filters",
    _get_filters,
    _put_filters,
    keyed=_raising,
    probe=lambda: functools.partial(getattr, warnings, "filters"),
)
register_setting(
    "the limit on an integer's digits",
    lambda: (now := sys.get_int_max_str_digits()) != _DIGITS and (now,),
    lambda value: sys.set_int_max_str_digits(*(value or (_DIGITS,))),
    probe=lambda: sys.get_int_max_str_digits,
)
register_setting(
    "the command's arguments",
    lambda: sys.argv[1:],
    lambda arguments: sys.argv.__setitem__(slice(1, None), arguments or []),
    names=frozenset({"argv", "parse_args", "parse_known_args", "parse_intermixed_args"}),
)
register_setting(
    "the locale",
    lambda: _locale_changes(_locale.setlocale(_locale.LC_ALL)),
    _put_locale,
    probe=lambda: functools.partial(_locale.setlocale, _locale.LC_ALL),
)

process_objects["Random"] = [("random", "_inst")]
register("_struct.Struct", reduce=lambda x: (type(x), (x.format,)))
# That holds globals.
register("annotationlib.ForwardRef", reduce=lambda x: (type(x), (x.__forward_arg__,)))
register("contextlib._AsyncGeneratorContextManager", reduce=_context_manager)
register("contextlib._GeneratorContextManager", reduce=_context_manager)
# Calls that overlap share these while they use them, so who holds one is no part of it.
register("asyncio.Lock", key=lambda _: (), reduce=lambda x: (type(x), ()))
register("asyncio.Semaphore", key=lambda _: (), reduce=_semaphore)
register("pathlib.WindowsPath", reduce=_windows_path)
register("random.SystemRandom", reduce=lambda x: (type(x), ()))
for _name_of_class in ("_io.BytesIO", "_io.StringIO", "functools.partial"):
    register(_name_of_class, state=_without_empty_dict)
