"""Lets ZeroMQ start in a sandbox that forbids all calls about scheduling.

Each of its OS threads reads and sets its own policy, and aborts the process if that fails. No
option prevents that, so its table of imported functions is pointed at one that only succeeds.
"""

import contextlib
import functools
import os
import sys

_READ_AND_WRITE = 3


@functools.cache
def spare_zeromq() -> None:
    """Call once it is imported, and before its first socket. Elsewhere this does nothing."""
    try:
        if sys.platform == "linux":
            os.sched_setscheduler(0, os.sched_getscheduler(0), os.sched_getparam(0))
    except OSError:
        with contextlib.suppress(OSError, AttributeError):
            _redirect("libzmq", ("pthread_getschedparam", "pthread_setschedparam"), "sched_yield")


def _redirect(library: str, names: tuple[str, ...], harmless: str) -> None:
    import ctypes

    libc, word = ctypes.CDLL(None), ctypes.c_size_t
    new, *old = (ctypes.cast(libc[x], ctypes.c_void_p).value or 0 for x in (harmless, *names))
    with open("/proc/self/maps") as file:
        lines = [each.split() for each in file if library in each.rpartition("/")[2]]
    for span in [each[0] for each in lines if each[1] in ("r--p", "rw-p")]:
        start, end = (int(each, 16) for each in span.split("-"))
        table = (word * ((end - start) // ctypes.sizeof(word))).from_address(start)
        for index in [index for index, each in enumerate(table) if each in old]:
            if libc.mprotect(word(start), word(end - start), _READ_AND_WRITE) == 0:
                table[index] = new
