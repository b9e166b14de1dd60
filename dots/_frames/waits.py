"""The two ways to wait for frames: for all of them, and for any."""

from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from dots._frames.frames import Frame, Parent, Waiter

F = TypeVar("F", bound=Frame)
T = TypeVar("T")


class AllOf:
    """Opens the waiter once: when all have finished, or one has failed."""

    __slots__ = ("_remaining", "_waiter", "unfinished")

    def __init__(self, frames: Iterable[Frame], waiter: Waiter) -> None:
        self._waiter = waiter
        self.unfinished: list[Frame] = []
        for frame in frames:
            if frame.outcome is None:
                self.unfinished.append(frame)
            elif frame.outcome.ending:
                self.unfinished.clear()
                break
        self.unfinished = list(dict.fromkeys(self.unfinished))
        self._remaining, arrive = len(self.unfinished), self._arrive
        for frame in self.unfinished:
            frame.watch(arrive)
        if not self._remaining:
            waiter.open()

    def is_watching(self) -> bool:
        return self._remaining > 0

    def remaining(self) -> int:
        return self._remaining

    def close(self) -> None:
        for frame in self.unfinished:
            frame.unwatch(self._arrive)

    def _arrive(self, frame: Frame) -> None:
        self._remaining -= 1
        assert frame.outcome is not None
        if not self._remaining or frame.outcome.ending:
            self._waiter.open()


class AnyOf(Generic[F, T]):
    """Frames to be taken in the order in which they finish, each with something of the caller's."""

    def __init__(self) -> None:
        self.members: dict[F, T] = {}
        self.owner: Parent  # Of the newest member.
        self._finished: deque[F] = deque()
        self._waiters: list[Waiter] = []

    def add(self, frame: F, token: T) -> T:
        """Returns the token that the frame has, which is the first one given."""
        if frame not in self.members:
            self.members[frame], self.owner = token, frame.parent
            frame.watch(self._arrive)
        return self.members[frame]

    def take(self, waiter: Waiter) -> tuple[F, T] | None:
        """If none has finished, the waiter is opened when one does."""
        waiter.parent.check()
        if not self._finished:
            self._waiters.append(waiter)
            return None
        frame = self._finished.popleft()
        assert frame.outcome is not None
        # Even which came first may rest on its context.
        waiter.parent.per_context |= frame.outcome.footprint.per_context
        return frame, self.members.pop(frame)

    def withdraw(self, waiter: Waiter) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)

    def _arrive(self, frame: F) -> None:
        self._finished.append(frame)
        while self._waiters:
            self._waiters.pop().open()
