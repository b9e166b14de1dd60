"""Reading and writing results and checkpoints, one transaction for each turn of the server."""

import contextlib
import functools
import importlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace
from sqlalchemy import BindParameter, Connection, Dialect, Table, bindparam, select

from dots._blobs.folder import BlobFolder, blob_size
from dots._protocol.control import FRESH
from dots._protocol.limits import BLOB_BYTES, MIB
from dots._protocol.messages import (
    Checkpoint,
    Describe,
    JobInfo,
    Listed,
    Recorded,
    Results,
    Value,
)
from dots_commander.history import database, hints, reasons
from dots_commander.history.errors import FILE_NAME, StorageError, cause_of, explain
from dots_commander.history.imports import Imports
from dots_commander.history.postgres import Patience
from dots_commander.history.schema import (
    FORMAT,
    Entry,
    blob_uses,
    changes,
    checkpoints,
    jobs,
    open_row,
    parts,
    recipes,
    results,
    row_checksum,
    samples,
    seal,
)
from dots_commander.history.tenure import Tenure
from dots_commander.history.upkeep import Upkeep, batches
from dots_commander.scheduler import effects

_CONFIRM_S = 0.5
_NO_TABLE = "42P01"
_ROW_BYTES = 100  # What a row costs beyond its entry.
_MANY_SKETCHES_BYTES = 2**16
_PAGE_ROWS, _PAGE_BYTES = 5000, 4 * MIB
_RECIPES = 8  # For each function of a job.
_SAMPLED_CALLS = 32  # Likewise.
_TOUCH = (
    results.update()
    .where(results.c.key.in_(bindparam("keys", expanding=True)))
    .values(job=bindparam("user"), used_at=bindparam("now"))
)


def _rows(table: Table) -> Any:
    return select(*(table.c[name] for name in ("key", "function", "job", "seconds", "entry")))


def _in_run_of(job: JobInfo) -> Any:
    return (
        (jobs.c.command == job.command) & (jobs.c.project == job.project) & jobs.c.ended.is_(None)
    )


# Every fork meets the next two statements. They are compiled once and given to the driver, which
# takes a fraction of the time of SQLAlchemy's usual way.


@functools.lru_cache(32)
def _insert_sql(dialect: Dialect, table: Table) -> str:
    insert = importlib.import_module(f"sqlalchemy.dialects.{dialect.name}").insert
    statement = insert(table)
    if table is not results:
        return str(statement.on_conflict_do_nothing().compile(dialect=dialect))
    new = {each.name: each for each in statement.excluded if each.name != "key"}
    statement = statement.on_conflict_do_update(index_elements=["key"], set_=new)
    return str(statement.compile(dialect=dialect))


@functools.lru_cache(32)
def _look_up_sql(dialect: Dialect, count: int) -> str:
    keys: list[BindParameter[bytes]] = [bindparam(f"key{index}") for index in range(count)]
    return str(_rows(results).where(results.c.key.in_(keys)).compile(dialect=dialect))


