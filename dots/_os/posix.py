"""Every call that only POSIX has. windows.py has the same names."""

import contextlib
import errno
import fcntl
import functools
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, NoReturn

# Otherwise slots are spawned, and there is no prctl, /proc or preloaded library, as on macOS.
LINUX = sys.platform == "linux" and os.environ.get("DOTS_PORTABLE", "0") in ("", "0")

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PUNCH_HOLE = 3  # And keep the size.
_HERE, _ASK_THE_SERVER = -100, 0x2000
_SET_SIGNAL, _SET_LEASE = 10, 1024
_OVERLAY = 0x794C7630
_IN_MEMORY = {0x01021994, 0x858458F6, 0x958458F6}  # tmpfs, ramfs and hugetlbfs.
# With ext4, XFS, Btrfs and ZFS.
_LOCAL = {
    0xEF53,
    0x58465342,
    0x9123683E,
    0x2FC12FC1,
    _OVERLAY,
    *_IN_MEMORY,
}
_file_systems: dict[int, int] = {}  # Their kinds, by device.
_SYNCED_BYTES = 2**21
_WRITE_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_CANNOT_SYNC = (errno.EINVAL, errno.EBADF, errno.ENOSYS, errno.EOPNOTSUPP)
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_HINTS = {
    signal.SIGKILL: ", which usually means that memory ran out",
    signal.SIGSEGV: ", which usually means a fault in native code or a stack overflow",
}

# This process


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if LINUX else os.cpu_count() or 1


PAGE_BYTES = resource.getpagesize()


def memory_bytes() -> int:
    return PAGE_BYTES * os.sysconf("SC_PHYS_PAGES")


def user_id() -> int:
    return os.getuid()


def batch_policy() -> int | None:
    """Returns the policy under which a woken OS thread does not preempt, if it may be set.

    It tries that first, since ZeroMQ aborts where a sandbox refuses it.
    """
    with contextlib.suppress(OSError):
        if LINUX and os.sched_getscheduler(0) == os.SCHED_OTHER:
            for policy in (os.SCHED_BATCH, os.SCHED_OTHER):
                os.sched_setscheduler(0, policy, os.sched_param(0))
            return os.SCHED_BATCH
    return None


def run_as_batch() -> None:
    if LINUX:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def yield_core() -> None:
    os.sched_yield()


def run_with_stack(work: Callable[[], object], size_bytes: int) -> None:
    """Runs the work with a stack of at least that size. Call on the main OS thread."""
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= soft < size_bytes:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_STACK, (size_bytes, hard))
    work()


def limit_arenas() -> None:
    """Keeps to one arena under `ulimit -v`, as glibc reserves 64 MiB for each OS thread."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        import ctypes

        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def prepare_for_bulk(pipes: Iterable[int]) -> None:
    """For a process that passes large buffers on. Each would otherwise take fresh pages."""
    if LINUX:
        for each in pipes:
            with contextlib.suppress(OSError):
                fcntl.fcntl(each, fcntl.F_SETPIPE_SZ, 2**20)
        with contextlib.suppress(AttributeError):
            for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
                _libc().mallopt(option, 2**25)


def allow_descriptors(wanted: int) -> int:
    """Raises the limit on open files as far towards that as it may. Returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (allowed := wanted if hard < 0 else min(wanted, hard)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return allowed
    return wanted if soft < 0 else soft


def after_fork(in_child: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=in_child)


def end_with_parent() -> None:
    """Has the kernel kill this process with its parent, even while a thread holds the GIL."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def has_lost_parent(pid: int) -> bool:
    return os.getppid() != pid


def is_started_by(pid: int) -> bool:
    return os.getppid() == pid


def set_exit_status(status: int) -> None:
    """Sets the status for after Python has finalized, so that files are still flushed."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def c_stdout_flusher() -> Callable[[], object]:
    """Makes a function that flushes C's stdout. Flushing all streams would wait for readers."""
    import ctypes

    flush = ctypes.PyDLL(None).fflush  # Keeps the GIL, which is quicker.
    symbol = "__stdoutp" if sys.platform == "darwin" else "stdout"
    stream = ctypes.c_void_p.in_dll(ctypes.CDLL(None), symbol)
    return lambda: flush(stream)


environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]  # Quick to copy.


def restore_environment(copy: dict[bytes, bytes]) -> None:
    for name in environment.keys() - copy.keys():
        del os.environb[name]
    os.environb.update(copy.items() - environment.items())


# Signals

_NUDGE = signal.SIGURG  # Ignored by default, so it is harmless wherever it lands.
_WARNINGS = signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG


def on_nudge(handler: Callable[..., object]) -> None:
    """Sets the handler that a `nudge` runs on the main OS thread."""
    signal.signal(_NUDGE, handler)


def nudge(main: threading.Thread) -> None:
    signal.pthread_kill(main.ident or 0, _NUDGE)


def acquire(lock: "threading.Lock", timeout_s: float | None) -> bool:
    """Acquires the lock in a way that Ctrl-C can interrupt."""
    return lock.acquire(timeout=-1 if timeout_s is None else timeout_s)


