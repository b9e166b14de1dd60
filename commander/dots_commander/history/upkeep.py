"""Taking rows out of the history, on request or for its size cap.

All of it is written as generators that yield after a few milliseconds of work, so that the server
can run them between its turns. Nothing is remembered of a row across a `yield`, as a job may have
reused it by then. See `History.start`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from typing import TypeVar

from dots._protocol.control import Deleted
from dots._protocol.messages import JobInfo
from dots_commander.database.connection import Database
from dots_commander.database.entries import EntryTable, RowSummary
from dots_commander.history import jobs, key_index, reasons
from dots_commander.history.checkpoints import CheckpointTable, is_stored_value
from dots_commander.history.chunks import ChunkTable
from dots_commander.history.results import ResultStore

T = TypeVar("T")
Steps = Generator[None, None, T]
Table = ChunkTable | EntryTable

_STALE_KEYS = 250_000  # Fewer are not worth a pass over the key index.


class Upkeep:
    def __init__(
        self,
        database: Database,
        results: ResultStore,
        checkpoints: CheckpointTable,
        limit_bytes: int,
    ) -> None:
        self._database, self._chunks, self._checkpoints = database, results.chunks, checkpoints
        self._old = [results.old] if results.old else []
        self.tables: list[Table] = [results.chunks, checkpoints, *self._old]
        self._limit_bytes = self._evict_above_bytes = limit_bytes
        self.in_a_hurry = False  # The Commander is about to end.

    def size_bytes(self) -> int:
        in_chunks = sum(each.size_bytes for each in self._chunks.sums.all())
        return in_chunks + self._database.facts().get("size_bytes", 0)

    def keep_to_limit(self, running: Collection[bytes]) -> Steps[None]:
        """It takes no checkpoint: only success, damage or the user deletes one."""
        jobs.note_running(self._database, running)
        if self.size_bytes() > self._evict_above_bytes:
            kept_bytes = int(0.9 * self._limit_bytes)
            yield from self.evict(kept_bytes, math.inf, running, with_checkpoints=False)
            # What is spared may exceed the limit. Look again after real growth, or a job's end.
            grown_bytes = self.size_bytes() + self._limit_bytes // 20
            self._evict_above_bytes = max(self._limit_bytes, grown_bytes)
        stale_keys = self._database.facts().get("stale_keys", 0)
        if stale_keys > max(_STALE_KEYS, sum(each.results for each in self._chunks.sums.all())):
            for first in range(0, key_index.PAGES, 4):
                if self.in_a_hurry:
                    return
                self._chunks.index.drop_stale_entries(range(first, first + 4))
                yield
            self._database.set_fact("stale_keys", 0)

    def note_finished_job(self) -> None:
        self._evict_above_bytes = self._limit_bytes

    def evict(
        self,
        kept_bytes: float,
        kept_age_s: float,
        running: Collection[bytes],
        *,
        with_checkpoints: bool = True,
    ) -> Steps[Deleted]:
        """Deletes what is older than that, and the least recently used down to that size.

        A first pass sums up the sizes by age, and a second deletes from the age that it found.
        """
        now, deleted = time.time(), Deleted(0, 0)

        def band(row: RowSummary) -> int:
            """Ages within half a percent of each other are in one band."""
            return math.floor(200 * math.log(max(now - row.used_at, 1e-4)))

        def candidates(table: Table, rows: list[RowSummary]) -> list[RowSummary]:
            exempt = table is self._checkpoints and not with_checkpoints
            return [] if exempt else self._not_spared(table, rows, running)

        by_band: Counter[int] = Counter()
        total_bytes = in_entries_bytes = 0
        for table in self.tables if kept_bytes < math.inf else ():
            for page in table.scan():
                total_bytes += (page_bytes := sum(row.size_bytes for row in page))
                in_entries_bytes += 0 if table is self._chunks else page_bytes
                for row in candidates(table, page):
                    by_band[band(row)] += row.size_bytes
                yield
            self._database.set_fact("size_bytes", in_entries_bytes % 2**62)
        if (spared_bytes := total_bytes - by_band.total()) > kept_bytes:
            deleted.spared_bytes = spared_bytes
        # All of the older bands go, and as much of the last one as is still in excess.
        last_band, excess_bytes = math.inf, total_bytes - kept_bytes
        for each in sorted(by_band, reverse=True) if excess_bytes > 0 else ():
            last_band = each
            if by_band[each] >= excess_bytes:
                break
            excess_bytes -= by_band[each]

        def chosen(table: Table, page: list[RowSummary]) -> Iterable[RowSummary]:
            nonlocal excess_bytes
            old = [x for x in page if band(x) >= last_band or now - x.used_at > kept_age_s]
            for row in candidates(table, old):
                if band(row) == last_band and now - row.used_at <= kept_age_s:
                    if excess_bytes <= 0 < kept_bytes:
                        continue
                    excess_bytes -= row.size_bytes
                yield row

        if last_band < math.inf or kept_age_s < math.inf:
            yield from self._delete(None, chosen, deleted)
        return deleted

    def forget(self, function: str) -> Steps[Deleted]:
        """Deletes all of a function, and then all of the functions that may rest on it."""
        deleted, names = Deleted(0, 0), [function]
        may_call = yield from self._unnoted_callers()
        for name in names:  # It grows meanwhile.
            before = deleted.entries
            yield from self._delete(name, lambda _, page: page, deleted)
            if name != function and deleted.entries > before:
                deleted.callers.append(name)
            query = "SELECT caller FROM callers WHERE callee = ?"
            found = {*self._database.column(str, query, name), *may_call(name)}
            names += sorted(x for x in found.difference(names) if x and not is_stored_value(x))
            yield
        for name in names:
            reasons.forget(self._database, name)
            self._database.run("DELETE FROM callers WHERE callee = '' AND caller = ?", name)
            yield
        return deleted

    def start_over(self, function: str, job: JobInfo) -> Steps[None]:
        """Deletes what the other jobs of this job's project have left of a function."""
        others, now = jobs.others_of_project(self._database, job), time.time()

        def chosen(_table: Table, page: list[RowSummary]) -> Iterable[RowSummary]:
            return (x for x in page if x.used_by in others and x.job != job.id and x.used_at <= now)

        yield from self._delete(function, chosen, Deleted(0, 0))

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]:
        rest = set(blobs)
        for table in self.tables:
            query = f"SELECT DISTINCT blob FROM {table.blobs_table} WHERE blob IN ({{}})"
            rest.difference_update(x for (x,) in self._database.rows_in((bytes,), query, rest))
        return rest

    def _delete(
        self,
        function: str | None,
        choose: Callable[[Table, list[RowSummary]], Iterable[RowSummary]],
        deleted: Deleted,
    ) -> Steps[None]:
        for table in reversed(self.tables):  # An old result that moves meanwhile is met later.
            for page in table.scan(function):
                rows = list(choose(table, [x for x in page if function in (None, x.function)]))
                table.delete([row.id for row in rows])
                deleted.entries += sum(row.entries for row in rows)
                deleted.size_bytes += sum(row.size_bytes for row in rows)
                yield

    def _not_spared(
        self, table: Table, rows: Sequence[RowSummary], running: Collection[bytes]
    ) -> list[RowSummary]:
        """Leaves out stored values, and whatever an unfinished job wrote or reused."""
        uses = [(row.id, row.job) for row in rows]
        if isinstance(table, ChunkTable | CheckpointTable):
            uses += table.users([row.id for row in rows])
        unfinished = jobs.unfinished(self._database, {job for _, job in uses})
        spared = {row for row, job in uses if job in unfinished or job in running}
        return [row for row in rows if not (row.id in spared or is_stored_value(row.function))]

    def _unnoted_callers(self) -> Steps[Callable[[str], Iterable[str]]]:
        """Earlier formats did not note callers. Returns what gives a function's possible ones."""
        query = "SELECT caller FROM callers WHERE callee = ''"
        functions = set(self._database.column(str, query))
        for page in (page for table in self._old for page in table.scan()):
            functions.update(row.function for row in page)
            yield
        if not functions:
            return lambda _: ()
        from dots_commander._formats.callers import OldCallers

        return OldCallers(self._database, functions).of
