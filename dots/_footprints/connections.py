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
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints.events import Event
from dots._os import system

_TCP_INFO = 11
_STATE_AND_COUNTS = struct.Struct("B119xQQ")  # In Linux's `tcp_info`.
_HUNG_UP = 7, 8  # The states CLOSE and CLOSE_WAIT.


class _Counts(NamedTuple):
    is_hung_up: bool  # By the server, as it does with an idle one.
    sent: int
    received: int


class Connections:
    def __init__(self) -> None:
        self.open: dict[int, tuple[Event, object, _Counts | None]] = {}  # By descriptor.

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
            elif counts and now[1] and now[1].is_hung_up:
                del self.open[descriptor]
                if now[1].sent != counts.sent or now[1].received > counts.received + 1:  # Its FIN.
                    yield event
            elif not counts or now[1] != counts:
                self.open[descriptor] = event, *now
                yield event


def _look(descriptor: int) -> tuple[object, _Counts | None] | None:
    """Returns what identifies the socket, and its counts if it has any. None if it is closed."""
    if os.name == "nt":  # There a socket is no file.
        with contextlib.suppress(OSError, ValueError):
            select.select([descriptor], [], [], 0)
            return descriptor, None
        return None
    if not ((status := e.status_of(descriptor)) and stat.S_ISSOCK(status[0])):
        return None
    # A `socket` object around the descriptor might change whether it blocks.
    info, size = ctypes.create_string_buffer(256), ctypes.c_uint(256)
    arguments = descriptor, socket.IPPROTO_TCP, _TCP_INFO, info, ctypes.byref(size)
    if not system.LINUX or _libc().getsockopt(*arguments):
        return status[1], None
    state, sent, received = _STATE_AND_COUNTS.unpack_from(info)
    return status[1], _Counts(state in _HUNG_UP, sent, received) if sent or received else None


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