class History:
    """A failed write spoils the transaction. `commit` then raises, so nobody is told it is kept."""

    def __init__(
        self,
        folder: Path,
        blobs: BlobFolder,
        limit_bytes: int = 2**62,
        url: str | None = None,
        patience: Patience | None = None,
    ) -> None:
        self.folder, self.blobs = folder, blobs
        connection, facts = database.connect(folder, url, patience or Patience())
        self._connection, self._dialect = connection, connection.dialect
        self._driver = cast(Any, connection.connection.driver_connection)
        self._cursor = self._driver.cursor()
        self._errors: tuple[type[Exception], ...] = (
            *database.ERRORS,
            connection.dialect.loaded_dbapi.Error,
        )
        try:
            self._tenure = Tenure(folder, blobs, connection, facts)
        except self._errors as error:
            self.close()
            raise self.explain(error) from None
        self._recipes: dict[tuple[bytes, str], set[bytes]] = {}  # Written, by job and function.
        self._sampled: Counter[tuple[bytes, str]] = Counter()
        self._sketches: tuple[object, bytes] = None, b""
        self._imports = Imports(connection)
        self._has_former = "former" in facts
        self.epoch, self.notice = self._tenure.epoch, self._tenure.notice
        self.upkeep = Upkeep(connection, facts.get("size_bytes", 0), limit_bytes)
        self._changed = False
        self._failure: Exception | None = None
        self._reused: dict[bytes, bytes] = {}  # Key to job, not yet written.
        self._uncommitted: set[bytes] = set()  # Keys of results.

    def apply(self, writes: Sequence[effects.Write]) -> None:
        self._changed |= bool(writes)
        try:
            for kind, group in itertools.groupby(writes, type):
                if kind is effects.RecordResults:
                    self._record(list(group))  # type: ignore[arg-type]
                else:
                    for write in group:
                        self._apply_one(write)
        except self._errors as error:
            self._fail(error)

    def look_up(
        self,
        function: str,
        recipe: bytes,
        keys: Sequence[bytes],
        formers: Iterable[tuple[bytes, bytes]] = (),
        *,
        with_neighbours: bool = False,
    ) -> dict[bytes, Recorded]:
        """`formers` pairs format 2's keys with these. Such a result moves when it is found."""
        found = self._find(keys)
        if self._has_former:
            missed = {former: key for former, key in formers if key not in found}
            for former, result in self._find(list(missed)).items():
                found[missed[former]] = result
                with self.working():
                    self.upkeep.move(results, former, missed[former])
        return found

    def _find(self, keys: Sequence[bytes]) -> dict[bytes, Recorded]:
        found = {}
        try:
            for some in map(tuple, batches(keys)):
                count = 1 << (len(some) - 1).bit_length()  # A few sizes serve for all.
                padded = some + some[:1] * (count - len(some))
                rows = self._cursor.execute(_look_up_sql(self._dialect, count), padded)
                for key, function, job, seconds, stored in rows.fetchall():
                    if entry := self._open(results, key, function, job, seconds, stored):
                        user = self._reused.get(key, job)
                        value, footprint = entry.value(), entry.footprint(entry.imports)
                        found[key] = Recorded(
                            value,
                            footprint,
                            user,
                            seconds,
                            entry.finished_at,
                            key not in self._uncommitted,
                            entry.format < FORMAT,
                        )
        except self._errors as error:
            self._fail(error)
        return found

    def listed(self, function: str, after: bytes) -> tuple[bytes, list[Listed]]:
        """A page of a function's results by key, and the key after which the next begins."""
        query = _rows(results).where(results.c.function == function, results.c.key > after)
        found, size_bytes = [], 0
        try:
            with self._connection.execute(query.order_by(results.c.key).limit(_PAGE_ROWS)) as rows:
                for count, (key, _, job, seconds, stored) in enumerate(rows, 1):
                    if (
                        entry := open_row(key, function, job, seconds, stored)
                    ) and not entry.marked:
                        result = entry.value(), entry.footprint(()), job, seconds, entry.finished_at
                        found.append(Listed(key, Recorded(*result), entry.arguments))
                        size_bytes += len(stored)
                    if count == _PAGE_ROWS or size_bytes > _PAGE_BYTES:
                        return key, found
        except self._errors as error:
            self._fail(error)
        return b"", found

    def arguments_hashes(self, function: str, recipe: bytes, version: object) -> bytes:
        """A long list is read once for each `version`, as each slot asks for it."""
        calls = Results(function, recipe, (), None, [])
        if self._sketches[0] == (calls, version):
            return self._sketches[1]
        try:
            found = hints.sketches(self._connection, calls)
        except self._errors as error:
            self._fail(error)
            found = b""
        if len(found) > _MANY_SKETCHES_BYTES:
            self._sketches = (calls, version), found
        return found

    def checkpoint(self, scope: bytes, only_job: bytes | None) -> Checkpoint | None:
        try:
            row = self._connection.execute(
                _rows(checkpoints).where(checkpoints.c.key == scope)
            ).first()
            entry = row and only_job in (None, row.job) and self._open(checkpoints, scope, *row[1:])
        except self._errors as error:
            self._fail(error)
            return None
        if not (row and entry):
            return None
        return Checkpoint(scope, row.function, entry.value(), entry.footprint(entry.imports))

    def open_run(self, job: JobInfo) -> set[bytes]:
        """The jobs of this one's command and project since the last that ended its run."""
        try:
            return set(self._connection.scalars(select(jobs.c.id).where(_in_run_of(job))))
        except self._errors as error:
            self._fail(error)
            return set()

    def note_reuse(self, reused: Iterable[effects.Reuse]) -> None:
        self._reused.update((key, each.job) for each in reused for key in each.keys)

    def commit(self) -> None:
        if not (self._changed or self._failure):
            return
        failure, self._failure, self._changed = self._failure, None, False
        self._uncommitted.clear()
        try:
            if failure is not None:
                raise failure
            self._driver.commit()
            self._tenure.check_files()
        except self._errors as error:
            self._recipes.clear()
            self._sampled.clear()
            self._imports.forget()
            with contextlib.suppress(*self._errors):
                self._driver.rollback()
            self._check_connection(error)
            with contextlib.suppress(OSError):
                self._tenure.check_files()
            raise self.explain(error) from None

    def confirm(self) -> None:
        """Raises Displaced unless the history is still this Commander's. Call it often."""
        if self._tenure.age_s() >= _CONFIRM_S and not self._failure:
            try:
                self._tenure.confirm(self._connection)
                self._changed |= self._dialect.name != "sqlite"  # It has begun a transaction.
            except OSError:
                pass  # That may pass, and whatever needs the folder meanwhile will say so.
            except self._errors as error:
                self._check_connection(error)
                if getattr(getattr(error, "orig", None), "sqlstate", None) == _NO_TABLE:
                    raise Tenure.displaced("the history in PostgreSQL was removed") from None
                self._failure = error

    def is_surely_ours(self) -> bool:
        """For any OS thread."""
        return self._tenure.is_sure()

    @contextlib.contextmanager
    def working(self) -> Iterator[Connection]:
        """For statements that belong to this turn's transaction."""
        self._changed = True
        try:
            yield self._connection
        except self._errors as error:
            self._fail(error)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Connection]:
        """For commands, when nothing is uncommitted."""
        try:
            self._touch()
            yield self._connection
        except self._errors as error:
            self._fail(error)
        finally:
            self._changed = True
            self.commit()

    def shrink(self) -> None:
        """Gives SQLite's free pages back. It needs room for a copy, and may go without."""
        if self._dialect.name == "sqlite":
            with contextlib.suppress(*self._errors):
                self._cursor.execute("VACUUM")

    def maintain(self, running_jobs: Iterable[bytes]) -> None:
        """Writes what can wait, in a transaction whose failure loses nothing. Evicts if need be."""
        with self.transaction():
            self.upkeep.keep_to_limit(running_jobs)

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]:
        try:
            return self.upkeep.unreferenced(blobs)
        except self._errors as error:
            self._fail(error)
            return set()

    def explain(self, error: Exception) -> StorageError:
        return explain(error, self.folder)

    def close(self) -> None:
        with contextlib.suppress(*self._errors):
            self._cursor.close()  # Or SQLite would stay open, with its lock.
        with contextlib.suppress(*self._errors):
            self._connection.close()

    def abandon(self) -> None:
        """In place of `close`, for one that is displaced. The process must end without finalizing.

        SQLite's log belongs to the file that was open. It must not be played into another.
        """
        if self._dialect.name != "sqlite":
            return self.close()
        with contextlib.suppress(*self._errors):
            if self._tenure.is_overwritten():
                (log := self.folder / f"{FILE_NAME}-wal").replace(f"{log}.aside")
            else:
                self._driver.rollback()
                self._cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _fail(self, error: Exception) -> None:
        self._check_connection(error)
        self._failure = error

    def _check_connection(self, error: Exception) -> None:
        """At once, since a lookup that failed would pass for a miss."""
        if getattr(self._driver, "closed", False):
            raise Tenure.disconnected(cause_of(error)) from None

    def _touch(self) -> None:
        reused, self._reused = self._reused, {}
        for job, pairs in itertools.groupby(reused.items(), lambda pair: pair[1]):
            for some in batches([key for key, _ in pairs]):
                self._connection.execute(_TOUCH, {"keys": some, "user": job, "now": time.time()})

    def _open(self, table: Table, key: bytes, *rest: object) -> Entry | None:
        """With its imports in place of their digests. A damaged row is deleted."""
        if (entry := open_row(key, *rest)) and entry.imports:
            found = self._imports.load(entry.imports)
            entry = None if found is None else replace(entry, imports=found)
        if entry is None:
            self._changed = True
            self.upkeep.delete(table, [key] if type(key) is bytes else [])
        return entry

    def _record(self, writes: Sequence[effects.RecordResults]) -> None:
        now, rows = time.time(), []
        for job, given, finished_at, computed, replaces in writes:
            function, keys = given.function, [each.key for each in given.rows]
            calls = given
            self.upkeep.delete(results, keys if replaces else [])
            for each in given.rows:
                entry = Entry.of(Value(each.value, each.blobs), given.footprint)
                entry.finished_at, entry.parameters = finished_at, given.parameters
                entry.arguments = each.arguments
                entry.imports = self._imports.store(given.footprint.imports)
                row = self._row(results, each.key, function, job, now, each.seconds, entry)
                rows.append(
                    (*row, hints.hint(calls, each.arguments_hash, each.seconds, finished_at))
                )
                if computed and each.checksums and self._sampled[job, function] < _SAMPLED_CALLS:
                    self._sampled[job, function] += 1
                    named = zip(
                        reasons.labels(given.parameters, each.files), each.checksums, strict=False
                    )
                    self._insert(samples, [(function, job, *x) for x in named])
            if computed:
                self._note_recipe(job, calls, now)
            self._uncommitted.update(keys)
        self._insert(results, rows)

    def _note_recipe(self, job: bytes, call: Results, now: float) -> None:
        if len(self._recipes) > 10_000:
            self._recipes.clear()
            self._sampled.clear()
        known = self._recipes.setdefault((job, call.function), set())
        if call.recipe not in known and len(known) < _RECIPES:
            known.add(call.recipe)
            digests = call.recipe[:16], call.recipe[16:32], call.recipe[32:]
            self._insert(recipes, [(call.function, job, now, *digests)])

    def _insert(self, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        self._cursor.executemany(_insert_sql(self._dialect, table), rows)

    def _row(
        self,
        table: Table,
        key: bytes,
        function: str,
        job: bytes,
        now: float,
        seconds: float,
        entry: Entry,
    ) -> tuple[object, ...]:
        entry.row = row_checksum(function, seconds)
        sealed = seal(key, entry)
        size_bytes = len(sealed) + _ROW_BYTES
        if entry.blobs:
            size_bytes += sum(min(blob_size(blob), BLOB_BYTES) for blob in entry.blobs)
            self._insert(blob_uses[table], [(key, blob) for blob in entry.blobs])
        self.upkeep.size_bytes += size_bytes
        return key, function, job, now, seconds, size_bytes, sealed

    def _apply_one(self, write: effects.Write) -> None:
        execute, now = self._connection.execute, time.time()
        match write:
            case effects.SaveCheckpoint(job, Checkpoint(scope, function, value) as saved):
                self.upkeep.delete(checkpoints, [scope])
                entry = Entry.of(value, saved.footprint)
                entry.imports = self._imports.store(saved.footprint.imports)
                row = self._row(checkpoints, scope, function, job, now, 0.0, entry)
                self._insert(checkpoints, [(*row, saved.lineage, saved.recipe, None, None)])
            case effects.NoteChange(job, function, what):
                self._insert(changes, [(function, job, what[:500])])
            case Describe(recipe, its_parts):
                self._insert(parts, [(recipe, its_parts)])
            case effects.DeleteCheckpoint(scope):
                self.upkeep.delete(checkpoints, [scope])
            case effects.ForgetResult(key=key):
                self.upkeep.delete(results, [key])
            case effects.ForgetFunction(job, function):
                self.upkeep.forget(function, job)
                self._insert(changes, [(function, job.id, FRESH)])
            case effects.BeginJob(info):
                values = {"command": info.command, "name": info.name, "seen_at": now}
                values |= {"project": info.project, "source": info.source}
                execute(jobs.delete().where(jobs.c.id == info.id))
                execute(jobs.insert(), {"id": info.id, "finished": False, **values})
            case effects.FinishJob(info):
                # It also finishes the killed runs that it carried on from.
                execute(jobs.update().where(jobs.c.command == info.command).values(finished=True))
                execute(jobs.update().where(jobs.c.id == info.id).values(clean=True))
                self.upkeep.note_finished_job()
            case effects.EndRun(info):
                execute(jobs.update().where(_in_run_of(info)).values(ended=True))
