"""The history as the server sees it: one transaction for each turn, and long work between turns.

In a turn the server applies the scheduler's writes, looks results up, and commits once. Only then
does any parent hear of a result. Work that would hold jobs up, such as pruning, is a generator,
which `work` advances for a few milliseconds at a time, each in a transaction of its own.
"""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from dots._blobs.folder import BlobFolder
from dots._errors import DotsError
from dots._protocol import limits
from dots._protocol.control import FRESH
from dots._protocol.messages import Checkpoint, Describe, JobInfo, Listed, NoteCaller, Recorded
from dots_commander.database.connection import Patience
from dots_commander.database.errors import FILE_NAME, StorageError, cause_of, explain
from dots_commander.history import arguments_hashes, jobs, opening, starts
from dots_commander.history.checkpoints import CheckpointTable
from dots_commander.history.imports import Imports
from dots_commander.history.ownership import Ownership
from dots_commander.history.reasons import ReasonNotes
from dots_commander.history.reserve import Reserve
from dots_commander.history.results import ResultStore
from dots_commander.history.upkeep import Steps, Upkeep
from dots_commander.scheduler import effects
from dots_commander.scheduler.state import Run

T = TypeVar("T")

_CONFIRM_S = 0.5
_NO_TABLE = "42P01"
_MANY_HASHES_BYTES = 2**16
_SLICE_S = 0.008  # Of long work, between two turns.
_REUSES_S, _REUSED_CHUNKS = 0.2, 1000  # Reuses are written once they are so old, or so many.
_STEPS_AT_ONCE = 32  # Of a fresh job's deleting. The rest is done between turns.


