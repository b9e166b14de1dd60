"""Disk space that is held back, since even deleting from SQLite needs room for its log."""

import contextlib
import os
from pathlib import Path

from dots._protocol.limits import MIB

_BYTES = 6 * MIB
WORTH_BYTES = MIB  # Pruning a smaller history would not help a full disk.


def hold(folder: Path) -> bool:
    """Returns whether it is held now. It never takes the last of the disk."""
    import shutil

    path = folder / "reserve"
    try:
        if not (path.exists() and path.stat().st_size == _BYTES):
            if shutil.disk_usage(folder).free < 2 * _BYTES:
                return False
            path.write_bytes(os.urandom(MIB // 4) * (4 * _BYTES // MIB))  # Zeros may take no room.
    except OSError:
        release(folder)
    return True  # After an error, it is not tried again.


def release(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "reserve").unlink()
