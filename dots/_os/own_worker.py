"""Starts the worker that belongs to a program, or to `dots-commander start --slots`.

Each program on an embedded Commander brings its own worker, which so has that program's
environment, ends with it, and outlives a killed Commander.
"""

import os
import subprocess
import time
from pathlib import Path

from dots._errors import DotsError
from dots._os import host_limits, preload, system, variables

_MOST_SLOTS = 4096
_STOP_S = 1.0
_FAILED_STARTS = 3


def default_slots() -> int:
    if not (text := os.environ.get("DOTS_SLOTS", "").strip()):
        return host_limits.cores()
    return check_slots(int(text) if text.isdecimal() and len(text) < 10 else text, "DOTS_SLOTS")


def check_slots(slots: object, name: str) -> int:
    if type(slots) is not int or not 1 <= slots <= _MOST_SLOTS:
        raise DotsError(f"{name} must be a whole number from 1 to {_MOST_SLOTS}, not {slots!r}")
    return slots


class OwnWorker:
    """A worker that watches this process, and ends when this process does."""

    def __init__(self, access_file: Path, slots: int, only_job: bytes = b"") -> None:
        arguments = [str(access_file), str(slots), only_job.hex(), str(os.getpid())]
        self._arguments = ["-P", "-m", "dots._worker.supervisor", *arguments]
        self._failures = 0
        self._check_at = 0.0
        self._process = self._start()

    def revive(self, *, only_if_killed: bool = False) -> None:
        """Replaces a worker that has gone. Raises if it keeps failing by itself."""
        if time.monotonic() < self._check_at:
            return
        self._check_at = time.monotonic() + 0.1
        status = system.exit_code(self._process)
        if status is not None and (status < 0 or not only_if_killed):
            self._failures += status > 0
            if self._failures >= _FAILED_STARTS:
                raise DotsError("this program's worker cannot start; its own message is above")
            self._process = self._start()

    def signal_stop(self) -> None:
        self._process.terminate()

    def stop(self) -> None:
        self.signal_stop()
        give_up_at = time.monotonic() + _STOP_S
        while self._process.poll() is None and time.monotonic() < give_up_at:
            time.sleep(0.0005)  # `wait` with a time-out doubles its pauses, and so ends late.
        self._process.kill()
        self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        variables.of_program.changes()  # The worker inherits them, even if they are then undone.
        return system.start_python(
            self._arguments,
            env=preload.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
