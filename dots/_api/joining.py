"""Waiting for threads: one, all or any. A wait inside a thread frees its slot."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from dots._api.progress import Progress
from dots._api.thread import Thread, child_of
from dots._calls import joining
from dots._calls.inline import forking as inline
from dots._calls.inline.forking import join as join_inline
from dots._calls.inline.forking import join_all
from dots._calls.inline.stacks import InlineFrame
from dots._calls.session import CallFrame
from dots._frames.waits import AnyOf

K = TypeVar("K")
T = TypeVar("T")

_are_threads = frozenset({Thread}).issuperset


class Group(Generic[T]):
    """Threads to be taken in the order in which they finish."""

    __module__ = "dots"

    def __init__(self, threads: Iterable[Thread[T]] = ()) -> None:
        self._any: AnyOf[CallFrame, Thread[T]] = AnyOf()
        for thread in threads:
            self.add(thread)

    def __len__(self) -> int:
        return len(self._any.members)

    def __iter__(self) -> Iterator[Thread[T]]:
        """Yields and removes threads as they finish, including any that are added meanwhile."""
        while self._any.members:
            yield self.join_any()

    def add(self, thread: Thread[T]) -> None:
        [fork] = _forks_of([thread], "a group holds")
        with fork.parent.session.lock:
            self._any.add(fork, thread)

    def join_any(self, timeout: float | None = None) -> Thread[T]:
        """Waits until a thread has finished, then removes and returns it, for `dots.join`."""
        return joining.take_any(self._any, joining.deadline_in(timeout))[1]


@overload
def join(  # type: ignore[overload-overlap]
    threads: Thread[T] | Group[T],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: Literal[False] = False,
) -> T: ...
@overload
def join(  # type: ignore[overload-overlap]
    threads: Thread[T] | Group[T],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: bool,
) -> T | Exception: ...
@overload
def join(  # type: ignore[overload-overlap]
    threads: Mapping[K, Thread[T]],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: Literal[False] = False,
) -> dict[K, T]: ...
@overload
def join(  # type: ignore[overload-overlap]
    threads: Mapping[K, Thread[T]],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: bool,
) -> dict[K, T | Exception]: ...
@overload
def join(  # type: ignore[overload-overlap]
    threads: tuple[Thread[T], ...],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: Literal[False] = False,
) -> tuple[T, ...]: ...
@overload
def join(  # type: ignore[overload-overlap]
    threads: tuple[Thread[T], ...],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: bool,
) -> tuple[T | Exception, ...]: ...
@overload
def join(
    threads: Iterable[Thread[T]],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: Literal[False] = False,
) -> list[T]: ...
@overload
def join(
    threads: Iterable[Thread[T]],
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: bool,
) -> list[T | Exception]: ...


def join(
    threads: Any,
    timeout: float | None = None,
    *,
    progress: bool = False,
    return_exceptions: bool = False,
) -> Any:
    """Wait for threads, and return their results or raise the exception of one.

    A thread gives its result. A tuple gives a tuple, a dict a dict, and any other iterable a list,
    of all results in order; or else the exception of the first in that order to fail. A group gives
    the result of whichever finishes first, and removes it. With `return_exceptions`, a thread's
    exception stands in place of its result. After `timeout` seconds this raises TimeoutError, and
    the threads carry on. `progress` shows a bar, in which results from the history count as
    reused.
    """
    if timeout is None and not (progress or return_exceptions):
        if (kind := type(threads)) is Thread:
            child = threads._fork
            return join_inline(child) if type(child) is InlineFrame else inline.join_one(child)
        if kind is list and _are_threads(map(type, threads)):
            return join_all(list(map(child_of, threads)))
        if kind is tuple and _are_threads(map(type, threads)):
            return tuple(join_all(list(map(child_of, threads))))
    deadline = joining.deadline_in(timeout)
    if isinstance(threads, Group):
        threads, progress = threads.join_any(timeout), False
    if not isinstance(threads, Iterable) or isinstance(threads, str):  # A thread passes as one.
        raise TypeError(
            f"dots.join takes a thread, a dots.Group, or a list, tuple, dict or iterable of "
            f"threads, not {type(threads).__name__}; fork one by calling a @dots.fork function"
        )
    one, named = isinstance(threads, Thread), isinstance(threads, Mapping)
    given = [threads] if one else list(threads.values() if named else threads)  # type: ignore[attr-defined]
    children = _children_of(given, "dots.join takes a list of")
    bar = Progress(len(children)) if progress else None
    for each in children if bar else ():
        bar.watch(inline.as_thread(each))  # type: ignore[union-attr]
    with bar.shown() if bar else contextlib.nullcontext():
        if return_exceptions:
            results = joining.join_leniently(list(map(inline.as_thread, children)), deadline)
        elif deadline is None:
            results = join_all(children)
        else:
            results = joining.join_all(list(map(inline.as_thread, children)), deadline)
    if named:
        return dict(zip(threads, results, strict=True))
    return results[0] if one else tuple(results) if isinstance(threads, tuple) else results


def race(threads: Iterable[Thread[T]]) -> T:
    """Return the first successful result and cancel the rest. If none, raise the first error."""
    group = threads if isinstance(threads, Group) else Group(threads)
    if not group:
        raise ValueError("dots.race needs at least one thread")
    errors = []
    try:
        for thread in group:
            try:
                return join(thread)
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
    chosen = list(threads._any.members.values()) if isinstance(threads, Group) else list(threads)
    inline.cancel(_children_of(chosen, "dots.cancel takes"))


def _forks_of(threads: Sequence[Any], rule: str) -> list[CallFrame]:
    return list(map(inline.as_thread, _children_of(threads, rule)))


def _children_of(threads: Sequence[Any], rule: str) -> list[inline.AnyFrame]:
    for thread in threads:
        if type(thread) is not Thread:
            raise TypeError(
                f"{rule} threads, not {type(thread).__name__}; fork one by calling a @dots.fork "
                "function"
            )
    return list(map(child_of, threads))
