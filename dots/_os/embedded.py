"""Starts a Commander for a program or a command that found none."""

import subprocess
import sys
from pathlib import Path

from dots._errors import DotsError
from dots._os import system


class EmbeddedCommander:
    """It has a session of its own, so it outlives Ctrl-C and serves any other program too."""

    def __init__(self, folder: Path) -> None:
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            [sys.executable, "-P", "-m", "dots_commander.embedded", str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **system.DETACHED,
        )

    def wait_until_ready(self) -> str | None:
        """Returns why not, if another Commander owns the folder. Raises for any other failure."""
        assert self.process.stdout is not None
        lines = []
        with self.process.stdout:
            for line in self.process.stdout:
                verdict, _, reason = line.decode(errors="replace").strip().partition(" ")
                if verdict == "ready":
                    return None
                if verdict in ("busy", "error"):
                    self.process.wait()
                    if verdict == "error":
                        raise DotsError(reason)
                    return reason
                lines.append(line)
        self.process.wait()
        if self.process.returncode < 0:
            return "the Commander was killed as it started"
        output = b"".join(lines[-20:]).decode(errors="replace")
        raise DotsError(f"the embedded Commander could not start:\n{output}")