class History:
    """A failed statement spoils the transaction. `commit` then raises, so nobody is misinformed."""

    def __init__(
        self,
        folder: Path,
        blobs: BlobFolder,
        limit_bytes: int = 2**62,
        url: str | None = None,
        patience: Patience | None = None,
    ) -> None:
        self.folder, self.blobs = folder, blobs
        database, facts = opening.connect(folder, url, patience or Patience())
        self.database, self._errors, old = database, database.errors, None
        try:
            if facts.get("old_results"):
                from dots_commander._formats.results import OldResults

                old = OldResults.open(database, facts)
            self._ownership = Ownership(folder, blobs, database, facts)
        except self._errors as error:
            database.close()
            raise self.explain(error) from None
        self.epoch, self.notice = self._ownership.epoch, self._ownership.notice
        self.has_format_2_keys = bool(facts.get("old_results") and facts.get("former"))
        self.has_old_entries = bool(facts.get("migrated"))
        self._imports, self._notes = Imports(database), ReasonNotes(database)
        self.results = ResultStore(database, self._imports, old)
        self.checkpoints = CheckpointTable(database, self._imports)
        self.upkeep = Upkeep(database, self.results, self.checkpoints, limit_bytes)
        self._failure: Exception | None = None
        self._hashes: tuple[object, bytes] = None, b""
        self._tasks: deque[tuple[Steps[Any], Callable[[Any], object]]] = deque()
        self._is_maintaining = False
        self._reuses_at = 0.0
        self.reserve = Reserve(folder, database)

    # Within a turn.

    def apply(self, writes: Sequence[effects.Write]) -> None:
        for _, group in itertools.groupby(writes, _kind):
            self.guarded(None, self._apply_alike, list(group))

    def look_up(
        self,
        function: str,
        recipe: bytes,
        keys: Sequence[bytes],
        formers: Iterable[tuple[bytes, bytes]] = (),
        *,
        with_neighbours: bool = False,
    ) -> dict[bytes, Recorded]:
        """Returns the latest result of each key that has one.

        `formers` pairs earlier formats' keys with these. With `with_neighbours`, it also returns
        the results that were recorded together with those. An empty `recipe` stands for any.
        """
        return self.guarded(
            {}, self.results.look_up, function, recipe, keys, formers, with_neighbours
        )

    def listed(self, function: str, after: bytes) -> tuple[bytes, list[Listed]]:
        """Returns what to give as `after` next, or nothing at the end, and a page of results."""
        return self.guarded(None, self.results.listed, function, after) or (b"", [])

    def arguments_hashes(self, function: str, recipe: bytes, version: object) -> bytes:
        """A long list is read once for each `version`, as each slot asks for it."""
        family = arguments_hashes.family(function, recipe)
        if self._hashes[0] == (family, version):
            return self._hashes[1]
        found = self.guarded(b"", arguments_hashes.highest, self.database, family)
        if old := self.results.old:
            found = (found + self.guarded(b"", old.arguments_hashes, family))[: 16 * limits.HASHES]
        if len(found) > _MANY_HASHES_BYTES:
            self._hashes = (family, version), found
        return found

    def checkpoint(self, scope: bytes, only_job: bytes | None) -> Checkpoint | None:
        return self.guarded(None, self.checkpoints.load, scope, only_job)

    def open_run(self, job: JobInfo) -> Run:
        return self.guarded(Run(), jobs.open_run, self.database, job)

    def recent_starts(self, log: bytes, moment: float) -> list[float]:
        return self.guarded([], starts.counting_at, self.database, log, moment)

    def forms(self, function: str) -> list[int]:
        """Returns the forms of its results' keys other than the plain one, the narrowest first."""
        sums = self.guarded(None, self.results.chunks.sums.of, function)
        return (
            [x for x in range(7, 0, -1) if sums.forms >> x & 1] if sums and sums.forms > 1 else []
        )

    def note_reuse(self, reused: Iterable[effects.Reuse]) -> None:
        """It costs the turn no commit, since `work` writes it a moment later."""
        for (job, function), group in itertools.groupby(reused, lambda x: (x.job, x.function)):
            keys = [key for each in group for key in each.keys]
            self.guarded(None, self.results.note_reuse, job, function, keys)

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]:
        return self.guarded(set(), self.upkeep.unreferenced, blobs)

    def guarded(self, otherwise: T, function: Callable[..., T], *arguments: object) -> T:
        """Makes a call that uses the database. If that fails, so does the next commit."""
        try:
            return function(*arguments)
        except self._errors as error:
            self._check_connection(error)  # At once, as a failed lookup would pass for a miss.
            self._failure = error
            return otherwise

    def commit(self) -> None:
        database, chunks = self.database, self.results.chunks
        if not (database.changed or self._failure):
            return
        failure, self._failure = self._failure, None
        chunks.uncommitted.clear()
        try:
            if failure is not None:
                raise failure
            if chunks.new_reuses:  # Or a disk that fills up now would leave those unprotected.
                chunks.write_reuses()
            chunks.sums.write()
            database.commit()
            self._ownership.check_files()
        except self._errors as error:
            for each in (database, self.results, self._imports, self._notes):
                each.roll_back()
            self._check_connection(error)
            with contextlib.suppress(OSError):
                self._ownership.check_files()
            raise self.explain(error) from None

    def confirm(self) -> None:
        """Raises Displaced unless the history is still this Commander's. Call it often."""
        if self._ownership.age_s() >= _CONFIRM_S and not self._failure:
            try:
                self._ownership.confirm()
            except OSError:
                pass  # That may pass, and whatever needs the folder meanwhile will say so.
            except self._errors as error:
                self._check_connection(error)
                if getattr(error, "sqlstate", None) == _NO_TABLE:
                    raise Ownership.displaced("the history in PostgreSQL was removed") from None
                self._failure = error

    def is_surely_ours(self) -> bool:
        """Any OS thread may ask this."""
        return self._ownership.is_sure()

    def explain(self, error: Exception) -> StorageError:
        return explain(error, self.folder)

    # Between turns, when nothing is uncommitted.

    def start(self, steps: Steps[T], then: Callable[[T | DotsError], object] = bool) -> None:
        """Has `work` run a generator. `then` gets what it returns, once that is committed."""
        self._tasks.append((steps, then))

    def work(self) -> bool:
        """Does a slice of the long work, in transactions of its own. Returns whether more waits."""
        now, reuses = time.monotonic(), len(self.results.chunks.new_reuses)
        if reuses and (now >= self._reuses_at or reuses > _REUSED_CHUNKS):
            self._write_reuses()
        if self._tasks:
            steps, then = self._tasks[0]
            outcomes: list[Any] = self.guarded([], _advance, steps, now + _SLICE_S)
            try:
                self.commit()
            except StorageError as error:
                outcomes = [error]
            self._tasks.rotate(-1)
            for outcome in outcomes:
                self._tasks.pop()
                then(outcome)
        if not self._tasks and time.monotonic() >= self.reserve.due_at:
            with contextlib.suppress(*self._errors):
                self.reserve.hold(self.upkeep.size_bytes())
        return bool(self._tasks)

    def complete(self, steps: Steps[T]) -> T:
        """Runs a generator to its end, for a caller that has no jobs to serve."""
        outcomes: list[T | DotsError] = []
        self.start(steps, outcomes.append)
        while self.work():
            self.confirm()
        if isinstance(outcomes[0], DotsError):
            raise outcomes[0]
        return outcomes[0]

    def maintain(self, running_jobs: Collection[bytes]) -> None:
        """Starts evicting if need be. The caller keeps `running_jobs` up to date meanwhile."""
        if not self._is_maintaining:
            self._is_maintaining = True
            steps = self.upkeep.keep_to_limit(running_jobs)
            self.start(steps, lambda _: setattr(self, "_is_maintaining", False))

    def finish_work(self) -> None:
        """Does all that must not wait for the next Commander."""
        self.upkeep.in_a_hurry = True
        self.guarded(None, self.results.chunks.catch_up)
        self._write_reuses()
        while self.work():
            self.confirm()

    def close(self) -> None:
        self.database.close()

    def abandon(self) -> None:
        """In place of `close`, for one that is displaced. The process must end without finalizing.

        SQLite's log belongs to the file that was open. It must not be played into another.
        """
        if self.database.on_server:
            return self.close()
        with contextlib.suppress(*self._errors):
            if self._ownership.is_overwritten():
                (log := self.folder / f"{FILE_NAME}-wal").replace(f"{log}.aside")
            else:
                self.database.roll_back()
                self.database.pragma("wal_checkpoint(TRUNCATE)")

    def _write_reuses(self) -> None:
        self._reuses_at = time.monotonic() + _REUSES_S
        self.results.chunks.write_reuses()
        with contextlib.suppress(StorageError):  # The next result reports a lasting fault.
            self.commit()

    def _check_connection(self, error: Exception) -> None:
        if getattr(self.database.driver, "closed", False):
            raise Ownership.disconnected(cause_of(error)) from None

    def _apply_alike(self, writes: list[Any]) -> None:
        if type(writes[0]) is effects.RecordResults:
            self.results.record(writes)
            for each in writes:
                if each.computed:
                    self._notes.note_results(each.job, each.results)
        elif type(writes[0]) is effects.ForgetResult:
            self.results.forget(writes[0].function, [each.key for each in writes])
        elif type(writes[0]) is effects.NoteStart:
            starts.add(self.database, writes)
        else:
            for each in writes:
                self._apply_one(each)

    def _apply_one(self, write: effects.Write) -> None:
        database = self.database
        match write:
            case effects.SaveCheckpoint(job, checkpoint):
                self.checkpoints.save(job, checkpoint)
            case effects.DeleteCheckpoint(scope):
                self.checkpoints.delete([scope])
            case NoteCaller(caller, callee):
                insert = "INSERT INTO callers VALUES (?, ?) ON CONFLICT DO NOTHING"
                database.queue(insert, callee, caller)
            case effects.NoteChange(job, function, what):
                self._notes.note_change(job, function, what)
            case effects.NoteComputing(job, function, recipe):
                self._notes.note_recipe(job, function, recipe)
            case Describe(recipe, parts):
                self._notes.note_parts(recipe, parts)
            case effects.ForgetFunction(job, function):
                steps = self.upkeep.start_over(function, job)
                if len(list(itertools.islice(steps, _STEPS_AT_ONCE))) == _STEPS_AT_ONCE:
                    self.start(steps)
                self._notes.note_change(job.id, function, FRESH)
            case effects.BeginJob(job):
                jobs.begin(database, job)
            case effects.FinishJob(job):
                jobs.finish(database, job)
                self.upkeep.note_finished_job()
            case effects.EndRun(job, had_failure, running):
                jobs.end_run(database, job, had_failure, running)
            case effects.BackdateJob(job, seen_at):
                jobs.backdate(database, job, seen_at)


def _kind(write: effects.Write) -> object:
    """Results of one function that come in a row are recorded, or forgotten, together."""
    if type(write) is effects.RecordResults:
        return write.results.function, write.results.recipe
    if type(write) is effects.NoteStart:
        return effects.NoteStart
    return write.function if type(write) is effects.ForgetResult else None


def _advance(steps: Steps[T], until: float) -> list[T | DotsError]:
    """Returns how the generator has ended, or nothing if the time is up first."""
    try:
        next(steps)
        while time.monotonic() < until:
            next(steps)
    except StopIteration as end:
        return [end.value]
    except DotsError as error:
        return [error]
    return []
