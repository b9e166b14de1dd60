"""Opening the database, SQLite or PostgreSQL: one owner, and a checked format."""

import contextlib
import secrets
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, select
from sqlalchemy.exc import SQLAlchemyError

from dots._os.files import write_private
from dots_commander.history import postgres
from dots_commander.history.errors import FILE_NAME, URL_FILE, StorageError, damaged, explain
from dots_commander.history.postgres import Patience
from dots_commander.history.schema import FORMAT, HINTS_INDEX, MIGRATIONS, meta, metadata

ERRORS = SQLAlchemyError, OSError, UnicodeDecodeError  # SQLite may quote damaged text.


class _Pairing(msgspec.Struct):
    url: str
    number: int  # Also in the database.


def has_history(folder: Path) -> bool:
    return (folder / FILE_NAME).exists() or (folder / URL_FILE).exists()


def connect(
    folder: Path, given_url: str | None, patience: Patience
) -> tuple[Connection, dict[str, int]]:
    """Returns the one connection, with a transaction to commit, and the rows of `meta`."""
    if given_url and (folder / FILE_NAME).exists():
        raise StorageError(f"{folder} has a history in SQLite; give --db with a new --dir")
    pairing = _read_pairing(folder)
    url = given_url or (pairing.url if pairing else None)
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(open_connection(folder, url, patience))
            fresh = not inspect(connection).get_table_names()
            facts = _create(connection) if fresh else _check_format(connection, folder)
            if url:
                _pair(connection, folder, _read_pairing(folder), url, facts.get("folder"))
        except ERRORS as error:
            raise explain(error, folder) from None
        stack.pop_all()
    return connection, facts


def open_connection(folder: Path, url: str | None, patience: Patience) -> Connection:
    return postgres.connect(url, patience) if url else _open_sqlite(folder)


def read_facts(connection: Connection) -> dict[str, int]:
    return {row.name: row.value for row in connection.execute(select(meta))}


def set_fact(connection: Connection, name: str, value: int) -> None:
    if not connection.execute(
        meta.update().where(meta.c.name == name).values(value=value)
    ).rowcount:
        connection.execute(meta.insert(), {"name": name, "value": value})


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
        write_private(folder / URL_FILE, msgspec.json.encode(new))
    if its_folder is None:
        connection.execute(meta.insert(), {"name": "folder", "value": new.number})


def _open_sqlite(folder: Path) -> Connection:
    def configure(connection: Any, _record: object) -> None:
        connection.text_factory = lambda data: data.decode(errors="replace")
        # An exclusive lock lets WAL work without shared memory, which NFS does not have.
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=FULL"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("PRAGMA fullfsync=ON")  # On macOS, `fsync` is not enough.
        connection.execute("PRAGMA cache_size=-32768")
        connection.execute("PRAGMA wal_autocheckpoint=16384")  # Pages, of which most are rewrites.

    url = URL.create("sqlite", database=str(folder / FILE_NAME))
    engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": 2})
    event.listen(engine, "connect", configure)
    return engine.connect()


def _begin(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":  # Its driver would commit each table by itself.
        connection.exec_driver_sql("BEGIN")


def _create(connection: Connection) -> dict[str, int]:
    facts = {"format": FORMAT, "epoch": 0, "size_bytes": 0}
    _begin(connection)
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql(HINTS_INDEX)
    connection.execute(meta.insert(), [{"name": k, "value": v} for k, v in facts.items()])
    return facts


def _check_format(connection: Connection, folder: Path) -> dict[str, int]:
    facts = read_facts(connection)
    if not 0 < facts.get("format", 0) < 1000:
        raise damaged(folder, "it has no format")
    if facts["format"] not in (FORMAT, *MIGRATIONS):
        raise StorageError(
            f"the state folder {folder} has format {facts['format']}, and this version of DOTS "
            f"reads format {FORMAT}; upgrade DOTS, or set DOTS_DIR to another folder"
        )
    _begin(connection)
    for older in range(facts["format"], FORMAT):
        MIGRATIONS[older](connection)
        set_fact(connection, "format", older + 1)
    return read_facts(connection)
