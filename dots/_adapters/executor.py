"""`dots.Executor`."""

import concurrent.futures
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, Unpack

from dots._threads.context import current_session
from dots._threads.forking import as_function
from dots._threads.futures import as_future
from dots._threads.options import Choices, Options

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each submitted call as a thread on the program's cluster.

    It takes the options of `dots.fork`, but `checkpoint` is False by default, so every submit runs.
    With `checkpoint=True`, equal calls share one result, and a rerun skips those that finished.
    A future can be cancelled until it is done, which stops a call that is running.
    """

    __module__ = "dots"

    def __init__(self, max_workers: int | None = None, **options: Unpack[Choices]) -> None:
        """`max_workers` is taken as by other executors, but the cluster's slots set the limit."""
        self._options: Choices = {"checkpoint": False, **options}
        Options().changed(self._options)
        self._lock = threading.RLock()
        self._pending: set[Future[Any]] = set()
        self._shut = False

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many calls in flight."""
        return 2 * max(1, current_session().slot_count())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with self._lock:
            if self._shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            try:
                future: Future[T] = as_future(as_function(fn, self._options)(*args, **kwargs))
            except Exception as error:  # As other executors do with what cannot be pickled.
                future = Future()
                future.set_exception(error)
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._shut = True
            pending = self._pending.copy()
        for future in pending if cancel_futures else ():
            future.cancel()
        if wait:
            concurrent.futures.wait(pending)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)
