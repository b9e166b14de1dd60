"""The Windows API, as far as DOTS needs more of it than the standard library offers."""

import ctypes
import functools
import msvcrt
import os
import sys
from ctypes import wintypes as w
from typing import Any

assert sys.platform == "win32"

READ, WRITE, APPEND, READ_ATTRIBUTES = 0x80000000, 0x40000000, 0x100004, 0x80
LOCK_VIOLATION = 33
_SHARE_ALL, _OPEN_EXISTING, _FOLDERS_TOO = 7, 3, 0x02000000
_KILL_ON_CLOSE, _BREAKAWAY_OK, _EXTENDED_LIMITS = 0x2000, 0x800, 9
_TOKEN_QUERY, _TOKEN_USER, _PROTECTED_DACL = 8, 1, 0x80000004
_TICKS_TO_1970 = 116_444_736_000_000_000
_LOCKED_BYTE = 2**30  # The upper half of its offset. Nobody could read a byte that is locked.

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_INVALID = w.HANDLE(-1).value
for _each in (_kernel.CreateFileW, _kernel.ReOpenFile, _kernel.CreateJobObjectW):
    _each.restype = w.HANDLE


class _JobLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", w.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", w.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", w.DWORD * 2),
        ("counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_size_t * 2), ("offset", w.DWORD * 2), ("event", w.HANDLE))


def _checked(result: Any) -> Any:
    if not result or result == _INVALID:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _handle(descriptor: int) -> w.HANDLE:
    return w.HANDLE(msvcrt.get_osfhandle(descriptor))


def has_console() -> bool:
    return bool(_kernel.GetConsoleCP())


class JobObject:
    """A job object, whose processes and their descendants die when its owner closes it or dies."""

    def __init__(self, process_handle: int) -> None:
        self._job = w.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        limits = _JobLimits(flags=_KILL_ON_CLOSE | _BREAKAWAY_OK)
        where = ctypes.byref(limits), ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, *where))
        _checked(_kernel.AssignProcessToJobObject(self._job, w.HANDLE(process_handle)))

    def terminate(self, status: int) -> None:
        _kernel.TerminateJobObject(self._job, status)

    def close(self) -> None:
        _kernel.CloseHandle(self._job)
        self._job = w.HANDLE()


def reopen(descriptor: int, access: int) -> int:
    """Returns another descriptor for the same file, with a position of its own."""
    handle = _checked(_kernel.ReOpenFile(_handle(descriptor), w.DWORD(access), _SHARE_ALL, 0))
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def open_to_look(path: str) -> int:
    """Opens a file or a folder for its status alone, in a way that blocks nobody."""
    options = READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None
    return msvcrt.open_osfhandle(_checked(_kernel.CreateFileW(path, *options)), os.O_NOINHERIT)


def changed_at_ns(descriptor: int) -> int:
    """Returns when the file last changed, or 0. Python's `st_ctime` is when it was made."""
    basics = (ctypes.c_int64 * 5)()
    _kernel.GetFileInformationByHandleEx(_handle(descriptor), 0, basics, ctypes.sizeof(basics))
    return max(0, 100 * (int(basics[3]) - _TICKS_TO_1970))


def lock(descriptor: int, *, wait: bool) -> None:
    place = ctypes.byref(_Overlapped(offset=(0, _LOCKED_BYTE)))
    _checked(_kernel.LockFileEx(_handle(descriptor), 2 if wait else 3, 0, 1, 0, place))


def unlock(descriptor: int) -> None:
    place = ctypes.byref(_Overlapped(offset=(0, _LOCKED_BYTE)))
    _kernel.UnlockFileEx(_handle(descriptor), 0, 1, 0, place)


def allow_only_user(path: str) -> None:
    """Admits only the user, the system and administrators, also to what is later made in it."""
    rules = "D:P" + "".join(f"(A;OICI;FA;;;{who})" for who in (_user(), "SY", "BA"))
    parse, parsed = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW, w.LPVOID()
    _checked(parse(rules, 1, ctypes.byref(parsed), None))
    try:
        _checked(_security.SetFileSecurityW(path, w.DWORD(_PROTECTED_DACL), parsed))
    finally:
        _kernel.LocalFree(parsed)


@functools.cache
def _user() -> str:
    token, found, text = w.HANDLE(), (w.LPVOID * 64)(), w.LPWSTR()
    _checked(_security.OpenProcessToken(w.HANDLE(-1), _TOKEN_QUERY, ctypes.byref(token)))
    room = found, ctypes.sizeof(found), ctypes.byref(w.DWORD())
    _checked(_security.GetTokenInformation(token, _TOKEN_USER, *room))
    _kernel.CloseHandle(token)
    _checked(_security.ConvertSidToStringSidW(w.LPVOID(found[0]), ctypes.byref(text)))
    return str(text.value)
