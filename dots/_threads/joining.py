"""Waiting for threads: one, all or any. A wait inside a thread frees its slot."""

import threading
import time
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from dots._errors import DotsError, ReuseWarning
from dots._keys import stamps
from dots._keys.origins import MISSING
from dots._threads import unjoined
from dots._threads.calls import given_arguments
from dots._threads.context import current_parent
from dots._threads.parent import Gate, Parent
from dots._threads.thread import Thread
from dots._values import failures
from dots._values.pickling import unpack
from dots._wire.messages import Ending, Outcome

T = TypeVar("T")


class Group(Generic[T]):
    """Threads to be taken in the order in which they finish."""

    __module__ = "dots"

    def __init__(self, threads: Iterable[Thread[T]] = ()) -> None:
        self._members: dict[Thread[T], None] = {}
        self._finished: deque[Thread[T]] = deque()
        self._gates: list[Gate] = []
        self._owner: Parent  # Of the newest member.
        for thread in threads:
            self.add(thread)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Thread[T]]:
        """Yields and removes threads as they finish, including any that are added meanwhile."""
        while self._members:
            yield self.join_any()

    def add(self, thread: Thread[T]) -> None:
        _check_threads([thread], "a group holds")
        with thread._parent.session.lock:
            if thread not in self._members:
                self._members[thread], self._owner = None, thread._parent
                if thread._outcome is None:
                    thread._watchers.append(self._arrive)
                else:
                    self._arrive(thread)

    def join_any(self, timeout: float | None = None) -> Thread[T]:
        """Waits until a thread has finished, then removes and returns it, for `dots.join`."""
        deadline = _deadline(timeout)
        while self._members:
            parent = _waiter(self._owner)
            gate = Gate(parent)
            with parent.session.lock:
                parent.check()
                if self._finished:
                    thread = self._finished.popleft()
                    del self._members[thread]
                    assert thread._outcome is not None
                    parent.marked |= thread._outcome.marked
                    return thread
                self._gates.append(gate)
            try:
                _wait(gate, deadline, self._members)
            finally:
                with parent.session.lock:
                    if gate in self._gates:
                        self._gates.remove(gate)
        raise ValueError("the group is empty, so there is no thread to wait for")

    def _arrive(self, thread: Thread[T]) -> None:
        self._finished.append(thread)
        while self._gates:
            thread._parent.session.open(self._gates.pop())


@overload
def join(
    threads: Thread[T] | Group[T], timeout: float | None = None, *, progress: bool = False
) -> T: ...
@overload
def join(
    threads: list[Thread[T]], timeout: float | None = None, *, progress: bool = False
) -> list[T]: ...
@overload
def join(
    threads: tuple[Thread[T], ...], timeout: float | None = None, *, progress: bool = False
) -> tuple[T, ...]: ...


def join(threads: Any, timeout: float | None = None, *, progress: bool = False) -> Any:
    """Wait for threads, and return their results or raise the exception of one.

    A thread gives its result. A list or tuple gives all results in order, or the exception of the
    first in that order to fail. A group gives the result of whichever finishes first, and removes
    it. After `timeout` seconds this raises TimeoutError, and the threads carry on. `progress`
    shows a bar, in which results from the history count as replayed.
    """
    if progress and isinstance(threads, Thread | list | tuple):
        from dots._threads.progress import Progress

        watched = [threads] if isinstance(threads, Thread) else threads
        _check_threads(watched, "dots.join takes a list of")
        bar = Progress(len(watched))
        for each in watched:
            bar.watch(each)
        with bar.shown():
            return join(threads, timeout)
    if type(threads) is Thread:
        if threads._outcome is None:
            _wait_for_all([threads], _deadline(timeout))
        return _result(threads)
    if isinstance(threads, Group):
        return _result(threads.join_any(timeout))
    if not isinstance(threads, list | tuple):
        raise TypeError(
            f"dots.join takes a thread, a list or tuple of threads, or a dots.Group, not "
            f"{type(threads).__name__}; fork one by calling a @dots.fork function"
        )
    _check_threads(threads, "dots.join takes a list of")
    deadline = _deadline(timeout)
    _wait_for_all(threads, deadline)
    results = []
    try:
        for thread in threads:
            if thread._outcome is None:
                _wait_for_all([thread], deadline)
            results.append(_result(thread))
    except Exception:
        if thread._outcome is not None:  # One error is raised for all of them.
            for other in threads:
                other._observed = True
        raise
    return tuple(results) if isinstance(threads, tuple) else results


def race(threads: Iterable[Thread[T]]) -> T:
    """Return the first successful result and cancel the rest. If none, raise the first error."""
    group = threads if isinstance(threads, Group) else Group(threads)
    if not group:
        raise ValueError("dots.race needs at least one thread")
    errors = []
    try:
        for thread in group:
            try:
                return _result(thread)
            except Exception as error:
                errors.append(error)
    finally:
        cancel(group)
    raise errors[0]


