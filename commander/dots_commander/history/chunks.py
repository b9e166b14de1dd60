"""The table of results. Each row is a stored chunk: calls of one function with one footprint.

A row has the calls' keys end to end, and then a `Body` under a checksum. Reading one result means
reading its whole row, so the results that a slot reports together may fill several, its *pieces*.
A thread's result is a row of one call. Rows that were read stay in a bounded cache, where a rerun
finds the next results without asking the key index.
"""

import struct
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from dots._protocol.control import StoredEntry
from dots._protocol.limits import MIB
from dots._protocol.messages import Footprint
from dots_commander.database import entries
from dots_commander.database.connection import Database
from dots_commander.database.entries import SCANNED_ROWS, RowSummary, SealedValue
from dots_commander.history.imports import Imports
from dots_commander.history.key_index import KeyIndex
from dots_commander.history.sums import Sums

_CACHE_BYTES = 24 * MIB
_ROW_MEMORY_BYTES, _CHUNK_MEMORY_BYTES = 300, 1000  # Of the objects around a cached row and chunk.
_SUMMARY = "id, function, job, used_by, used_at, size_bytes, results"
_SUMMARY_KINDS = int, str, bytes, bytes, float, int, int
_INSERT = "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_TOUCH = "UPDATE chunks SET used_by = ?, used_at = ? WHERE id = ?"
_DROP_REUSES = """
    DELETE FROM reuses WHERE chunk = ? AND (SELECT finished FROM jobs WHERE jobs.id = reuses.job)
"""


