"""What a pool's methods give back: lists, results that come later, and iterators."""

import contextlib
import contextvars
import multiprocessing.pool
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol

from dots._calls import identifying, joining
from dots._calls.futures import ThreadFuture, as_future
from dots._calls.session import CallFrame
from dots._errors import Cancelled, Stop
from dots._frames.waits import AnyOf
from dots._program.clusters import current_parent
from dots._random import gifts, streams

Callback = Callable[[Any], object] | None
Forked = CallFrame | Exception  # A call, or else the error that has kept it from being forked.

_AHEAD = 4096  # An iterator's calls that are forked but not yet taken, beside those for each slot.
_AHEAD_PER_SLOT = 128
_TERMINATED = "the pool was terminated before this result came"


class Work(Protocol):
    """The calls of one use of a pool."""

    def stop(self) -> None: ...

    def finish(self) -> None:
        """Waits until they have all ended."""


class Calls:
    """Calls that give one list, or else the first of their errors, once all have ended."""

    def __init__(self, unfinished: set[Work], forked: Iterable[Forked]) -> None:
        self.parent, self.unfinished = current_parent(), unfinished
        self.frames: list[CallFrame] = []
        self.is_stopped = False
        self._refusals: list[Exception] = []
        unfinished.add(self)
        try:
            for each in forked:
                if isinstance(each, Exception):
                    self._refusals.append(each)
                    break
                self.frames.append(each)
        except BaseException:
            self.stop()
            raise
        if self.is_stopped:  # By another OS thread, which may have missed the last ones.
            self.stop()

    def join(self) -> list[Any]:
        try:
            self.finish()
        except BaseException:
            self.stop()
            raise
        self.unfinished.discard(self)
        self.hand_in()
        return self.results()

    def results(self) -> list[Any]:
        values, errors = [], []
        for frame in self.frames:
            try:  # Each is taken, or its parent would keep it to its own end.
                values.append(joining.result(frame, joins=False))
            except Exception as error:
                errors.append(error)
        if errors := errors or self._refusals:
            raise errors[0]
        return values

    def hand_in(self) -> None:
        for frame in self.frames:
            if frame.ticket:
                joining.hand_in(frame)

    def stop(self) -> None:
        self.is_stopped = True
        self.unfinished.discard(self)
        joining.cancel(self.frames[:])

    def finish(self) -> None:
        joining.wait_for_each(self.frames)


class AsyncResult(multiprocessing.pool.AsyncResult[Any]):
    """The outcome of `apply_async`, `map_async` or `starmap_async`."""

    def __init__(
        self, pool: object, calls: Calls, callback: Callback, error_callback: Callback, *,
        is_map: bool,
    ) -> None:  # fmt: skip
        self._pool, self._calls, self._is_map = pool, calls, is_map
        self._callbacks = callback, error_callback
        self._ended = threading.Event()
        self._value: Any = None
        self._error: BaseException | None = None
        self._awaited = calls.frames[:]
        calls.unfinished.add(self)
        self._await_next(None)

    def ready(self) -> bool:
        self.wait(0)
        return self._ended.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error is None

    def wait(self, timeout: float | None = None) -> None:
        if not self._ended.wait(timeout):
            self._calls.parent.per_context = True  # What it does next rests on timing.

    def get(self, timeout: float | None = None) -> Any:
        self.wait(timeout)
        if not self._ended.is_set():
            raise multiprocessing.TimeoutError
        self._calls.hand_in()
        self._calls.frames = []
        if self._error is not None:
            raise self._error
        return self._value

    def stop(self) -> None:
        """Its calls are stopped by themselves."""

    def finish(self) -> None:
        self._ended.wait()

    def _await_next(self, last: Future[Any] | None) -> None:
        """One future at a time is enough, and the last call's is likely to be the only one."""
        awaited = self._awaited
        if last and awaited[-1].outcome is None:  # Its parent was cancelled.
            self._calls.is_stopped = True
            awaited.clear()
        while awaited and awaited[-1].outcome and (last or self._calls.parent.session.serial):
            awaited.pop()
        if awaited:
            (future := ThreadFuture[Any]()).add_done_callback(self._await_next)
            as_future(awaited[-1], future)
        else:
            self._end()

    def _end(self) -> None:
        calls, (callback, error_callback) = self._calls, self._callbacks
        calls.unfinished.discard(calls)
        try:
            values = calls.results()
            self._value = values if self._is_map else values[0]
        except BaseException as error:
            self._error = Cancelled(_TERMINATED) if isinstance(error, Stop) else error
        try:
            if calls.is_stopped or not (calls.frames or self._error):  # As for an empty map.
                return
            if self._error is None and callback:
                callback(self._value)
            elif isinstance(self._error, Exception) and error_callback:
                error_callback(self._error)
        finally:
            self._pool, self._callbacks = None, (None, None)
            self._ended.set()
            calls.unfinished.discard(self)


