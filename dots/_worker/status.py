"""A few shared bytes in which a slot notes what it runs, for its supervisor to read.

Messages would not do: a slot that crashes or holds the GIL cannot send the last ones.
"""

import mmap
import struct

_ATTEMPTS = 8
_RUNNING = struct.Struct(f"<16s{_ATTEMPTS}Q")
_COUNT = struct.Struct("<Q")
_NOBODY = (0,) * _ATTEMPTS
# Counts that follow what is running. 1 and 2 are how much of stdout and stderr has been sent.
READY = 0


class SlotStatus:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _RUNNING.size + 3 * _COUNT.size)

    def set_running(self, uid: bytes, attempts: list[int]) -> None:
        """The attempt that started or resumed last comes first, and `uid` is its thread's."""
        _RUNNING.pack_into(self._memory, 0, uid, *(*attempts, *_NOBODY)[:_ATTEMPTS])

    def running(self) -> tuple[bytes, list[int]]:
        uid, *attempts = _RUNNING.unpack_from(self._memory)
        return uid, [attempt for attempt in attempts if attempt]

    def __getitem__(self, index: int) -> int:
        return int(_COUNT.unpack_from(self._memory, _RUNNING.size + index * _COUNT.size)[0])

    def __setitem__(self, index: int, count: int) -> None:
        _COUNT.pack_into(self._memory, _RUNNING.size + index * _COUNT.size, count)
