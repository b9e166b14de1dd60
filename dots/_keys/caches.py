"""What a `functools.cache` without arguments holds in the program is a global by another name.

Such a function gives the one settings object, or the seed drawn for this run. Other caches stay
behind, and each slot fills its own.
"""

import inspect
import types
import weakref
from typing import Any

from dots._keys import setups
from dots._keys.bindings import Outside, Spot
from dots._keys.origins import MISSING

# In a slot. What its own threads have cached depends on placement, and so is in no key.
_carried: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def is_singleton(cache: Any) -> bool:
    function = cache.__wrapped__
    plain = type(cache).__module__ == "functools" and type(function) is types.FunctionType
    return plain and not inspect.signature(function, follow_wrapped=False).parameters


def is_carried(cache: Any) -> bool:
    return _carried.get(cache, MISSING) is not MISSING


class Remembered(Outside):
    """The owner is the cached function. The value is MISSING until the program has called it."""

    __slots__ = ()

    def spot(self) -> Spot:
        return id(self.owner), self.name

    def present(self) -> Any:
        filled = self.owner.cache_info().currsize and (not setups.shipped or is_carried(self.owner))
        return self.owner() if filled else MISSING

    def _assign(self, value: Any) -> None:
        """Only a call can fill the cache, so the function has other code for a moment."""
        cache, function = self.owner, self.owner.__wrapped__
        cache.cache_clear()
        _carried[cache] = value
        if value is not MISSING:
            code = function.__code__
            function.__code__ = _returning(value, code.co_freevars)
            try:
                cache()
            finally:
                function.__code__ = code


def _returning(value: object, cells: tuple[str, ...]) -> types.CodeType:
    """The code of a function that has those cells, and returns the value."""
    names = ", ".join(cells)
    made: dict[str, Any] = {}
    exec(f"def outer({names}): return lambda: ['value'.get(0), [{names}]][0]", made)
    code: types.CodeType = made["outer"](*cells).__code__
    constants = [{0: value} if each == "value" else each for each in code.co_consts]
    return code.replace(co_consts=tuple(constants))
