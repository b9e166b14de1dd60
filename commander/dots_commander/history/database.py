"""Opening the database, SQLite or PostgreSQL: one owner, a checked format, a new epoch."""

import errno
import secrets
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from dots._errors import DotsError
from dots._os import system
from dots_commander.history.schema import FORMAT, MIGRATIONS, meta, metadata

FILE_NAME = "history.sqlite"
URL_FILE = "database.json"
_OWNER_LOCK = 0x444F5453  # "DOTS", as an advisory lock.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)


class StorageError(DotsError):
    """The state folder or the database could not be read or written."""


class _Pairing(msgspec.Struct):
    url: str
    number: int  # Also in the database.


def explain(error: Exception, folder: Path) -> StorageError:
    driver_error = getattr(error, "orig", None) or error
    cause = " ".join(str(getattr(error, "strerror", None) or driver_error).split())
    on_server = (folder / URL_FILE).exists() and not isinstance(error, OSError)
    if on_server or type(driver_error).__module__.startswith("psycopg"):
        return StorageError(f"PostgreSQL failed ({cause}); check the server, then run again")
    if any(
        word in cause
        for word in ("malformed", "not a database", "no such table", "no such column", "schema")
    ):
        return StorageError(
            f"the history {folder / FILE_NAME} is damaged ({cause}); restore it from a copy, or "
            "move it away to compute everything afresh"
        )
    if isinstance(error, OSError) and error.errno not in _NO_ROOM:
        return StorageError(
            f"cannot use the state folder {folder} ({cause}); nothing in it was deleted, so run "
            "again once that is mended"
        )
    if "locked" in cause:
        return StorageError(f"another process has {folder / FILE_NAME} open; close it first")
    return StorageError(
        f"cannot write to the state folder {folder} ({cause}); free some disk space or set "
        "DOTS_DIR to a writable folder, then run again"
    )


def has_history(folder: Path) -> bool:
    return (folder / FILE_NAME).exists() or (folder / URL_FILE).exists()


def connect(folder: Path, given_url: str | None) -> tuple[Connection, dict[str, int]]:
    """Returns the one connection, and the rows of `meta` with the epoch raised."""
    if given_url and (folder / FILE_NAME).exists():
        raise StorageError(f"{folder} has a history in SQLite; give --db with a new --dir")
    pairing = _read_pairing(folder)
    url = given_url or (pairing.url if pairing else None)
    connection = open_connection(folder, url)
    try:
        fresh = not inspect(connection).get_table_names()
        facts = _create(connection) if fresh else _check_format(connection, folder)
        if url:
            _pair(connection, folder, pairing, url, facts.get("folder"))
        facts["epoch"] += 1
        set_fact(connection, "epoch", facts["epoch"])
        connection.commit()
    except BaseException as error:
        connection.close()
        if isinstance(error, DBAPIError | OSError):
            raise explain(error, folder) from None
        raise
    return connection, facts


def open_connection(folder: Path, url: str | URL | None) -> Connection:
    try:
        return _open_postgres(url) if url else _open_sqlite(folder)
    except DBAPIError as error:
        raise explain(error, folder) from None


def read_facts(connection: Connection) -> dict[str, int]:
    return {row.name: row.value for row in connection.execute(select(meta))}


def set_fact(connection: Connection, name: str, value: int) -> None:
    connection.execute(meta.update().where(meta.c.name == name).values(value=value))


def _read_pairing(folder: Path) -> _Pairing | None:
    try:
        return msgspec.json.decode((folder / URL_FILE).read_bytes(), type=_Pairing)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot read {folder / URL_FILE}: {error}") from None


def _pair(
    connection: Connection, folder: Path, old: _Pairing | None, url: str, its_folder: int | None
) -> None:
    """Another database would take the folder's blobs for unused, and another folder lacks them."""
    if old and old.number != its_folder and (its_folder is not None or old.url != url):
        raise StorageError(f"{folder} belongs to another database; give --db with a new --dir")
    if not old and its_folder is not None:
        raise StorageError(
            "the database belongs to another state folder; give that as --dir, or if it is lost, "
            "run `DELETE FROM dots.meta WHERE name = 'folder'` to carry on without its large values"
        )
    new = _Pairing(url, old.number if old else secrets.randbits(62))
    if new != old:
        system.write_private(folder / URL_FILE, msgspec.json.encode(new))
    if its_folder is None:
        connection.execute(meta.insert(), {"name": "folder", "value": new.number})


def _open_sqlite(folder: Path) -> Connection:
    def configure(connection: Any, _record: object) -> None:
        # An exclusive lock lets WAL work without shared memory, which NFS does not have.
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=FULL"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("PRAGMA cache_size=-32768")
        connection.execute("PRAGMA wal_autocheckpoint=16384")  # Pages, of which most are rewrites.

    url = URL.create("sqlite", database=str(folder / FILE_NAME))
    engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": 2})
    event.listen(engine, "connect", configure)
    return engine.connect()


def _open_postgres(given: str | URL) -> Connection:
    try:
        url = make_url(given)
        if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
            raise ValueError
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            poolclass=NullPool,
            paramstyle="format",
            connect_args={
                "options": "-c search_path=dots -c synchronous_commit=on -c lock_timeout=2s",
                "connect_timeout": 5,
            },
        )
    except (ArgumentError, ValueError):
        raise StorageError("write --db as postgresql+psycopg://USER@HOST/DATABASE") from None
    except ImportError:
        raise StorageError(
            "PostgreSQL needs psycopg; run `pip install '.[postgres]'` in DOTS's source folder"
        ) from None
    connection = engine.connect()
    try:
        connection.exec_driver_sql(f"SELECT pg_advisory_lock({_OWNER_LOCK})")
        connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS dots")
        connection.dialect.default_schema_name = "dots"
        connection.commit()
    except DBAPIError as error:
        connection.close()
        if getattr(error.orig, "sqlstate", None) == "55P03":
            raise StorageError(f"another Commander is using the database {url.database}") from None
        raise
    return connection


def _begin(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":  # Its driver would commit each table by itself.
        connection.exec_driver_sql("BEGIN")


def _create(connection: Connection) -> dict[str, int]:
    facts = {"format": FORMAT, "epoch": 0, "size_bytes": 0}
    _begin(connection)
    metadata.create_all(connection, checkfirst=False)
    connection.execute(meta.insert(), [{"name": k, "value": v} for k, v in facts.items()])
    return facts


def _check_format(connection: Connection, folder: Path) -> dict[str, int]:
    facts = read_facts(connection)
    if facts.get("format") not in (FORMAT, *MIGRATIONS):
        raise StorageError(
            f"the state folder {folder} has format {facts.get('format')}, and this version of DOTS "
            f"reads format {FORMAT}; upgrade DOTS, or set DOTS_DIR to another folder"
        )
    _begin(connection)
    for older in range(facts["format"], FORMAT):
        MIGRATIONS[older](connection)
        set_fact(connection, "format", older + 1)
    return read_facts(connection)
