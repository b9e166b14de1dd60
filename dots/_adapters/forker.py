"""How an executor or a pool forks: with its options, and after its initializer."""

import copyreg
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from dots._api.forking import plain_parts
from dots._calls.callees import function_name
from dots._calls.forking import fork_call, fork_small_calls
from dots._calls.options import Choices, Options
from dots._calls.session import CallFrame
from dots._program.clusters import current_parent

T = TypeVar("T")
BROKEN = "the initializer failed, so the pool is not usable any more"


class Forker:
    """It holds nothing of the calls under way, so it can travel to a thread."""

    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: Iterable[object],
        calls_per_slot: int | None,
        choices: Choices,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self.choices: Choices = {"checkpoint": False, **choices}
        self.options = Options().changed(self.choices)
        self.start = None if initializer is None else _Start(initializer, tuple(initargs))
        self._calls_per_slot = min(calls_per_slot or 0, 2**62)

    def fork(
        self, function: Callable[..., Any], args: Any, kwargs: Any, name: str | None = None,
        *, must_run: bool = False,
    ) -> CallFrame:  # fmt: skip
        parent, (plain, options) = current_parent(), self._parts(function)
        if must_run:
            options = options._replace(checkpoint=False)
        if self.start:
            name = name or function_name(plain, parent)
            plain, args = self.start, (plain, *args)
        frame = fork_call(parent, plain, options, args, kwargs, name=name)
        frame.observed = True  # Its error belongs to a future, a map or a pool's result.
        return frame

    def fork_each(
        self, function: Callable[..., Any], calls: list[tuple[Any, ...]]
    ) -> Iterator[CallFrame | Exception]:
        """Gives each call's frame, or else the error that has kept it from being forked."""
        frames = None
        try:
            if len(calls) > 1 and not self.start:
                frames = fork_small_calls(current_parent(), *self._parts(function), calls)
        except Exception as error:
            yield from [error] * len(calls)
            return
        for frame in frames or ():
            frame.observed = True
        yield from frames or (self.try_fork(function, each, {}) for each in calls)

    def try_fork(
        self, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> CallFrame | Exception:
        try:
            return self.fork(function, args, kwargs)
        except Exception as error:
            return error

    def _parts(self, function: Callable[..., Any]) -> tuple[Callable[..., Any], Options]:
        plain, options = plain_parts(function, self.choices)
        if not options.cores and (self.start or self._calls_per_slot):
            raise ValueError(
                "calls that take no core overlap in one process, so they cannot have an "
                "initializer or a limit of tasks for each child; keep a client in dots.slot_cache()"
            )
        if self._calls_per_slot:
            options = options._replace(calls_per_slot=self._calls_per_slot, inline=False)
        return plain, options

    def _dots_key(self) -> tuple[object, ...]:
        """The options that count are those that do for a forked function."""
        its = self.options
        return self.start, its.version, its.checkpoint, its.ignore_files, its.ignore_args

    def _dots_max_ages(self) -> list[tuple[str, float]]:
        return [] if self.options.max_age is None else [("a pool", self.options.max_age)]


class _Start:
    """Makes a call, in the state that the initializer leaves."""

    def __init__(self, initializer: Callable[..., object], initargs: tuple[object, ...]) -> None:
        self.initializer, self.initargs = initializer, initargs
        self.token = os.urandom(16)

    def __call__(self, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
        try:
            current_parent().initialize(self.token, self.initializer, self.initargs)
        except Exception as error:
            raise broken() from error
        return function(*args, **kwargs)

    def _dots_key(self) -> tuple[object, ...]:
        return self.initializer, self.initargs


def broken() -> Exception:
    from concurrent.futures.process import BrokenProcessPool  # It imports all of multiprocessing.

    return BrokenProcessPool(BROKEN)


class ForkerOwner:
    """A thread whose globals or arguments hold an executor or a pool gets a new one like it."""

    _OWN: tuple[str, ...]  # The attributes that `_open` sets.
    _forker: Forker
    _is_copy: bool

    def _open(self, forker: Forker, *, is_copy: bool) -> None:
        raise NotImplementedError

    def _is_closed(self) -> bool:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return vars(copyreg)["__newobj__"], (type(self),), (self._forker, self._added())

    def __setstate__(self, state: tuple[Forker, dict[str, Any]]) -> None:
        self._open(state[0], is_copy=True)
        vars(self).update(state[1])

    def _dots_key(self) -> tuple[object, ...]:
        """A copy that one thread has closed counts as changed, so the next gets another."""
        return type(self), self._forker, self._added(), self._is_copy and self._is_closed()

    def _added(self) -> dict[str, Any]:
        """The attributes that a subclass or the user has set."""
        return {name: value for name, value in vars(self).items() if name not in self._OWN}
