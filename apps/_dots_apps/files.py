"""A file that one run writes and then renames, alike on every system."""

import os
import sys
from pathlib import Path
from typing import IO

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _READ_AND_WRITE, _SHARE_ALL, _OPEN_ALWAYS = 0xC0000000, 7, 4
    _LOCKED_BYTE = 2**43  # Nobody could read a byte that is locked.

    def open_to_append(path: Path) -> IO[bytes]:
        """It may be renamed or removed while it is open."""
        handle = _winapi.CreateFile(str(path), _READ_AND_WRITE, _SHARE_ALL, 0, _OPEN_ALWAYS, 0, 0)
        return open(msvcrt.open_osfhandle(handle, os.O_APPEND | os.O_NOINHERIT), "a+b")

    def lock(file: IO[bytes]) -> None:
        """Until it is closed. Raises BlockingIOError if another has it."""
        os.lseek(file.fileno(), _LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None
        finally:
            os.lseek(file.fileno(), 0, os.SEEK_END)

    def read_at(file: IO[bytes], size_bytes: int, offset: int) -> bytes:
        file.seek(offset)
        return file.read(size_bytes)

else:
    import fcntl

    def open_to_append(path: Path) -> IO[bytes]:
        return open(path, "a+b")

    def lock(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def read_at(file: IO[bytes], size_bytes: int, offset: int) -> bytes:
        return os.pread(file.fileno(), size_bytes, offset)
