"""Opening the database: one owner, a checked format, a new epoch."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, select
from sqlalchemy.exc import DBAPIError

from dots._errors import DotsError
from dots_commander.history.schema import FORMAT, meta, metadata

FILE_NAME = "history.sqlite"
DATABASE_ERRORS = (DBAPIError, sqlite3.Error)


class StorageError(DotsError):
    """The state folder could not be read or written."""


def explain(error: Exception, folder: Path) -> StorageError:
    cause = str(getattr(error, "orig", None) or getattr(error, "strerror", None) or error)
    if any(
        word in cause
        for word in ("malformed", "not a database", "no such table", "no such column", "schema")
    ):
        return StorageError(
            f"the history {folder / FILE_NAME} is damaged ({cause}); restore it from a copy, or "
            "move it away to compute everything afresh"
        )
    if "locked" in cause:
        return StorageError(f"another process has {folder / FILE_NAME} open; close it first")
    return StorageError(
        f"cannot write to the state folder {folder} ({cause}); free some disk space or set "
        "DOTS_DIR to a writable folder, then run again"
    )


def connect(folder: Path) -> tuple[Connection, dict[str, int]]:
    """Returns the one connection, and the rows of `meta` with the epoch raised."""
    url = URL.create("sqlite", database=str(folder / FILE_NAME))
    engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": 2})
    event.listen(engine, "connect", _configure)
    try:
        connection = engine.connect()
    except DBAPIError as error:
        raise explain(error, folder) from None
    try:
        facts = _check_format(connection, folder)
        facts["epoch"] += 1
        set_fact(connection, "epoch", facts["epoch"])
        connection.commit()
    except BaseException as error:
        connection.close()
        if isinstance(error, DBAPIError):
            raise explain(error, folder) from None
        raise
    return connection, facts


def set_fact(connection: Connection, name: str, value: int) -> None:
    connection.execute(meta.update().where(meta.c.name == name).values(value=value))


def _configure(connection: Any, _record: object) -> None:
    # An exclusive lock lets WAL work without shared memory, which NFS does not have.
    for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")
    connection.execute("PRAGMA cache_size=-32768")


def _check_format(connection: Connection, folder: Path) -> dict[str, int]:
    if not inspect(connection).get_table_names():
        facts = {"format": FORMAT, "epoch": 0, "size_bytes": 0}
        connection.exec_driver_sql("BEGIN")  # The driver would commit each table by itself.
        metadata.create_all(connection, checkfirst=False)
        connection.execute(meta.insert(), [{"name": k, "value": v} for k, v in facts.items()])
        return facts
    facts = {row.name: row.value for row in connection.execute(select(meta))}
    if facts.get("format") != FORMAT:
        raise StorageError(
            f"the state folder {folder} has format {facts.get('format')}, and this version of DOTS "
            f"reads format {FORMAT}; upgrade DOTS, or set DOTS_DIR to another folder"
        )
    return facts