def cancel(threads: Thread[Any] | Group[Any] | Iterable[Thread[Any]]) -> None:
    """Stop threads and all that they forked. Their explicit checkpoints are kept.

    Joining one raises `dots.Cancelled`, unless it had already finished.
    """
    if isinstance(threads, Thread):
        threads = [threads]
    chosen = list(threads._members if isinstance(threads, Group) else threads)
    _check_threads(chosen, "dots.cancel takes")
    for session in {thread._parent.session for thread in chosen}:
        with session.lock:
            mine = [thread for thread in chosen if thread._parent.session is session]
            # A cancelled parent's children go with it, and it must not be stopped half-way here.
            session.cancel([thread for thread in mine if not thread._parent.cancelled])


def join_children(parent: Parent) -> None:
    """Waits for what an ending parent neither joined nor cancelled, and raises their errors."""
    unjoined.fork_owed(parent)
    while children := list(parent.children):
        for child in Group(children):
            if not child._observed and child._outcome and child._outcome.ending:
                _result(child)
            with parent.session.lock:
                parent.check()
                parent.forget(child)


def _check_threads(threads: Sequence[object], rule: str) -> None:
    for thread in threads:
        if type(thread) is not Thread:
            raise TypeError(
                f"{rule} threads, not {type(thread).__name__}; fork one by calling a @dots.fork "
                "function"
            )


def _deadline(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
    return None if timeout is None else time.monotonic() + timeout


def _waiter(owner: Parent) -> Parent:
    """The caller. A program's thread may be joined after its cluster has been left."""
    return owner if owner.place is None else current_parent()


def _wait_for_all(threads: Sequence[Thread[Any]], deadline: float | None) -> None:
    """Wakes once: when all have finished, or one has failed."""
    if not threads:
        return
    parent = _waiter(threads[0]._parent)
    session, gate, remaining = parent.session, Gate(parent), 0

    def arrive(thread: Thread[Any]) -> None:
        nonlocal remaining
        remaining -= 1
        assert thread._outcome is not None
        if not remaining or thread._outcome.ending is not Ending.RETURNED:
            session.open(gate)

    with session.lock:
        parent.check()
        mine = [thread for thread in threads if thread._parent.session is session]
        if any(thread._outcome and thread._outcome.ending for thread in mine):
            return
        unfinished = [thread for thread in mine if thread._outcome is None]
        if not (remaining := len(unfinished)):
            return
        for thread in unfinished:
            thread._watchers.append(arrive)
    try:
        _wait(gate, deadline, unfinished)
    finally:
        if remaining:
            with session.lock:
                for thread in unfinished:
                    if arrive in thread._watchers:
                        thread._watchers.remove(arrive)


def _wait(gate: Gate, deadline: float | None, threads: Iterable[Thread[Any]]) -> None:
    parent = gate.parent
    timeout_s = deadline and min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
    try:
        opened = parent.session.wait(gate, timeout_s)
    except KeyboardInterrupt:
        cancel(list(threads))
        raise
    if not opened:
        parent.marked = True
        raise TimeoutError("the join timed out; its threads carry on unless they are cancelled")


def _error(thread: Thread[Any], outcome: Outcome) -> BaseException:
    if isinstance(thread._result, BaseException):  # From a plain call.
        return thread._result
    error = failures.rebuild(outcome, thread._function, thread._parent.session.store)
    if outcome.ending in (Ending.CRASHED, Ending.TIMED_OUT):
        failures.note_call(error, thread._function, *given_arguments(thread._origin))
    return error


def _result(thread: Thread[T]) -> T:
    outcome, store = thread._outcome, thread._parent.session.store
    assert outcome is not None
    thread._observed = True
    if outcome.marked or outcome.ending:
        parent = _waiter(thread._parent)
        with parent.session.lock:
            parent.check()
            parent.marked |= outcome.marked
            thread._parent.forget(thread)
        if outcome.ending:
            raise _error(thread, outcome)
    if thread._result is MISSING and outcome.value is not None:
        try:
            thread._result = unpack(outcome.value, store, individuals=thread._origin.individuals)
        except (Exception, SystemExit) as error:
            _waiter(thread._parent).marked = True
            raise DotsError(
                f"cannot unpickle the result of {thread._function}: {error!r}; return plain data, "
                "or set DOTS_FRESH=1 if an earlier run recorded it"
            ) from error
        thread._outcome = Outcome(outcome.ending, marked=outcome.marked, replayed=outcome.replayed)
        thread._held = None
        if outcome.stamp and (name := stamps.changed_file(outcome.stamp)):
            text = (
                f"{thread._function} reuses a result although {name} has changed since; pass "
                f"dots.File({name!r}) to key the call by the file's contents"
            )
            warnings.warn(text, ReuseWarning, stacklevel=3)
    return thread._result  # type: ignore[no-any-return]
