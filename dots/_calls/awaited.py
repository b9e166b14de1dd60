"""The maps and joins that a program is in, for the Commander to tell how far it is."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

from dots._protocol.messages import Awaiting

_TELL_S = 0.5


class Awaited:
    def __init__(self) -> None:
        self._open: dict[int, tuple[str, str, Callable[[], int], int]] = {}
        self._numbers = itertools.count(1)
        self._tell_at = 0.0
        self._told = False

    @contextlib.contextmanager
    def during(
        self, kind: str, function: str, done: Callable[[], int], total: int
    ) -> Iterator[None]:
        self._open[number := next(self._numbers)] = kind, function, done, total
        try:
            yield
        finally:
            del self._open[number]

    def news(self) -> list[Awaiting]:
        """Of the outermost, or once that there is none. It is empty if it is not yet due."""
        if time.monotonic() < self._tell_at or not (self._open or self._told):
            return []
        self._tell_at, self._told = time.monotonic() + _TELL_S, False
        for number, (kind, function, done, total) in self._open.copy().items():
            self._told = True
            return [Awaiting(number, function, min(done(), total), total, kind)]
        return [Awaiting(0, "", 0, 0)]
