"""The observer that sees native code and subprocesses too: Python's end of _os/observer/."""

import ctypes
import functools
import os
import re
import struct
import sys
from collections.abc import Callable

from dots._footprints.events import UNSEEN, Event
from dots._os import preload

_EVENT = struct.Struct("4H6q")
_LOST, _MORE_ROOM = -1, -2
_OLDEST_LINUX = [5, 8]  # Before it, a listener cannot tell when its processes have ended.
_SERVE = (
    "import ctypes, os, sys; library, log, token = sys.argv[1:]; "
    "ctypes.CDLL(library).dots_serve(os.fsencode(log), ctypes.c_uint64(int(token)))"
)


class _Log(ctypes.Structure):
    _fields_ = (("used", ctypes.c_uint64), ("unfiltered", ctypes.c_int32))


class NativeObserver:
    native = True

    def __init__(self) -> None:
        """Raises OSError if the library is not there, or cannot work here."""
        if (path := preload.library()) is None:
            raise OSError("the observer was not built")
        library = self._library = ctypes.PyDLL(str(path))
        library.dots_begin.restype, library.dots_take.restype = ctypes.c_void_p, ctypes.c_long
        self.see_libraries: Callable[[], object] = library.dots_see_libraries
        self.see_libraries()  # Those that are there already are Python's and DOTS's own.
        token = int.from_bytes(os.urandom(8))
        if not (address := library.dots_begin(ctypes.c_uint64(token))):
            raise OSError("cannot map the observer's log")
        self._log = _Log.from_address(address)
        used = ctypes.c_uint64.from_address(address)
        self.has_events: Callable[[], bool] = functools.partial(bool, used)
        self.set_manner: Callable[[int, int], int] = library.dots_set_manner
        self.note, self.set_folder = library.dots_note, library.dots_set_folder
        self._buffer = ctypes.create_string_buffer(2**16)
        if [int(x) for x in re.findall(r"\d+", preload.linux_release())[:2]] >= _OLDEST_LINUX:
            log = f"/proc/{os.getpid()}/fd/{library.dots_log_descriptor()}"
            needed = [x for x in ("LD_LIBRARY_PATH", "PYTHONHOME") if x in os.environ]
            self._server = (
                _texts([sys.executable, "-SP", "-c", _SERVE, str(path), log, str(token)]),
                _texts([f"{name}={os.environ[name]}" for name in needed]),
            )
            library.dots_set_server(*self._server)

    def follow_subprocesses(self, wanted: bool) -> None:
        self._log.unfiltered = not wanted

    def take(self) -> list[Event]:
        buffer, take = self._buffer, self._library.dots_take
        while (end := take(buffer, ctypes.c_size_t(len(buffer)))) == _MORE_ROOM:
            buffer = ctypes.create_string_buffer(4 * len(buffer))
        if end == _LOST:
            return [Event(UNSEEN, b"so many files used in so short a time")]
        data: bytes = buffer[:end]  # type: ignore[assignment]
        events, at = [], 0
        while at < end:
            fields = _EVENT.unpack_from(data, at)
            length, flags, op, mode, number, inode, size, modified, changed, owner = fields
            at += _EVENT.size + length
            status = (mode, inode % 2**64, size, modified, changed) if mode else None
            events.append(Event(op, data[at - length : at], flags | owner, status, number))
        return events


def _texts(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)
