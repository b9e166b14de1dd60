"""`dots.Pool`. It imports `multiprocessing`, so `dots` loads it only when it is asked for."""

import atexit
import functools
import multiprocessing.pool
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.pool import CLOSE, RUN, TERMINATE
from typing import Any, Unpack

from dots._adapters.forker import Forker, ForkerOwner
from dots._adapters.pool_results import AsyncResult, Callback, Calls, MapIterator, Work
from dots._calls.context import exited
from dots._calls.futures import is_in_callback
from dots._calls.options import Choices
from dots._program.clusters import slot_count

Function = Callable[..., Any]
_pools: weakref.WeakKeyDictionary["Pool", int] = weakref.WeakKeyDictionary()  # With process ids.


class Pool(ForkerOwner, multiprocessing.pool.Pool):
    """A `multiprocessing.Pool` whose calls are threads on the program's cluster.

    It takes the options of `dots.fork`, but `checkpoint` is False by default, so every call runs.
    With `checkpoint=True`, equal calls share one result, and a rerun skips those that finished.
    The cluster decides how many calls run at once and how they are batched, whatever `processes`,
    `context` and `chunksize` say.
    """

    _OWN = "_forker", "_is_copy", "_is_used", "_unfinished", "_state"

    __module__ = "dots"
    _state = TERMINATE  # Until it is open. The base class warns of one that is dropped while it is.

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
        **options: Unpack[Choices],
    ) -> None:
        """Each slot calls `initializer(*initargs)` before its first call of this pool.

        A slot's process is replaced once it has made `maxtasksperchild` calls.
        """
        if processes is not None and processes < 1:
            raise ValueError("Number of processes must be at least 1")
        most = maxtasksperchild
        if most is not None and (not isinstance(most, int) or most <= 0):
            raise ValueError("maxtasksperchild must be a positive int or None")
        self._open(Forker(initializer, initargs, most, options), is_copy=False)

    def _open(self, forker: Forker, *, is_copy: bool) -> None:
        self._forker, self._is_copy, self._is_used = forker, is_copy, False
        self._unfinished: set[Work] = set()
        self._state, _pools[self] = RUN, os.getpid()

    @property
    def _processes(self) -> int:
        """Libraries that take a pool divide their work by this."""
        return slot_count()

    def apply(self, func: Function, args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}) -> Any:
        return self._fork_one(func, args, kwds).join()[0]

    def map(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = None
    ) -> list[Any]:
        return self._fork_all(func, zip(iterable)).join()

    def starmap(
        self, func: Function, iterable: Iterable[Iterable[Any]], chunksize: int | None = None
    ) -> list[Any]:
        return self._fork_all(func, map(tuple, iterable)).join()

    def apply_async(
        self, func: Function, args: Iterable[Any] = (), kwds: Mapping[str, Any] = {},
        callback: Callback = None, error_callback: Callback = None,
    ) -> AsyncResult:  # fmt: skip
        calls = self._fork_one(func, args, kwds)
        return AsyncResult(self, calls, callback, error_callback, is_map=False)

    def map_async(  # type: ignore[override]
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = None,
        callback: Callback = None, error_callback: Callback = None,
    ) -> AsyncResult:  # fmt: skip
        calls = self._fork_all(func, zip(iterable))
        return AsyncResult(self, calls, callback, error_callback, is_map=True)

    def starmap_async(
        self, func: Function, iterable: Iterable[Iterable[Any]], chunksize: int | None = None,
        callback: Callback = None, error_callback: Callback = None,
    ) -> AsyncResult:  # fmt: skip
        calls = self._fork_all(func, map(tuple, iterable))
        return AsyncResult(self, calls, callback, error_callback, is_map=True)

    def imap(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = 1
    ) -> MapIterator:
        return self._iterate(func, iterable, chunksize, is_ordered=True)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = 1
    ) -> MapIterator:
        return self._iterate(func, iterable, chunksize, is_ordered=False)

    def close(self) -> None:
        """Take no more calls. Those under way finish."""
        if self._state == RUN:
            if self._forker.start and not self._is_used:  # A pool's initializer runs in any case.
                self.apply_async(int)
            self._state = CLOSE

    def terminate(self) -> None:
        """Cancel all calls, and stop those that are running."""
        self._state = TERMINATE
        for work in self._unfinished.copy():
            work.stop()

    def join(self) -> None:
        """Wait for all calls and their callbacks, after `close` or `terminate`."""
        if self._state == RUN:
            raise ValueError("Pool is still running")
        if is_in_callback():
            raise RuntimeError("a callback cannot join a pool, as the other callbacks follow it")
        try:
            for work in self._unfinished.copy():
                work.finish()
        except KeyboardInterrupt:
            self.terminate()
            raise

    def __repr__(self) -> str:
        return f"<dots.Pool state={self._state}>"

    def __del__(self) -> None:
        if self._state == RUN and not self._is_copy:
            super().__del__()

    def _is_closed(self) -> bool:
        return self._state != RUN

    def _begin(self) -> None:
        if self._state != RUN or exited.is_set():
            raise ValueError("Pool not running")
        self._is_used = True

    def _fork_one(self, func: Function, args: Iterable[Any], kwds: Mapping[str, Any]) -> Calls:
        self._begin()
        return Calls(self._unfinished, [self._forker.try_fork(func, tuple(args), dict(kwds))])

    def _fork_all(self, func: Function, calls: Iterable[tuple[Any, ...]]) -> Calls:
        self._begin()
        return Calls(self._unfinished, self._forker.fork_each(func, list(calls)))

    def _iterate(
        self, func: Function, items: Iterable[Any], chunksize: int | None, *, is_ordered: bool
    ) -> MapIterator:
        self._begin()
        if chunksize is not None and chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize}")
        fork_each = functools.partial(self._forker.fork_each, func)
        return MapIterator(self, self._unfinished, fork_each, items, is_ordered=is_ordered)


@atexit.register
def _terminate_all() -> None:
    """As `multiprocessing` does. It runs before the program waits for its unjoined threads."""
    for pool, pid in list(_pools.items()):
        if pid == os.getpid():
            pool.terminate()
