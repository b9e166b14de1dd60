"""A few shared bytes in which a slot notes what it runs, for its supervisor to read.

Messages would not do: a slot that crashes or holds the GIL cannot send the last ones.
"""

import contextlib
import mmap
import struct
import zlib
from pathlib import Path

from dots._protocol.messages import Suspect

_ATTEMPTS = 8
_RUNNING = struct.Struct(f"<24s{_ATTEMPTS}Q")
_FRAME = struct.Struct("<Q16sI")
_COUNT = struct.Struct("<Q")
_NOBODY = (0,) * _ATTEMPTS
# Counts that follow what is running. 1 and 2 are how much of stdout and stderr has been sent.
READY = 0
NEED = 3  # The running thread's memory, in bytes.
BLOCKED = 4  # Whether any thread waits in a join.
BEATS = 5  # It rises while the slot is able to send.
NEWEST = 6  # The highest attempt that has started.
FAREWELL = 7  # CLOSES if it has clients to close before it ends. Its supervisor then sets LEAVE.
CLOSES, LEAVE = 1, 2
_CALL_AT = _RUNNING.size + 8 * _COUNT.size
_FRAME_AT = _CALL_AT + _COUNT.size


class SlotStatus:
    def __init__(self, path: Path | None = None) -> None:
        """Without a file, only a copy of this process shares it."""
        size_bytes = _FRAME_AT + _FRAME.size
        with open(path, "a+b") if path else contextlib.nullcontext() as file:
            if file and not file.tell():
                file.truncate(size_bytes)
            self._memory = mmap.mmap(file.fileno() if file else -1, size_bytes)
        # The number of the call that a chunk has last begun, or 0. It is written for each call.
        self.call = memoryview(self._memory)[_CALL_AT:_FRAME_AT].cast("Q")

    def close(self) -> None:
        self.call.release()
        self._memory.close()

    def set_running(self, uid: bytes, attempts: list[int]) -> None:
        """The attempt that started or resumed last comes first, and `uid` is its thread's."""
        _RUNNING.pack_into(self._memory, 0, uid, *(*attempts, *_NOBODY)[:_ATTEMPTS])

    def running(self) -> tuple[bytes, list[int]]:
        uid, *attempts = _RUNNING.unpack_from(self._memory)
        return uid, [attempt for attempt in attempts if attempt]

    def set_frame(self, attempt: int, function: str, arguments_hash: bytes) -> None:
        """With no hash, the attempt runs its own code."""
        checksum = zlib.crc32(function.encode())
        _FRAME.pack_into(
            self._memory, _FRAME_AT, attempt if arguments_hash else 0, arguments_hash, checksum
        )

    def frame_of(self, attempt: int) -> Suspect | None:
        whose, arguments_hash, checksum = _FRAME.unpack_from(self._memory, _FRAME_AT)
        return Suspect(arguments_hash, checksum) if attempt and whose == attempt else None

    def __getitem__(self, index: int) -> int:
        return int(_COUNT.unpack_from(self._memory, _RUNNING.size + index * _COUNT.size)[0])

    def __setitem__(self, index: int, count: int) -> None:
        _COUNT.pack_into(self._memory, _RUNNING.size + index * _COUNT.size, count)
