"""A slot's process, as its supervisor sees it.

It is forked from the supervisor, which has imported all of DOTS and none of the user's code. That
makes it ready in milliseconds, and lets all slots share those pages.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn

from dots._wire.messages import Output, Stream
from dots._worker.cell import Cell

_PR_SET_PDEATHSIG = 1
_LAST_WORDS_BYTES = 32 * 1024
_HINTS = {
    signal.SIGKILL: ", which usually means that memory ran out",
    signal.SIGSEGV: ", which usually means a fault in native code or a stack overflow",
}


def end_with_parent(number: signal.Signals) -> None:
    """This works even while a thread holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


class SlotProcess:
    def __init__(self, serve: Callable[[bytes, Cell], None]) -> None:
        self.id = os.urandom(16)
        self.cell = Cell()
        self.killed = False
        self.status: int | None = None
        # Files, not pipes: writing never blocks, and a crash loses nothing that was written.
        streams = Stream.STDOUT, Stream.STDERR
        self._files = {stream: tempfile.TemporaryFile() for stream in streams}  # noqa: SIM115
        supervisor = os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()  # The only other OS threads are ZeroMQ's, which it won't use.
        if self._pid == 0:
            self._become_slot(serve, supervisor)

    def ended(self) -> bool:
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        if pid:
            self.status = os.waitstatus_to_exitcode(status)
        return bool(pid)

    def stopped(self) -> bool:
        flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        with contextlib.suppress(ChildProcessError, AttributeError):
            return os.waitid(os.P_PID, self._pid, flags) is not None
        return False

    def kill(self) -> None:
        """Also ends any process that its threads started."""
        self.killed = True
        if self.status is None:
            os.kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)

    def cause(self) -> str:
        assert self.status is not None
        if self.status >= 0:
            return f"by exiting with status {self.status}"
        with contextlib.suppress(ValueError):
            number = signal.Signals(-self.status)
            return f"by {number.name}{_HINTS.get(number, '')}"
        return f"by signal {-self.status}"

    def unsent_output(self) -> tuple[Output, ...]:
        outputs = []
        for stream, file in self._files.items():
            start = max(self.cell[stream], os.fstat(file.fileno()).st_size - _LAST_WORDS_BYTES)
            if data := os.pread(file.fileno(), _LAST_WORDS_BYTES, start):
                outputs.append(Output(stream, data))
        return tuple(outputs)

    def close(self) -> None:
        self.kill()
        if self.status is None:
            os.waitpid(self._pid, 0)
        for file in self._files.values():
            file.close()

    def _become_slot(self, serve: Callable[[bytes, Cell], None], supervisor: int) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for stream, file in self._files.items():
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
                os.dup2(file.fileno(), stream)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            end_with_parent(signal.SIGKILL)
            if os.getppid() == supervisor:
                serve(self.id, self.cell)
        except BaseException:
            os.write(2, traceback.format_exc().encode(errors="replace"))
        finally:
            os._exit(1)
