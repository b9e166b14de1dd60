"""Room on Python's stack for inline forks.

The recursion limit is raised for them, and kept apart from what the user set. It is never lowered
again, since a blocked parent may be that deep.
"""

import sys
from collections.abc import Callable

_added = _set = 0


def limit() -> int:
    """One that a thread has set itself has nothing added."""
    now = sys.getrecursionlimit()
    return now - _added if now == _set else now


def set_limit(frames: int) -> None:
    global _set
    sys.setrecursionlimit(frames + _added)
    _set = frames + _added


def add_up_to(frames: int) -> None:
    global _added
    before, _added = limit(), max(_added, frames)
    set_limit(before)


def call_with_room(function: Callable[[], None]) -> None:
    """CPython maps and unmaps memory whenever a call crosses the end of a 16 KiB block of frames.

    That can triple the time of a recursion. A frame of just over 1 MiB gets a block of 2 MiB, whose
    rest serves the calls within it. Only the pages that they use take memory.
    """

    def call() -> None:
        function()

    call.__code__ = call.__code__.replace(co_stacksize=2**17)
    call()
