"""Makes the few objects that a `functools.cache` holds in the program travel as globals do.

A cached `get_settings()` gives the one settings object, which the program may then change. A slot
that called it afresh would miss that change. So up to 16 entries count in the key, and are put into
the slot's cache. Immutable results of calls with arguments stay behind, as do longer tables.
"""

import gc
import types
import weakref
from typing import Any

from dots._keys import setups
from dots._keys.bindings import ExternalBinding, Spot
from dots._keys.data import is_immutable
from dots._keys.origins import MISSING

Entry = tuple[tuple[Any, ...], dict[str, Any], Any]  # The arguments, and the result.

_ENTRIES = 16

# In a slot, what has travelled. What its own threads cache depends on placement, and is in no key.
_known: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def can_carry(cache: Any) -> bool:
    return type(cache).__module__ == "functools" and type(cache.__wrapped__) is types.FunctionType


def is_carried(cache: Any) -> bool:
    return _known.get(cache, MISSING) is not MISSING


class CachedResults(ExternalBinding):
    """A binding for a cached function's entries. The value is a tuple of them, or MISSING."""

    __slots__ = ()

    def spot(self) -> Spot:
        return id(self.owner), self.name

    def present(self) -> Any:
        cache = self.owner
        size, known = cache.cache_info().currsize, _known.get(cache, MISSING)
        if setups.shipped:
            return known if size else MISSING
        if not (entries := _entries(cache) if 0 < size <= _ENTRIES else ()):
            return MISSING
        if known is MISSING or [id(x[2]) for x in known] != [id(x[2]) for x in entries]:
            known = _known[cache] = entries
        return known

    def _assign(self, value: Any) -> None:
        """Fills the cache by calling it, while the function has code that returns the result."""
        cache, function = self.owner, self.owner.__wrapped__
        cache.cache_clear()
        _known[cache], code = value, function.__code__
        try:
            for args, kwargs, result in () if value is MISSING else value:
                function.__code__ = _returning(result, code.co_freevars)
                cache(*args, **kwargs)
        finally:
            function.__code__ = code


def _entries(cache: Any) -> tuple[Entry, ...]:
    """Reads the cache's entries. It shows its keys only to the garbage collector."""
    size, is_typed = cache.cache_info().currsize, cache.cache_parameters()["typed"]
    tables = [x for x in gc.get_referents(cache) if type(x) is dict and x is not vars(cache)]
    found = []
    for key in list(tables[-1]) if tables and len(tables[-1]) == size else ():
        args, kwargs = _arguments(key if type(key) is tuple else (key,), is_typed=is_typed)
        if all(type(name) is str for name in kwargs):
            found.append((args, kwargs, cache(*args, **kwargs)))
    return tuple(each for each in found if not (any(each[:2]) and is_immutable(each[2])))


def _arguments(key: tuple[Any, ...], *, is_typed: bool) -> tuple[tuple[Any, ...], dict[Any, Any]]:
    """The key of `f(1, b=2)` is `(1, MARK, "b", 2)`, and a typed one goes on with `int, int`."""
    mark = next((n for n, each in enumerate(key) if type(each) is object), None)
    if mark is None:
        return key[: len(key) // 2] if is_typed else key, {}
    named = key[mark + 1 :]
    named = named[: (len(named) - mark) // 3 * 2] if is_typed else named
    return key[:mark], dict(zip(named[::2], named[1::2], strict=False))


def _returning(value: object, cells: tuple[str, ...]) -> types.CodeType:
    """Makes the code of a function that has those cells, and returns the value."""
    names = ", ".join(cells)
    made: dict[str, Any] = {}
    exec(f"def outer({names}): return lambda *_a, **_k: ['value'.get(0), [{names}]][0]", made)
    code: types.CodeType = made["outer"](*cells).__code__
    constants = [{0: value} if each == "value" else each for each in code.co_consts]
    return code.replace(co_consts=tuple(constants))
