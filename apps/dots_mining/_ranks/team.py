"""What the algorithm needs from a transport. Any rank may die during any call."""

from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Bytes = NDArray[np.uint8]

COUNTER_BYTES = 8


class Gone(Exception):
    """The other rank is lost."""


class Window(Protocol):
    """Memory that other ranks use without its owner's help. Calls on a lost rank raise Gone.

    Another OS thread than the team's may use it.
    """

    def put(self, rank: int, offset: int, data: Bytes) -> None: ...

    def get(self, rank: int, offset: int, size_bytes: int) -> Bytes: ...

    def add(self, rank: int, offset: int, amount: int) -> int:
        """Adds atomically to a 64-bit counter, and returns what it was."""

    def close(self) -> None: ...


class Shelf(Protocol):
    """Stable storage, which outlives all the ranks."""

    def save(self, name: str, data: bytes) -> None: ...

    def load(self, name: str) -> bytes | None: ...

    def delete(self, name: str) -> None: ...


class Team(Protocol):
    rank: int
    size: int
    shelf: Shelf

    def exchange(self, value: T) -> dict[int, T]:
        """Every survivor gets the same small values, by rising rank. A missing rank is lost."""

    def send(self, rank: int, value: object) -> None:
        """Of any size. It does not wait, and what goes to a lost rank is dropped."""

    def receive(self, rank: int) -> Any:
        """That rank's next value, or None if it is lost."""

    def window(self, pieces: list[NDArray[Any]]) -> Window | None:
        """Opens these arrays, end to end, to the others. It may move them, and update the list.

        All survivors call this together. None, for them all, if a failure prevents it.
        """

    def announce_delivery(self) -> None:
        """The leader has delivered the result, or will by returning it."""

    def await_delivery(self, leader: int) -> bool:
        """False if the leader was lost first."""
