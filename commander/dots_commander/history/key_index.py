"""Finds the chunks that may hold a key, without a database row for each key.

Keys are random, so an ordinary index would rewrite a page for each result. This is a buffer tree
(Arge, 1995) on the keys' bits. An entry is 8 bytes, half from the key and half the chunk's id, and
it moves down through three levels, always with a dozen others that share the write:

    memory, in 4,096 lists  ->  4,096 buffer pages  ->  65,536 leaf pages, 16 under each buffer

Only the chunks need be durable. Entries that were still in memory are made again from the chunks
after `indexed_chunk`, of which there are never many. An entry may be stale, repeated or damaged,
since the chunk itself says whether it has the key.

Most lookups miss. To tell that without reading pages, the cache keeps 16 bits of each entry as one
character of a string, which Python searches with `memchr`. Ten million keys take 20 MB that way.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

from dots_commander.database.connection import Database

_BUFFERS, _LEAVES = 4096, 16  # Page b is a buffer, and its leaves begin at `_BUFFERS + 16 * b`.
PAGES = _BUFFERS * (1 + _LEAVES)
_LOW = 2**32 - 1
_CACHED_KEYS = 16_000_000
_LAG = 65_536  # With so many keys in memory, a round of writing them to the buffers begins.
_CHUNK_WEIGHT = 4  # Reading a chunk's row again costs as much as so many keys.
_KEYS_PER_BUFFER = 8  # A round writes one buffer for so many new keys.
_NO_SURROGATES = bytes(byte ^ 0x80 if 0xD8 <= byte <= 0xDF else byte for byte in range(256))
_WRITE = (
    "INSERT INTO key_pages VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET entries = excluded.entries"
)


def _letters(packed: bytes, item_bytes: int) -> str:
    """Returns a character for each key or entry, made of its third and fourth bytes."""
    return packed.translate(_NO_SURROGATES).decode("utf-16-le")[1 :: item_bytes // 2]


class KeyIndex:
    """It holds uncommitted state, so make a new one after a rollback."""

    def __init__(self, database: Database, last_id: int) -> None:
        self._database = database
        indexed = min(max(database.facts().get("indexed_chunk", 0), 0), 2**62)
        newest = database.column(int, "SELECT max(id) FROM chunks")[0]
        self.last_id = max(last_id, indexed, min(newest, 2**62))
        self._has_pages = bool(database.column(int, "SELECT id FROM key_pages LIMIT 1"))
        self._new: defaultdict[int, array[int]] = defaultdict(lambda: array("Q"))  # By buffer.
        self._new_letters = [""] * _BUFFERS
        self._letters: dict[int, str] = {}  # By page.
        self._cached_keys = self._lag = 0
        # The round in progress: the chunk that it will reach, its next buffer, and its credit.
        self._round_to = self._next_buffer = self._credit = 0
        rows = database.rows((int, bytes), "SELECT id, keys FROM chunks WHERE id > ?", indexed)
        rows = [(chunk, keys) for chunk, keys in rows if len(keys) % 16 == 0]
        ids = [each for chunk, keys in rows for each in repeat(chunk, len(keys) // 16)]
        self._remember(b"".join([keys for _, keys in rows]), ids)
        self._lag = len(ids) + _CHUNK_WEIGHT * len(rows)

    def add(self, packed_keys: bytes) -> int:
        """Returns the id for a new chunk with these keys. It does its share of the writing."""
        weight = len(packed_keys) // 16 + _CHUNK_WEIGHT
        if self._round_to or self._lag >= _LAG:
            self._credit += weight
            if self._credit >= 16 * _KEYS_PER_BUFFER:
                count, self._credit = divmod(self._credit, _KEYS_PER_BUFFER)
                self._write_buffers(count)
        self.last_id += 1
        self._lag += weight
        self._remember(packed_keys, repeat(self.last_id))
        return self.last_id

    def catch_up(self) -> None:
        """Writes out a long lag, so that the next start need not read those chunks."""
        while self._round_to or self._lag > _LAG // 4:
            self._write_buffers(256)

    def suspects(self, keys: Sequence[bytes]) -> list[bytes]:
        """Returns those that may have an entry. It reads nothing from the database."""
        packed, new, cached = b"".join(keys), self._new_letters, self._letters.get
        marks = zip(keys, _letters(packed, 16), array("H", packed)[2::8], strict=True)
        if not self._has_pages:
            return [key for key, letter, bits in marks if letter in new[bits >> 4]]
        return [
            key
            for key, letter, bits in marks
            if letter in new[buffer := bits >> 4]
            or letter in cached(buffer, letter)
            or letter in cached(_BUFFERS + buffer * _LEAVES + key[0] % _LEAVES, letter)
        ]

    def chunks_of(self, keys: Sequence[bytes]) -> set[int]:
        """Returns the ids of all chunks that have any of these keys, and perhaps of others."""
        wanted: defaultdict[int, list[bytes]] = defaultdict(list)  # The keys' halves, by page.
        found: list[int] = []
        for key, letter in zip(keys, _letters(b"".join(keys), 16), strict=True):
            buffer = key[4] >> 4 | key[5] << 4
            if letter in self._new_letters[buffer]:
                found += _matches(self._new[buffer].tobytes(), key[:4])
            for page in (buffer, _BUFFERS + buffer * _LEAVES + key[0] % _LEAVES):
                if self._has_pages and letter in self._letters.get(page, letter):
                    wanted[page].append(key[:4])
        for page, entries in self._read(wanted).items():
            if page not in self._letters:
                self._cache(page, entries)
            for half in wanted[page]:
                found += _matches(entries, half)
        return set(map(self._whole_id, found))

    def drop_stale_entries(self, some: range) -> None:
        """Drops the entries of deleted chunks from these pages."""
        pages = {page: array("Q", x) for page, x in self._read(some).items() if x}
        ids = {self._whole_id(x >> 32) for entries in pages.values() for x in entries}
        rows = self._database.rows_in((int,), "SELECT id FROM chunks WHERE id IN ({})", ids)
        kept = {chunk & _LOW for (chunk,) in rows}
        for page, entries in pages.items():
            self._write(page, array("Q", {x for x in entries if x >> 32 in kept}).tobytes())

    def _whole_id(self, low: int) -> int:
        return self.last_id - ((self.last_id - low) & _LOW)

    def _remember(self, packed: bytes, ids: Iterable[int]) -> None:
        new, letters = self._new, self._new_letters
        halves, places = array("I", packed)[::4], array("H", packed)[2::8]
        for half, bits, letter, chunk in zip(halves, places, _letters(packed, 16), ids):  # noqa: B905
            new[buffer := bits >> 4].append(half | (chunk & _LOW) << 32)
            letters[buffer] += letter

    def _write_buffers(self, count: int) -> None:
        if not self._round_to:
            self._round_to, self._lag, self._has_pages = self.last_id, 0, True
        first, self._next_buffer = self._next_buffer, min(self._next_buffer + count, _BUFFERS)
        spilled: defaultdict[int, array[int]] = defaultdict(lambda: array("Q"))  # By leaf.
        some = [each for each in range(first, self._next_buffer) if each in self._new]
        for buffer, entries in self._read(some).items():
            entries += self._new.pop(buffer).tobytes()
            self._new_letters[buffer] = ""
            if len(entries) > 8 * (128 + buffer * 97 % 256):  # Or all would fill at once.
                first_leaf = _BUFFERS + buffer * _LEAVES
                for entry in array("Q", entries):
                    spilled[first_leaf + entry % _LEAVES].append(entry)
                entries = b""
            self._write(buffer, entries)
        for leaf, entries in self._read(spilled).items():
            self._write(leaf, entries + spilled[leaf].tobytes())
        if self._next_buffer == _BUFFERS:
            self._database.set_fact("indexed_chunk", self._round_to)
            self._round_to = self._next_buffer = 0

    def _read(self, pages: Iterable[int]) -> dict[int, bytes]:
        found = dict.fromkeys(pages, b"")
        query = "SELECT id, entries FROM key_pages WHERE id IN ({})"
        for page, entries in self._database.rows_in((int, bytes), query, found):
            if page in found and len(entries) % 8 == 0:
                found[page] = entries
        return found

    def _write(self, page: int, entries: bytes) -> None:
        self._database.queue(_WRITE, page, entries)
        self._cached_keys -= len(self._letters.pop(page, ""))
        self._cache(page, entries)

    def _cache(self, page: int, entries: bytes) -> None:
        """All pages are equally likely to be needed, so a full cache just takes no more."""
        if self._cached_keys < _CACHED_KEYS:
            self._letters[page] = _letters(entries, 8)
            self._cached_keys += len(entries) // 8


def _matches(entries: bytes, half: bytes) -> list[int]:
    found, at = [], -1
    while (at := entries.find(half, at + 1)) >= 0:
        if at % 8 == 0:
            found.append(int.from_bytes(entries[at + 4 : at + 8], "little"))
    return found
