"""What procfs.py offers, on any system, through psutil."""

import contextlib
import socket
from collections.abc import Callable, Iterable
from typing import Any

import psutil

from dots._os.starters import starters

TICK_S = 1.0  # Some systems count from their boot, whose time they know no better.


def identity(pid: int) -> str:
    started = started_at(pid)
    return f"{socket.gethostname()} {pid} {started}" if started else ""


def has_died(its_identity: str) -> bool:
    match its_identity.split(" "):
        case [host, pid, _] if host == socket.gethostname() and pid.isdecimal() and len(pid) < 10:
            return not lives(int(pid))
    return False


def started_at(pid: int) -> float:
    return _ask(pid, psutil.Process.create_time) or 0.0


def children(pid: int, os_thread: int | None = None) -> list[int]:
    """Lists its children. One that `subprocess` did not start counts for each OS thread."""
    found = [each.pid for each in _ask(pid, psutil.Process.children) or ()]
    return [x for x in found if not os_thread or starters.get(x, os_thread) == os_thread]


def with_variable(name: str, start: str) -> list[int]:
    found = {pid: _ask(pid, psutil.Process.environ) or {} for pid in psutil.pids()}
    return [pid for pid, its in found.items() if its.get(name, "").startswith(start)]


def lives(pid: int) -> bool:
    return pid > 0 and bool(psutil.pid_exists(pid))


def is_paused(pid: int) -> bool:
    return bool(_ask(pid, psutil.Process.status) == psutil.STATUS_STOPPED)


def used_bytes(pid: int) -> int:
    found = _ask(pid, psutil.Process.memory_info)
    return min(found.rss, getattr(found, "private", found.rss)) if found else 0


def take_peak_bytes() -> int:
    """Returns the memory that this process holds now, since a peak cannot be reset here."""
    return int(psutil.Process().memory_info().rss)


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        _ask(pid, psutil.Process.kill)


def pause(pids: Iterable[int]) -> None:
    for pid in pids:
        if not is_paused(pid):  # Windows counts the pauses.
            _ask(pid, psutil.Process.suspend)


def resume(pids: Iterable[int]) -> None:
    for pid in pids:
        _ask(pid, psutil.Process.resume)


def _ask(pid: int, method: Callable[[Any], Any]) -> Any:
    """Asks about a process. Returns None if it has ended, or is another user's."""
    with contextlib.suppress(psutil.Error, OSError):
        return method(psutil.Process(pid))
    return None
