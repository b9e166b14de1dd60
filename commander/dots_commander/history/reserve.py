"""Disk space that is held back, so that deleting works on a full disk.

SQLite writes even a deletion to its log first, and the file `reserve` gives way for that. But the
log may have pages for which the database file had no room, and a checkpoint would use up the
reserve for those. So checkpoints stay off until there is room for them, as there is once the
deleted pages have been given back.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path

from dots._protocol.limits import MIB
from dots_commander.database.connection import Database
from dots_commander.database.errors import FILE_NAME

_BYTES = 6 * MIB
_WORTH_BYTES = MIB  # Pruning a smaller history would not help a full disk.
_LOG_PAGES = 1000  # Between checkpoints. More would stall the loop, and slow a start after a kill.
_RETRY_S = 0.02


def release(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "reserve").unlink()


class Reserve:
    def __init__(self, folder: Path, database: Database) -> None:
        self._folder, self._database = folder, database
        self.due_at = float("inf") if database.on_server else 0.0  # When to call `hold`.

    def hold(self, history_bytes: int) -> None:
        """Takes as much of it as there is room for."""
        self.due_at = time.monotonic() + _RETRY_S
        if history_bytes > _WORTH_BYTES:
            with contextlib.suppress(OSError), (self._folder / "reserve").open("ab", 0) as file:
                while file.tell() < _BYTES:
                    file.write(os.urandom(MIB // 16) * 16)  # Zeros may take no room.
                self.due_at = float("inf")
            self.due_at += 1
        self._database.pragma(f"wal_autocheckpoint={_LOG_PAGES}")

    def give_way(self) -> None:
        """Call it when nothing is uncommitted."""
        if not (database := self._database).on_server:
            release(self._folder)
            self.due_at = 0.0
            with contextlib.suppress(*database.errors):
                lacking_bytes = database.size_bytes() - (self._folder / FILE_NAME).stat().st_size
                has_room = 2 * lacking_bytes < shutil.disk_usage(self._folder).free
                database.pragma(f"wal_autocheckpoint={_LOG_PAGES * has_room}")
                if has_room:
                    database.pragma("wal_checkpoint")
