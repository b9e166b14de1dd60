"""The handle that a fork returns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, TypeVar

from dots._keys.origins import MISSING
from dots._wire.messages import Call, Outcome

if TYPE_CHECKING:
    from dots._threads.context import LocalCall
    from dots._threads.options import Options
    from dots._threads.parent import Parent
    from dots._values.pickling import Individuals

T_co = TypeVar("T_co", covariant=True)


class Origin(NamedTuple):
    """How a thread was forked."""

    function: Callable[..., Any]
    options: Options
    shown: tuple[tuple[Any, ...], dict[str, Any]]  # Enough of the arguments for a message.
    individuals: Individuals
    local: LocalCall | None


class Thread(Generic[T_co]):
    """A forked call. `dots.join` waits for it and gives its result."""

    __module__ = "dots"
    __slots__ = (
        "_call",
        "_function",
        "_held",
        "_id",
        "_key",
        "_observed",
        "_occurrence",
        "_origin",
        "_outcome",
        "_owed",
        "_parent",
        "_result",
        "_watchers",
        "_weight_bytes",
    )

    def __init__(
        self, parent: Parent, call: Call, held: object, weight_bytes: int, origin: Origin
    ) -> None:
        self._parent = parent
        self._id = 0
        self._function = call.function
        self._call: Call | None = call  # Until it succeeds, to declare it again or to save it.
        self._key = call.key
        self._origin = origin
        self._owed = True  # Its parent's checkpoints hold it.
        self._held = held  # Keeps blobs stored: first the call's, then the outcome's.
        self._weight_bytes = weight_bytes
        self._occurrence: tuple[bytes, int] | None = None
        self._outcome: Outcome | None = None
        self._result: Any = MISSING
        self._observed = False  # It was joined, alone or in a list that raised.
        self._watchers: list[Callable[[Thread[Any]], None]] = []

    def __repr__(self) -> str:
        state = self._outcome.ending.name.lower() if self._outcome else "unfinished"
        return f"<dots.Thread {self._function}, {state}; dots.join(thread) gives its result>"

    def __await__(self) -> Generator[Any, None, T_co]:
        """A join that lets the event loop go on. Cancelling the wait cancels the thread."""
        import asyncio

        from dots._threads.futures import as_future  # It imports this module.

        return asyncio.wrap_future(as_future(self)).__await__()

    def __eq__(self, other: object) -> bool:
        if other is not None and not isinstance(other, Thread):
            self._misuse()
        return self is other

    __hash__ = object.__hash__

    def _dots_key(self) -> NoReturn:
        raise ThreadMisuse(
            f"a thread of {self._function} cannot be passed, returned or saved; use its result: "
            "dots.join(thread)"
        )

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._dots_key()

    def _misuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"calling {self._function} forks a thread, which is not its result; write "
            "dots.join(thread) to get that"
        )


class ThreadMisuse(TypeError):
    """A thread was met inside a value."""


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = "lt le gt ge neg pos abs invert int float index round bool len iter getitem"
for _name in [
    *_OTHERS.split(),
    *(side + each for each in _ARITHMETIC.split() for side in ("", "r")),
]:
    setattr(Thread, f"__{_name}__", Thread._misuse)
