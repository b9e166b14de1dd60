"""The stored format. A change here needs a new FORMAT, and a migration from each older one."""

import math
import struct
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
import xxhash
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Dialect,
    Double,
    LargeBinary,
    MetaData,
    String,
    Table,
    TypeDecorator,
    inspect,
    select,
)
from sqlalchemy.schema import CreateColumn

from dots._protocol.messages import Footprint, Value

FORMAT = 4

metadata = MetaData()


class _Checked(TypeDecorator[Any]):
    """In a damaged SQLite file any column may hold anything. That reads as a harmless value."""

    kind: Any
    most: float | None = None

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any] | None:
        def check(value: Any) -> Any:
            in_range = self.most is None or (
                isinstance(value, float | int) and 0 <= value <= self.most
            )
            return value if in_range and type(value) is self.kind else self.kind()

        return check if dialect.name == "sqlite" else None


class Bytes(_Checked):
    impl, kind, cache_ok = LargeBinary, bytes, True


class Text(_Checked):
    impl, kind, cache_ok = String, str, True


class Whole(_Checked):
    impl, kind, most, cache_ok = BigInteger, int, 2**63, True


class Seconds(_Checked):
    impl, kind, most, cache_ok = Double, float, 1e11, True


# `format`; `epoch`, the number of starts; `size_bytes`, an estimate that is never far too low.
# `former`, if entries were migrated from format 2, under that format's keys.
# `history`, a random number; see tenure.py.
# In PostgreSQL also `folder`, a random number that the state folder has too.
meta = Table(
    "meta",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Whole, nullable=False),
)


def _entries(name: str, *more: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("key", Bytes, primary_key=True),
        Column("function", Text, nullable=False),
        Column("job", Bytes, nullable=False),  # The last to write or reuse it.
        Column("used_at", Seconds, nullable=False),
        Column("seconds", Seconds, nullable=False),  # To compute it and all that it forked.
        Column("size_bytes", Whole, nullable=False),
        Column("entry", Bytes, nullable=False),
        *more,
    )


results = _entries("fork_join_history", Column("hint", Bytes))  # See hints.py.
# As an `Index`, this would import PostgreSQL's dialect at every start.
HINTS_INDEX = "CREATE INDEX IF NOT EXISTS hints ON fork_join_history (hint) WHERE hint IS NOT NULL"
checkpoints = _entries(
    "checkpoints",
    Column("lineage", Bytes, index=True),  # Equal for one call, whatever its code.
    Column("recipe", Bytes),
    Column("heir", Bytes),  # The key of the last call that was told that it left this behind.
    Column("adopted", Bytes),  # Its key again, if the user lets edited code resume it.
)


def _blob_uses(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("key", Bytes, primary_key=True),
        Column("blob", Bytes, primary_key=True, index=True),
    )


blob_uses = {results: _blob_uses("history_blobs"), checkpoints: _blob_uses("checkpoint_blobs")}

