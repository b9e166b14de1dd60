"""A slot's process, as its supervisor sees it.

It is forked from the supervisor, which has imported all of DOTS and none of the user's code. That
makes it ready in milliseconds, and lets all slots share those pages.
"""

import os
import tempfile
from collections.abc import Callable

from dots._os import system
from dots._protocol.messages import Output, Stream
from dots._worker.status import SlotStatus

_LAST_WORDS_BYTES = 32 * 1024


class SlotProcess:
    def __init__(self, serve: Callable[[bytes, SlotStatus], None]) -> None:
        self.id = os.urandom(16)
        self.status = SlotStatus()
        self.killed = False
        self.peak_bytes = 0  # If it was killed for its memory.
        # Files, not pipes: writing never blocks, and a crash loses nothing that was written.
        streams = Stream.STDOUT, Stream.STDERR
        self._files = {stream: tempfile.TemporaryFile() for stream in streams}  # noqa: SIM115
        self.child = system.Child(lambda: serve(self.id, self.status), self._files)

    def kill(self) -> None:
        self.killed = True
        self.child.kill()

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
