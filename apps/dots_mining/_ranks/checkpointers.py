"""The ways to checkpoint a local tree.

A checkpoint is what one block added to the tree, which is a small tree itself. Checkpoints are only
ever added, so none destroys another, and together they are about the size of the tree.
"""

import pickle
import struct
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import xxhash

from dots_mining._ranks.counting import Rows
from dots_mining._ranks.team import COUNTER_BYTES, Bytes, Gone, Shelf, Team, Window

_CHECKSUM = _SIZE = struct.Struct("<Q")


class Record(NamedTuple):
    """A block's tree, or its unprocessed transactions as the ranks of their frequent items."""

    block: int
    content: Bytes | Rows


class Kept(NamedTuple):
    """Says that a record exists. Where, is for the checkpointer that lists it."""

    block: int
    is_tree: bool
    offset: int = 0
    size_bytes: int = 0


class Ring(NamedTuple):
    team: Team
    owners: dict[int, list[int]]

    def neighbour(self, step: int) -> int:
        ranks = list(self.owners)
        return ranks[(ranks.index(self.team.rank) + step) % len(ranks)]


Ranked = Callable[[int], Rows]  # Gives an own, unprocessed block.


class Checkpointer:
    """Keeps nothing, so all that is lost is read again."""

    place = ""

    def earlier(self) -> Iterable[Record]:
        """This rank's trees from a run that was killed."""
        return ()

    def save(self, record: Record) -> None:
        """Call for each own block, in order."""

    def finish(self) -> None:
        """All ranks call this after their last block."""

    def holdings(self, lost: Iterable[int]) -> list[Kept]:
        """What this rank can recover of those ranks' work."""
        return []

    def offer(self, rank: int, kept: Kept) -> None:
        """The holder calls this for each record that another rank is to `fetch`."""

    def fetch(self, holder: int, kept: Kept) -> Record | None:
        """None if the holder is lost."""
        raise NotImplementedError

    def release(self) -> None:
        """The global tree is built, so this rank's memory is not needed."""

    def discard(self, ranks: Iterable[int]) -> None:
        """The result is complete."""


