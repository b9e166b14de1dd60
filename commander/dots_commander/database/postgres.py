"""A connection to PostgreSQL that holds the advisory lock, which makes its Commander the owner.

Only that connection writes, so a Commander that has lost the lock cannot. An owner speaks to the
server each second. One that is silent for long is frozen or cut off, and loses its session.
"""

import re
import time
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from dots._protocol import limits
from dots_commander.database.connection import Database, Patience
from dots_commander.database.errors import Busy, StorageError, explain

_LOCK = 0x444F5453  # "DOTS".
# These are set once it is connected, as PgBouncer takes no `options`, and a URL may have its own.
_SETTINGS = """
    SET search_path = dots; SET synchronous_commit = on; SET lock_timeout = '2s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5
"""
_RIGHTS = """
    SELECT quote_ident(current_user), quote_ident(current_database()),
    has_database_privilege(current_database(), 'CREATE'),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = 'dots')
"""
_POLL_S = 0.1
_END_SILENT_OWNER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK} AND granted
    AND datname = current_database() AND (state <> 'active' OR wait_event_type = 'Client')
    AND clock_timestamp() - state_change > interval '1 second' * %s
"""
_ESCAPE = "\x1b"  # Comes before the number of a character that the database cannot hold.


def connect(url: str, patience: Patience, folder: Path) -> Database:
    try:
        connection = _connect(url, patience)
    except (SQLAlchemyError, OSError) as error:
        raise explain(error, folder) from None
    return Database(connection.connection.driver_connection, connection.invalidate)


def _connect(given: str, patience: Patience) -> Connection:
    silence_ms = int(1000 * limits.SILENCE_S)
    try:
        url = make_url(given)
        if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
            raise ValueError
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            poolclass=NullPool,
            paramstyle="format",
            connect_args={
                "client_encoding": "utf8",
                "connect_timeout": 5,
                "keepalives_idle": 2,
                "keepalives_interval": 2,
                "keepalives_count": 4,
                "tcp_user_timeout": silence_ms,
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
        connection.exec_driver_sql(_SETTINGS)
        connection.commit()
        if not _lock(connection, patience):
            raise Busy(f"another Commander is using the database {url.database}")
        _adapt_text(connection)
        _provide_schema(connection)
        connection.commit()
    except BaseException:
        connection.invalidate()
        raise
    return connection


def _provide_schema(connection: Connection) -> None:
    """`IF NOT EXISTS` would need the right to create even where there is the schema."""
    role, database, may_create, may_use = connection.exec_driver_sql(_RIGHTS).one()
    if may_use is None and may_create:
        connection.exec_driver_sql("CREATE SCHEMA dots")
    elif not may_use:
        order = (
            "CREATE SCHEMA dots AUTHORIZATION" if may_use is None else "GRANT ALL ON SCHEMA dots TO"
        )
        raise StorageError(
            f"the role {role} has no schema `dots` in the database {database}, and may not make "
            f"one; have an administrator run `{order} {role}` there"
        )


def _lock(connection: Connection, patience: Patience) -> bool:
    """It never queues for the lock, which might then be given to a frozen process."""
    began_at = time.monotonic()
    while not connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({_LOCK})").scalar():
        try:
            if patience.takes_over:
                connection.exec_driver_sql(_END_SILENT_OWNER, (limits.SILENCE_S,))
        except DBAPIError as error:  # The session may be that of another role.
            if error.connection_invalidated:
                raise
        connection.rollback()
        if not patience.lasts(time.monotonic() - began_at):
            return False
        time.sleep(_POLL_S)
    return True


def _adapt_text(connection: Connection) -> None:
    """Names may have any character, whatever the database's encoding."""
    from psycopg.adapt import Dumper, Loader

    driver: Any = connection.connection.driver_connection
    if (own := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        connection.exec_driver_sql("SELECT set_config('client_encoding', %s, false)", (own,))
    encoding = driver.info.encoding

    def escaped(found: re.Match[str]) -> str:
        fits = found[0] > _ESCAPE and found[0].encode(encoding, "ignore")
        return found[0] if fits else f"{_ESCAPE}{ord(found[0]):06x}"

    class TextDumper(Dumper):
        def dump(self, text: str) -> bytes:
            return re.sub(r"[\0\x1b\x80-\U0010ffff]", escaped, text).encode(encoding)

    class TextLoader(Loader):
        def load(self, data: Any) -> str:
            text = bytes(data).decode(encoding, "replace")
            return re.sub(r"\x1b((?:0[0-9a-f]|10)[0-9a-f]{4})", lambda x: chr(int(x[1], 16)), text)

    driver.adapters.register_dumper(str, TextDumper)
    driver.adapters.register_loader("varchar", TextLoader)
