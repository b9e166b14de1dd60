"""`dots.Executor`."""

import concurrent.futures
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, ParamSpec, TypeVar, Unpack

from dots._adapters.forker import BROKEN, Forker, ForkerOwner, broken
from dots._calls import joining
from dots._calls.context import exited
from dots._calls.futures import Settling, as_future, is_in_callback
from dots._calls.options import Choices
from dots._calls.session import CallFrame
from dots._os.locks import new_lock
from dots._program.clusters import current_session
from dots._protocol.messages import Ending

P = ParamSpec("P")
T = TypeVar("T")
_LOG = logging.getLogger("concurrent.futures")  # Where the standard pools report.


class Executor(ForkerOwner, concurrent.futures.Executor):
    """Runs each submitted call as a thread on the program's cluster.

    It takes the options of `dots.fork`, but `checkpoint` is False by default, so every submit runs.
    With `checkpoint=True`, equal calls share one result, and a rerun skips those that finished.
    A future can be cancelled until it is done, which stops a call that is running.
    """

    _OWN = "_forker", "_is_copy", "_lock", "_pending", "_maps", "_shut", "_broken"

    __module__ = "dots"

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        max_tasks_per_child: int | None = None,
        **options: Unpack[Choices],
    ) -> None:
        """The first two are taken as by a process pool, but the cluster decides on processes.

        Each slot calls `initializer(*initargs)` before its first call of this executor, and all of
        those calls see what that has set up. A slot's process is replaced once it has made
        `max_tasks_per_child` calls.
        """
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if not isinstance(max_tasks_per_child, int | None):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        self._open(Forker(initializer, initargs, max_tasks_per_child, options), is_copy=False)

    def _open(self, forker: Forker, *, is_copy: bool) -> None:
        self._forker, self._is_copy = forker, is_copy
        self._lock = new_lock()
        self._pending: set[Settling[Any]] = set()
        self._maps: list[deque[CallFrame]] = []  # The calls of each that are yet to be taken.
        self._shut = self._broken = False

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many calls in flight."""
        return 2 * max(1, current_session().slot_count())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if getattr(fn, "__module__", None) == "dask.local":
            from dots._adapters import dask_tasks

            if future := dask_tasks.submit_batch(self._submit, self._forker.options, fn, args):
                return future
        return self._submit(fn, args, kwargs)

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """With `chunksize`, that many calls are forked together, and need no futures."""
        if (size := options.get("chunksize", 1)) < 1:
            raise ValueError("chunksize must be >= 1.")
        if size == 1 or self._forker.start or options.keys() - {"chunksize", "timeout"}:
            return super().map(fn, *iterables, **options)
        timeout, calls = options.get("timeout"), zip(*iterables, strict=False)
        deadline = joining.deadline_in(timeout and max(0, timeout))
        with self._lock:
            self._check_open()
            self._maps = [*filter(None, self._maps), frames := deque[CallFrame]()]
            # Any other iterable may run code that changes the globals, or the last item.
            at_once = {list, tuple, range}.issuperset(map(type, iterables))
            try:
                while group := list(islice(calls, size if at_once else 1)):
                    for forked in self._forker.fork_each(fn, group):
                        if isinstance(forked, Exception):
                            return _results(frames, deadline, forked)
                        frames.append(forked)
            except BaseException:
                joining.cancel(list(frames))
                raise
        return _results(frames, deadline, None)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` cancels the calls that have not started. The others finish."""
        pending, frames = self._close()
        if cancel_futures:
            joining.withdraw([*frames, *filter(None, (each.withdraw() for each in pending))])
        if not wait or is_in_callback():  # The other futures are resolved after that callback.
            return
        try:
            joining.wait_for_each(frames)
            for future in pending:
                future.wait_for_callbacks()
        except KeyboardInterrupt:
            self.terminate_workers()
            raise

    def terminate_workers(self) -> None:
        """Shut down at once, cancelling all calls, and stopping those that are running."""
        pending, frames = self._close()
        joining.cancel(frames)
        for future in pending:
            future.cancel()

    kill_workers = terminate_workers

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.terminate_workers()
        self.shutdown()

    def _is_closed(self) -> bool:
        return self._shut

    def _submit(self, fn: Callable[..., T], args: Any, kwargs: Any, **how: Any) -> Future[T]:
        with self._lock:
            self._check_open()
            future: Settling[T] = Settling(self._pending)
            if self._forker.start:
                future.add_done_callback(self._note_break)
            try:
                future.unfinished = frame = self._forker.fork(fn, args, kwargs, **how)
                as_future(frame, future)
            except Exception as error:  # As other executors do with what cannot be pickled.
                future.set_exception(error)
        return future

    def _close(self) -> tuple[set[Settling[Any]], list[CallFrame]]:
        with self._lock:
            self._shut = True
            return self._pending.copy(), [x for each in self._maps for x in each.copy()]

    def _check_open(self) -> None:
        if self._broken:
            raise broken()
        if self._shut or exited.is_set():
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _note_break(self, future: Future[Any]) -> None:
        error = None if future.cancelled() else future.exception()
        if isinstance(error, concurrent.futures.BrokenExecutor) and str(error) == BROKEN:
            if not self._broken:
                _LOG.critical("Exception in initializer:", exc_info=error.__cause__)
            self._broken = True


def _results(
    frames: deque[CallFrame], deadline: float | None, last: Exception | None
) -> Iterator[Any]:
    """`last` is what kept the next call from being forked."""
    try:
        while frames:
            if frames[0].outcome is None:
                joining.wait_for_all([frames[0]], deadline)
            if frames[0].outcome and frames[0].outcome.ending is Ending.CANCELLED:
                raise concurrent.futures.CancelledError
            yield joining.result(frames.popleft())
    finally:
        joining.cancel(list(frames))
        frames.clear()
    if last:
        raise last
