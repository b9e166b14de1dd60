"""Threads as `concurrent.futures.Future`s."""

import contextlib
import threading
from concurrent.futures import Future
from typing import Any, TypeVar

from dots._calls.joining import cancel, hand_in, result, take_any, wait_for_all
from dots._calls.session import Caller, CallFrame
from dots._errors import Cancelled, DryRunEnd, RunRefused
from dots._frames.waits import AnyOf
from dots._protocol.messages import Ending

T = TypeVar("T")
_os_thread = threading.local()


def is_in_callback() -> bool:
    """Whether this OS thread is one that resolves futures, and so must not wait for any."""
    return getattr(_os_thread, "resolves", False)


class _Resolver:
    """Joins one parent's threads on an OS thread, for as long as any future waits.

    It is a real join, so within a DOTS thread it frees the slot, however the caller waits.
    """

    def __init__(self) -> None:
        self._group: AnyOf[CallFrame, list[Future[Any]]] = AnyOf()
        self._joining = False

    def add(self, fork: CallFrame, future: Future[Any]) -> None:
        """Call under the session's lock."""
        self._group.add(fork, []).append(future)
        if not self._joining:
            self._joining = True
            threading.Thread(
                target=self._run, args=(fork.parent,), name="dots", daemon=True
            ).start()

    def _run(self, parent: Caller) -> None:
        _os_thread.resolves = True
        while True:
            with parent.session.lock:
                if not self._group.members:
                    self._joining = False
                    return
            self._resolve_next(parent)

    def _resolve_next(self, parent: Caller) -> None:
        """Keeps no result alive once it has returned."""
        try:
            taken = [take_any(self._group, None)]
        except BaseException:  # The parent was cancelled.
            with parent.session.lock:
                taken, self._group = list(self._group.members.items()), AnyOf()
        for fork, futures in taken:
            for future in futures:
                _resolve(future, fork)


def _resolve(future: Future[Any], fork: CallFrame) -> None:
    is_cancelled = fork.outcome and fork.outcome.ending is Ending.CANCELLED
    if is_cancelled and isinstance(future, Settling) and future.is_withdrawn:
        future.cancel()
    if future.set_running_or_notify_cancel():
        try:
            wait_for_all([fork] if fork.outcome is None else [], None)
            value = result(fork, joins=False)
        except StopIteration as error:  # asyncio cannot pass it on, and would wait for ever.
            future.set_exception(RuntimeError(f"{fork.function} raised {error!r}"))
        except BaseException as error:
            is_whole = isinstance(error, Exception | DryRunEnd | RunRefused)
            future.set_exception(error if is_whole else Cancelled(repr(error)))
        else:
            future.set_result(value)


class ThreadFuture(Future[T]):
    """Taking its result is the thread's join, as far as the parent's generators are concerned."""

    fork: CallFrame | None = None  # Only if it has a ticket.

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(timeout)
        finally:
            if self.fork and self.done():
                hand_in(self.fork)
                self.fork = None


class Settling(ThreadFuture[T]):
    """A future that stays among the pending until its callbacks have run."""

    unfinished: CallFrame | None = None
    is_withdrawn = False

    def __init__(self, pending: "set[Settling[Any]]") -> None:
        super().__init__()
        self._pending = pending
        self._settled = threading.Event()
        self._calling: int | None = None
        pending.add(self)

    def withdraw(self) -> CallFrame | None:
        """Returns its fork. If the Commander cancels that, the future is cancelled too."""
        self.is_withdrawn = True
        return self.unfinished

    def wait_for_callbacks(self) -> None:
        if self._calling != threading.get_ident():
            self._settled.wait()

    def _invoke_callbacks(self) -> None:
        self._calling, self.unfinished = threading.get_ident(), None
        try:
            super()._invoke_callbacks()  # type: ignore[misc]
        finally:
            self._pending.discard(self)
            self._settled.set()


def as_future(fork: CallFrame, future: ThreadFuture[T] | None = None) -> Future[T]:
    """Cancelling the future cancels the thread, even if it is running."""
    parent = fork.parent

    def on_done(future: Future[T]) -> None:
        if future.cancelled():
            parent.per_context = True
            with contextlib.suppress(Exception):
                cancel([fork])

    future = future or ThreadFuture()
    future.fork = fork if fork.ticket else None
    future.add_done_callback(on_done)
    with parent.session.lock:
        fork.observed = True  # Its error belongs to the future.
        parent.part(_Resolver).add(fork, future)
    return future
