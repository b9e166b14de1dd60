"""Asks a Commander one question, as the commands do."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from dots._errors import DotsError
from dots._protocol import messages as m
from dots._protocol.control import Request
from dots._wire.connection import Connection, Unreachable

T = TypeVar("T")


def ask(access_file: Path, request: Request, kind: type[T]) -> T:
    return msgspec.json.decode(ask_for_json(access_file, request), type=kind)


def ask_for_json(access_file: Path, request: Request, timeout_s: float = math.inf) -> bytes:
    """Returns the answer. Raises Unreachable with no Commander, or TimeoutError on silence."""
    reply = _Asker(access_file, m.Control(msgspec.json.encode(request)), timeout_s).ask()
    if reply.error:
        raise DotsError(reply.error)
    return reply.data


class _Asker:
    def __init__(self, access_file: Path, question: m.Control, timeout_s: float) -> None:
        self._give_up_at = time.monotonic() + timeout_s
        self._connection = Connection(os.urandom(16), access_file, self)
        self._question = question
        self._reply: m.Reply

    def ask(self) -> m.Reply:
        try:
            self._connection.serve()
        finally:
            self._connection.release()
        return self._reply

    def greeting(self) -> list[m.Message]:
        return [self._question]

    def handle(self, batch: Sequence[m.Message]) -> None:
        for message in batch:
            if type(message) is m.Reply:
                self._reply, self._connection.closed = message, True

    def tick(self) -> float:
        if time.monotonic() > self._give_up_at:
            raise TimeoutError
        return 0.5

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        raise error
