"""What a server's slots ask of the mount besides files. Their side is _footprints/mounted.py.

A slot is a session of processes, so the caller of any request leads to one. It shares a few bytes
with the mount: when its last message came, and whether it has anything to settle.
"""

import asyncio
import contextlib
import mmap
import os
import time
from collections.abc import Awaitable, Callable

import msgspec

from dots._footprints import mounted
from dots._worker.launch.project.copies import Copy
from dots._worker.launch.project.status import Ask

_GOOD_S = 1.0  # Even with no message, for a thread that waits for a file.
_STRANGER_S = 0.002  # For any other process, so that one call's steps share an answer.


class Slot:
    def __init__(self, page: mmap.mmap | None = None) -> None:
        self.unsent: set[Copy] = set()
        self.failures: dict[bytes, str] = {}  # By path.
        self._page = page and memoryview(page).cast("d")

    def since(self) -> float:
        """Returns the time after which a status must have been asked for."""
        if not self._page:
            return time.monotonic() - _STRANGER_S
        return max(self._page[mounted.HEARD_AT], time.monotonic() - _GOOD_S)

    def note_unsent(self, copy: Copy) -> None:
        self.unsent.add(copy)
        self.show()

    def note_sent(self, copy: Copy) -> None:
        self.unsent.discard(copy)
        self.show()

    def note_news(self) -> None:
        if self._page:
            self._page[mounted.HEARD_AT] = time.monotonic()

    def note_failure(self, path: bytes, text: str) -> None:
        if self._page:  # Nobody would take a stranger's.
            self.failures.setdefault(path, text)
        self.show()

    def show(self) -> None:
        if self._page:
            self._page[mounted.UNSETTLED] = float(bool(self.unsent or self.failures))


class Slots:
    def __init__(self, ask: Ask, push: Callable[[Copy], Awaitable[None]]) -> None:
        self._ask, self._push = ask, push
        self._by_session: dict[int, Slot] = {}
        self._stranger = Slot()

    def of(self, caller: int) -> Slot:
        with contextlib.suppress(OSError):
            return self._by_session.get(os.getsid(caller), self._stranger)
        return self._stranger

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers one question. A slot keeps the connection of its first while it lives."""
        errors = EOFError, OSError, asyncio.CancelledError
        with contextlib.suppress(*errors), contextlib.ExitStack() as stack:
            stack.callback(writer.close)
            data = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            session, method, *arguments = msgspec.msgpack.decode(data)
            answer: object = None
            if method == "join":
                with open(arguments[0], "r+b") as file:
                    self._by_session[session] = Slot(mmap.mmap(file.fileno(), 0))
                stack.callback(self._by_session.pop, session, None)
                os.unlink(arguments[0])
            elif method == "settle":
                answer = await self._settle(self._by_session[session], takes_failures=arguments[0])
            else:
                answer = await self._ask(method, *arguments)
            writer.write(msgspec.msgpack.encode(answer))
            writer.write_eof()
            await reader.read()

    async def send_writes(self, slot: Slot) -> None:
        await asyncio.gather(*map(self._push, list(slot.unsent)), return_exceptions=True)

    async def _settle(self, slot: Slot, *, takes_failures: bool) -> list[str]:
        await self.send_writes(slot)
        failures = list(slot.failures.values())[:3]
        if takes_failures:
            slot.failures = {}
            slot.show()
        return failures
