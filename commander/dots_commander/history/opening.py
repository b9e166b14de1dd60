"""Opening the database, SQLite or PostgreSQL: one owner, and a checked format."""

import os
import sqlite3
from pathlib import Path

import msgspec

from dots._os.files import write_private
from dots_commander.database import connection
from dots_commander.database.connection import Database, Patience
from dots_commander.database.entries import FORMAT
from dots_commander.database.errors import FILE_NAME, URL_FILE, StorageError, damaged, explain

SQLITE_SCHEMA = Path(connection.__file__).with_name("sqlite.sql")


class _Pairing(msgspec.Struct):
    url: str
    number: int  # Also in the database.


def has_history(folder: Path) -> bool:
    return (folder / FILE_NAME).exists() or (folder / URL_FILE).exists()


def connect(
    folder: Path, given_url: str | None, patience: Patience
) -> tuple[Database, dict[str, int]]:
    """Returns the one connection, with a transaction to commit, and the rows of `meta`."""
    if given_url and (folder / FILE_NAME).exists():
        raise StorageError(f"{folder} has a history in SQLite; give --db with a new --dir")
    pairing = _read_pairing(folder)
    url = given_url or (pairing.url if pairing else None)
    database = open_database(folder, url, patience)
    try:
        _prepare(database, folder)
        facts = database.facts()
        if url:
            _pair(database, folder, _read_pairing(folder), url, facts.get("folder"))
    except BaseException as error:
        database.close()
        raise explain(error, folder) if isinstance(error, database.errors) else error from None
    return database, facts


def open_database(folder: Path, url: str | None, patience: Patience) -> Database:
    if url:
        from dots_commander.database import postgres

        return postgres.connect(url, patience, folder)
    try:
        return connection.open_sqlite(folder)
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
        raise explain(error, folder) from None


def random_number() -> int:
    return 1 + int.from_bytes(os.urandom(7))


def _prepare(database: Database, folder: Path) -> None:
    """Makes the tables of a new database, or migrates those of an earlier format."""
    tables = "pg_tables WHERE schemaname = 'dots'" if database.on_server else "sqlite_master"
    is_new = not database.column(int, f"SELECT count(*) FROM {tables}")[0]
    found = 0 if is_new else database.facts().get("format", 0)
    if found == FORMAT:
        return
    if not (is_new or 0 < found < 1000):
        raise damaged(folder, "it has no format")
    if found > FORMAT:
        raise StorageError(
            f"the state folder {folder} has format {found}, and this version of DOTS "
            f"reads format {FORMAT}; upgrade DOTS, or set DOTS_DIR to another folder"
        )
    if not database.on_server:
        database.run("BEGIN")  # Its driver would commit each table by itself.
    if is_new:
        for statement in _creating(on_server=database.on_server):
            database.run(statement)
        database.set_fact("size_bytes", 0)
    else:
        from dots_commander._formats.migration import migrate

        migrate(database, found)
    database.set_fact("stale_keys", 0)
    database.set_fact("format", FORMAT)


def _creating(*, on_server: bool) -> list[str]:
    if not on_server:
        return SQLITE_SCHEMA.read_text().splitlines()
    from dots_commander.database import schema

    return schema.create_tables(on_server=True) + schema.create_indexes()


def _read_pairing(folder: Path) -> _Pairing | None:
    try:
        return msgspec.json.decode((folder / URL_FILE).read_bytes(), type=_Pairing)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot read {folder / URL_FILE}: {error}") from None


def _pair(
    database: Database, folder: Path, old: _Pairing | None, url: str, its_folder: int | None
) -> None:
    """Another database would take the folder's blobs for unused, and another folder lacks them."""
    if old and old.number != its_folder and (its_folder is not None or old.url != url):
        raise StorageError(f"{folder} belongs to another database; give --db with a new --dir")
    if not old and its_folder is not None:
        raise StorageError(
            "the database belongs to another state folder; give that as --dir, or if it is lost, "
            "run `DELETE FROM dots.meta WHERE name = 'folder'` to carry on without its large values"
        )
    new = _Pairing(url, old.number if old else random_number())
    if new != old:
        write_private(folder / URL_FILE, msgspec.json.encode(new))
    if its_folder is None:
        database.set_fact("folder", new.number)
