"""`dots.Executor`."""

import concurrent.futures
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, ParamSpec, TypeVar, Unpack

from dots._api.forking import plain_parts
from dots._calls import joining
from dots._calls.callees import function_name
from dots._calls.context import exited
from dots._calls.forking import fork_call, fork_small_calls
from dots._calls.futures import Settling, as_future
from dots._calls.options import Choices, Options
from dots._calls.session import CallFrame
from dots._os.locks import new_lock
from dots._program.clusters import current_parent, current_session
from dots._protocol.messages import Ending

P = ParamSpec("P")
T = TypeVar("T")
_LOG = logging.getLogger("concurrent.futures")  # Where the standard pools report.
_BROKEN = "the executor's initializer failed, so it is not usable any more"


class Executor(concurrent.futures.Executor):
    """Runs each submitted call as a thread on the program's cluster.

    It takes the options of `dots.fork`, but `checkpoint` is False by default, so every submit runs.
    With `checkpoint=True`, equal calls share one result, and a rerun skips those that finished.
    A future can be cancelled until it is done, which stops a call that is running.
    """

    __module__ = "dots"

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        **options: Unpack[Choices],
    ) -> None:
        """The first two are taken as by a process pool, but the cluster decides on processes.

        Each slot calls `initializer(*initargs)` before its first call of this executor, and all of
        those calls see what that has set up.
        """
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._options: Choices = {"checkpoint": False, **options}
        Options().changed(self._options)
        self._start = initializer and _Start(initializer, tuple(initargs))
        self._lock = new_lock()
        self._pending: set[Settling[Any]] = set()
        self._maps: list[deque[CallFrame]] = []  # The calls of each that are yet to be taken.
        self._shut = self._broken = False

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many calls in flight."""
        return 2 * max(1, current_session().slot_count())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with self._lock:
            self._check_open()
            future: Settling[T] = Settling(self._pending)
            if self._start:
                future.add_done_callback(self._note_break)
            try:
                as_future(self._fork(fn, args, kwargs), future)
            except Exception as error:  # As other executors do with what cannot be pickled.
                future.set_exception(error)
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """With `chunksize`, that many calls are forked together, and need no futures."""
        if (size := options.get("chunksize", 1)) < 1:
            raise ValueError("chunksize must be >= 1.")
        if size == 1 or self._start or options.keys() - {"chunksize", "timeout"}:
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
                    if error := self._fork_group(fn, group, frames):
                        return _results(frames, deadline, error)
            except BaseException:
                joining.cancel(list(frames))
                raise
        return _results(frames, deadline, None)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._shut = True
            pending, frames = self._pending.copy(), [x for each in self._maps for x in each.copy()]
        if cancel_futures:
            joining.cancel(frames)
            for future in pending:
                future.cancel()
        if wait:
            for frame in frames:
                joining.wait_for_all([frame] * (frame.outcome is None), None, reporting=False)
            for future in pending:
                future.wait_for_callbacks()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)

    def _check_open(self) -> None:
        if self._broken:
            raise _broken()
        if self._shut or exited.is_set():
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _fork_group(
        self, fn: Callable[..., T], group: list[tuple[Any, ...]], frames: deque[CallFrame]
    ) -> Exception | None:
        """Returns what has kept a call from being forked, which is that call's error."""
        try:
            parent, (plain, options) = current_parent(), plain_parts(fn, self._options)
            together = fork_small_calls(parent, plain, options, group) if len(group) > 1 else None
            for frame in together or (fork_call(parent, plain, options, x, {}) for x in group):
                frame.observed = True  # Its error belongs to the map.
                frames.append(frame)
        except Exception as error:
            return error
        return None

    def _fork(self, fn: Callable[..., T], args: Any, kwargs: Any) -> CallFrame:
        parent, (plain, options) = current_parent(), plain_parts(fn, self._options)
        if not self._start:
            return fork_call(parent, plain, options, args, kwargs)
        name = function_name(plain, parent)
        return fork_call(parent, self._start, options, (plain, *args), kwargs, name=name)

    def _note_break(self, future: Future[Any]) -> None:
        error = None if future.cancelled() else future.exception()
        if isinstance(error, concurrent.futures.BrokenExecutor) and str(error) == _BROKEN:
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


class _Start:
    """Makes a call, in the state that the initializer leaves."""

    def __init__(self, initializer: Callable[..., object], initargs: tuple[object, ...]) -> None:
        self.initializer, self.initargs = initializer, initargs
        self.token = os.urandom(16)

    def __call__(self, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
        try:
            current_parent().initialize(self.token, self.initializer, self.initargs)
        except Exception as error:
            raise _broken() from error
        return function(*args, **kwargs)

    def _dots_key(self) -> tuple[object, ...]:
        return self.initializer, self.initargs


def _broken() -> Exception:
    from concurrent.futures.process import BrokenProcessPool  # It imports all of multiprocessing.

    return BrokenProcessPool(_BROKEN)
