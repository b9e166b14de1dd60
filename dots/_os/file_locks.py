"""Locks on files, held on behalf of other processes. Linux and macOS have them.

Each owner gets a descriptor of its own, with locks that belong to that descriptor. They conflict
with each other, and with any process's, as the owners' own locks would.
"""

import errno
import os
import struct
import sys

SHARED, EXCLUSIVE, NONE = range(3)  # As Linux numbers them.
ARE_POSSIBLE = sys.platform in ("linux", "darwin")
_BUSY = (errno.EAGAIN, errno.EACCES)

if ARE_POSSIBLE:
    import fcntl


class FileLocks:
    """A range is a start and a length, which is 0 for all the rest. No range means `flock`."""

    def __init__(self) -> None:
        self._descriptors: dict[bytes, int] = {}  # By owner, which stands for one file too.

    def set(self, owner: bytes, path: str, kind: int, span: list[int] | None) -> bool:
        """Returns False if another holds it."""
        descriptor = self._descriptor(owner, path)
        try:
            if span is None:
                way = (fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN)[kind]
                fcntl.flock(descriptor, way | fcntl.LOCK_NB)
            else:
                _control(descriptor, kind, span, sets=True)
        except OSError as error:
            if error.errno not in _BUSY:
                raise
            return False
        return True

    def get(self, owner: bytes, path: str, kind: int, span: list[int]) -> list[int]:
        """Returns the kind and the range of a lock that is in the way."""
        return _control(self._descriptor(owner, path), kind, span, sets=False)

    def release(self, owner: bytes | None = None) -> None:
        """With None, those of all owners."""
        for each in (
            list(self._descriptors) if owner is None else self._descriptors.keys() & {owner}
        ):
            os.close(self._descriptors.pop(each))

    def _descriptor(self, owner: bytes, path: str) -> int:
        if owner not in self._descriptors:
            way = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
            self._descriptors[owner] = os.open(path, way)
        return self._descriptors[owner]


def _control(descriptor: int, kind: int, span: list[int], *, sets: bool) -> list[int]:
    kinds = [fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK]
    if os.uname().sysname == "Darwin":  # The numbers are F_OFD_SETLK and F_OFD_GETLK.
        found = fcntl.fcntl(
            descriptor, 90 if sets else 92, struct.pack("qqihh", *span, 0, kinds[kind], 0)
        )
        start, length, _, its, _ = struct.unpack("qqihh", found)
    else:
        found = fcntl.fcntl(
            descriptor, 37 if sets else 36, struct.pack("hhqqi4x", kinds[kind], 0, *span, 0)
        )
        its, _, start, length, _ = struct.unpack("hhqqi4x", found)
    return [kinds.index(its), start, length]
