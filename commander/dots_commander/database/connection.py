"""The one connection to the database, which takes the same plain SQL for SQLite and PostgreSQL.

Statements go straight to the driver. Importing SQLAlchemy would take half of a start, or stall
every job at the first command, so it only describes the tables and connects to PostgreSQL.

In a damaged SQLite file any column may hold anything. So a query names the type of each column,
and whatever does not fit reads as that type's empty value:

    for name, value in database.rows((str, int), "SELECT name, value FROM meta"): ...
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dots_commander.database.errors import FILE_NAME

_VALUES_AT_ONCE = 512
_LATEST_S = 1e11
_PRAGMAS = (
    "locking_mode=EXCLUSIVE",  # WAL then works without shared memory, which NFS does not have.
    "fullfsync=ON",  # On macOS, `fsync` is not enough.
    "journal_mode=WAL",
    "synchronous=FULL",
    "secure_delete=OFF",  # Or deleting would need as much room in the log as it frees.
    "cache_size=-16384",
    "wal_autocheckpoint=0",  # Until history/reserve.py allows checkpoints.
)


class Patience(NamedTuple):
    """How to wait for PostgreSQL's lock."""

    lasts: Callable[[float], bool] = lambda waited_s: waited_s < 2
    takes_over: bool = False


class Database:
    """Every statement joins the one open transaction. The caller deals with `errors`."""

    def __init__(self, driver: Any, close: Callable[[], None]) -> None:
        self.driver, self._cursor, self._close = driver, driver.cursor(), close
        self.on_server = not isinstance(driver, sqlite3.Connection)
        # SQLite may quote damaged text in its message.
        self.errors: tuple[type[Exception], ...] = driver.Error, OSError, UnicodeDecodeError
        self.changed = False  # There is something to commit.
        self.unused_blobs: set[bytes] = set()  # These may have lost their last row.
        self._queued: dict[str, list[Sequence[object]]] = {}

    def rows(self, kinds: tuple[type, ...], sql: str, *values: object) -> list[Any]:
        found: list[Any] = self._execute(sql, values).fetchall()
        if float in kinds or any(tuple(map(type, row)) != kinds for row in found):
            return [tuple(map(_checked, kinds, row)) for row in found]
        return found

    def column(self, kind: type, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows((kind,), sql, *values)]

    def rows_in(self, kinds: tuple[type, ...], sql: str, among: Iterable[object]) -> list[Any]:
        """Runs a query that has `IN ({})`, for any number of values."""
        return [row for text, some in _batches(sql, among) for row in self.rows(kinds, text, *some)]

    def run(self, sql: str, *values: object) -> int:
        """Runs a statement that writes, and returns how many rows it has changed."""
        self.changed = True
        return int(self._execute(sql, values).rowcount)

    def run_in(self, sql: str, among: Iterable[object], *after: object) -> None:
        for text, some in _batches(sql, among):
            self.run(text, *some, *after)

    def queue(self, sql: str, *values: object) -> None:
        """Runs a statement along with its like, before the next one that is not queued."""
        self.changed = True
        self._queued.setdefault(sql, []).append(values)

    def facts(self) -> dict[str, int]:
        """Returns the rows of the table `meta`."""
        return dict(self.rows((str, int), "SELECT name, value FROM meta"))

    def set_fact(self, name: str, value: int) -> None:
        update = "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self.queue(f"INSERT INTO meta VALUES (?, ?) {update}", name, value)

    def pragma(self, text: str) -> int:
        """Runs a pragma, if this is SQLite, and returns its number."""
        found = [] if self.on_server else self.column(int, f"PRAGMA {text}")
        return int(found[0]) if found else 0

    def commit(self) -> None:
        self._run_queued()
        self.driver.commit()
        self.changed = False

    def roll_back(self) -> None:
        self._queued, self.changed = {}, False
        with contextlib.suppress(*self.errors):
            self.driver.rollback()

    def size_bytes(self) -> int:
        """Returns the size that SQLite's file has after a checkpoint."""
        return self.pragma("page_count") * self.pragma("page_size")

    def shrink(self, *, may_copy: bool) -> Iterator[None]:
        """Gives SQLite's free pages back in steps, as far as there is room to move the others.

        Nothing may be uncommitted at any step. A file of an earlier format has to be copied once.
        """
        with contextlib.suppress(*self.errors):
            if self.pragma("auto_vacuum"):
                for _ in range(0, self.pragma("freelist_count"), 256):
                    self.driver.executescript("PRAGMA incremental_vacuum(256)")
                    self.changed = True
                    yield
            elif may_copy and not self.on_server:
                self.driver.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")

    def close(self) -> None:
        with contextlib.suppress(*self.errors):
            self._cursor.close()  # Or SQLite would stay open, with its lock.
        with contextlib.suppress(*self.errors):
            self._close()

    def _execute(self, sql: str, values: Sequence[object]) -> Any:
        if self._queued:
            self._run_queued()
        return self._cursor.execute(sql.replace("?", "%s") if self.on_server else sql, values)

    def _run_queued(self) -> None:
        queued, self._queued = self._queued, {}
        for sql, rows in queued.items():
            self._cursor.executemany(sql.replace("?", "%s") if self.on_server else sql, rows)


def open_sqlite(folder: Path) -> Database:
    driver = sqlite3.connect(path := folder / FILE_NAME, timeout=2)
    driver.text_factory = lambda data: data.decode(errors="replace")
    try:
        # A new file has nothing that a journal could save, and each one costs three syncs.
        new = () if path.stat().st_size else ("journal_mode=OFF", "auto_vacuum=INCREMENTAL")
        for pragma in (*_PRAGMAS[:2], *new, *_PRAGMAS[2:]):
            driver.execute(f"PRAGMA {pragma}")
    except BaseException:
        driver.close()
        raise
    return Database(driver, driver.close)


def _checked(kind: Any, value: Any) -> Any:
    if kind is bool:
        return bool(value)
    fits = type(value) is kind and (kind is not float or 0 <= value <= _LATEST_S)
    return value if fits else kind()


def _batches(sql: str, among: Iterable[object]) -> Iterator[tuple[str, list[object]]]:
    values = list(among)
    for start in range(0, len(values), _VALUES_AT_ONCE):
        some = values[start : start + _VALUES_AT_ONCE]
        count = 1 << (len(some) - 1).bit_length()  # A few prepared statements serve for all.
        yield sql.format(",".join("?" * count)), some + some[:1] * (count - len(some))
