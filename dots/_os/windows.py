"""What posix.py offers, on Windows. That file says what each name means.

Each slot is in a job object, which ends with its owner.
"""

import _winapi
import contextlib
import ctypes
import functools
import gc
import msvcrt
import os
import select
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from dots._os import win32

assert sys.platform == "win32"

LINUX = False

_KILLED, _TERMINATED = 9, 15
_INTERRUPT_S = 0.05  # No wait for a lock ends at Ctrl-C, so the main OS thread waits in steps.
_IN_USE_S = (0.001, 0.01, 0.05, 0.2, 0.5, 1.0)  # As by a reader, or by a virus scanner.
# Exit codes, as the signals that POSIX would report. PowerShell kills with the third.
_SIGNALS = {_KILLED: 9, _TERMINATED: 15, 0xFFFFFFFF: 9, 0xC000013A: 2, 0xC0000409: 6}
_CAUSES = {
    2: "by Ctrl-C",
    6: "by an abort",
    9: "by being killed",
    11: "by an exception, which usually means a fault in native code or a stack overflow",
    15: "by being killed",
}


def _nothing(*_args: object, **_options: object) -> None:
    """Stands for what Windows lacks, and has no need of."""


batch_policy = run_as_batch = limit_arenas = after_fork = take_signals = stop_timers = _nothing
end_group = write_back = _nothing  # A slot's job object has ended with its worker.
make_read_only = _nothing  # Such a file could be neither flushed nor replaced.

# This process


def usable_cores() -> int:
    return os.cpu_count() or 1


def memory_bytes() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def user_id() -> str:
    return os.getlogin()


def yield_core() -> None:
    time.sleep(0)


_nudged = threading.Semaphore(0)
_nudge_handlers: list[Callable[..., object]] = []


def run_with_stack(work: Callable[[], object], size_bytes: int) -> None:
    """Runs the work on a new OS thread, as the main one's stack cannot grow."""
    threading.stack_size(size_bytes)
    threading.Thread(target=work, name="MainThread", daemon=True).start()
    while True:
        _nudged.acquire(timeout=_INTERRUPT_S)
        for handler in _nudge_handlers:
            handler()


def prepare_for_bulk(pipes: Iterable[int]) -> None:
    """Nothing needs tuning here."""


def allow_descriptors(wanted: int) -> int:
    return wanted


def has_lost_parent(pid: int) -> bool:
    return not (handle := _watch(pid)) or not _winapi.WaitForSingleObject(handle, 0)


@functools.cache
def _watch(pid: int) -> int:
    """Opens a handle to the process. While it is open, no other process gets the id."""
    with contextlib.suppress(OSError):
        return _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    return 0


def is_started_by(pid: int) -> bool:
    """Whether that process started this one, perhaps through a virtual environment's launcher."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return pid == os.getppid() or pid == psutil.Process(os.getppid()).ppid()
    return False


class _LastWord:
    def __init__(self, status: int) -> None:
        self._collect, self._exit = gc.collect, functools.partial(os._exit, status)

    def __del__(self) -> None:
        self._collect()  # So that files are closed.
        self._exit()


def set_exit_status(status: int) -> None:
    vars(sys)["_dots_last_word"] = _LastWord(status)  # That module is emptied last.


def c_stdout_flusher() -> Callable[[], object]:
    library = ctypes.PyDLL("ucrtbase")
    (find := library["__acrt_iob_func"]).restype = ctypes.c_void_p
    return functools.partial(library.fflush, ctypes.c_void_p(find(1)))


class _Mirrored(dict[str, str]):
    """Stands behind `os.environ`, and keeps `environment` equal to it."""

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, value)
        environment[os.fsencode(name)] = os.fsencode(value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        del environment[os.fsencode(name)]


environment = {os.fsencode(name): os.fsencode(value) for name, value in os.environ.items()}
vars(os.environ)["_data"] = _Mirrored(vars(os.environ)["_data"])


def restore_environment(copy: dict[bytes, bytes]) -> None:
    for name in environment.keys() - copy.keys():
        del os.environ[os.fsdecode(name)]
    for name, value in copy.items() - environment.items():
        os.environ[os.fsdecode(name)] = os.fsdecode(value)


# Signals

on_nudge = _nudge_handlers.append


def nudge(main: threading.Thread) -> None:
    _nudged.release()


def acquire(lock: "threading.Lock", timeout_s: float | None) -> bool:
    give_up_at = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    while (left_s := give_up_at - time.monotonic()) > _INTERRUPT_S:
        if lock.acquire(timeout=_INTERRUPT_S):
            return True
    return lock.acquire(timeout=max(0.0, left_s))


def on_hang_up(handler: Callable[..., object]) -> None:
    signal.signal(signal.SIGBREAK, handler)


def on_warning(handler: Callable[..., object]) -> None:
    """No batch system sends one here."""


class Wakeup:
    """Waits for sockets, which are all that Windows can poll, and which ZeroMQ offers."""

    def __init__(self) -> None:
        self._read, self._write = socket.socketpair()
        self._write.setblocking(False)
        self._write.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.watch(())

    def watch(self, descriptors: Iterable[int]) -> None:
        self._watched = [*descriptors, self.fileno()]

    def add(self, descriptors: Iterable[int]) -> None:
        self._watched += descriptors

    def fileno(self) -> int:
        return self._read.fileno()

    def wait(self, timeout_s: float) -> list[int]:
        ready = select.select(self._watched, [], [], max(0.0, timeout_s))[0]
        if self.fileno() in ready:
            self._read.recv(4096)
        return ready

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._write.send(b"!")

    def wake_on_signals(self) -> None:
        signal.set_wakeup_fd(self._write.fileno(), warn_on_full_buffer=False)

    def close(self) -> None:
        self._read.close()
        self._write.close()


# Other processes

DETACHED: dict[str, Any] = {
    "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP
    | (0 if win32.has_console() else subprocess.CREATE_NO_WINDOW)
}


def _start(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a process past a virtual environment's launcher, which has an id of its own."""
    real = vars(sys)["_base_executable"]
    if command[0] == sys.executable != real:
        given = options.get("env") or os.environ
        options["env"] = {**given, "__PYVENV_LAUNCHER__": sys.executable}
        command = [real, *command[1:]]
    return subprocess.Popen(command, **DETACHED, **options)