jobs = Table(
    "jobs",
    metadata,
    Column("id", Bytes, primary_key=True),
    Column("command", Bytes, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("seen_at", Seconds, nullable=False),
    Column("finished", Boolean, nullable=False),  # It, or a rerun of it.
    Column("project", Text),
    Column("source", Bytes),
    Column("clean", Boolean),  # It ran to its end itself.
    Column("ended", Boolean),  # Its run has, so its live results are no longer for anyone.
)

# What modules have read, by digest. Many entries name each of these.
imports = Table(
    "imports",
    metadata,
    Column("digest", Bytes, primary_key=True),
    Column("facts", Bytes, nullable=False),
)

# What each job computed a function with, to tell why it did: digests of the code and the globals.
recipes = Table(
    "recipes",
    metadata,
    Column("function", Text, nullable=False, index=True),
    Column("job", Bytes, nullable=False),
    Column("at", Seconds, nullable=False),
    Column("code", Bytes, nullable=False),
    Column("data", Bytes, nullable=False),
    Column("more", Bytes),  # Of what format 2 left out of those two.
)

# What went into each recipe, by name.
parts = Table(
    "parts",
    metadata,
    Column("recipe", Bytes, primary_key=True),
    Column("parts", Bytes, nullable=False),
)

# Checksums of the arguments of the first calls of a function that each job computed.
samples = Table(
    "samples",
    metadata,
    Column("function", Text, primary_key=True),
    Column("job", Bytes, primary_key=True),
    Column("parameter", Text, primary_key=True),
    Column("checksum", Whole, primary_key=True, autoincrement=False),
)

# What in their footprints kept each job from reusing a function's results.
changes = Table(
    "changes",
    metadata,
    Column("function", Text, primary_key=True),
    Column("job", Bytes, primary_key=True),
    Column("what", Text, primary_key=True),
)


def _add_what_is_missing(connection: Connection) -> None:
    for table in metadata.sorted_tables:
        table.create(connection, checkfirst=True)
        present = {each["name"] for each in inspect(connection).get_columns(table.name)}
        for column in table.columns:
            if column.name not in present:
                definition = CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
        for index in table.indexes:
            index.create(connection, checkfirst=True)
    connection.exec_driver_sql(HINTS_INDEX)


def _to_format_3(connection: Connection) -> None:
    _add_what_is_missing(connection)
    if any(connection.scalar(select(table.c.key).limit(1)) for table in (results, checkpoints)):
        connection.execute(meta.insert(), {"name": "former", "value": 1})


def _to_format_4(connection: Connection) -> None:
    _add_what_is_missing(connection)
    connection.execute(jobs.update().where(jobs.c.finished).values(ended=True))


# Each takes a database from that format to the next, within one transaction.
MIGRATIONS: dict[int, Callable[[Connection], None]] = {
    1: recipes.create,
    2: _to_format_3,
    3: _to_format_4,
}


class Entry(msgspec.Struct, array_like=True, gc=False):
    """Stored as 8 bytes of checksum, which covers the row's key too, and then msgpack."""

    data: bytes
    blobs: tuple[bytes, ...]
    stamp: bytes
    marked: bool
    # Format 2 ends here.
    facts: bytes = b""
    expires_at: float = math.inf
    network: bool = False
    finished_at: float = 0.0
    parameters: tuple[str, ...] = ()
    arguments: bytes = b""  # The pickle of `(args, kwargs)`, if that is small.
    row: int = 0  # From `row_checksum`.
    # Format 3 ends here.
    live: str = ""
    imports: tuple[bytes, ...] = ()  # Digests.
    format: int = 3  # Or an earlier one.

    @classmethod
    def of(cls, value: Value, footprint: Footprint) -> "Entry":
        rest = footprint.facts, footprint.expires_at, footprint.network
        entry = cls(value.data, value.blobs, footprint.stamp, footprint.marked, *rest)
        entry.live, entry.format = footprint.live, FORMAT
        return entry

    def footprint(self, imports: tuple[bytes, ...]) -> Footprint:
        rest = self.network, self.stamp, self.live, imports
        return Footprint(self.marked, self.facts, self.expires_at, *rest)

    def value(self) -> Value:
        return Value(self.data, self.blobs)


_encode = msgspec.msgpack.Encoder().encode
_pack_seconds = struct.Struct("<d").pack
_decode = msgspec.msgpack.Decoder(Entry).decode


def seal(key: bytes, entry: Entry) -> bytes:
    body = _encode(entry)
    return xxhash.xxh3_64_digest(key + body) + body


def unseal(key: bytes, stored: object) -> Entry | None:
    """None if the row is damaged. SQLite itself notices only damage to its own structures."""
    if not isinstance(stored, bytes) or stored[:8] != xxhash.xxh3_64_digest(key + stored[8:]):
        return None
    return _decode(stored[8:])


def row_checksum(function: str, seconds: float) -> int:
    """Of the columns that never change and that a reuse depends on."""
    return zlib.crc32(function.encode() + _pack_seconds(seconds)) + 1


def open_row(key: Any, function: Any, job: Any, seconds: Any, stored: Any) -> Entry | None:
    """None if any of it is damaged."""
    kinds = type(key), type(function), type(job), type(seconds)
    if kinds != (bytes, str, bytes, float) or len(job) != 16 or not 0 <= seconds <= 1e15:
        return None
    entry = unseal(key, stored)
    return entry if entry and entry.row in (0, row_checksum(function, seconds)) else None
