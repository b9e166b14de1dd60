"""`@dots.fork`, and the function that it makes."""

import functools
import inspect
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, Unpack, overload

from dots._api.joining import cancel, join
from dots._api.progress import Progress
from dots._api.thread import Thread, fork_of
from dots._calls.checkpoints import call_locally
from dots._calls.forking import fork_call
from dots._calls.options import Choices, Options
from dots._program.clusters import current_parent
from dots._values.pickling import Pickler

P = ParamSpec("P")
T = TypeVar("T")

# Forked but not yet yielded: enough to keep every slot busy behind one slow thread.
_MAP_THREADS = 256
_MAP_THREADS_PER_SLOT = 128


class Function(Generic[P, T]):
    """A function whose calls fork."""

    __module__ = "dots"
    __wrapped__: Callable[P, T]
    _dots_immutable = True

    def __init__(self, function: Callable[P, T], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options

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

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Thread[T]:
        return Thread(fork_call(current_parent(), self.__wrapped__, self._options, args, kwargs))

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
        """A plain call in this process. It is neither looked up nor recorded."""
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
        fork: Callable[[Any], Thread[T]] = self
        if not progress:
            yield from self._map(fork, items, return_exceptions)
            return

        def fork_watched(item: Any) -> Thread[T]:
            bar.watch(fork_of(thread := fork(item)))
            return thread

        bar = Progress(len(items) if isinstance(items, Sized) else None)
        with bar.shown():
            yield from self._map(fork_watched, items, return_exceptions)

    @staticmethod
    def _map(
        fork: Callable[[Any], Thread[T]], items: Iterable[Any], return_exceptions: bool
    ) -> Iterator[T | Exception]:
        ahead: deque[Thread[T]] = deque()
        remaining = iter(items)
        more = True
        try:
            while more or ahead:
                session = current_parent().session
                window = _MAP_THREADS + _MAP_THREADS_PER_SLOT * session.slot_count()
                window = 1 if session.serial else window
                if more and len(ahead) <= window - window // 8:
                    for item in remaining:
                        ahead.append(thread := fork(item))
                        # What is not taken from a map is cancelled.
                        fork_of(thread).in_checkpoints = False
                        if len(ahead) >= window:
                            break
                    else:
                        more = False
                if ahead:
                    thread = ahead[0]
                    try:
                        result: T | Exception = join(thread)
                    except Exception as error:
                        if not return_exceptions:
                            raise
                        result = error
                    ahead.popleft()
                    yield result
        finally:
            cancel(list(ahead))

    def _dots_key(self) -> tuple[object, ...]:
        # A parent's result may rest on these: a new version of a child is a new parent.
        options = self._options
        footprint = options.max_age, options.ignore_files
        usual = self.__wrapped__, options.version, options.checkpoint
        return usual if footprint == (None, ()) else (*usual, *footprint)

    def _dots_reduce(self, pickler: Pickler) -> Any:
        return pickler.by_name(self) or self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.__wrapped__, self._options)


def plain_parts(function: Any, choices: Choices) -> tuple[Callable[..., Any], Options]:
    """What to call, and with which options, whether or not the function is decorated."""
    plain, options = as_function(function, choices).__reduce__()[1]
    return plain, options


def as_function(function: Callable[..., Any], choices: Choices) -> Function[..., Any]:
    if isinstance(function, Function):
        return function.options(**choices)
    if not callable(function):
        raise TypeError(
            f"dots.fork takes a function, not {function!r}; options are keywords, as in "
            "@dots.fork(retries=2)"
        )
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(test(function) for test in lazy):
        raise TypeError(
            f"cannot fork {function.__qualname__}: a generator or coroutine cannot be a result; "
            "fork a plain function that runs it to the end"
        )
    return Function(function, Options().changed(choices))


@overload
def fork(function: Callable[P, T], /, **choices: Unpack[Choices]) -> Function[P, T]: ...
@overload
def fork(**choices: Unpack[Choices]) -> Callable[[Callable[P, T]], Function[P, T]]: ...


def fork(function: Any = None, /, **choices: Unpack[Choices]) -> Any:
    """Make each call of a function fork a thread, which `dots.join` waits for.

    A finished thread's result is recorded under a key made of the function, the code that it
    reaches and its data. An equal fork, in this run or a later one, gets that result, unless a
    file or an environment variable that the thread used has changed.

    Options:
        checkpoint: False if the result depends on anything else, such as the time. The call is
            then never looked up, shared or recorded, and nor is any thread that joins it.
        version: Stands for the code in the key, so that edits keep results and checkpoints.
        retries: How many more attempts follow an exception or a time-out.
        timeout: Seconds from the start of each attempt until it is stopped with TimeoutError.
        resources: What the thread holds of a worker while it lives, such as {"gpu": 1}.
        max_age: Seconds or a timedelta, after which the result and its ancestors' are computed
            again. For a thread that reads a database or the web.
        ignore_files: Glob patterns of paths whose changes do not count; "*" for all.
    """
    if function is not None:
        return as_function(function, choices)
    Options().changed(choices)
    return lambda function: as_function(function, choices)
