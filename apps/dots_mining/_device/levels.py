"""Levels of the search and batches of them, in device memory. See kernels/device/levels.cl."""

from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from dots_mining._device.device import Buffer, Device
from dots_mining._query import Target

_FIELDS = "item support first size open inherited parent source start room length"
ENTRY = np.dtype([(name, np.uint32) for name in _FIELDS.split()])
SUM = np.dtype([("count", np.uint32), ("extra", np.uint32), ("room", np.uint64)])
WORD = np.dtype(np.uint32)
VERDICT_BYTES, COUNT_BYTES = 12, 8
TARGETS = get_args(Target)
CHUNK, _LINE = 32, 8  # As in kernels/device/sums.cl.
_LONG_SCAN = 2**18  # Beyond this, reading well matters more than launching little.


class Fit(NamedTuple):
    """The end of a range, and its sums."""

    end: int
    children: int
    extra: int
    room: int


@dataclass(slots=True)
class Level:
    depth: int  # The fixed items in its itemsets.
    entries: Buffer
    spans: Buffer
    lists: tuple[Buffer, ...]
    size_bytes: int
    cursor: int  # The next entry to extend.
    limit: int
    most_pairs: int  # For its next batch.
    base: int = 0  # Numbers its first entry, among all of this depth.
    replaying: bool = False  # Its next batch begins on the way to the part's start.


@dataclass(slots=True)
class Batch:
    level: Level
    begin: int
    end: int
    pairs: int
    paths: int
    owners: Buffer
    counts: Buffer

    @property
    def arguments(self) -> tuple[object, ...]:
        """For the macro BATCH."""
        return self.level.entries, self.level.spans, self.begin, self.end


class Children(NamedTuple):
    """A batch's next level, whose lists are still to be made."""

    entries: Buffer
    size: int
    room: int
    numbers: Buffer
    needs: Buffer


def sums(device: Device, size: int) -> Buffer:
    return device.empty((size + 1) * SUM.itemsize)


def scan(device: Device, values: Buffer, size: int) -> None:
    chunk = _LINE if size > _LONG_SCAN else CHUNK
    chunks, bases = size // chunk + 1, values
    if chunks > 1:
        bases = sums(device, chunks)
        device.launch("sum_chunks", chunks, values, size, chunk, bases)
        scan(device, bases, chunks)
    device.launch("scan_chunks", chunks, values, size, chunk, bases)


def fit(
    device: Device, values: Buffer, begin: int, limit: int, costs: tuple[int, int, int], most: int
) -> Fit:
    """`costs` are for each element, and for each unit of its `count` and of its `room`."""
    answer = sums(device, 1)
    device.launch("fit", 1, values, begin, limit, *costs, np.uint64(most), answer)
    end, totals = device.read(answer, SUM, 2).tolist()
    return Fit(end[0], *totals)
