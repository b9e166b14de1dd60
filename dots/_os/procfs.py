"""Other processes of this host, as Linux shows them in /proc."""

import contextlib
import functools
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from dots._os import system
from dots._os.starters import starters

TICK_S = 1 / os.sysconf("SC_CLK_TCK")


def identity(pid: int) -> str:
    """Names a process as no other is named, on any host. The name is empty if it has ended."""
    fields = _stat(pid)
    return f"{_here()} {pid} {int(fields[19])}" if fields and fields[0] != b"Z" else ""


def has_died(its_identity: str) -> bool:
    """Whether the process is known to have ended. False if that cannot be seen from here."""
    place, _, rest = its_identity.partition(" ")
    pid = rest.partition(" ")[0]
    host, here = place.partition("/")[0], _here().partition("/")[0]
    if host and host == here and place.split("/")[1:2] != _here().split("/")[1:2]:
        return True  # The host has restarted since.
    if not (place and place == _here() and pid.isdecimal() and len(pid) < 10):
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:  # Another user's may be hidden.
        return isinstance(error, ProcessLookupError)
    return identity(int(pid)) != its_identity


def started_at(pid: int) -> float:
    """Returns when a process started, in seconds since 1970, and up to a tick too early."""
    fields = _stat(pid)
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) if fields else 0.0
    return booted_at + int(fields[19]) * TICK_S if fields else 0.0


def children(pid: int, os_thread: int | None = None) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for each in map(int, os.listdir(f"/proc/{pid}/task")):
            its = map(int, _read(f"{pid}/task/{each}/children").split())
            found += [x for x in its if os_thread in (None, starters.get(x, each))]
    return found


def with_variable(name: str, start: str) -> list[int]:
    """Finds the processes that were started with a value of the variable that begins so."""
    wanted = os.fsencode(f"\0{name}={start}")
    with contextlib.suppress(OSError):
        pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
        return [pid for pid in pids if wanted in b"\0" + _read(f"{pid}/environ")]
    return []


def lives(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def is_paused(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def used_bytes(pid: int) -> int:
    """Returns the memory that a process holds, without what it has mapped from files."""
    pages = _read(f"{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * system.PAGE_BYTES if pages else 0


def take_peak_bytes() -> int:
    """Returns the most memory that this process has held since the last call."""
    peak = _read("self/status").partition(b"VmHWM:")[2].split(maxsplit=1)
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")
    return 1024 * int(peak[0]) if peak else 0


def kill(pids: Iterable[int]) -> None:
    _signal(pids, signal.SIGKILL)


def pause(pids: Iterable[int]) -> None:
    _signal(pids, signal.SIGSTOP)


def resume(pids: Iterable[int]) -> None:
    _signal(pids, signal.SIGCONT)


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


@functools.cache
def _here() -> str:
    """Names this host, its boot, and its space of process ids."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        machine = Path("/etc/machine-id")
        host = machine.exists() and machine.read_text().strip()
        return "/".join(
            [f"{host}@{os.uname()[1]}" if host else "", boot, os.readlink("/proc/self/ns/pid")]
        )
    return ""


def _stat(pid: int) -> list[bytes]:
    """Returns the fields of a process's `stat` file, from its state on."""
    return _read(f"{pid}/stat").rpartition(b")")[2].split()


def _read(name: str) -> bytes:
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
