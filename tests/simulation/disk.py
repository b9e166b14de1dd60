"""The real history on SQLite in memory, and real blobs, with a disk that can fill or be cut off."""

import functools
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

from sqlalchemy import StaticPool, create_engine

from dots._blobs.folder import BlobFolder
from dots_commander.history import History, database
from dots_commander.history.schema import meta, metadata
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
    engine = create_engine("sqlite://", creator=lambda: driver, poolclass=StaticPool)
    folder = Path(tempfile.mkdtemp(prefix="dots-simulator-"))
    with mock.patch.object(database, "open_connection", lambda *_: engine.connect()):
        connection = database.connect(folder, None, None)[0]
    with connection:
        connection.commit()
    folder.rmdir()
    return driver, engine


class Disk:
    """It also keeps its own account of what is committed, to check the Commander against."""

    def __init__(self, path, check_write):
        self.results, self.checkpoints = {}, {}
        (path / "blobs").mkdir()
        self.blobs, self.history = _Folder(path / "blobs"), None
        self._check_write = check_write
        self._driver, self._engine = _medium()
        self._driver.rollback()
        for table in metadata.sorted_tables:
            if table is not meta:
                self._driver.execute(f"DELETE FROM {table.name}")
        self._driver.execute("UPDATE meta SET value = 0 WHERE name != 'format'")
        self._driver.commit()

    def open(self):
        """As after a crash."""
        self.close()
        with mock.patch.object(database, "open_connection", lambda *_: self._engine.connect()):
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