def start_python(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    return _start([sys.executable, *arguments], **options)


def start_dependent(command: list[str]) -> subprocess.Popen[bytes]:
    return ProcessGroup(command).process


class ProcessGroup:
    def __init__(self, command: list[str], **options: Any) -> None:
        self.process = _start(command, **options)
        try:
            self._job = win32.JobObject(vars(self.process)["_handle"])
        except OSError:
            with self.process:
                self.process.kill()
            raise

    def end(self, *, at_once: bool) -> None:
        self._job.terminate(_KILLED if at_once else _TERMINATED)

    def interrupt(self) -> None:
        """It has no console in which to get a Ctrl-C."""
        self.end(at_once=False)

    def close(self) -> None:
        with self.process:
            self.end(at_once=True)
            self._job.close()


def exit_code(process: subprocess.Popen[bytes]) -> int | None:
    if (code := process.poll()) is None:
        return None
    return -_SIGNALS[code] if code in _SIGNALS else -11 if code >= 0xC0000000 else min(code, 255)


def read_ready(pipe: IO[bytes], size_bytes: int) -> bytes:
    with contextlib.suppress(BrokenPipeError):
        if ready_bytes := _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[0]:
            return os.read(pipe.fileno(), min(size_bytes, int(ready_bytes)))
    return b""


def start_after_death(command: list[str]) -> Callable[[], None]:
    script = "import os, sys; os.read(0, 1) or __import__('subprocess').run(sys.argv[1:])"
    waiter = start_python(
        ["-S", "-P", "-c", script, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=os.sep,
    )

    def call_off() -> None:
        with waiter:
            waiter.kill()

    return call_off


def may_have_reaped_children() -> bool:
    return True


def cause_of(exit_code: int) -> str:
    return _CAUSES.get(-exit_code, f"by exiting with status {exit_code}")


# Files


def read_at(descriptor: int, size_bytes: int, offset: int) -> bytes:
    with open(win32.reopen(descriptor, win32.READ), "rb", buffering=0) as file:
        file.seek(offset)
        return file.read(size_bytes)


def truncate(descriptor: int, size_bytes: int) -> None:
    with open(win32.reopen(descriptor, win32.WRITE), "wb") as file:
        file.truncate(size_bytes)


def replace(source: Path, target: Path) -> None:
    """Replaces a file, and waits a little for its readers, since an open one cannot be."""
    for pause_s in _IN_USE_S:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause_s)
    os.replace(source, target)


def status(path: bytes | int | Path) -> tuple[int, int, int, int, int]:
    if not isinstance(path, int):
        descriptor = win32.open_to_look(os.fsdecode(path))
        try:
            return status(descriptor)
        finally:
            os.close(descriptor)
    found = os.fstat(path)
    changed_ns = max(found.st_mtime_ns, win32.changed_at_ns(path))
    return stat.S_IFMT(found.st_mode), found.st_ino, found.st_size, found.st_mtime_ns, changed_ns


fresh_status = status


def expose_writes(descriptor: int) -> bool:
    """Always fails, since a write through a map may leave a file's times as they are."""
    return False


def remove(path: Path) -> None:
    """Removes a file, unless it is open or mapped. It then stays for a later try."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        path.unlink()


def output_file() -> IO[bytes]:
    with tempfile.TemporaryFile() as file:
        return open(win32.reopen(file.fileno(), win32.READ | win32.APPEND), "rb", buffering=0)


def discard_start(descriptor: int, size_bytes: int) -> bool:
    return False


class NoLocks(OSError):
    pass


def try_lock(file: IO[bytes], *, wait: bool = False) -> bool:
    try:
        win32.lock(file.fileno(), wait=wait)
    except OSError as error:
        if error.winerror == win32.LOCK_VIOLATION:
            return False
        raise NoLocks(*error.args[:2]) from None
    return True


def unlock(file: IO[bytes]) -> None:
    win32.unlock(file.fileno())


def sync(path: Path) -> None:
    """Syncs a file. NTFS journals a folder's names, and has no call to wait for that."""
    if not path.is_dir():
        with open(path, "r+b") as file:
            flush(file.fileno())


flush = os.fsync


def make_private(path: Path) -> None:
    with contextlib.suppress(OSError):  # FAT has no permissions.
        win32.allow_only_user(str(path))


def open_private(path: Path, mode: str) -> IO[bytes]:
    file = open(path, mode)  # noqa: SIM115
    make_private(path)
    return file
