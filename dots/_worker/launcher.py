"""Runs the programs submitted to an embedded Commander: `python -m dots._worker.launcher FILE`.

The launcher has no slots, since each program brings a worker with its own environment. The
Commander starts a lost launcher again, and the launcher does the same for the Commander.
"""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from dots._os.embedded import Embedding
from dots._protocol import messages as m
from dots._wire.connection import Connection, Unreachable
from dots._worker.programs import Programs

_IDLE_S = 2.0


class Launcher:
    def __init__(self, access_file: Path) -> None:
        self._folder, self._programs = access_file.parent, Programs(access_file)
        self._connection = Connection(os.urandom(16), access_file, self)
        self._leave_at = time.monotonic() + _IDLE_S
        self._embedded, self._embedding = True, Embedding(self._folder)

    def run(self) -> None:
        self._connection.wakeup.wake_on_signals()
        try:
            self._connection.serve()
        finally:
            self._programs.close()

    def greeting(self) -> list[m.Message]:
        return [m.LauncherHello(), *self._programs.greeting()]

    def handle(self, batch: Sequence[m.Message]) -> None:
        for message in batch:
            if type(message) is m.Welcome:
                self._embedded, self._embedding.kills = message.embedded, 0
            self._programs.handle(message)

    def tick(self) -> float:
        connection = self._connection
        if news := self._programs.poll(connected=connection.connected):
            with connection.lock:
                connection.send(news)
        if self._programs:
            self._leave_at = time.monotonic() + _IDLE_S
        connection.closed |= time.monotonic() > self._leave_at
        return 0.0 if self._programs.has_more else 0.1

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        self._connection.closed |= not (self._programs and self._folder.is_dir())
        if self._embedded and not self._connection.closed:
            self._embedding.start()
            self._embedding.wait_until_ready()


if __name__ == "__main__":
    Launcher(Path(sys.argv[1])).run()
