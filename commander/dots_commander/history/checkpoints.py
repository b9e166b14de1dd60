"""The table of explicit checkpoints, which also has the values of `dots.stored`."""

import time
from collections.abc import Sequence

from dots._protocol.messages import Checkpoint
from dots_commander.database import entries
from dots_commander.database.connection import Database
from dots_commander.database.entries import EntryTable, SealedValue
from dots_commander.history.imports import Imports


def is_stored_value(function: str) -> bool:
    """Such a value has this in place of a function. Nothing can compute it again."""
    return function.startswith("the stored value ")


class CheckpointTable(EntryTable):
    def __init__(self, database: Database, imports: Imports) -> None:
        super().__init__(database, "checkpoint", "checkpoints", "checkpoint_blobs")
        self._imports = imports

    def save(self, job: bytes, saved: Checkpoint) -> None:
        key, function, queue = saved.scope, saved.function, self.database.queue
        super().delete([key])  # Its users stay.
        imports = self._imports.store(saved.footprint.imports)
        entry = SealedValue.of(saved.value, saved.footprint, imports)
        entry.row = entries.row_checksum(function, 0.0)
        sealed = entries.seal(key, entry)
        size_bytes = len(sealed) + entries.ROW_BYTES + entries.blobs_bytes(entry.blobs)
        row = key, function, job, time.time(), size_bytes, sealed, saved.lineage, saved.recipe
        queue("INSERT INTO checkpoints VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, NULL, NULL)", *row)
        for blob in set(entry.blobs):
            queue("INSERT INTO checkpoint_blobs VALUES (?, ?)", key, blob)
        self.grow(size_bytes)
        self.add_user(key, job, function)

    def load(self, key: bytes, only_job: bytes | None) -> Checkpoint | None:
        for row, entry in self.read([key]):
            if (imports := self._imports.load(entry.imports)) is None:
                self.delete([key])
            elif only_job in (None, row.job):
                return Checkpoint(key, row.function, entry.value(), entry.footprint(imports))
        return None

    def move(self, old: bytes, new: bytes) -> None:
        """Gives a checkpoint another key, in place of any that has it."""
        for _, entry in self.read([old]):
            self.delete([new])
            update = "UPDATE checkpoints SET entry = ? WHERE key = ?"
            self.database.run(update, entries.seal(new, entry), old)
            for table in ("checkpoints", "checkpoint_blobs", "checkpoint_users"):
                self.database.run(f"UPDATE {table} SET key = ? WHERE key = ?", new, old)

    def delete(self, keys: Sequence[bytes]) -> None:
        super().delete(keys)
        self.database.run_in("DELETE FROM checkpoint_users WHERE key IN ({})", keys)

    def add_user(self, key: bytes, job: bytes, function: str) -> None:
        """Spares the checkpoint from pruning while that job is unfinished."""
        if not is_stored_value(function):
            insert = "INSERT INTO checkpoint_users VALUES (?, ?) ON CONFLICT DO NOTHING"
            self.database.queue(insert, key, job)

    def users(self, keys: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
        query = "SELECT key, job FROM checkpoint_users WHERE key IN ({})"
        return self.database.rows_in((bytes, bytes), query, keys)
