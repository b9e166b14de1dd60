"""Gives each call the whole recursion limit, wherever on a stack it starts.

A parser that catches RecursionError must get as deep inline as it would as a thread. CPython counts
down the calls that an OS thread may still nest, and has no function to set that count. So this
finds the count in the thread's state, by watching which number drops in a nested call.
"""

import contextvars
import ctypes
import sys
import threading
from collections.abc import Callable

_WORDS = 32  # Of the thread's state that are searched.
_state_address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))


def _words() -> memoryview:
    return memoryview((ctypes.c_int * _WORDS).from_address(_state_address())).cast("B").cast("i")


def _find() -> int:
    words, limit = _words(), sys.getrecursionlimit()

    def read(depth: int) -> list[int]:
        return read(depth - 1) if depth else [words[n] for n in range(_WORDS)]

    near, far = read(0), read(3)
    return next((n for n in range(_WORDS - 1) if (near[n] - far[n], far[n + 1]) == (3, limit)), 0)


_AT = _find()
IS_SETTABLE = bool(_AT)


class _Own(threading.local):
    def __init__(self) -> None:
        self.counters = _words()[_AT : _AT + 2] if _AT else memoryview(bytearray(8)).cast("i")


_own = _Own()


def counters() -> memoryview:
    """Two numbers of this OS thread: how many more calls it may nest, and its limit."""
    return _own.counters


def _context_levels() -> int:
    left = counters()

    def read() -> int:
        return left[0]

    return read(*()) - contextvars.Context().run(read, *())


CONTEXT_LEVELS = _context_levels()  # What a call through `Context.run` takes beyond a direct one.


def call_with_room(function: Callable[[], None]) -> None:
    """CPython maps and unmaps memory whenever a call crosses the end of a 16 KiB block of frames.

    That can triple the time of a recursion. A frame of just over 1 MiB gets a block of 2 MiB, whose
    rest serves the calls within it. Only the pages that they use take memory.
    """

    def call() -> None:
        function()

    call.__code__ = call.__code__.replace(co_stacksize=2**17)
    call()
