"""Taking rows out of the history, on request or for its size cap, and the blobs that this frees.

Every statement joins the caller's transaction, and the caller deals with its errors.
"""

import time
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Table,
    bindparam,
    func,
    literal,
    select,
    true,
    union_all,
)

from dots._protocol.messages import JobInfo
from dots_commander.history import database
from dots_commander.history.schema import (
    blob_uses,
    changes,
    checkpoints,
    jobs,
    recipes,
    results,
    samples,
    seal,
    unseal,
)

_KEYS_PER_QUERY = 512
_TABLES = (results, checkpoints)
_UNFINISHED_FOR_S = 30 * 86_400  # A killed job that nobody reruns loses its protection.
_KEYS: BindParameter[bytes] = bindparam("keys", expanding=True)
# Without RETURNING, which the SQLite of many clusters lacks.
_DELETE = {
    table: (
        table.delete().where(table.c.key.in_(_KEYS)),
        select(uses.c.blob).where(uses.c.key.in_(_KEYS)),
        uses.delete().where(uses.c.key.in_(_KEYS)),
    )
    for table, uses in blob_uses.items()
}


def batches(keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    starts = range(0, len(keys), _KEYS_PER_QUERY)
    return (keys[start : start + _KEYS_PER_QUERY] for start in starts)


class Upkeep:
    def __init__(self, connection: Connection, size_bytes: int, limit_bytes: int) -> None:
        self._connection = connection
        self._limit_bytes = self._evict_above_bytes = limit_bytes
        self.size_bytes = self._stored_size_bytes = size_bytes  # Only an eviction lowers it.
        self.unused_blobs: set[bytes] = set()  # May have lost their last row.

    def delete(self, table: Table, keys: Sequence[bytes]) -> None:
        delete_rows, find_uses, delete_uses = _DELETE[table]
        for some in batches(keys):
            if blobs := self._connection.scalars(find_uses, {"keys": some}).all():
                self.unused_blobs.update(blobs)
                self._connection.execute(delete_uses, {"keys": some})
            self._connection.execute(delete_rows, {"keys": some})

    def forget(self, function: str, job: JobInfo | None = None) -> None:
        """All of a function, or what the other jobs of this job's project have left of it."""

        def chosen(table: Table) -> ColumnElement[bool]:
            whose: ColumnElement[bool] = true()
            if job is not None:
                ours = jobs.c.project == job.project
                ours = (ours | jobs.c.project.is_(None)) if job.at_home else ours
                whose = table.c.job.in_(select(jobs.c.id).where(ours, jobs.c.id != job.id))
            return (table.c.function == function) & whose

        for table in _TABLES:
            keys = self._connection.scalars(select(table.c.key).where(chosen(table)))
            self.delete(table, keys.all())
        for table in (recipes, samples, changes):
            self._connection.execute(table.delete().where(chosen(table)))

    def move(self, table: Table, old: bytes, new: bytes) -> None:
        """Gives a row another key, in place of any row that has it."""
        execute, uses = self._connection.execute, blob_uses[table]
        stored = self._connection.scalar(select(table.c.entry).where(table.c.key == old))
        if entry := unseal(old, stored):
            self.delete(table, [new])
            execute(
                table.update().where(table.c.key == old), {"key": new, "entry": seal(new, entry)}
            )
            if entry.blobs:
                execute(uses.update().where(uses.c.key == old), {"key": new})

    def evict(self, excess_bytes: int, running_jobs: list[bytes], used_before: float = 0) -> None:
        """Frees `excess_bytes`, and all up to `used_before`, least recently used first.

        The work of an unfinished job is spared.
        """
        recent = jobs.c.seen_at > time.time() - _UNFINISHED_FOR_S
        spared = select(jobs.c.id).where((~jobs.c.finished & recent) | jobs.c.id.in_(running_jobs))
        candidates = union_all(
            *(
                select(literal(index), table.c.key, table.c.size_bytes, table.c.used_at).where(
                    table.c.job.not_in(spared)
                )
                for index, table in enumerate(_TABLES)
            )
        ).order_by("used_at")
        chosen: tuple[list[bytes], ...] = ([], [])
        with self._connection.execute(candidates) as rows:
            for index, key, row_bytes, used_at in rows:
                if excess_bytes <= 0 and used_at >= used_before:
                    break
                chosen[index].append(key)
                excess_bytes -= row_bytes
        for table, keys in zip(_TABLES, chosen, strict=True):
            self.delete(table, keys)

    def keep_to_limit(self, running_jobs: Iterable[bytes]) -> None:
        if self.size_bytes > self._evict_above_bytes:
            self._measure()
            if self.size_bytes > self._limit_bytes:
                self.evict(self.size_bytes - int(0.9 * self._limit_bytes), list(running_jobs))
                self._measure()
            # What is spared may exceed the limit. Look again after real growth, or a job's end.
            grown_bytes = self.size_bytes + self._limit_bytes // 20
            self._evict_above_bytes = max(self._limit_bytes, grown_bytes)
        if self.size_bytes != self._stored_size_bytes:
            database.set_fact(self._connection, "size_bytes", self.size_bytes)
            self._stored_size_bytes = self.size_bytes

    def note_finished_job(self) -> None:
        self._evict_above_bytes = self._limit_bytes

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]:
        rest = set(blobs)
        for some in batches(list(rest)):
            for uses in blob_uses.values():
                query = select(uses.c.blob).where(uses.c.blob.in_(_KEYS))
                rest.difference_update(self._connection.scalars(query, {"keys": some}))
        return rest

    def _measure(self) -> None:
        sums = (select(func.sum(table.c.size_bytes)) for table in _TABLES)
        self.size_bytes = sum(int(self._connection.scalar(each) or 0) for each in sums)
