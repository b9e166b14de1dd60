"""Finds the chunks that may hold a key, without a database row for each key.

Keys are random, so an ordinary index would rewrite a page for each result. This is a buffer tree
(Arge, 1995) on the keys' bits. An entry is 8 bytes, half from the key and half the chunk's id, and
it moves down through three levels, always with dozens of others that share the write:

    memory, in 1,024 lists  ->  1,024 buffer pages  ->  32,768 leaf pages, 32 under each buffer

Only the chunks need be durable. Entries that were still in memory are made again from the chunks
after `indexed_chunk`, of which there are never many. An entry may be stale, repeated or damaged,
since the chunk itself says whether it has the key.

Most lookups miss. To tell that without reading pages, each leaf has a filter in memory: a string
with a letter for each key that is in the leaf or on its way there. A letter is 16 bits of the key,
and Python looks for one with `memchr`. Ten million keys take 20 MB that way.

    a key:     bytes 4 and 5 pick the buffer, byte 0 its leaf, and bytes 2 and 3 are the letter
    an entry:  bytes 0 to 3 of the key, and the low 32 bits of the chunk's id
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from dots_commander.database.connection import Database

_BUFFERS, _FANOUT = 1024, 32
_LEAVES = _BUFFERS * _FANOUT  # Leaves are the first pages, and the buffers follow.
PAGES = _LEAVES + _BUFFERS
_LOW = 2**32 - 1
_FILTERED_KEYS = 24_000_000
_BUFFER_ENTRIES = 512  # A buffer spills at one to three times this, so that not all do at once.
_LAG = 65_536  # With so many keys in memory, a round of writing them to the buffers begins.
_CHUNK_WEIGHT = 4  # Reading a chunk's row again costs as much as so many keys.
_KEYS_PER_BUFFER = 32  # A round writes one buffer for so many new keys.
_NO_SURROGATES = bytes(byte ^ 0x80 if 0xD8 <= byte <= 0xDF else byte for byte in range(256))
_LEAF_OF_BYTE = bytes(range(_FANOUT)) * (256 // _FANOUT)
_WRITE = (
    "INSERT INTO key_pages VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET entries = excluded.entries"
)


class _Unread:
    """The filter of a leaf that has not been read. It may have any letter."""

    def __contains__(self, _letter: str) -> bool:
        return True

    def __add__(self, _letter: str) -> "_Unread":
        return self


_UNREAD = _Unread()


def _letters(packed: bytes, item_bytes: int) -> str:
    """Returns the letter of each key or entry."""
    return packed.translate(_NO_SURROGATES).decode("utf-16-le")[1 :: item_bytes // 2]


def _places(data: bytes, wanted: bytes | int) -> list[int]:
    found, at = [], -1
    while (at := data.find(wanted, at + 1)) >= 0:
        found.append(at)
    return found


class KeyIndex:
    """It holds uncommitted state, so make a new one after a rollback."""

    def __init__(self, database: Database, last_id: int) -> None:
        self._database = database
        indexed = min(max(database.facts().get("indexed_chunk", 0), 0), 2**62)
        newest = database.column(int, "SELECT max(id) FROM chunks")[0]
        self.last_id = max(last_id, indexed, min(newest, 2**62))
        self._has_pages = bool(database.column(int, "SELECT id FROM key_pages LIMIT 1"))
        self._filters: list[Any] = [_UNREAD if self._has_pages else ""] * _LEAVES
        self._filtered_keys = 0
        self._new: defaultdict[int, array[int]] = defaultdict(lambda: array("Q"))  # By buffer.
        # The round in progress: the chunk that it will reach, its next buffer, and its credit.
        self._round_to = self._next_buffer = self._credit = 0
        rows = database.rows((int, bytes), "SELECT id, keys FROM chunks WHERE id > ?", indexed)
        rows = [(chunk, keys) for chunk, keys in rows if len(keys) % 16 == 0]
        ids = [x for chunk, keys in rows for x in repeat((chunk & _LOW) << 32, len(keys) // 16)]
        self._remember(b"".join([keys for _, keys in rows]), ids)
        self._lag = len(ids) + _CHUNK_WEIGHT * len(rows)

    def add(self, packed_keys: bytes) -> int:
        """Returns the id for a new chunk with these keys. It does its share of the writing."""
        weight = len(packed_keys) // 16 + _CHUNK_WEIGHT
        if self._round_to or self._lag >= _LAG:
            self._credit += weight
            if self._credit >= 4 * _KEYS_PER_BUFFER:
                count, self._credit = divmod(self._credit, _KEYS_PER_BUFFER)
                self._write_buffers(count)
        self.last_id += 1
        self._lag += weight
        self._remember(packed_keys, repeat((self.last_id & _LOW) << 32, len(packed_keys) // 16))
        return self.last_id

    def catch_up(self) -> None:
        """Writes out a long lag, so that the next start need not read those chunks."""
        while self._round_to or self._lag > _LAG // 4:
            self._write_buffers(64)

    def chunks_of(self, keys: Sequence[bytes]) -> set[int]:
        """Returns the ids of all chunks that have any of these keys, and perhaps of others."""
        packed, filters = b"".join(keys), self._filters
        halves = array("I", packed)
        marks = zip(halves[::4], halves[1::4], _letters(packed, 16), strict=True)
        suspects = [
            (leaf, low.to_bytes(4, "little"))
            for low, high, letter in marks
            if letter in filters[leaf := high % _BUFFERS * _FANOUT + low % _FANOUT]
        ]
        if not suspects:
            return set()
        pages = self._read({x for leaf, _ in suspects for x in (leaf, _LEAVES + leaf // _FANOUT)})
        found = set()
        for leaf, half in suspects:
            on_the_way = pages[_LEAVES + leaf // _FANOUT] + self._new[leaf // _FANOUT].tobytes()
            entries = pages[leaf]
            if filters[leaf] is _UNREAD and self._filtered_keys < _FILTERED_KEYS:
                places = _places(on_the_way[::8].translate(_LEAF_OF_BYTE), leaf % _FANOUT)
                entries += b"".join([on_the_way[8 * at : 8 * at + 8] for at in places])
                filters[leaf] = _letters(entries, 8)
                self._filtered_keys += len(filters[leaf])
            else:
                entries += on_the_way
            for at in _places(entries, half):
                if at % 8 == 0:
                    found.add(self._whole_id(int.from_bytes(entries[at + 4 : at + 8], "little")))
        return found

    def drop_stale_entries(self, some: range) -> None:
        """Drops the entries of deleted chunks from these pages."""
        pages = {page: array("Q", x) for page, x in self._read(some).items() if x}
        ids = {self._whole_id(x >> 32) for entries in pages.values() for x in entries}
        rows = self._database.rows_in((int,), "SELECT id FROM chunks WHERE id IN ({})", ids)
        kept = {chunk & _LOW for (chunk,) in rows}
        for page, entries in pages.items():
            live = array("Q", {x for x in entries if x >> 32 in kept})
            self._database.queue(_WRITE, page, live.tobytes())
            if page < _LEAVES:
                self._drop_filter(page)

    def _whole_id(self, low: int) -> int:
        return self.last_id - ((self.last_id - low) & _LOW)

    def _remember(self, packed: bytes, high_halves: Iterable[int]) -> None:
        new, filters, halves = self._new, self._filters, array("I", packed)
        marks = zip(halves[::4], halves[1::4], _letters(packed, 16), high_halves, strict=True)
        for low, high, letter, chunk in marks:
            new[buffer := high % _BUFFERS].append(low | chunk)
            filters[buffer * _FANOUT + low % _FANOUT] += letter

    def _write_buffers(self, count: int) -> None:
        if not self._round_to:
            self._round_to, self._lag, self._has_pages = self.last_id, 0, True
        first, self._next_buffer = self._next_buffer, min(self._next_buffer + count, _BUFFERS)
        some = [_LEAVES + each for each in range(first, self._next_buffer) if self._new.get(each)]
        for page, entries in self._read(some).items():
            entries += self._new.pop(page - _LEAVES).tobytes()
            if len(entries) > 8 * (_BUFFER_ENTRIES + page * 397 % (2 * _BUFFER_ENTRIES)):
                self._spill(page - _LEAVES, entries)
                entries = b""
            self._database.queue(_WRITE, page, entries)
        if self._next_buffer == _BUFFERS:
            self._database.set_fact("indexed_chunk", self._round_to)
            self._round_to = self._next_buffer = 0

    def _spill(self, buffer: int, entries: bytes) -> None:
        """Moves a buffer's entries to its leaves."""
        by_leaf = [array("Q") for _ in range(_FANOUT)]
        for entry, first_byte in zip(array("Q", entries), entries[::8], strict=True):
            by_leaf[first_byte % _FANOUT].append(entry)
        for leaf, old in self._read(range(buffer * _FANOUT, (buffer + 1) * _FANOUT)).items():
            self._database.queue(_WRITE, leaf, old + by_leaf[leaf % _FANOUT].tobytes())
            if self._filters[leaf] is not _UNREAD:
                self._filtered_keys += len(by_leaf[leaf % _FANOUT])
                # All leaves are equally likely to be needed, so any may make way.
                if self._filtered_keys > _FILTERED_KEYS:
                    self._drop_filter(leaf)

    def _drop_filter(self, leaf: int) -> None:
        if self._filters[leaf] is not _UNREAD:
            self._filtered_keys -= len(self._filters[leaf])
            self._filters[leaf] = _UNREAD

    def _read(self, pages: Iterable[int]) -> dict[int, bytes]:
        found = dict.fromkeys(pages, b"")
        query = "SELECT id, entries FROM key_pages WHERE id IN ({})"
        rows = self._database.rows_in((int, bytes), query, found if self._has_pages else ())
        return found | {page: its for page, its in rows if page in found and len(its) % 8 == 0}
