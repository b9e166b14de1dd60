"""One `ssh` process, while it runs a plain `sh` on the server.

The remote command is only that word, so the login shell does not matter, and a second factor is
asked for once. Scripts go through its input, with each value quoted.
"""

import asyncio
import contextlib
import os
import re
import shlex
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from dots._errors import DotsError
from dots._os import system
from dots._protocol import limits
from dots._worker.launch.ssh.tunnel import BUFFER_BYTES

_REFUSED = re.compile(
    "Permission denied|Host key|Too many authentication|Bad configuration|Bad owner"
)


class LinkLost(DotsError):
    """The connection has ended, or could not be made."""

    def is_refusal(self) -> bool:
        """Whether trying again would need a person."""
        return bool(_REFUSED.search(str(self)))


class Done(NamedTuple):
    status: int
    text: str


class Shell:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout and process.stdin and process.stderr
        self.reader, self.writer, self._process = process.stdout, process.stdin, process
        if not self.writer.is_closing():  # As it is, if ssh has failed at once.
            system.prepare_for_bulk([self.writer.get_extra_info("pipe").fileno()])
        self._mark = os.urandom(8).hex()
        self._complaints: deque[str] = deque(maxlen=20)
        self._listening = asyncio.create_task(self._listen(process.stderr))

    @classmethod
    async def start(cls, host: str, options: Sequence[str], *, may_ask: bool) -> "Shell":
        """Returns once it has logged in."""
        quiet = [] if may_ask else ["-oBatchMode=yes"]
        try:
            process = await asyncio.create_subprocess_exec(
                *("ssh", "-T", "-oRemoteCommand=none", *quiet, *options, "--", host, "sh"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                limit=BUFFER_BYTES,
                preexec_fn=_outlive_ctrl_c if os.name == "posix" else None,
            )
        except FileNotFoundError:
            raise DotsError("ssh was not found; install OpenSSH's client") from None
        shell = cls(process)
        try:
            await shell.run("umask 022")
        except BaseException:
            await shell.close()
            raise
        return shell

    async def run(
        self, script: str, *values: object, show: Callable[[str], None] | None = None
    ) -> Done:
        """Runs the script, in which the values are `$1`, `$2` and so on. Its variables stay."""
        self._begin(f"{{ {script}\n}} </dev/null", values)
        return await self._finish(show)

    async def require(self, script: str, *values: object) -> str:
        if (done := await self.run(script, *values)).status:
            raise DotsError(done.text.strip() or "a command has failed")
        return done.text

    async def send(self, source: Path, target: str) -> None:
        """Copies a file to the server, whole or not at all."""
        script = (
            f'{{ echo; echo {self._mark} 0; head -c "$1" | {{ mkdir -p "${{2%/*}}"; '
            'cat >"$2.$$" || { cat >/dev/null; false; }; } && [ "$(wc -c <"$2.$$")" -eq "$1" ] '
            '&& mv "$2.$$" "$2" || { rm -f "$2.$$"; false; }; }'
        )
        self._begin(script, (source.stat().st_size, target))
        await self._finish(None)  # Or the shell would read the data as commands.
        with open(source, "rb") as file, contextlib.suppress(ConnectionError):
            while data := file.read(limits.MIB):
                self.writer.write(data)
                await self.writer.drain()
        if (done := await self._finish(None)).status:
            raise DotsError(f"cannot write {target}: {done.text.strip()}")

    async def delay_s(self) -> float:
        """Measures a round trip."""
        began_at = time.monotonic()
        await self.run(":")
        return time.monotonic() - began_at

    async def become(self, command: Sequence[str], greeting: bytes) -> bytes:
        """Replaces the shell with the command. Returns the rest of its line of greeting."""
        self.writer.write(os.fsencode(f"exec {shlex.join(command)}\n"))
        while not (line := await self._line()).startswith(greeting):
            pass
        return line.removeprefix(greeting).strip()

    async def close(self) -> None:
        self.writer.transport.abort() if not self.writer.is_closing() else None
        with contextlib.suppress(OSError):
            if self._process.returncode is None:  # Its own method would race asyncio to reap it.
                os.kill(self._process.pid, signal.SIGTERM)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 1)
        self._listening.cancel()

    def _begin(self, script: str, values: Sequence[object]) -> None:
        words = shlex.join(map(str, values))
        ending = f"printf '\\n%s %s\\n' {self._mark} $?"
        self.writer.write(os.fsencode(f"set -- {words}; {script} 2>&1; {ending}\n"))

    async def _finish(self, show: Callable[[str], None] | None) -> Done:
        lines: deque[str] = deque(maxlen=10_000)
        while not (line := os.fsdecode(await self._line())).startswith(self._mark):
            lines.append(line)
            if show and line.strip():
                show(line.strip())
        return Done(int(line.split()[1]), "".join(lines)[:-1])

    async def _line(self) -> bytes:
        if line := await self.reader.readline():
            return line
        await asyncio.wait([self._listening], timeout=1)
        raise LinkLost("\n".join(self._complaints) or "the connection has ended")

    async def _listen(self, errors: asyncio.StreamReader) -> None:
        while line := await errors.readline():
            self._complaints.append(line.decode(errors="replace").rstrip())


def _outlive_ctrl_c() -> None:
    """It must have the terminal for its questions, and yet carry the last word to the server."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
