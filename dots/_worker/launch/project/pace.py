"""Keeps just enough of files' bytes on their way to fill the link, so that nothing waits long."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from dots._protocol.limits import KIB, MIB

_LEAST_BYTES, _MOST_BYTES = 256 * KIB, 32 * MIB
_QUEUED_S, _LATE_S = 0.02, 0.7


class Pace:
    def __init__(self) -> None:
        self._allowed_bytes, self._moving_bytes = 2 * _LEAST_BYTES, 0
        self._quickest_s = _LATE_S
        self._turn, self._moved = asyncio.Lock(), asyncio.Event()

    def piece_bytes(self) -> int:
        return min(self._allowed_bytes // 4, MIB)

    async def wait_for_room(self, size_bytes: int) -> None:
        async with self._turn:
            while self._moving_bytes >= self._allowed_bytes:
                self._moved.clear()
                await self._moved.wait()
            self._moving_bytes += size_bytes

    @contextlib.asynccontextmanager
    async def moving(self, size_bytes: int) -> AsyncIterator[None]:
        """Call after `wait_for_room`."""
        began_at = time.monotonic()
        try:
            yield
        finally:
            self._quickest_s = min(self._quickest_s, took_s := time.monotonic() - began_at)
            is_late = took_s > min(2 * self._quickest_s + _QUEUED_S, _LATE_S)
            change = -size_bytes // 2 if is_late else size_bytes
            self._allowed_bytes = min(max(self._allowed_bytes + change, _LEAST_BYTES), _MOST_BYTES)
            self._moving_bytes -= size_bytes
            self._moved.set()
