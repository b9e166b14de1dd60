"""Starts Commanders for a program or a command that finds none, unless they keep failing."""

import contextlib
import subprocess
import threading
import time
from pathlib import Path

from dots._errors import DotsError
from dots._os import system

LOG_FILE = "commander.log"
_CRASHES, _CRASHES_S = 3, 600.0
_KILLS = 10  # With no progress in between.
_KILLED = -9, -15
_LAST_LINES = 12


class Embedding:
    """Starts Commanders in sessions of their own, to outlive Ctrl-C and serve other programs."""

    def __init__(self, folder: Path) -> None:
        self.kills = 0  # Set this to 0 at any sign of progress.
        self._folder = folder
        self._newest: subprocess.Popen[bytes]
        self._logs_at: dict[subprocess.Popen[bytes], int] = {}  # Of those that became ready.
        self._crashed_at: list[float] = []

    def start(self) -> None:
        for process in [each for each in self._logs_at if each.poll() is not None]:
            self._count(process, self._logs_at.pop(process))
        self._newest = system.start_python(
            ["-P", "-m", "dots_commander.embedded", str(self._folder)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def wait_until_ready(self) -> str | None:
        """Waits for the Commander. Returns the reason if another owns the folder, or raises."""
        process, lines = self._newest, []
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                verdict, _, reason = line.decode(errors="replace").strip().partition(" ")
                if verdict == "ready":
                    self._logs_at[process] = int(reason)
                    return None
                if verdict in ("busy", "error"):
                    process.wait()
                    if verdict == "error":
                        raise DotsError(reason)
                    return reason
                lines.append(line)
        output = b"".join(lines[-_LAST_LINES:]).decode(errors="replace")
        process.wait()
        if (system.exit_code(process) or 0) >= 0:
            raise DotsError(f"the embedded Commander could not start:\n{output}")
        self._count(process, None, output)
        return "the Commander was killed as it started"

    def leave(self) -> None:
        """Lets a Commander stay for other programs, and reaps it when it goes."""
        for process in [each for each in self._logs_at if each.poll() is None]:
            with contextlib.suppress(RuntimeError):  # No thread can start during exit.
                threading.Thread(target=process.wait, daemon=True).start()

    def _count(self, ended: subprocess.Popen[bytes], log_at: int | None, output: str = "") -> None:
        now, status = time.monotonic(), system.exit_code(ended) or 0
        if status in _KILLED:
            self.kills += 1
        elif status:
            self._crashed_at = [now, *(x for x in self._crashed_at if x > now - _CRASHES_S)]
        if self.kills < _KILLS and len(self._crashed_at) < _CRASHES:
            return
        with contextlib.suppress(OSError), open(self._folder / LOG_FILE, "rb") as log:
            log.seek(log_at) if log_at is not None else log.seek(0, 2)
            output += b"".join(log.readlines()[-_LAST_LINES:]).decode(errors="replace")
        raise DotsError(
            f"the Commander of {self._folder} keeps ending, last {system.cause_of(status)}; all "
            f"that was joined is kept\n{output}".rstrip()
        )
