"""Sends a slot's output no faster than the program shows it."""

import threading

from dots._frames.client import Client, PendingRequest
from dots._protocol import messages as m
from dots._protocol.limits import KIB, MIB
from dots._wire.connection import Connection

_WINDOW_BYTES = 256 * KIB  # After each, it asks whether it may go on.
_UNSENT_BYTES = 16 * MIB  # While the Commander is away.


class Outlet:
    def __init__(self, connection: Connection, client: Client) -> None:
        self.waiters: set[int] = set()  # OS threads.
        self._connection, self._client = connection, client
        self._unsent: list[m.Message] = []
        self._owed_bytes = self._asked_bytes = 0
        self._answered = threading.Event()

    def emit(self, output: m.Output, *, may_wait: bool) -> None:
        with self._connection.lock:
            if self._connection.connected:
                self._client.send([output])
            else:
                self._unsent.append(output)
            self._owed_bytes += output.weight_bytes()
            self._ask()
        if may_wait:
            self.wait()

    def has_room(self) -> bool:
        return self._owed_bytes < (
            2 * _WINDOW_BYTES if self._connection.connected else _UNSENT_BYTES
        )

    def wait(self) -> None:
        """Not under the lock, without which no answer can arrive."""
        while not (self.has_room() or self._connection.lock._is_owned()):  # type: ignore[attr-defined]
            try:
                self.waiters.add(threading.get_ident())
                self._answered.wait(0.1)
                self._answered.clear()
            finally:
                self.waiters.discard(threading.get_ident())

    def take_unsent(self) -> list[m.Message]:
        unsent, self._unsent = self._unsent, []
        return unsent

    def _ask(self) -> None:
        if self._owed_bytes >= _WINDOW_BYTES and not self._asked_bytes:
            number, self._asked_bytes = self._client.new_number(), self._owed_bytes
            self._client.ask(PendingRequest(number, m.Pace(number), self._answer))

    def _answer(self) -> None:
        self._owed_bytes, self._asked_bytes = self._owed_bytes - self._asked_bytes, 0
        self._ask()
        self._answered.set()
