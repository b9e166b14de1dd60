"""Threads as `concurrent.futures.Future`s."""

import contextlib
import threading
from concurrent.futures import Future
from typing import Any, TypeVar

from dots._errors import Cancelled
from dots._threads.joining import Group, cancel, join
from dots._threads.parent import Parent
from dots._threads.thread import Thread

T = TypeVar("T")


class Resolver:
    """Joins one parent's threads on an OS thread, for as long as any future waits.

    It is a real join, so within a DOTS thread it frees the slot, however the caller waits.
    """

    def __init__(self) -> None:
        self._group: Group[Any] = Group()
        self._futures: dict[Thread[Any], list[Future[Any]]] = {}
        self._joining = False

    def add(self, thread: Thread[Any], future: Future[Any]) -> None:
        """Call under the session's lock."""
        self._futures.setdefault(thread, []).append(future)
        self._group.add(thread)
        if not self._joining:
            self._joining = True
            threading.Thread(target=self._run, args=(thread._parent,), daemon=True).start()

    def _run(self, parent: Parent) -> None:
        while True:
            with parent.session.lock:
                if not self._group:
                    self._joining = False
                    return
            self._resolve_next(parent)

    def _resolve_next(self, parent: Parent) -> None:
        """Holds no result once it has returned."""
        lock = parent.session.lock
        try:
            threads = [self._group.join_any()]
        except BaseException:  # The parent was cancelled.
            with lock:
                threads, self._group = list(self._futures), Group()
        for thread in threads:
            with lock:
                futures = self._futures.pop(thread, [])
            for future in futures:
                _resolve(future, thread)


def _resolve(future: Future[T], thread: Thread[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            result = join(thread)
        except StopIteration as error:  # asyncio cannot pass it on, and would wait for ever.
            future.set_exception(RuntimeError(f"{thread._function} raised {error!r}"))
        except BaseException as error:
            future.set_exception(error if isinstance(error, Exception) else Cancelled(repr(error)))
        else:
            future.set_result(result)


class Settling(Future[T]):
    """A future that stays among the pending until its callbacks have run."""

    def __init__(self, pending: "set[Settling[Any]]") -> None:
        super().__init__()
        self._pending = pending
        self._settled = threading.Event()
        self._calling: int | None = None
        pending.add(self)

    def wait_for_callbacks(self) -> None:
        if self._calling != threading.get_ident():
            self._settled.wait()

    def _invoke_callbacks(self) -> None:
        self._calling = threading.get_ident()
        try:
            super()._invoke_callbacks()  # type: ignore[misc]
        finally:
            self._pending.discard(self)
            self._settled.set()


def as_future(thread: Thread[T], future: Future[T] | None = None) -> Future[T]:
    """Cancelling the future cancels the thread, even if it is running."""
    parent = thread._parent

    def on_done(future: Future[T]) -> None:
        if future.cancelled():
            parent.marked = True
            with contextlib.suppress(Exception):
                cancel(thread)

    future = future or Future()
    future.add_done_callback(on_done)
    with parent.session.lock:
        thread._observed = True  # Its error belongs to the future.
        parent.resolver = parent.resolver or Resolver()
        parent.resolver.add(thread, future)
    return future
