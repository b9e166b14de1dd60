"""Runs submitted programs for a Commander, and passes on their output and how they ended."""

import os
import socket
import subprocess
import time
from collections import deque
from pathlib import Path

from dots._os import submitted, system
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.failures import printable

_UNSENT_PIECES = 256  # Of output, while the Commander is away.
_PIECE_BYTES = 64 * limits.KIB
_STOP_S = 2.0


class _Program:
    def __init__(self, launch: m.Launch, access_file: Path) -> None:
        job = launch.submission
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in job.environment}
        environment.pop("DOTS_ACCESS", None)
        # On an embedded Commander it brings its own worker, as it would from a terminal.
        name, path = ("DIR", access_file.parent) if launch.embedded else ("ACCESS", access_file)
        self.group = system.ProcessGroup(
            list(map(os.fsdecode, [job.python, b"-u", *job.arguments])),
            bufsize=0,
            cwd=os.fsdecode(job.folder),
            env=environment
            | {f"DOTS_{name}": str(path)}
            | submitted.variable(job.id, launch.number),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.kill_at: float | None = None

    def read(self) -> bytes:
        assert self.group.process.stdout is not None
        return system.read_ready(self.group.process.stdout, _PIECE_BYTES)


class Programs:
    """Its peer passes messages to `handle`, and sends what `poll` returns."""

    def __init__(self, access_file: Path) -> None:
        self._access_file = access_file
        self._running: dict[m.Launched, _Program] = {}
        self._ended: dict[m.Launched, m.ProgramEnded] = {}  # Until the Commander has noted that.
        self._unsent: deque[m.Message] = deque(maxlen=_UNSENT_PIECES)
        self.has_more = False

    def __bool__(self) -> bool:
        return bool(self._running or self._ended)

    def greeting(self) -> list[m.Message]:
        outputs = [each for each in self._unsent if type(each) is m.ProgramOutput]
        self._unsent.clear()
        hosting = m.Hosting(socket.gethostname(), (*self._running, *self._ended))
        return [hosting, *outputs, *self._ended.values()]

    def handle(self, message: m.Message) -> None:
        if type(message) is m.Launch:
            which = m.Launched(message.submission.id, message.number)
            try:
                self._running[which] = _Program(message, self._access_file)
            except OSError as error:
                text = f"{os.fsdecode(error.filename or '')}: {error.strerror}"
                self._end(m.ProgramEnded(which, 0, printable(text)[:1000]))
        elif type(message) is m.StopProgram:
            self._ended.pop(message.which, None)
            if (program := self._running.get(message.which)) and program.kill_at is None:
                program.kill_at = time.monotonic() + _STOP_S
                program.group.end(at_once=False)

    def poll(self, *, connected: bool) -> list[m.Message]:
        self.has_more = False
        for which, program in list(self._running.items()):
            status = system.exit_code(program.group.process)
            if program.kill_at is not None and time.monotonic() >= program.kill_at:
                program.group.end(at_once=True)
            for _ in range(1 if status is None else 16):  # A pipe holds no more than that.
                if data := program.read():
                    self._unsent.append(m.ProgramOutput(which.job, data))
                    self.has_more = True
            if status is not None:
                self._running.pop(which).group.close()
                if program.kill_at is None:
                    self._end(m.ProgramEnded(which, status))
        return [self._unsent.popleft() for _ in range(len(self._unsent) * connected)]

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].group.close()

    def _end(self, report: m.ProgramEnded) -> None:
        self._ended[report.which] = report
        self._unsent.append(report)
