"""Reading and writing results and checkpoints, one transaction for each turn of the server."""

import functools
import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import BindParameter, Table, bindparam, select
from sqlalchemy.dialects.sqlite import dialect, insert

from dots._wire.blobs import BlobFolder, blob_size
from dots._wire.limits import BLOB_BYTES
from dots._wire.messages import Snapshot, Value
from dots_commander.history import database, eviction
from dots_commander.history.database import DATABASE_ERRORS, StorageError
from dots_commander.history.schema import Entry, blob_uses, checkpoints, jobs, results, seal, unseal
from dots_commander.scheduler import effects
from dots_commander.scheduler.effects import Found

__all__ = ["History", "StorageError"]

_KEYS_PER_QUERY = 512
_ROW_BYTES = 100  # What a row costs beyond its entry.
_KEYS: BindParameter[bytes] = bindparam("keys", expanding=True)
_INSERT_USE = {table: insert(uses).on_conflict_do_nothing() for table, uses in blob_uses.items()}
_DELETE = {
    table: (
        table.delete().where(table.c.key.in_(_KEYS)),
        uses.delete().where(uses.c.key.in_(_KEYS)).returning(uses.c.blob),
    )
    for table, uses in blob_uses.items()
}
_TOUCH = (
    results.update()
    .where(results.c.key.in_(_KEYS))
    .values(job=bindparam("user"), used_at=bindparam("now"))
)


# Every fork meets the next two statements. They are compiled once and given to the driver, which
# takes a fraction of the time of SQLAlchemy's usual way.


@functools.cache
def _insert_sql(table: Table) -> str:
    return str(insert(table).on_conflict_do_nothing().compile(dialect=dialect()))


@functools.cache
def _look_up_sql(count: int) -> str:
    keys: list[BindParameter[bytes]] = [bindparam(f"key{index}") for index in range(count)]
    query = select(results.c.key, results.c.job, results.c.entry).where(results.c.key.in_(keys))
    return str(query.compile(dialect=dialect()))


