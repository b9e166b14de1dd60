"""What light threads keep in their slot for each other: what that rests on, and closing it.

Whoever uses a cache rests on what was read to fill it. Crediting all that the filling thread has
read would make 50,000 calls rest on the first one's input, merely because that call made the
client. So only a *window* of its reads counts:

- For `functools.cache`, the cached function's own call.
- For `dots.slot_cache()`, from the thread's first look at it until it stores something. What it has
  read before that look, it would have read as well had the cache been full, and so has every other
  call that could have filled it.
- For a change that nothing announces, such as one deep within a cached value, the windows of all
  threads that are using the cache.
"""

import asyncio
import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from dots._footprints import caches, harmless, stand_ins
from dots._footprints import events as e
from dots._footprints.events import Event
from dots._footprints.trail import Trail
from dots._protocol.messages import Footprint
from dots._slot.light.contents import Contents

Window = list[Event | Footprint]
Filling = Callable[[Any], AbstractContextManager[list[object]]]


class CacheInputs:
    """All that has been read to fill one cache."""

    announces_all = False  # Nothing is put into the cache itself unannounced.

    def __init__(self, cache: Any) -> None:
        self.trail: Trail | None = None
        self.windows: dict[object, tuple[Window, Callable[[], Trail]]] = {}  # Those with any news.
        self.contents = Contents()  # Of what has been announced.
        self._cache, self._version, self._fills = cache, caches.version_of(cache), 0

    def take(self, window: Window, new_trail: Callable[[], Trail]) -> None:
        trail = self.trail = self.trail or new_trail()
        files = len(trail.files_read())
        with e.muted():
            for each in window if self._fills <= caches.FILLS else ():
                trail.see(each) if isinstance(each, Event) else trail.absorb(each)
        self._fills += len(trail.files_read()) > files
        if self._fills > caches.FILLS:  # Or each footprint would hold the files of all before it.
            trail.see(Event(e.UNSEEN, b"which of the many files in its slot's caches it uses"))
        window.clear()

    def look(self) -> None:
        """Takes all open windows if the cache has changed unannounced."""
        before, self._version = self._version, caches.version_of(self._cache)
        is_news = not self.announces_all and before != self._version
        if is_news or (self.windows and self.contents.has_changed()):
            while self.windows:
                self.take(*self.windows.popitem()[1])

    def accept(self, value: object) -> None:
        """Its last change is accounted for, which was to store the value."""
        self.contents.add(value)
        self._version = caches.version_of(self._cache)


class SlotCache(dict[Any, Any]):
    """It announces what is stored in it."""

    def __init__(self, filling: Filling) -> None:
        self._filling = filling

    def __setitem__(self, key: Any, value: Any) -> None:
        with self._filling(self) as stored:
            stored.append(value)
            super().__setitem__(key, value)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key in self:
            return self[key]
        with self._filling(self) as stored:
            stored.append(default)
            return super().setdefault(key, default)


class CachedFunctions:
    """Has the user's `functools` caches announce their misses, from now on."""

    def __init__(self, filling: Filling) -> None:
        self.announcing: weakref.WeakSet[Any] = weakref.WeakSet()
        self.closable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        original = functools.lru_cache

        def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
            if callable(maxsize):
                return lru_cache()(maxsize)
            return functools.partial(self._decorate, original(maxsize, typed), filling)

        stand_ins.replace(functools, "lru_cache", lru_cache)

    def _decorate(self, decorator: Any, filling: Filling, function: Any) -> Any:
        code = getattr(function, "__code__", None)
        if not (code and harmless.is_users_file(code.co_filename)):
            return decorator(function)

        @functools.wraps(function)
        def miss(*args: Any, **kwargs: Any) -> Any:
            with filling(cache) as stored:
                stored.append(value := function(*args, **kwargs))
            if _closer_of(value):
                with contextlib.suppress(TypeError):
                    self.closable[id(value)] = value
            return value

        cache = decorator(miss)
        cache.__wrapped__ = function
        self.announcing.add(cache)
        return cache


async def close_all(values: Iterable[object]) -> None:
    """Closes those that can be closed, each once."""

    async def close(value: object) -> None:
        with contextlib.suppress(Exception):
            if (closer := _closer_of(value)) and inspect.isawaitable(closing := closer()):
                await closing

    await asyncio.gather(*map(close, {id(each): each for each in values}.values()))


def _closer_of(value: object) -> Callable[[], Any] | None:
    """A coroutine has a `close` too, but is no client."""
    for name in ("aclose", "close"):
        if callable(getattr(type(value), name, None)) and not inspect.iscoroutine(value):
            return getattr(value, name)  # type: ignore[no-any-return]
    return None
