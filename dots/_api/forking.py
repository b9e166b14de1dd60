"""`@dots.fork`, and the function that it makes."""

import contextlib
import functools
import inspect
import types
from collections import abc
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

from dots._api.progress import Progress
from dots._api.thread import Thread
from dots._calls import waiting
from dots._calls.checkpoints import call_locally
from dots._calls.forking import fork_call
from dots._calls.inline.forking import fork as fork_within
from dots._calls.mapping import MapWindow, size_of
from dots._calls.options import Choices, Options
from dots._calls.signatures import check_ignored
from dots._errors import ThreadMisuse
from dots._formats.keys import counts_max_age
from dots._program.clusters import current_parent, forking_parent
from dots._values.pickling import Pickler

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
R = TypeVar("R")
F_co = TypeVar("F_co", covariant=True)

_new = object.__new__


class _Of(Protocol[F_co]):
    @property
    def __wrapped__(self) -> F_co: ...


class Function(Generic[P, T]):
    """A function whose calls fork."""

    __module__ = "dots"
    __wrapped__: Callable[P, T]
    _dots_immutable = True
    _name: str | None = None

    def __init__(self, function: Callable[P, T], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options
        if options.ignore_args:
            check_ignored(function, options.ignore_args)

    if not TYPE_CHECKING:  # Attributes live on the function, where keys see them.

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self.__wrapped__, name)

        def __setattr__(self, name, value):
            if name.startswith("_"):
                super().__setattr__(name, value)
            else:
                setattr(self.__wrapped__, name, value)

    # A thread may stand for any argument. Typing can say that only for each number of them.
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Thread[T]: ...
    @overload
    def __call__(self: _Of[Callable[[A], R]], a: A | Thread[A], /) -> Thread[R]: ...
    @overload
    def __call__(
        self: _Of[Callable[[A, B], R]], a: A | Thread[A], b: B | Thread[B], /
    ) -> Thread[R]: ...
    @overload
    def __call__(
        self: _Of[Callable[[A, B, C], R]], a: A | Thread[A], b: B | Thread[B], c: C | Thread[C], /
    ) -> Thread[R]: ...
    @overload
    def __call__(
        self: _Of[Callable[[A, B, C, D], R]],
        a: A | Thread[A],
        b: B | Thread[B],
        c: C | Thread[C],
        d: D | Thread[D],
        /,
    ) -> Thread[R]: ...
    @overload
    def __call__(self: _Of[Callable[[list[A]], R]], a: Sequence[A | Thread[A]], /) -> Thread[R]: ...
    @overload
    def __call__(
        self: _Of[Callable[[dict[B, A]], R]], a: abc.Mapping[B, A | Thread[A]], /
    ) -> Thread[R]: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Thread[Any]:
        try:  # As `waiting.fork_any` does, whose call would be a tenth of an inline fork's cost.
            child = fork_within(self, args, kwargs) or (
                waiting.fork(forking_parent(), self, args, kwargs)
                if Thread in map(type, args)
                else fork_call(forking_parent(), self.__wrapped__, self._options, args, kwargs)
            )
        except ThreadMisuse as error:
            child = waiting.fork(forking_parent(), self, args, kwargs, error)
        thread = _new(Thread)  # So would its `__init__`.
        thread._fork = child
        return thread

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return Function(types.MethodType(self.__wrapped__, instance), self._options)

    def __repr__(self) -> str:
        return f"<dots.fork of {self.__wrapped__!r}>"

    def options(self, **choices: Unpack[Choices]) -> "Function[P, T]":
        """The same function with other options, as in `f.options(retries=2)(x)`."""
        return Function(self.__wrapped__, self._options.changed(choices))

    def local(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """A plain call in this process. It is neither looked up nor recorded.

        That of an `async def` function gives a coroutine, to be awaited.
        """
        return call_locally(current_parent, self.__wrapped__, self._options, args, kwargs)

    @overload
    def map(
        self, items: Iterable[Any], return_exceptions: Literal[False] = ..., *, progress: bool = ...
    ) -> Iterator[T]: ...
    @overload
    def map(
        self, items: Iterable[Any], return_exceptions: bool, *, progress: bool = ...
    ) -> Iterator[T | Exception]: ...

    def map(
        self, items: Iterable[Any], return_exceptions: bool = False, *, progress: bool = False
    ) -> Iterator[T | Exception]:
        """Forks the function on each item, a bounded way ahead, and yields the results in order.

        An error, or closing the iterator, cancels the rest. With `return_exceptions`, a thread's
        exception is yielded in place of its result. `progress` shows a bar.
        """
        return self._map(items, return_exceptions, progress=progress, star=False)

    @overload
    def starmap(
        self,
        items: Iterable[Iterable[Any]],
        return_exceptions: Literal[False] = ...,
        *,
        progress: bool = ...,
    ) -> Iterator[T]: ...
    @overload
    def starmap(
        self, items: Iterable[Iterable[Any]], return_exceptions: bool, *, progress: bool = ...
    ) -> Iterator[T | Exception]: ...

    def starmap(
        self,
        items: Iterable[Iterable[Any]],
        return_exceptions: bool = False,
        *,
        progress: bool = False,
    ) -> Iterator[T | Exception]:
        """Like `map`, where each item holds the arguments of one call."""
        return self._map(items, return_exceptions, progress=progress, star=True)

    def _map(
        self, items: Iterable[Any], lenient: bool, *, progress: bool, star: bool
    ) -> Iterator[T | Exception]:
        bar = Progress(size_of(items) or None) if progress else None
        watch = bar.watch if bar else None
        window = MapWindow(self, items, forking_parent, watch, return_exceptions=lenient, star=star)
        with bar.shown() if bar else contextlib.nullcontext():
            yield from window.results()

    def _dots_key(self) -> tuple[object, ...]:
        # A parent's result may rest on these: a new version of a child is a new parent.
        options = self._options
        footprint = options.max_age if counts_max_age.get() else None, options.ignore_files
        usual: tuple[object, ...] = self.__wrapped__, options.version, options.checkpoint
        usual = usual if footprint == (None, ()) else (*usual, *footprint)
        return (*usual, options.ignore_args) if options.ignore_args else usual

    def _dots_max_ages(self) -> list[tuple[str, float]]:
        name, seconds = getattr(self.__wrapped__, "__qualname__", ""), self._options.max_age
        return [] if seconds is None else [(name, seconds)]

    def _dots_reduce(self, pickler: Pickler) -> Any:
        return pickler.by_name(self) or self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.__wrapped__, self._options)


