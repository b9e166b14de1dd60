"""What stays in a slot for later threads rests on what was read to make it, and so do they."""

import gc
import types
from collections.abc import Iterable
from itertools import islice
from typing import Any

from dots._footprints import harmless
from dots._footprints.facts import Fact
from dots._footprints.trail import Trail

FILLS = 64  # By threads that read files, after which a slot empties its caches.
_WIDTH, _DEPTH, _OBJECTS = 64, 4, 2000


class Fillers:
    """The trails of the threads during which one cache has changed."""

    def __init__(self) -> None:
        self.version = version_of({})
        self.trails: dict[Trail, bool] = {}  # True if its children's results may be in there too.
        self._variables: set[Fact] = set()

    def add(self, trail: Trail, *, with_children: bool) -> bool:
        """Adds a trail that has filled the cache, and returns whether that is news."""
        if not with_children and (variables := trail.variables_alone()) is not None:
            if variables <= self._variables:
                return False
            self._variables |= variables
        new, self.trails[trail] = trail not in self.trails, with_children
        return new


def version_of(cache: Any) -> object:
    """Gives a value that changes when something is put into a cache, or deep into a dict."""
    if not isinstance(cache, dict):
        info = cache.cache_info()
        return info.misses, info.currsize
    found: list[object] = []
    level: list[Any] = [cache]
    for _ in range(_DEPTH):
        level = [inner for each in level for inner in _within(each, found)][:_OBJECTS]
    return found


def results_of(cache: Any) -> dict[object, object]:
    """What a `functools` cache holds, whose objects may read a file long after they were made."""
    found: dict[object, object] = {}
    for each in gc.get_referents(cache):
        if type(each) is dict and each is not getattr(cache, "__dict__", None):
            found[len(found)] = each
            found.update(enumerate(islice(each.values(), _WIDTH), len(found)))
        elif not isinstance(each, type | types.FunctionType):
            found[len(found)] = each
    return found


def is_client(value: object) -> bool:
    return harmless.is_client(str(type(value).__module__).partition(".")[0])


def _within(value: Any, found: list[object]) -> Iterable[Any]:
    kind = type(value)
    if kind in (int, float, str, bytes, type(None)):
        found.append(value if kind is not float else repr(value))
        return ()
    if not issubclass(kind, dict | list | tuple | set):
        found.append(id(value))
        if is_client(value):  # Its pool changes all the time.
            return ()
        try:
            value = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return ()
    found.append(len(value))
    return list(islice(value.values() if isinstance(value, dict) else value, _WIDTH))
