"""A slot's process, as its supervisor sees it.

It is forked from the supervisor, which has imported all of DOTS and none of the user's code. That
makes it ready in milliseconds, and lets all slots share those pages.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dots._os import processes, scratch, system
from dots._protocol.limits import MIB, NATIVE_OUTPUT_BYTES
from dots._protocol.messages import Output, Stream
from dots._worker.status import BEATS, BLOCKED, SlotStatus

_LAST_WORDS_BYTES = 32 * 1024
_PAUSE_BYTES = 32 * MIB  # Of unsent output.
_DEAF_S = 2.0


class SlotProcess:
    def __init__(self, serve: Callable[[bytes, SlotStatus], None], cache: Path) -> None:
        self.id = os.urandom(16)
        self.status = SlotStatus()
        self.killed = False
        self._cache = cache
        self._paused: list[int] = []
        self._beats, self._beat_at = 0, 0.0
        self.peak_bytes = 0  # If it was killed for its memory.
        # Files, not pipes: writing never blocks, and a crash loses nothing that was written.
        streams = Stream.STDOUT, Stream.STDERR
        self._files = {stream: tempfile.TemporaryFile() for stream in streams}  # noqa: SIM115
        self.child = system.Child(lambda: serve(self.id, self.status), self._files)

    def kill(self) -> None:
        if not self.killed and self.child.exit_code is None and self._is_working():
            processes.kill([self.child.pid])
        self.killed = True
        self.child.kill()

    def limit_output(self) -> bool:
        """Pauses its subprocesses while they are far ahead. Returns whether to look again soon.

        A thread that holds the GIL may be waiting for one of them, so they then go on.
        """
        unsent_bytes = 0
        for stream, file in self._files.items():
            size_bytes = os.fstat(file.fileno()).st_size
            unsent_bytes = max(unsent_bytes, its := size_bytes - self.status[stream])
            if its > NATIVE_OUTPUT_BYTES + _PAUSE_BYTES:
                system.discard_start(file.fileno(), size_bytes - NATIVE_OUTPUT_BYTES - MIB)
        if self._beats != self.status[BEATS]:
            self._beats, self._beat_at = self.status[BEATS], time.monotonic()
        if unsent_bytes < _PAUSE_BYTES // 2 or time.monotonic() > self._beat_at + _DEAF_S:
            processes.resume(self._paused)
            self._paused = []
        elif unsent_bytes > _PAUSE_BYTES:
            self._paused = processes.with_descendants([self.child.pid])[1:]
            processes.pause(self._paused)
        return unsent_bytes > MIB

    def unsent_output(self) -> tuple[Output, ...]:
        outputs = []
        for stream, file in self._files.items():
            start = max(self.status[stream], os.fstat(file.fileno()).st_size - _LAST_WORDS_BYTES)
            if data := system.read_at(file.fileno(), _LAST_WORDS_BYTES, start):
                outputs.append(Output(stream, data))
        return tuple(outputs)

    def close(self) -> None:
        self.kill()
        self.child.wait()
        for file in self._files.values():
            file.close()
        processes.resume(self._paused)
        scratch.clear_slot(self._cache, self.child.pid, was_working=self._is_working())

    def _is_working(self) -> bool:
        return bool(self.status.running()[1] or self.status[BLOCKED])