class DiskCheckpointer(Checkpointer):
    place = "stable storage"

    def __init__(self, ring: Ring, shelf: Shelf, run: str) -> None:
        self._ring, self._shelf, self._run = ring, shelf, run
        self._loaded: dict[int, Record] = {}

    def earlier(self) -> Iterable[Record]:
        return self._load(self._ring.team.rank)

    def save(self, record: Record) -> None:
        assert isinstance(record.content, np.ndarray)
        data = record.content.data
        self._shelf.save(self._name(record.block), _checksum(data) + data)

    def holdings(self, lost: Iterable[int]) -> list[Kept]:
        self._loaded = {record.block: record for rank in lost for record in self._load(rank)}
        return [Kept(block, is_tree=True) for block in self._loaded]

    def fetch(self, holder: int, kept: Kept) -> Record | None:
        return self._loaded.pop(kept.block)

    def discard(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            for block in self._ring.owners.get(rank, ()):
                self._shelf.delete(self._name(block))

    def _name(self, block: int) -> str:
        return f"{self._run}-{block}"

    def _load(self, rank: int) -> Iterable[Record]:
        for block in self._ring.owners.get(rank, ()):
            if (data := _unseal(self._shelf.load(self._name(block)) or b"")) is None:
                return
            yield Record(block, np.frombuffer(data, np.uint8))


class HandshakeCheckpointer(Checkpointer):
    """The ranks go in step. Each asks its neighbour for room, and waits for it, before it sends."""

    place = "a neighbour's memory"

    def __init__(self, ring: Ring, ranked: Ranked) -> None:
        self._team, self._ranked = ring.team, ranked
        self._next, self._previous = ring.neighbour(1), ring.neighbour(-1)
        self._blocks = ring.owners[ring.team.rank]
        self._steps, self._step = max(map(len, ring.owners.values())), 0
        self._held: dict[int, Record] = {}

    def save(self, record: Record) -> None:
        records = [record]
        if self._step == len(self._blocks) // 2:
            records += [Record(b, self._ranked(b)) for b in self._blocks[self._step + 1 :]]
        self._pass(records)

    def finish(self) -> None:
        while self._step < self._steps:
            self._pass([])

    def holdings(self, lost: Iterable[int]) -> list[Kept]:
        records = self._held.values() if self._previous in lost else ()
        return [Kept(each.block, not isinstance(each.content, Rows)) for each in records]

    def offer(self, rank: int, kept: Kept) -> None:
        self._team.send(rank, self._held[kept.block])

    def fetch(self, holder: int, kept: Kept) -> Record | None:
        return self._held[kept.block] if holder == self._team.rank else self._team.receive(holder)

    def release(self) -> None:
        self._held.clear()

    def _pass(self, records: list[Record]) -> None:
        team = self._team
        self._step += 1
        team.send(self._next, "room?")
        if asked := team.receive(self._previous):
            team.send(self._previous, "ready")
        if team.receive(self._next):
            team.send(self._next, records)
        if asked:
            self._held |= {each.block: each for each in team.receive(self._previous) or ()}


class OneSidedCheckpointer(Checkpointer):
    """Puts records where the neighbour's processed transactions were, while the tree is built.

    A window is a counter of the free bytes that follow it, and then the rank's blocks in order.
    Records follow each other, as a size, a checksum and a pickle, so a torn one ends the list.
    """

    place = "a neighbour's memory"

    def __init__(self, ring: Ring, window: Window, rows: dict[int, Rows], ranked: Ranked) -> None:
        self._team, self._window, self._ranked = ring.team, window, ranked
        self._next, self._previous = ring.neighbour(1), ring.neighbour(-1)
        self._unprocessed = {b: sum(each.nbytes for each in rows[b]) for b in sorted(rows)}
        self._waiting: deque[Bytes] = deque()
        self._opened: dict[int, Record] = {}  # The neighbour's, by offset, once it is lost.
        self._used_bytes = 0
        self._transactions_saved = self._neighbour_lost = False
        self._putter = ThreadPoolExecutor(1)
        self._putting: Future[None] | None = None

    @staticmethod
    def open_window(team: Team, rows: dict[int, Rows]) -> Window | None:
        blocks = sorted(rows)
        pieces = [np.zeros(1, np.int64), *(array for block in blocks for array in rows.pop(block))]
        window = team.window(pieces)
        rows.update(zip(blocks, map(Rows, pieces[1::2], pieces[2::2]), strict=True))
        return window

    def save(self, record: Record) -> None:
        if self._putting:
            self._putting.result()
        self._putting = self._putter.submit(self._save, record)

    def finish(self) -> None:
        if self._putting:
            self._putting.result()
        self._putter.shutdown()
        self._team.exchange(None)  # Now the neighbour's space is all free.
        self._put_what_fits()
        self._waiting.clear()

    def holdings(self, lost: Iterable[int]) -> list[Kept]:
        if self._previous not in lost:
            return []
        window, me, offset, found = self._window, self._team.rank, COUNTER_BYTES, {}
        end = COUNTER_BYTES + window.add(me, 0, 0)
        while (start := offset + _SIZE.size) <= end:
            size_bytes = _SIZE.unpack(window.get(me, offset, _SIZE.size).data)[0]
            if not 0 < size_bytes <= end - start:
                break
            if (record := _open(window.get(me, start, size_bytes))) is None:
                break
            is_tree = not isinstance(record.content, Rows)
            found[record.block] = Kept(record.block, is_tree, start, size_bytes)
            self._opened[start] = record
            offset = start + size_bytes
        return list(found.values())

    def fetch(self, holder: int, kept: Kept) -> Record | None:
        if holder == self._team.rank and kept.offset in self._opened:
            return self._opened.pop(kept.offset)
        try:
            return _open(self._window.get(holder, kept.offset, kept.size_bytes))
        except Gone:
            return None

    def release(self) -> None:
        self._opened.clear()
        self._window.close()

    def _save(self, record: Record) -> None:
        # Only this thread frees blocks, so those that it reads later are still whole.
        self._window.add(self._team.rank, 0, self._unprocessed.pop(record.block))
        if self._neighbour_lost:
            return
        self._waiting.append(_framed(record))
        spare_bytes = self._put_what_fits()
        if not self._transactions_saved and spare_bytes > 1.1 * sum(self._unprocessed.values()):
            self._transactions_saved = True
            for block in self._unprocessed:
                self._waiting.append(_framed(Record(block, self._ranked(block))))
                self._put_what_fits()

    def _put_what_fits(self) -> int:
        """Returns the room that is left, if all did."""
        try:
            free_bytes = self._window.add(self._next, 0, 0)
            while self._waiting and self._used_bytes + len(self._waiting[0]) <= free_bytes:
                self._window.put(self._next, COUNTER_BYTES + self._used_bytes, self._waiting[0])
                self._used_bytes += len(self._waiting.popleft())
        except Gone:
            self._neighbour_lost = True
            self._waiting.clear()
            return 0
        return 0 if self._waiting else free_bytes - self._used_bytes


def _framed(record: Record) -> Bytes:
    data = pickle.dumps(record, 5)
    size = _SIZE.pack(_CHECKSUM.size + len(data))
    return np.frombuffer(b"".join([size, _checksum(data), data]), np.uint8)


def _open(sealed: Bytes) -> Record | None:
    data = _unseal(sealed.data)
    return None if data is None else pickle.loads(data)


def _checksum(data: bytes | memoryview) -> bytes:
    return _CHECKSUM.pack(xxhash.xxh3_64_intdigest(data))


def _unseal(sealed: bytes | memoryview) -> memoryview | None:
    data = memoryview(sealed)[_CHECKSUM.size :]
    return data if sealed[: _CHECKSUM.size] == _checksum(data) else None
