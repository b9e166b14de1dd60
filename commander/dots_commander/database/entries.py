"""A stored value with its footprint, under a checksum, and a table that has one in each row."""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from dots._blobs.folder import blob_size
from dots._protocol.control import StoredEntry
from dots._protocol.limits import BLOB_BYTES
from dots._protocol.messages import NETWORK, Footprint, Left, Value
from dots_commander.database.connection import Database

FORMAT = 4
ROW_BYTES = 100  # What a row costs beyond its contents.
SCANNED_ROWS = 128  # In one step of a command.


class SealedValue(msgspec.Struct, array_like=True, gc=False):
    """A value and what it rests on. New fields go at the end, with a default."""

    data: bytes
    blobs: tuple[bytes, ...]
    stamp: bytes
    per_context: bool
    facts: bytes = b""
    expires_at: float = math.inf
    network: bool = False  # Only format 3 says so here.
    finished_at: float = 0.0
    parameters: tuple[str, ...] = ()
    arguments: bytes = b""  # The pickle of `(args, kwargs)`, if that is small.
    row: int = 0  # From `row_checksum`.
    live: str = ""
    imports: tuple[bytes, ...] = ()  # Digests.
    format: int = 0  # The one that wrote it, if that said so.
    is_covered: bool = False
    is_sample: bool = False
    drew: bool = False
    left: tuple[Left, ...] = ()
    ages_below: tuple[float, ...] = ()

    @classmethod
    def of(cls, value: Value, footprint: Footprint, imports: tuple[bytes, ...]) -> "SealedValue":
        rest = footprint.facts, footprint.expires_at
        made = cls(value.data, value.blobs, footprint.stamp, footprint.per_context, *rest)
        made.live, made.imports, made.format = footprint.live, imports, FORMAT
        made.is_covered, made.is_sample = footprint.is_covered, footprint.is_sample
        made.drew, made.left, made.ages_below = footprint.drew, footprint.left, footprint.ages_below
        return made

    def footprint(self, imports: tuple[bytes, ...]) -> Footprint:
        live = NETWORK if self.network else self.live
        first = self.per_context, self.facts, self.expires_at, self.is_covered, self.stamp, live
        return Footprint(*first, imports, self.is_sample, self.drew, self.left, self.ages_below)

    def value(self) -> Value:
        return Value(self.data, self.blobs)


class RowSummary(NamedTuple):
    """What a scan reads of a chunk, or of a row of an `EntryTable`."""

    id: Any
    function: str
    job: bytes  # The one that wrote it.
    used_by: bytes
    used_at: float
    size_bytes: int
    entries: int
    seconds: float = 0.0


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(SealedValue).decode


def seal(key: bytes, contents: msgspec.Struct) -> bytes:
    """Returns 8 bytes of checksum, which covers the key too, and then msgpack."""
    body = _encode(contents)
    return xxh3_64_digest(key + body) + body


def unseal(key: bytes, stored: bytes) -> bytes | None:
    """Returns the msgpack, or None if it is damaged. SQLite checks only its own structures."""
    return body if stored[:8] == xxh3_64_digest(key + (body := stored[8:])) else None


def row_checksum(function: str, seconds: float) -> int:
    """Sums up the columns that never change and that a reuse depends on."""
    return zlib.crc32(function.encode() + struct.pack("<d", seconds)) + 1


def blobs_bytes(blobs: Sequence[bytes]) -> int:
    return sum(min(blob_size(blob), BLOB_BYTES) for blob in blobs)


class EntryTable:
    """A table with a `SealedValue` for each key, and the table of the blobs that those name."""

    def __init__(self, database: Database, kind: Any, name: str, blobs_table: str) -> None:
        self.database, self.kind, self.name, self.blobs_table = database, kind, name, blobs_table

    def read(self, keys: Sequence[bytes]) -> list[tuple[RowSummary, SealedValue]]:
        """Returns the rows that are whole, and deletes those that are damaged."""
        columns = "key, function, job, job, used_at, size_bytes, 1, seconds, entry"
        kinds = bytes, str, bytes, bytes, float, int, int, float, bytes
        query, found = f"SELECT {columns} FROM {self.name} WHERE key IN ({{}})", []
        for *rest, stored in self.database.rows_in(kinds, query, keys):
            row = RowSummary(*rest)
            entry = _decode(body) if (body := unseal(row.id, stored)) else None
            if (
                entry
                and len(row.job) == 16
                and entry.row in (0, row_checksum(row.function, row.seconds))
            ):
                found.append((row, entry))
            else:
                self.delete([row.id])
        return found

    def scan(self, _function: str | None = None, after: bytes = b"") -> Iterator[list[RowSummary]]:
        """Yields all rows in pages, as no index has their functions. It may be left suspended."""
        columns = "key, function, job, job, used_at, size_bytes, 1, seconds"
        kinds = bytes, str, bytes, bytes, float, int, int, float
        query = f"SELECT {columns} FROM {self.name} WHERE key > ? ORDER BY key LIMIT {SCANNED_ROWS}"
        while (page := self.database.rows(kinds, query, after)) and page[-1][0] > after:
            after = page[-1][0]
            yield list(map(RowSummary._make, page))

    def describe(self, key: bytes) -> list[StoredEntry]:
        return [
            StoredEntry(
                *(self.kind, key.hex(), row.function, row.used_at, row.seconds, row.size_bytes),
                pickled=entry.arguments,
                parameters=list(entry.parameters),
            )
            for row, entry in self.read([key])
        ]

    def delete(self, keys: Sequence[bytes]) -> None:
        database, where = self.database, "WHERE key IN ({})"
        if sizes := database.rows_in((int,), f"SELECT size_bytes FROM {self.name} {where}", keys):
            self.grow(-sum(min(max(size, 0), 2**50) for (size,) in sizes))
            database.run_in(f"DELETE FROM {self.name} {where}", keys)
        if blobs := database.rows_in(
            (bytes,), f"SELECT blob FROM {self.blobs_table} {where}", keys
        ):
            database.unused_blobs.update(blob for (blob,) in blobs)
            database.run_in(f"DELETE FROM {self.blobs_table} {where}", keys)

    def grow(self, size_bytes: int) -> None:
        sql = "UPDATE meta SET value = value + ? WHERE name = 'size_bytes'"
        self.database.queue(sql, size_bytes)
