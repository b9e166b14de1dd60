"""The OS threads on which blocking calls run, and how a cancel reaches a call that waits.

Python raises into another OS thread only between its instructions, and a slot cannot be killed for
one call while a hundred others are in flight. So the two usual waits are cut short: `time.sleep`,
and a wait on one of Python's sockets.
"""

import contextlib
import contextvars
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from dots._errors import Stop
from dots._footprints import stand_ins
from dots._slot.light.member import current

_FRAMES = 2  # Of a stack, which are searched for the socket.
_sleepers: dict[int, Any] = {}  # Locks, by OS thread.


class OsThreads:
    """A pool that grows as far as it is asked to, since the gate is its bound."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    def run(self, work: Callable[[], None]) -> None:
        """Raises RuntimeError if the system has no more OS threads to give."""
        if self._idle:
            self._idle.pop().put(work)
            return
        inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        inbox.put(work)
        thread = threading.Thread(target=self._serve, args=(inbox,), daemon=True)
        contextvars.Context().run(thread.start)  # It is no child of the thread that needs it.

    def _serve(self, inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            inbox.get()()
            self._idle.append(inbox)


def let_sleep_be_cut() -> None:
    original = time.sleep

    def sleep(seconds: Any, /) -> None:
        member = current.get()
        if not (member and type(seconds) in (int, float) and 0.01 < seconds < 1e9):
            return original(seconds)
        latch = _sleepers[threading.get_ident()] = threading.Lock()
        try:
            latch.acquire()
            if latch.acquire(timeout=seconds):
                raise Stop
        finally:
            _sleepers.pop(threading.get_ident(), None)

    stand_ins.replace(time, "sleep", sleep)


def cut_wait(os_thread: int) -> None:
    """Call once Stop is on its way to that OS thread, and has not landed."""
    if latch := _sleepers.pop(os_thread, None):
        with contextlib.suppress(RuntimeError):
            latch.release()
        return
    frame = sys._current_frames().get(os_thread)
    for _ in range(_FRAMES):
        for value in list(frame.f_locals.values()) if frame else ():
            with contextlib.suppress(Exception):
                held = value if isinstance(value, socket.socket) else vars(value).get("_sock")
                if isinstance(held, socket.socket):
                    return socket.socket.shutdown(held, socket.SHUT_RDWR)
        frame = frame and frame.f_back
