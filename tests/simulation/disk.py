"""The real history on SQLite in memory, and real blobs, with a disk that can fill or be cut off."""

import functools
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

from dots._blobs.folder import BlobFolder
from dots_commander.database.connection import Database
from dots_commander.history import History, opening
from dots_commander.scheduler import effects


class _Database(sqlite3.Connection):
    full = False

    def commit(self):
        if self.full:
            raise sqlite3.OperationalError("database or disk is full")
        super().commit()


class _Folder(BlobFolder):
    def sync(self, blobs):
        pass


@functools.cache
def _medium():
    """One for all seeds, since making the tables takes longer than a whole run."""
    driver = sqlite3.connect(":memory:", factory=_Database)
    with tempfile.TemporaryDirectory(prefix="dots-simulator-") as folder, _opening(driver):
        opening.connect(Path(folder), None, None)[0].commit()
    tables = driver.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return driver, [name for (name,) in tables if name != "meta"]


def _opening(driver):
    return mock.patch.object(opening, "open_database", lambda *_: Database(driver, lambda: None))


class Disk:
    """It also keeps its own account of what is committed, to check the Commander against."""

    def __init__(self, path, check_write):
        self.results, self.checkpoints = {}, {}
        (path / "blobs").mkdir()
        self.blobs, self.history = _Folder(path / "blobs"), None
        self._check_write = check_write
        self._driver, tables = _medium()
        self._driver.rollback()
        for table in tables:
            self._driver.execute(f"DELETE FROM {table}")
        self._driver.execute("UPDATE meta SET value = 0 WHERE name != 'format'")
        self._driver.commit()

    def open(self):
        """As after a crash."""
        self.close()
        with _opening(self._driver):
            self.history = _Watched(self, self._check_write)
        return self.history

    def close(self):
        self.fill(False)
        self._driver.rollback()
        if self.history:
            self.history.close()

    def fill(self, full):
        self._driver.full = full


class _Watched(History):
    def __init__(self, disk, check_write):
        super().__init__(disk.blobs.path.parent, disk.blobs)
        self._disk, self._check_write = disk, check_write
        self.uncommitted = None

    def is_surely_ours(self):
        return self._disk.history is self

    def apply(self, writes):
        for write in writes:
            self.uncommitted = self.uncommitted or ({}, dict(self._disk.checkpoints))
            results, checkpoints = self.uncommitted
            self._check_write(write, checkpoints)
            match write:
                case effects.RecordResults(job, given):
                    results |= {each.key: job for each in given.rows}
                case effects.SaveCheckpoint(_, checkpoint):
                    checkpoints[checkpoint.scope] = checkpoint
                case effects.DeleteCheckpoint(scope):
                    checkpoints.pop(scope, None)
        super().apply(writes)

    def commit(self):
        uncommitted, self.uncommitted = self.uncommitted, None
        super().commit()
        if uncommitted:
            self._disk.results = uncommitted[0] | self._disk.results
            self._disk.checkpoints = uncommitted[1]