class MapIterator(multiprocessing.pool.IMapIterator):  # type: ignore[type-arg]
    """The results of `imap` or `imap_unordered`. It goes on after a call that has raised.

    A list's calls are forked at once. Other items may never end, or may wait for earlier results,
    so an OS thread takes them, as in `multiprocessing`. It stays a bounded way ahead of the reader.
    """

    def __init__(
        self, pool: object, unfinished: set[Work],
        fork_each: Callable[[list[tuple[Any, ...]]], Iterator[Forked]], items: Iterable[Any], *,
        is_ordered: bool,
    ) -> None:  # fmt: skip
        self._pool, self._unfinished, self._fork_each = pool, unfinished, fork_each
        self._parent, self._is_ordered = current_parent(), is_ordered
        self._changed = threading.Condition()
        self._queue: deque[Forked] = deque()  # Without an order, this has only errors.
        self._group: AnyOf[CallFrame, None] = AnyOf()
        self._room: float = _AHEAD + _AHEAD_PER_SLOT * self._parent.session.slot_count()
        self._batch = streams.Batch(lazy=type(items) not in (list, tuple, range))
        self._is_fed = self._is_stopped = False
        unfinished.add(self)
        if self._batch.lazy:
            with self._parent.session.lock:
                gifts.pin_hidden(self._parent.ledger.generators, self._batch)
            run, args = contextvars.copy_context().run, (self._feed, items)
            threading.Thread(target=run, args=args, name="dots-imap", daemon=True).start()
            return
        try:
            self._fork(list(zip(items)))
        except BaseException:
            self.stop()
            raise
        self._is_fed = True

    def next(self, timeout: float | None = None) -> Any:
        try:
            forked = self._take(None if timeout is None else time.monotonic() + timeout)
        except TimeoutError:
            self._parent.per_context = True
            raise multiprocessing.TimeoutError from None
        try:
            if isinstance(forked, Exception):
                raise forked
            if forked is not None:
                return joining.result(forked)
        except StopIteration as error:  # It would end the reader's loop without a word.
            raise RuntimeError(f"a call of the pool raised {error!r}") from error
        if self in self._unfinished:
            self._unfinished.discard(self)
            identifying.close_batch(self._parent, self._batch)
        raise StopIteration

    __next__ = next

    def stop(self) -> None:
        with self._changed:
            if not (self._is_fed or self._is_stopped):
                self._queue.append(Cancelled(_TERMINATED))
            self._is_stopped = True
            self._changed.notify_all()
        self._unfinished.discard(self)
        joining.cancel(self._frames())
        identifying.close_batch(self._parent, self._batch)

    def finish(self) -> None:
        with self._changed:
            self._room = float("inf")
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_fed or self._is_stopped)
        joining.wait_for_each(self._frames())

    def _frames(self) -> list[CallFrame]:
        with self._changed, self._parent.session.lock:
            return [x for x in (*self._queue, *self._group.members) if isinstance(x, CallFrame)]

    def _count(self) -> int:
        return len(self._queue) + len(self._group.members)

    def _take(self, deadline: float | None) -> Forked | None:
        """Waits for the next call to end. None if there is no more."""
        with self._changed:
            left_s = None if deadline is None else deadline - time.monotonic()
            if not self._changed.wait_for(
                lambda: self._count() or self._is_fed or self._is_stopped, left_s
            ):
                raise TimeoutError
            head, has_members = self._queue[0] if self._queue else None, bool(self._group.members)
        if has_members:
            head = joining.take_any(self._group, deadline)[0]
        elif isinstance(head, CallFrame) and head.outcome is None:
            joining.wait_for_all([head], deadline, reporting=False)
        with self._changed:
            if head is not None and not has_members:
                if not self._queue or self._queue[0] is not head:  # Another reader has taken it.
                    return self._take(deadline)
                self._queue.popleft()
            if self._count() <= self._room // 2:
                self._changed.notify_all()
        return head

    def _feed(self, items: Iterable[Any]) -> None:
        try:
            with contextlib.suppress(Stop):
                for item in items:
                    with self._changed:
                        self._changed.wait_for(
                            lambda: self._count() < self._room or self._is_stopped
                        )
                    if self._is_stopped:
                        return
                    self._fork([(item,)])
        except BaseException as error:
            self._add(error if isinstance(error, Exception) else Cancelled(repr(error)))
        finally:
            with self._changed:
                self._is_fed = True
                self._changed.notify_all()

    def _fork(self, calls: list[tuple[Any, ...]]) -> None:
        with identifying.forking_in(self._batch):
            for forked in self._fork_each(calls):
                self._add(forked)

    def _add(self, forked: Forked) -> None:
        with self._changed:
            if self._is_stopped:
                joining.cancel([forked] if isinstance(forked, CallFrame) else [])
            elif self._is_ordered or isinstance(forked, Exception):
                self._queue.append(forked)
            else:
                with self._parent.session.lock:
                    self._group.add(forked, None)
            self._changed.notify_all()
