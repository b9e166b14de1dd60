"""Runs submitted programs for a Commander, and passes on their output and how they ended."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from dots._os import submitted, system
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.failures import printable

_PIECE_BYTES = 64 * limits.KIB
_STOP_S = 2.0
_CLEAN_UP_S = 5.0  # For a cancelled program: before it is interrupted, and before it is killed.


class _Output:
    """What one run has written, until the Commander has it on disk. A log would keep no more."""

    def __init__(self, which: m.Launched) -> None:
        self.data, self._which = bytearray(), which
        self._start = self.sent_to = 0

    def add(self, data: bytes) -> None:
        self.data += data
        self.drop_to(self._start + len(self.data) - limits.LOG_BYTES)

    def drop_to(self, offset: int) -> None:
        if offset > self._start:
            del self.data[: offset - self._start]
            self._start = offset

    def unsent(self) -> list[m.Message]:
        offsets = range(max(self.sent_to - self._start, 0), len(self.data), _PIECE_BYTES)
        self.sent_to = self._start + len(self.data)
        pieces = ((self._start + x, bytes(self.data[x : x + _PIECE_BYTES])) for x in offsets)
        return [m.ProgramOutput(self._which, *each) for each in pieces]


class _Program:
    def __init__(self, launch: m.Launch, access_file: Path) -> None:
        job = launch.submission
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in job.environment}
        environment.pop("DOTS_ACCESS", None)
        if launch.number > 1:
            submitted.end_earlier_runs(job.id)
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
        self.is_stopping = False
        self._steps: list[tuple[float, Callable[[], None]]] = []

    def stop(self, *, is_cancelled: bool) -> None:
        """A cancelled one's joins raise, and it is interrupted only if it is in none."""
        if not self.is_stopping:
            self.is_stopping, now, group = True, time.monotonic(), self.group
            first = now + _CLEAN_UP_S * is_cancelled
            self._steps = [
                (first, group.interrupt if is_cancelled else lambda: group.end(at_once=False)),
                (
                    first + (_CLEAN_UP_S if is_cancelled else _STOP_S),
                    lambda: group.end(at_once=True),
                ),
            ]

    def take_due_step(self) -> None:
        if self._steps and self._steps[0][0] <= time.monotonic():
            self._steps.pop(0)[1]()

    def read(self) -> bytes:
        assert self.group.process.stdout is not None
        return system.read_ready(self.group.process.stdout, _PIECE_BYTES)


class Programs:
    """Its peer passes messages to `handle`, and sends what `poll` returns."""

    def __init__(self, access_file: Path) -> None:
        self._access_file = access_file
        self._running: dict[m.Launched, _Program] = {}
        self._ended: dict[m.Launched, m.ProgramEnded] = {}  # Until the Commander has noted that.
        self._outputs: dict[m.Launched, _Output] = {}
        self._unsent: list[m.Message] = []  # Of those endings.
        self._moves = False
        self.has_more = False

    def __bool__(self) -> bool:
        return bool(self._running or self._ended or self._outputs)

    def greeting(self) -> list[m.Message]:
        for each in self._outputs.values():
            each.sent_to = 0
        self._unsent = list(self._ended.values())
        return [m.Hosting(socket.gethostname(), (*self._running, *self._ended)), *self._news()]

    def handle(self, message: m.Message) -> None:
        if type(message) is m.Launch:
            self._launch(m.Launched(message.submission.id, message.number), message)
        elif type(message) is m.OutputKept and (output := self._outputs.get(message.which)):
            output.drop_to(message.offset)
        elif type(message) is m.StopProgram:
            self._ended.pop(message.which, None)
            if program := self._running.get(message.which):
                program.stop(is_cancelled=message.is_cancelled)

    def move(self, cause: str) -> None:
        """Stops them all, to run elsewhere. Their threads go on meanwhile, as after any kill."""
        self._moves = True
        for which, program in self._running.items():
            self._outputs[which].add(f"dots: {cause}, so the program stops here\n".encode())
            program.stop(is_cancelled=False)

    def poll(self, *, connected: bool) -> list[m.Message]:
        self.has_more = False
        for which, program in list(self._running.items()):
            status = system.exit_code(program.group.process)
            program.take_due_step()
            for _ in range(1 if status is None else 16):  # A pipe holds no more than that.
                if data := program.read():
                    self._outputs[which].add(data)
                    self.has_more = True
            if status is not None:
                self._running.pop(which).group.close()
                self._end(m.ProgramEnded(which, status, was_stopped=program.is_stopping))
        for which in [
            x for x, each in self._outputs.items() if not (each.data or x in self._running)
        ]:
            del self._outputs[which]
        return self._news() if connected else []

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].group.close()

    def _launch(self, which: m.Launched, launch: m.Launch) -> None:
        if self._moves:  # The Commander has yet to hear of that.
            return self._end(m.ProgramEnded(which, 0, was_stopped=True))
        try:
            self._running[which] = _Program(launch, self._access_file)
            self._outputs[which] = _Output(which)
        except OSError as error:
            text = f"{os.fsdecode(error.filename or '')}: {error.strerror}"
            self._end(m.ProgramEnded(which, 0, printable(text)[:1000]))

    def _news(self) -> list[m.Message]:
        endings, self._unsent = self._unsent, []
        return [*(piece for each in self._outputs.values() for piece in each.unsent()), *endings]

    def _end(self, report: m.ProgramEnded) -> None:
        self._ended[report.which] = report
        self._unsent.append(report)