def take_signals(wanted: bool) -> None:
    """Sets whether this OS thread takes signals. It always takes those of its own faults."""
    signal.pthread_sigmask(signal.SIG_SETMASK, () if wanted else signal.valid_signals() - _FAULTS)


def stop_timers() -> None:
    for timer in _TIMERS:
        signal.setitimer(timer, 0)


def on_hang_up(handler: Callable[..., object]) -> None:
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, handler)


def on_warning(handler: Callable[..., object]) -> None:
    """For the signals by which batch systems say that a job's time is nearly up."""
    for number in _WARNINGS:
        signal.signal(number, handler)


class Wakeup:
    """Waits for any of some descriptors, or for `wake` from another OS thread."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        os.set_blocking(self._write, False)
        self.watch(())

    def watch(self, descriptors: Iterable[int]) -> None:
        self._poller = select.poll()
        self.add((*descriptors, self._read))

    def add(self, descriptors: Iterable[int]) -> None:
        for descriptor in descriptors:
            self._poller.register(descriptor, select.POLLIN)

    def fileno(self) -> int:
        """Returns a descriptor for another's poll, which a `wait` of no time must follow."""
        return self._read

    def wait(self, timeout_s: float) -> list[int]:
        ready = [descriptor for descriptor, _ in self._poller.poll(1000 * timeout_s)]
        if self._read in ready:
            os.read(self._read, 4096)
        return ready

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b"!")

    def wake_on_signals(self) -> None:
        """Has any signal end a wait, and so the end of a child too."""
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def close(self) -> None:
        os.close(self._read)
        os.close(self._write)


# Other processes


def start_python(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts this Python in a process that Ctrl-C does not reach."""
    return subprocess.Popen([sys.executable, *arguments], **DETACHED, **options)


DETACHED: dict[str, Any] = {"start_new_session": True}  # For `subprocess`.


def start_dependent(command: list[str]) -> subprocess.Popen[bytes]:
    """Starts a process that, on Linux, is asked to end when this process does."""
    import ctypes

    ask = LINUX and functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)
    return subprocess.Popen(command, preexec_fn=ask or None)


class ProcessGroup:
    """A process with all that it starts. It is killed with this one."""

    def __init__(self, command: list[str], **options: Any) -> None:
        import ctypes  # noqa: F401 - Importing is not safe between fork and exec.

        before = end_with_parent if LINUX else None
        self.process = subprocess.Popen(command, preexec_fn=before, **DETACHED, **options)
        killing = ["/bin/sh", "-c", f"kill -9 -{self.process.pid}"]
        self._call_off = bool if LINUX else start_after_death(killing)

    def end(self, *, at_once: bool) -> None:
        end_group(self.process.pid, at_once=at_once)

    def interrupt(self) -> None:
        """As Ctrl-C would."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGINT)

    def close(self) -> None:
        with self.process:
            self.end(at_once=True)
            self._call_off()


def exit_code(process: subprocess.Popen[bytes]) -> int | None:
    """Returns a process's status: below 0 for a signal, and None while it runs."""
    return process.poll()


def read_ready(pipe: IO[bytes], size_bytes: int) -> bytes:
    """Reads what is in the pipe, and never waits."""
    os.set_blocking(pipe.fileno(), False)
    return pipe.read(size_bytes) or b""


def start_after_death(command: list[str]) -> Callable[[], None]:
    """Runs the command if this process dies before it has called what is returned."""
    script = 'exec 3<&0; (read -r _ <&3 || exec "$@" 3<&-) >/dev/null 2>&1 &'
    shell = subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", *command], stdin=subprocess.PIPE, cwd="/", **DETACHED
    )
    shell.wait()

    def call_off() -> None:
        assert shell.stdin is not None
        with contextlib.suppress(OSError), shell.stdin:
            shell.stdin.write(b"\n")

    return call_off


def may_have_reaped_children() -> bool:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > 0


def end_group(leader: int, *, at_once: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL if at_once else signal.SIGTERM)


class Copy:
    """A copy of this process that runs one function, and ends when this process does."""

    def __init__(self, run: Callable[[], object], outputs: Mapping[Any, IO[bytes]]) -> None:
        """The copy writes to the `outputs`, which are by descriptor, and has no other file."""
        self.exit_code: int | None = None
        parent = os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()  # The only other OS threads are ZeroMQ's, which it won't use.
        if self.pid == 0:
            _become_child(run, outputs, parent)

    def ended(self) -> bool:
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            self.exit_code = os.waitstatus_to_exitcode(status)
        return bool(pid)

    def kill(self) -> None:
        """Kills the copy, and any process that it has started."""
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGKILL)
        end_group(self.pid, at_once=True)

    def wait(self) -> None:
        if self.exit_code is None:
            os.waitpid(self.pid, 0)


def cause_of(exit_code: int) -> str:
    if exit_code >= 0:
        return f"by exiting with status {exit_code}"
    with contextlib.suppress(ValueError):
        number = signal.Signals(-exit_code)
        return f"by {number.name}{_HINTS.get(number, '')}"
    return f"by signal {-exit_code}"