class StoredResult(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One call's part of a chunk. New fields go at the end, with a default."""

    value: bytes
    arguments: bytes
    seconds: float  # To compute it and all that it forked.
    blobs: tuple[bytes, ...] = ()


class Body(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    shared: SealedValue  # The footprint, time and parameters of all rows. Its value is empty.
    rows: list[StoredResult]
    pieces_before: int = 0  # The pieces of one report have consecutive ids.
    pieces_after: int = 0


@dataclass(slots=True, eq=False)
class StoredChunk:
    """A chunk that has been read."""

    summary: RowSummary
    body: Body
    footprint: Footprint
    rows: dict[bytes, StoredResult]
    memory_bytes: int
    reused_by: dict[bytes, bytes] = field(default_factory=dict)  # The last job, for each key.


Places = dict[bytes, Sequence[StoredChunk]]  # The chunks that have each key, newest first.


def _split(packed: bytes) -> tuple[bytes, ...]:
    return struct.unpack_from("16s" * (len(packed) // 16), packed)


def _blobs_of(rows: Iterable[StoredResult]) -> list[bytes]:
    return [blob for row in rows if row.blobs for blob in row.blobs]


class ChunkTable:
    kind, blobs_table = "result", "chunk_blobs"

    def __init__(self, database: Database, imports: Imports) -> None:
        self._database, self._imports, self.sums = database, imports, Sums(database)
        self._index: KeyIndex | None = None
        self._last_id = 0
        self._cache: dict[int, StoredChunk] = {}  # The oldest first.
        self._cache_bytes = 0
        self.cached: defaultdict[str, Places] = defaultdict(dict)  # One place for each key.
        self.uncommitted: set[int] = set()
        self.new_reuses: dict[int, dict[bytes, list[bytes]]] = {}  # Keys, by chunk and job.

    @property
    def index(self) -> KeyIndex:
        if self._index is None:
            self._index = KeyIndex(self._database, self._last_id)
        return self._index

    def insert(
        self,
        function: str,
        job: bytes,
        used_at: float,
        keys: Sequence[bytes],
        body: Body,
        rank: bytes | None,
        hashes: bytes,
    ) -> int:
        """Returns the chunk's id. For `rank` and `hashes`, see arguments_hashes.py."""
        packed, blobs = b"".join(keys), _blobs_of(body.rows)
        sealed = entries.seal(packed + function.encode(), body)
        size_bytes = len(packed) + len(sealed) + entries.ROW_BYTES
        self._last_id = chunk = self.index.add(packed)
        if blobs:
            size_bytes += entries.blobs_bytes(blobs)
            for blob in set(blobs):
                self._database.queue("INSERT INTO chunk_blobs VALUES (?, ?)", chunk, blob)
        summary = chunk, function, job, job, used_at, size_bytes, len(keys)
        self._database.queue(_INSERT, *summary, rank, hashes, packed, sealed)
        sums = self.sums.add(function, len(keys), size_bytes)
        sums.longest_s = max(sums.longest_s, max([row.seconds for row in body.rows]))
        self.uncommitted.add(chunk)
        return chunk

    def load(self, ids: Collection[int]) -> list[StoredChunk]:
        """Returns those that exist, newest first. One that is damaged is deleted."""
        database, cache = self._database, self._cache
        if not ids:
            return []
        if missing := [each for each in ids if each not in cache]:
            query = f"SELECT {_SUMMARY}, keys, body FROM chunks WHERE id IN ({{}})"
            found = database.rows_in((*_SUMMARY_KINDS, bytes, bytes), query, missing)
            if damaged := [x[0] for x in found if not self._open(RowSummary(*x[:-2]), *x[-2:])]:
                self.delete(damaged)
            reused = [row[0] for row in found if row[2] != row[3]]  # By another than its writer.
            query = "SELECT chunk, job, keys FROM reuses WHERE chunk IN ({}) ORDER BY at"
            reuses = database.rows_in((int, bytes, bytes), query, reused)
            reuses = [(chunk, job, _split(keys)) for chunk, job, keys in reuses if len(job) == 16]
            reuses += [(x, *its) for x in missing for its in self.new_reuses.get(x, {}).items()]
            for chunk, job, keys in reuses:
                if chunk in cache:
                    cache[chunk].reused_by.update(dict.fromkeys(keys, job))
        return [cache[each] for each in sorted(ids, reverse=True) if each in cache]

    def trim_cache(self) -> None:
        """Call it only between operations, which rely on finding what they have loaded."""
        if self._cache_bytes > _CACHE_BYTES:
            for chunk in list(self._cache):
                self._uncache(chunk)
                if self._cache_bytes < 0.9 * _CACHE_BYTES:
                    break

    def remove(self, chunk: StoredChunk, keys: Collection[bytes]) -> None:
        """Takes some results out of a chunk, by writing it anew."""
        database, old = self._database, chunk.summary
        rows = {key: row for key, row in chunk.rows.items() if key not in keys}
        if not rows:
            return self.delete([old.id])
        self._uncache(old.id)
        packed, blobs = b"".join(rows), _blobs_of(rows.values())
        for blob in set(_blobs_of(chunk.rows.values())).difference(blobs):
            database.run("DELETE FROM chunk_blobs WHERE chunk = ? AND blob = ?", old.id, blob)
            database.unused_blobs.add(blob)
        body = msgspec.structs.replace(chunk.body, rows=list(rows.values()))
        sealed = entries.seal(packed + old.function.encode(), body)
        size_bytes = len(packed) + len(sealed) + entries.ROW_BYTES + entries.blobs_bytes(blobs)
        update = "UPDATE chunks SET size_bytes = ?, results = ?, keys = ?, body = ? WHERE id = ?"
        database.run(update, size_bytes, len(rows), packed, sealed, old.id)
        self.sums.add(old.function, len(rows) - old.entries, size_bytes - old.size_bytes)

    def delete(self, ids: Sequence[int]) -> None:
        database, stale_keys = self._database, 0
        query = "SELECT function, results, size_bytes FROM chunks WHERE id IN ({})"
        for function, results, size_bytes in database.rows_in((str, int, int), query, ids):
            self.sums.add(function, -(results % 2**16), -(size_bytes % 2**56))
            stale_keys += results % 2**16
        blobs = database.rows_in((bytes,), "SELECT blob FROM chunk_blobs WHERE chunk IN ({})", ids)
        database.unused_blobs.update(blob for (blob,) in blobs)
        for where in ("chunks WHERE id", "chunk_blobs WHERE chunk", "reuses WHERE chunk"):
            database.run_in(f"DELETE FROM {where} IN ({{}})", ids)
        for chunk in ids:
            self._uncache(chunk)
            self.new_reuses.pop(chunk, None)
        if stale_keys:
            sql = "UPDATE meta SET value = value + ? WHERE name = 'stale_keys'"
            database.queue(sql, stale_keys)

    def scan(self, function: str | None = None) -> Iterator[list[RowSummary]]:
        """Yields pages of the chunks that there are when it begins. It may be left suspended."""
        where = "id > ? AND id <= ?" + (" AND function = ?" if function else "")
        query = f"SELECT {_SUMMARY} FROM chunks WHERE {where} ORDER BY id LIMIT {SCANNED_ROWS}"
        rows, after = self._database.rows, 0
        rest = self.index.last_id, *([function] if function else [])
        while (page := rows(_SUMMARY_KINDS, query, after, *rest)) and page[-1][0] > after:
            after = page[-1][0]
            yield [RowSummary(*row) for row in page]

    def describe(self, chunk: int) -> list[StoredEntry]:
        """Returns its results, each with an equal share of the bytes that they have in common."""
        self._uncache(chunk)  # Its time of use may be newer.
        self.trim_cache()
        found = []
        for each in self.load([chunk]):
            summary, parameters = each.summary, list(each.body.shared.parameters)
            rows = each.body.rows
            own = [len(x.value) + len(x.arguments) + entries.blobs_bytes(x.blobs) for x in rows]
            share, rest = divmod(summary.size_bytes - sum(own), len(own))
            for place, (key, row) in enumerate(each.rows.items()):
                size_bytes = own[place] + share + (place < rest)
                shown = key.hex(), summary.function, summary.used_at, row.seconds, size_bytes
                found.append(StoredEntry("result", *shown, {}, row.arguments, parameters))
        return found[::-1]

    def note_reuse(self, chunk: StoredChunk, job: bytes, keys: list[bytes]) -> None:
        chunk.reused_by.update(dict.fromkeys(keys, job))
        self.new_reuses.setdefault(chunk.summary.id, {}).setdefault(job, []).extend(keys)

    def write_reuses(self) -> None:
        new, self.new_reuses, now = self.new_reuses, {}, time.time()
        for chunk, by_job in new.items():
            self._database.queue(_DROP_REUSES, chunk)
            for job, keys in by_job.items():
                self._database.queue(_TOUCH, job, now, chunk)
                self.add_user(chunk, job, b"".join(keys))

    def add_user(self, chunk: int, job: bytes, packed_keys: bytes) -> None:
        """Spares the chunk from eviction while that job is unfinished."""
        row = chunk, job, time.time(), packed_keys
        self._database.queue("INSERT INTO reuses VALUES (?, ?, ?, ?)", *row)

    def users(self, ids: Sequence[int]) -> list[tuple[int, bytes]]:
        """Pairs chunks with the jobs that have reused any of their results."""
        query = "SELECT chunk, job FROM reuses WHERE chunk IN ({})"
        unwritten = [(chunk, job) for chunk in ids for job in self.new_reuses.get(chunk, ())]
        return self._database.rows_in((int, bytes), query, ids) + unwritten

    def catch_up(self) -> None:
        if self._index:
            self._index.catch_up()

    def roll_back(self) -> None:
        self._index, self._cache, self._cache_bytes = None, {}, 0
        self.cached.clear()
        self.sums.roll_back()

    def _open(self, summary: RowSummary, packed: bytes, sealed: bytes) -> bool:
        """Puts a row into the cache, unless it is damaged."""
        encoded = entries.unseal(packed + summary.function.encode(), sealed)
        body = _decode(encoded) if encoded and len(summary.job) == 16 else None
        if body is None or (imports := self._imports.load(body.shared.imports)) is None:
            return False
        rows = dict(zip(_split(packed), body.rows, strict=True))
        memory_bytes = len(sealed) + _CHUNK_MEMORY_BYTES + _ROW_MEMORY_BYTES * len(rows)
        chunk = StoredChunk(summary, body, body.shared.footprint(imports), rows, memory_bytes)
        self._cache[summary.id] = chunk
        self._cache_bytes += memory_bytes
        self.cached[summary.function].update(dict.fromkeys(rows, (chunk,)))
        return True

    def _uncache(self, chunk_id: int) -> None:
        if chunk := self._cache.pop(chunk_id, None):
            self._cache_bytes -= chunk.memory_bytes
            by_key = self.cached[chunk.summary.function]
            for key in chunk.rows:
                by_key.pop(key, None)


_decode = msgspec.msgpack.Decoder(Body).decode
