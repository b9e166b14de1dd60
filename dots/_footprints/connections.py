"""Connections that outlast the thread that opened them, such as those of a pool.

A later thread that uses one makes no new connection, so the observer hears nothing. On Linux the
kernel counts each TCP socket's bytes, which shows that use. Any other socket counts for every
thread that runs while it is open.
"""

import contextlib
import ctypes
import functools
import os
import select
import socket
import stat
from collections.abc import Iterator

from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints.events import Event
from dots._os import system

_TCP_INFO = 11
_COUNTS = slice(120, 136)  # In Linux's `tcp_info`, of the bytes acknowledged and received.


class Connections:
    def __init__(self) -> None:
        self.open: dict[int, tuple[Event, object, bytes]] = {}  # By descriptor.

    def add(self, event: Event) -> None:
        """By now the descriptor may be another socket's."""
        opened = event.status[1] if event.op == e.CONNECT and event.status else None
        if (now := _look(event.number)) and opened in (None, now[0]):
            self.open[event.number] = replace(event, number=-1, flags=0), *now

    def used(self) -> Iterator[Event]:
        """Yields the opening of each one that may have been used since the last call."""
        for descriptor, (event, which, counts) in list(self.open.items()):
            if (now := _look(descriptor)) is None or now[0] != which:
                del self.open[descriptor]
                yield event  # It may have been used before it was closed.
            elif not counts or now[1] != counts:
                self.open[descriptor] = event, *now
                yield event


def _look(descriptor: int) -> tuple[object, bytes] | None:
    """Returns what identifies the socket, and its counts if it has any. None if it is closed."""
    if os.name == "nt":  # There a socket is no file.
        with contextlib.suppress(OSError, ValueError):
            select.select([descriptor], [], [], 0)
            return descriptor, b""
        return None
    if not ((status := e.status_of(descriptor)) and stat.S_ISSOCK(status[0])):
        return None
    # A `socket` object around the descriptor might change whether it blocks.
    info, size = ctypes.create_string_buffer(256), ctypes.c_uint(256)
    arguments = descriptor, socket.IPPROTO_TCP, _TCP_INFO, info, ctypes.byref(size)
    is_counted = system.LINUX and _libc().getsockopt(*arguments) == 0 and any(info.raw[_COUNTS])
    return status[1], info.raw[_COUNTS] if is_counted else b""


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
