"""A slot's process, as its supervisor sees it.

On Linux it is forked from the supervisor, which has imported all of DOTS and none of the user's
code. That makes it ready in milliseconds, and lets all slots share those pages. Elsewhere it is
`python -m dots._worker.process ORDER`, since Windows cannot fork and on macOS that is unsafe.
"""

import math
import os
import sys
import time
from pathlib import Path

import msgspec

from dots._os import processes, scratch, system
from dots._os.spawned import Spawned
from dots._protocol.limits import CLOSE_S, MIB, NATIVE_OUTPUT_BYTES
from dots._protocol.messages import Output, Stream, Stuck, WorkerInfo
from dots._slot.slot import serve_slot
from dots._slot.status import BEATS, BLOCKED, FAREWELL, LEAVE, NEWEST, SlotStatus

_LAST_WORDS_BYTES = 32 * 1024
_PAUSE_BYTES = 32 * MIB  # Of unsent output.
_DEAF_S = 2.0
_STUCK_S = 0.35  # Longer than a beat, and far longer than a slot takes to split a chunk.


class SlotProcess:
    def __init__(self, access_file: Path, cache: Path, worker: WorkerInfo) -> None:
        self.id = os.urandom(16)
        self._shared = None if system.LINUX else _status_file(cache, self.id)
        self.status = SlotStatus(self._shared)
        self.killed = False
        self._leave_by = math.inf
        self._cache = cache
        self._paused: list[int] = []
        self._beats, self._beat_at = 0, 0.0
        self._last_seen: object = None  # What it was running, and its beat.
        self._stuck_at = 0.0  # When that will have lasted too long.
        self.peak_bytes = 0  # If it was killed for its memory.
        # Files, not pipes: writing never blocks, and a crash loses nothing that was written.
        self._files = {stream: system.output_file() for stream in (Stream.STDOUT, Stream.STDERR)}
        self.child: system.Copy | Spawned
        if system.LINUX:
            order = self.id, self.status, access_file, cache, worker
            self.child = system.Copy(lambda: serve_slot(*order), self._files)
        else:
            paths = os.fsencode(access_file), os.fsencode(cache)
            text = msgspec.msgpack.encode((self.id, *paths, worker)).hex()
            self.child = Spawned([__name__, text], self._files)

    def kill(self) -> None:
        if not self.killed and self.child.exit_code is None and self._is_working():
            processes.kill([self.child.pid])
        self.killed = True
        self.child.kill()

    def dismiss(self) -> None:
        """Kills it, unless it has clients to close. Then it has a moment, as `is_overdue` says."""
        if not self.status[FAREWELL]:
            self.kill()
        elif not self.killed:
            self.killed, self.status[FAREWELL] = True, LEAVE
            self._leave_by = time.monotonic() + CLOSE_S

    def is_overdue(self) -> bool:
        return time.monotonic() > self._leave_by

    def is_leaving(self) -> bool:
        is_due = self._leave_by < math.inf and not self.is_overdue()
        return is_due and self.child.exit_code is None and not self.child.ended()

    def stuck(self) -> Stuck | None:
        """Says once that a call holds the GIL, and again and again if that is in a chunk."""
        attempts, call, now = self.status.running()[1], self.status.call[0], time.monotonic()
        if (seen := (attempts, call, self.status[BEATS])) != self._last_seen:
            self._last_seen, self._stuck_at = seen, now + _STUCK_S
        if not attempts or now < self._stuck_at:
            return None
        self._stuck_at = now + _STUCK_S if call else math.inf
        return Stuck(self.id, attempts[-1], call, self.status[NEWEST])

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
            processes.table.resume(self._paused)
            self._paused = []
        elif unsent_bytes > _PAUSE_BYTES:
            self._paused = processes.with_descendants([self.child.pid])[1:]
            processes.table.pause(self._paused)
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
        processes.table.resume(self._paused)
        scratch.clear_slot(self._cache, self.child.pid, was_working=self._is_working())
        self.status.close()
        if self._shared:
            system.remove(self._shared)

    def cause(self) -> str:
        assert self.child.exit_code is not None
        return system.cause_of(self.child.exit_code)

    def _is_working(self) -> bool:
        return bool(self.status.running()[1] or self.status[BLOCKED])


def _status_file(cache: Path, slot_id: bytes) -> Path:
    return cache / f"{slot_id.hex()}.status"


def _main() -> None:
    fields = tuple[bytes, bytes, bytes, WorkerInfo]
    slot_id, *paths, worker = msgspec.msgpack.decode(bytes.fromhex(sys.argv.pop()), type=fields)
    access_file, cache = (Path(os.fsdecode(each)) for each in paths)
    serve_slot(slot_id, SlotStatus(_status_file(cache, slot_id)), access_file, cache, worker)


if __name__ == "__main__":
    _main()
