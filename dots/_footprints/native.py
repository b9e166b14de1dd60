"""The observer that sees native code and subprocesses too: a slot's end of _os/observer.c."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable

from dots._footprints.events import LOST, Event
from dots._os import system

VARIABLE = "DOTS_OBSERVER"
_LOG_BYTES = 32 * 2**20
_EVENT = struct.Struct("4H5q")
_LOST, _MORE_ROOM = -1, -2


class NativeObserver:
    native = True

    def __init__(self, skipped: Iterable[bytes]) -> None:
        """Raises OSError or AttributeError if the library is not there, or cannot work here."""
        if not system.LINUX:
            raise OSError("only Linux preloads it")
        library = self._library = ctypes.PyDLL(None)
        library.dots_begin.restype, library.dots_take.restype = ctypes.c_void_p, ctypes.c_long
        name = f"dots-{os.urandom(8).hex()}"
        os.environ[VARIABLE] = f"{system.shared_memory(name, _LOG_BYTES)} /memfd:{name}"
        prefixes = b"".join(each + b"\0" for each in skipped)
        if not (address := library.dots_begin(prefixes, ctypes.c_size_t(len(prefixes)))):
            raise OSError("cannot map the observer's log")
        self.has_events = functools.partial(bool, ctypes.c_uint64.from_address(address))
        self.note, self.mute = library.dots_note, library.dots_mute
        self.set_folder, self.see_libraries = library.dots_set_folder, library.dots_see_libraries
        self._buffer = ctypes.create_string_buffer(2**16)

    def take(self) -> list[Event]:
        buffer, take = self._buffer, self._library.dots_take
        while (end := take(buffer, ctypes.c_size_t(len(buffer)))) == _MORE_ROOM:
            buffer = ctypes.create_string_buffer(4 * len(buffer))
        if end == _LOST:
            return [Event(LOST)]
        data: bytes = buffer[:end]  # type: ignore[assignment]
        events, at = [], 0
        while at < end:
            length, flags, op, mode, number, inode, size, modified, changed = _EVENT.unpack_from(
                data, at
            )
            at += _EVENT.size + length
            status = (mode, inode % 2**64, size, modified, changed) if mode else None
            events.append(Event(op, data[at - length : at], flags, status, number))
        return events