def plain_parts(function: Any, choices: Choices) -> tuple[Callable[..., Any], Options]:
    """What to call, and with which options, whether or not the function is decorated."""
    forked = as_function(function, choices)
    return forked.__wrapped__, forked._options


def as_function(function: Callable[..., Any], choices: Choices) -> Function[..., Any]:
    if isinstance(function, Function):
        return function.options(**choices) if choices else function
    if not callable(function):
        raise TypeError(
            f"dots.fork takes a function, not {function!r}; options are keywords, as in "
            "@dots.fork(retries=2)"
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"cannot fork {getattr(function, '__qualname__', function)}: a generator cannot be a "
            "result; fork a function that runs it to the end"
        )
    is_coroutine = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    usual = Options(cores=0, is_coroutine=True) if is_coroutine else Options()
    return Function(function, usual.changed(choices))


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Function[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Function[P, T]: ...


@overload
def fork(
    function: Callable[P, Coroutine[Any, Any, T]], /, **choices: Unpack[Choices]
) -> Function[P, T]: ...
@overload
def fork(function: Callable[P, T], /, **choices: Unpack[Choices]) -> Function[P, T]: ...
@overload
def fork(**choices: Unpack[Choices]) -> _Decorator: ...


def fork(function: Any = None, /, **choices: Unpack[Choices]) -> Any:
    """Make each call of a function fork a thread, which `dots.join` waits for.

    A thread may be an argument, alone or within lists, tuples and dicts. The call then starts when
    that thread has finished, and receives its result.

    An `async def` function's threads run on an event loop, many at once, and take no core. Within
    one, `await thread` is a join.

    A finished thread's result is recorded under a key made of the function, the code that it
    reaches and its data. An equal fork, in this run or a later one, gets that result, unless a
    file or an environment variable that the thread used has changed. A thread that uses the
    network, the date or unseeded random numbers is live: equal forks of it are separate calls, and
    their results are kept only until the program next succeeds.

    Options:
        checkpoint: False if the call must run each time, as for its side effects. It is then
            never looked up, shared or recorded, and nor is any thread that joins it.
        version: Stands for the code in the key, so that edits keep results and checkpoints.
        retries: How many more attempts follow an exception or a time-out.
        retry_on: The exception class, or a tuple of them, that retries cover. Without it, all.
        retry_delay: Seconds before the first retry. Each further wait is twice as long, with
            jitter. An error's `Retry-After` makes it longer.
        concurrency: The most calls of this function at once, over the whole job. It is 100 if the
            function takes no core, and otherwise unlimited.
        rate: The most starts in any such time, as "100/min" or "5/s". Retries count.
        timeout: Seconds from the start of each attempt until it is stopped with TimeoutError.
        cores: How many of a worker's slots the thread takes while it runs. Its BLAS, OpenMP, numba,
            Arrow and Polars pools have that size. 0 is for a call that mostly waits, which then
            runs on an OS thread beside others.
        memory: What it holds of a worker's memory while it lives, as "8GB" or in bytes.
        resources: What else it holds meanwhile, such as {"gpu": 1}.
        max_age: Seconds or a timedelta, after which the result and its ancestors' are computed
            again. Until then it is reused, even if it is live. It may be `math.inf`.
        ignore_files: Glob patterns of paths whose changes do not count; "*" for all.
        ignore_env: Glob patterns of environment variables whose changes do not count.
        ignore_args: Names of parameters that stay out of the key, such as `verbose`.
        inline: False makes each fork a thread of the cluster, however quick. Otherwise a quick
            function's calls run in chunks, or within the thread that forks them, where its other
            options allow that.
    """
    if function is not None:
        return as_function(function, choices)
    Options().changed(choices)
    return lambda function: as_function(function, choices)