def _become_child(
    run: Callable[[], object], outputs: Mapping[Any, IO[bytes]], parent: int
) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD, *_WARNINGS):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, file in outputs.items():
            os.dup2(file.fileno(), descriptor)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        end_with_parent()
        if os.getppid() == parent:
            run()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)


# Files

read_at, truncate, replace = os.pread, os.ftruncate, os.replace
_stat = os.stat  # As it is before a slot observes it.


def status(path: bytes | int | Path) -> tuple[int, int, int, int, int]:
    """Returns the mode, inode, size, and the times of the last change to contents and inode."""
    found = _stat(path)
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def fresh_status(path: bytes) -> tuple[int, int, int, int, int]:
    """Returns the `status` from the file's server, if any. NFS answers `stat` from a cache."""
    found = _stat(path)
    if LINUX and _file_system(found.st_dev, path) not in _LOCAL:
        import ctypes

        with contextlib.suppress(AttributeError):
            _libc().statx(_HERE, path, _ASK_THE_SERVER, 0x7FF, ctypes.create_string_buffer(256))
        found = _stat(path)
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def expose_writes(descriptor: int) -> bool:
    """Makes sure that the next write to the file moves its times. False if that cannot be done.

    Through a shared map, only the first write to a page does so, until that page is written back.
    """
    if not LINUX or (kind := _file_system(os.fstat(descriptor).st_dev, descriptor)) in _IN_MEMORY:
        return False
    try:  # A lease is refused while anyone has the file open for writing. That is quick to ask.
        fcntl.fcntl(descriptor, _SET_SIGNAL, _NUDGE)
        fcntl.fcntl(descriptor, _SET_LEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, _SET_LEASE, fcntl.F_UNLCK)
    except OSError:
        try:
            os.fsync(descriptor) if kind == _OVERLAY else write_back(descriptor, 0, 0, wait=True)
        except OSError as error:
            return error.errno in (errno.EINVAL, errno.EROFS)  # Nothing can be written there.
    return True


def _file_system(device: int, file: bytes | int) -> int:
    if (kind := _file_systems.get(device)) is None:
        import ctypes

        found = (ctypes.c_long * 32)()
        (_libc().fstatfs if isinstance(file, int) else _libc().statfs)(file, found)
        kind = _file_systems[device] = found[0] % 2**32
    return kind


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def output_file() -> IO[bytes]:
    """Makes a temporary file to which any number of processes append."""
    import tempfile

    fcntl.fcntl(file := tempfile.TemporaryFile(), fcntl.F_SETFL, os.O_APPEND)  # noqa: SIM115
    return file


def discard_start(descriptor: int, size_bytes: int) -> bool:
    """Frees that much of a file, whose rest stays where it is. False if that cannot be done."""
    import ctypes

    call = getattr(ctypes.CDLL(None), "fallocate", None) if LINUX else None
    return call is not None and not call(
        descriptor, _PUNCH_HOLE, *map(ctypes.c_long, (0, size_bytes))
    )


class NoLocks(OSError):
    """The file system has no locks."""


def try_lock(file: IO[bytes], *, wait: bool = False) -> bool:
    """Tries to take a lock that ends with its process, which a mere lock file would not."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        raise NoLocks(*error.args) if error.errno in _NO_LOCKS else error from None
    return True


def unlock(file: IO[bytes]) -> None:
    """Releases the lock. Closing the file would not do, since a forked process shares it."""
    fcntl.flock(file, fcntl.LOCK_UN)


def sync(path: Path) -> None:
    """Makes a file's contents, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Piece by piece, since other files' syncs wait behind all that is on its way to the disk.
        for start in range(0, os.fstat(descriptor).st_size - _SYNCED_BYTES, _SYNCED_BYTES):
            write_back(descriptor, start, _SYNCED_BYTES, wait=True)
        flush(descriptor)
    except OSError as error:  # Some file systems cannot sync a folder, and need not.
        if error.errno not in _CANNOT_SYNC or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def flush(descriptor: int) -> None:
    """Syncs a file. On macOS, `fsync` alone would leave the data in the drive's cache."""
    try:
        if command := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(descriptor, command)
            return
    except OSError as error:  # Not all of its file systems have that.
        if error.errno in _WRITE_ERRORS:
            raise
    os.fsync(descriptor)


def write_back(descriptor: int, start: int, size_bytes: int, *, wait: bool) -> None:
    """Sends part of a file on its way to the disk, if the system can."""
    import ctypes

    failed = (call := _sync_file_range()) and call(descriptor, start, size_bytes, 7 if wait else 2)
    if failed and (number := ctypes.get_errno()) in _WRITE_ERRORS:
        raise OSError(number, os.strerror(number))  # A sync would not tell of it again.


@functools.cache
def _sync_file_range() -> Any:
    import ctypes

    if call := getattr(ctypes.CDLL(None, use_errno=True), "sync_file_range", None):
        call.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return call


def make_read_only(path: Path) -> None:
    path.chmod(0o400)


def make_private(path: Path) -> None:
    path.chmod(path.stat().st_mode & 0o700)


def open_private(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))
