"""What both ends of an `ssh` connection say once the agent has started.

A message is a list whose first item is its name. Among them go *streams*, each of which stands for
one socket of the worker's. A stream ends with its connection, and its peer then connects again.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from dots._protocol import limits

GREETING = b"dots-agent "  # Begins the agent's first line, which ends with its protocol's version.
BUFFER_BYTES = 4 * limits.MIB
_BEAT_S = 1.0
_PIECE_BYTES = 128 * limits.KIB
_UNREAD_BYTES = 256 * limits.MIB  # A stream whose reader is that far behind is cut.
_encode_into = msgspec.msgpack.Encoder().encode_into

Pair = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Order(msgspec.Struct):
    """What the agent is to do. It has the access keys, which so stay off command lines."""

    access: bytes
    options: list[str]  # For `dots-worker join`.
    variables: dict[str, str]
    project: str  # With `/`. Empty if the server is to have no files.
    proof: str  # A new file in the project. A server that sees it shares the folder.
    copies: str  # Where the server keeps the project's files.
    patience_s: float
    home: str  # On the program's host.
    has_locks: bool  # That host can take locks for it.


class Tunnel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._streams: dict[int, asyncio.Queue[bytes]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._heard_at = time.monotonic()

    def send(self, *message: object) -> None:
        if not self._writer.is_closing():
            _encode_into(message, data := bytearray(), 4)
            data[:4] = (len(data) - 4).to_bytes(4)
            self._writer.write(data)

    async def serve(self, handlers: Mapping[str, Callable[..., object]]) -> bool:
        """Returns when the link is lost: True if it was closed, and False if it fell silent."""
        receiving = asyncio.create_task(self._receive(handlers))
        try:
            while time.monotonic() < self._heard_at + limits.SILENCE_S:
                self.send("beat")
                if (await asyncio.wait([receiving], timeout=_BEAT_S))[0]:
                    receiving.result()
                    return True
            return False
        finally:
            for each in (receiving, *self._tasks):
                each.cancel()

    def carry(self, number: int, socket: Awaitable[Pair]) -> None:
        """Joins a socket here to the stream of that number."""
        self._streams[number] = inbox = asyncio.Queue[bytes]()
        self._tasks.add(task := asyncio.create_task(self._carry(number, socket, inbox)))
        task.add_done_callback(self._tasks.discard)

    async def _receive(self, handlers: Mapping[str, Callable[..., object]]) -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                size_bytes = int.from_bytes(await self._reader.readexactly(4))
                message: list[Any] = msgspec.msgpack.decode(
                    await self._reader.readexactly(size_bytes)
                )
                self._heard_at, (name, *rest) = time.monotonic(), message
                if name == "data" and (inbox := self._streams.get(rest[0])):
                    inbox.put_nowait(rest[1])
                elif name in handlers:
                    handlers[name](*rest)

    async def _carry(
        self, number: int, socket: Awaitable[Pair], inbox: asyncio.Queue[bytes]
    ) -> None:
        async def deliver() -> None:
            while (data := await inbox.get()) and not writer.is_closing():
                writer.write(data)
                if writer.transport.get_write_buffer_size() > _UNREAD_BYTES:
                    break
            writer.transport.abort() if data else writer.close()

        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._streams.pop, number)
            stack.callback(self.send, "data", number, b"")
            reader, writer = await socket
            stack.callback(writer.transport.abort)
            stack.callback(asyncio.create_task(deliver()).cancel)
            while data := await reader.read(_PIECE_BYTES):
                self.send("data", number, data)