class History:
    """A failed write spoils the transaction. `commit` then raises, so nobody is told it is kept."""

    def __init__(self, folder: Path, blobs: BlobFolder, limit_bytes: int) -> None:
        self._folder = folder
        self._blobs = blobs
        self._connection, facts = database.connect(folder)
        self._driver: Any = self._connection.connection.driver_connection
        self.epoch = facts["epoch"]
        self._limit_bytes = self._evict_above_bytes = limit_bytes
        self._size_bytes = self._stored_size_bytes = facts["size_bytes"]
        self._changed = False
        self._failure: Exception | None = None
        self._reused: dict[bytes, bytes] = {}  # Key to job, not yet written.
        self._unsynced: set[bytes] = set()
        self.unused_blobs: set[bytes] = set()  # May have lost their last row.

    def apply(self, writes: Sequence[effects.Write]) -> None:
        self._changed |= bool(writes)
        try:
            for kind, group in itertools.groupby(writes, type):
                if kind is effects.RecordResult:
                    self._record(group)  # type: ignore[arg-type]
                else:
                    for write in group:
                        self._apply_one(write)
        except DATABASE_ERRORS as error:
            self._failure = error

    def look_up(self, keys: Sequence[bytes]) -> dict[bytes, Found]:
        found = {}
        try:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = tuple(keys[start : start + _KEYS_PER_QUERY])
                count = 1 << (len(some) - 1).bit_length()  # A few sizes serve for all.
                padded = some + some[:1] * (count - len(some))
                rows = self._driver.execute(_look_up_sql(count), padded)
                for key, job, stored in rows.fetchall():
                    if entry := self._open(results, key, stored):
                        found[key] = Found(entry.value(), entry.stamp, self._reused.get(key, job))
        except DATABASE_ERRORS as error:
            self._failure = error
        return found

    def snapshot(self, scope: bytes, only_job: bytes | None) -> Snapshot | None:
        try:
            query = select(checkpoints).where(checkpoints.c.key == scope)
            row = self._connection.execute(query).first()
            entry = (
                row and only_job in (None, row.job) and self._open(checkpoints, scope, row.entry)
            )
        except DATABASE_ERRORS as error:
            self._failure = error
            return None
        return Snapshot(scope, row.function, entry.value(), entry.marked) if row and entry else None

    def note_reuse(self, reused: Iterable[tuple[bytes, bytes]]) -> None:
        self._reused.update(reused)

    def commit(self) -> None:
        if not (self._changed or self._failure):
            return
        failure, self._failure, self._changed = self._failure, None, False
        unsynced, self._unsynced = self._unsynced, set()
        try:
            if failure is not None:
                raise failure
            for blob in unsynced:
                self._blobs.sync(blob)
            self._driver.commit()
        except (*DATABASE_ERRORS, OSError) as error:
            self._driver.rollback()
            raise database.explain(error, self._folder) from None

    def maintain(self, running_jobs: Iterable[bytes]) -> None:
        """Writes what can wait, in a transaction whose failure loses nothing. Evicts if need be."""
        reused, self._reused = self._reused, {}
        try:
            for job, pairs in itertools.groupby(reused.items(), lambda pair: pair[1]):
                keys = [key for key, _ in pairs]
                for start in range(0, len(keys), _KEYS_PER_QUERY):
                    some = keys[start : start + _KEYS_PER_QUERY]
                    touch = {"keys": some, "user": job, "now": time.time()}
                    self._connection.execute(_TOUCH, touch)
            if self._size_bytes > self._evict_above_bytes:
                self._evict(list(running_jobs))
            if self._size_bytes != self._stored_size_bytes:
                database.set_fact(self._connection, "size_bytes", self._size_bytes)
                self._stored_size_bytes = self._size_bytes
        except DATABASE_ERRORS as error:
            self._failure = error
        self._changed = True
        self.commit()

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]:
        rest = set(blobs)
        candidates = list(rest)
        try:
            for start in range(0, len(candidates), _KEYS_PER_QUERY):
                for uses in blob_uses.values():
                    query = select(uses.c.blob).where(uses.c.blob.in_(_KEYS))
                    some = {"keys": candidates[start : start + _KEYS_PER_QUERY]}
                    rest.difference_update(self._connection.scalars(query, some))
        except DATABASE_ERRORS:
            return set()
        return rest

    def close(self) -> None:
        self._connection.close()

    def _open(self, table: Table, key: bytes, stored: object) -> Entry | None:
        """A damaged row, or one with a damaged blob, is deleted so that it is computed again."""
        entry = unseal(key, stored)
        if entry is None or not all(map(self._blobs.has, entry.blobs)):
            self._delete_keys(table, [key])
            return None
        return entry

    def _record(self, writes: Iterable[effects.RecordResult]) -> None:
        now = time.time()
        rows = [
            self._row(results, call.key, call.function, job, now, seconds, value, call.stamp)
            for job, call, value, seconds in writes
        ]
        self._driver.executemany(_insert_sql(results), rows)

    def _row(
        self,
        table: Table,
        key: bytes,
        function: str,
        job: bytes,
        now: float,
        seconds: float,
        value: Value,
        stamp: bytes = b"",
        marked: bool = False,
    ) -> tuple[object, ...]:
        entry = seal(key, Entry(value.data, value.blobs, stamp, marked))
        size_bytes = len(entry) + _ROW_BYTES
        if value.blobs:
            size_bytes += sum(min(blob_size(blob), BLOB_BYTES) for blob in value.blobs)
            self._unsynced.update(value.blobs)
            uses = [{"key": key, "blob": blob} for blob in value.blobs]
            self._connection.execute(_INSERT_USE[table], uses)
        self._size_bytes += size_bytes
        return key, function, job, now, seconds, size_bytes, entry

    def _apply_one(self, write: effects.Write) -> None:
        execute, now = self._connection.execute, time.time()
        match write:
            case effects.SaveSnapshot(job, Snapshot(scope, function, value, marked)):
                self._delete_keys(checkpoints, [scope])
                row = self._row(checkpoints, scope, function, job, now, 0.0, value, marked=marked)
                self._driver.execute(_insert_sql(checkpoints), row)
            case effects.DeleteSnapshot(scope):
                self._delete_keys(checkpoints, [scope])
            case effects.ForgetResult(key):
                self._delete_keys(results, [key])
            case effects.ForgetFunction(job, function):
                for table in (results, checkpoints):
                    others = (table.c.function == function) & (table.c.job != job)
                    keys = self._connection.scalars(select(table.c.key).where(others)).all()
                    self._delete_keys(table, keys)
            case effects.BeginJob(info):
                values = {"command": info.command, "name": info.name, "seen_at": now}
                execute(jobs.delete().where(jobs.c.id == info.id))
                execute(jobs.insert(), {"id": info.id, "finished": False, **values})
            case effects.FinishJob(info):
                # It also finishes the killed runs that it carried on from.
                execute(jobs.update().where(jobs.c.command == info.command).values(finished=True))
                self._evict_above_bytes = self._limit_bytes

    def _delete_keys(self, table: Table, keys: Sequence[bytes]) -> None:
        self._changed = True
        delete_rows, delete_uses = _DELETE[table]
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = {"keys": keys[start : start + _KEYS_PER_QUERY]}
            self.unused_blobs.update(self._connection.scalars(delete_uses, some))
            self._connection.execute(delete_rows, some)

    def _evict(self, running_jobs: list[bytes]) -> None:
        self._size_bytes = eviction.size_bytes(self._connection)
        if self._size_bytes > self._limit_bytes:
            excess_bytes = self._size_bytes - int(0.9 * self._limit_bytes)
            for table, keys in eviction.choose(self._connection, excess_bytes, running_jobs):
                self._delete_keys(table, keys)
            self._size_bytes = eviction.size_bytes(self._connection)
        # What is spared may exceed the limit. Look again only after real growth, or a job's end.
        self._evict_above_bytes = max(self._limit_bytes, self._size_bytes + self._limit_bytes // 20)
