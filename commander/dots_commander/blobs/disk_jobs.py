"""Work on the disk, done off the loop. Jobs about one thing are done in order."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
Start = Callable[[Callable[[], None]], object]


class DiskJobs:
    def __init__(self, start: Start, wake: Callable[[], None]) -> None:
        """`start` calls a function on another OS thread, and `wake` wakes the loop from there."""
        self._start, self._wake = start, wake
        self._queues: dict[bytes, deque[tuple[Callable[[], Any], Callable[[Any], object]]]] = {}
        self._done: deque[tuple[bytes, object]] = deque()

    def add(
        self, about: bytes, work: Callable[[], T], then: Callable[[T | OSError], object] = bool
    ) -> None:
        queue = self._queues.setdefault(about, deque())
        queue.append((work, then))
        if len(queue) == 1:
            self._start(functools.partial(self._do, about, work))

    def collect(self) -> None:
        """Makes the calls that follow finished work."""
        while self._done:
            about, result = self._done.popleft()
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
            queue = self._queues[about]
            then = queue.popleft()[1]
            if queue:
                self._start(functools.partial(self._do, about, queue[0][0]))
            else:
                del self._queues[about]
            then(result)

    def _do(self, about: bytes, work: Callable[[], object]) -> None:
        try:
            self._done.append((about, work()))
        except Exception as error:
            self._done.append((about, error))
        self._wake()
