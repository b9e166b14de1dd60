"""The handle that a fork returns."""

import operator
from collections.abc import Callable, Generator
from typing import Any, Generic, NoReturn, TypeVar

from dots._calls.futures import as_future
from dots._calls.inline.forking import AnyFrame, as_thread, is_done, is_waiting
from dots._calls.inline.stacks import InlineFrame
from dots._calls.session import CallFrame, Handle
from dots._errors import ThreadMisuse

T_co = TypeVar("T_co", covariant=True)


class Thread(Handle, Generic[T_co]):
    """A forked call. `dots.join` waits for it and gives its result."""

    __module__ = "dots"
    __slots__ = ()

    def __init__(self, fork: AnyFrame) -> None:
        self._fork = fork

    def done(self) -> bool:
        """Whether it has returned, raised or been cancelled. It does not wait."""
        return is_done(self._fork)

    def __repr__(self) -> str:
        child = self._fork
        inline = isinstance(child, InlineFrame) and not is_waiting(child)
        outcome = as_thread(child).outcome if inline else getattr(child, "outcome", None)
        state = outcome.ending.name.lower() if outcome else "unfinished"
        return f"<dots.Thread {self._fork.function}, {state}; dots.join(thread) gives its result>"

    def __format__(self, spec: str) -> str:
        return self._misuse() if spec else repr(self)

    def __await__(self) -> Generator[Any, None, T_co]:
        """A join that lets the event loop go on. Cancelling the wait cancels the thread."""
        import asyncio

        fork = fork_of(self)
        join = fork.parent.session.join_on_loop(fork) or asyncio.wrap_future(as_future(fork))
        return join.__await__()

    def __eq__(self, other: object) -> bool:
        if other is not None and not isinstance(other, Thread):
            self._misuse()
        return self is other

    __hash__ = object.__hash__

    def _dots_key(self) -> NoReturn:
        raise ThreadMisuse(
            f"a thread of {self._fork.function} can be an argument of a fork, also within lists, "
            "tuples and dicts, but nowhere else; use its result: dots.join(thread)"
        )

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._dots_key()

    def _misuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"calling {self._fork.function} forks a thread, which is not its result; write "
            "dots.join(thread) to get that"
        )


# Functions, since an attribute without an underscore would be part of the public surface.
child_of: Callable[[Thread[Any]], AnyFrame] = operator.attrgetter("_fork")


def fork_of(thread: Thread[Any]) -> CallFrame:
    """An inline frame becomes a thread of the cluster."""
    return as_thread(child_of(thread))


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = "lt le gt ge neg pos abs invert int float index round bool len iter getitem"
for _name in [
    *_OTHERS.split(),
    *(side + each for each in _ARITHMETIC.split() for side in ("", "r")),
]:
    setattr(Thread, f"__{_name}__", Thread._misuse)
