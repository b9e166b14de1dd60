"""A child that is a new interpreter, where a copy of this process cannot be made safely."""

import subprocess
import sys
from collections.abc import Mapping
from typing import IO, Any

from dots._os import system


class Spawned:
    """A child with the methods of `posix.Copy`, which runs a module."""

    def __init__(self, arguments: list[str], outputs: Mapping[Any, IO[bytes]]) -> None:
        self.exit_code: int | None = None
        streams = {"stdin": subprocess.DEVNULL, "stdout": outputs[1], "stderr": outputs[2]}
        self._group = system.ProcessGroup([sys.executable, "-P", "-m", *arguments], **streams)
        self.pid = self._group.process.pid

    def ended(self) -> bool:
        self.exit_code = system.exit_code(self._group.process)
        return self.exit_code is not None

    def kill(self) -> None:
        self._group.end(at_once=True)

    def wait(self) -> None:
        self._group.close()
