"""Walks the search on a device: level by level while memory lasts, and depth first beyond that.

A level's entries are in depth-first order. A batch of them makes the next level, which is finished
before the next batch begins. Only then are the batch's own results counted. So at any time,
all that comes before the deepest level's cursor is done, and a part can stop there.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import dots
from dots_mining._device.algorithms import ALGORITHMS, Algorithm
from dots_mining._device.device import Buffer, Device
from dots_mining._device.levels import (
    COUNT_BYTES,
    ENTRY,
    SUM,
    TARGETS,
    VERDICT_BYTES,
    WORD,
    Batch,
    Children,
    Level,
    fit,
    scan,
    sums,
)
from dots_mining._device.results import Results
from dots_mining._ragged import Words
from dots_mining._task import Task

# A part runs for this many batches for each depth, since stopping wastes up to one at each.
PAYBACK = 10
_CARD_PAIRS, _LISTING_PAIRS, _PROCESSOR_PAIRS = 2**26, 2**20, 2**16  # In a batch.
_LISTING_WORDS = 2**23  # A part stops when it has listed this much.
_PAIR_BYTES = 80  # While its batch is extended. An entry takes no more.
_CHILD_BYTES = ENTRY.itemsize + 2 * SUM.itemsize + VERDICT_BYTES
_NONE = 2**32 - 1

Outcome = tuple[list[tuple[int, int, int, int]], Words, list[tuple[int, int]]]


class DeviceMiner:
    def __init__(self, task: Task, device: Device, memory_bytes: int | None = None) -> None:
        """`memory_bytes` is for the levels below the first. The default is most of what is free."""
        self._task, self._device, self._memory_bytes = task, device, memory_bytes
        try:
            self._algorithm = ALGORITHMS[task.algorithm](device, task)
        except MemoryError:
            raise self._too_large("the frequent items' transactions") from None

    def mine(
        self, start: Sequence[int], floor: int, end: int, budget: int, listing: bool, /
    ) -> Outcome:
        """As `_kernels.Miner.mine`, but `budget` is real nanoseconds."""
        device, part = self._device, _Part(start, floor, end, budget, listing)
        usual_bytes = self._memory_bytes or device.free_bytes() * 3 // 4
        for memory_bytes in (usual_bytes, usual_bytes // 8, 0):  # Other programs may take some.
            results = Results(device, self._task, self._algorithm.rows.longest, with_root=not start)
            try:
                rest = _Walk(device, self._task, self._algorithm, part, results, memory_bytes).run()
                nodes = results.nodes() if listing else np.empty(0, np.uint32)
                return results.tallies(), nodes, rest
            except MemoryError:
                pass
            finally:
                device.release_unused()
        raise self._too_large("the lists on one branch of the search")

    def _too_large(self, what: str) -> dots.DotsError:
        return dots.DotsError(
            f"{what} do not fit in the memory of {self._device.name}; raise the threshold, try "
            "another --algorithm, or mine without --device"
        )


class _Part(NamedTuple):
    start: Sequence[int]
    floor: int
    end: int
    budget_ns: int
    listing: bool


class _Unreported(NamedTuple):
    """A batch whose children are not finished."""

    level: Level
    begin: int
    end: int
    verdicts: Buffer
    needs: Buffer
    records: Buffer | None


class _Walk:
    def __init__(
        self,
        device: Device,
        task: Task,
        algorithm: Algorithm,
        part: _Part,
        results: Results,
        memory_bytes: int,
    ) -> None:
        self._device, self._task, self._algorithm = device, task, algorithm
        self._part, self._results, self._memory_bytes = part, results, memory_bytes
        on_card = _LISTING_PAIRS if part.listing else _CARD_PAIRS
        self._most_pairs = on_card if device.is_card else _PROCESSOR_PAIRS
        self._target = TARGETS.index(task.target)
        self._levels: list[Level] = []
        self._unreported: list[_Unreported] = []  # One for each level but the last.
        self._numbered: Counter[int] = Counter()  # Entries, by depth.

    def run(self) -> list[tuple[int, int]]:
        """Returns where to go on, if it stopped early."""
        part, levels, algorithm = self._part, self._levels, self._algorithm
        deadline_ns = time.monotonic_ns() + part.budget_ns
        size = len(self._task.supports)
        self._push(algorithm.first_entries, size, algorithm.first_lists, 0, replaying=True)
        batches = deepest = 0
        while levels:
            level = levels[-1]
            if level.cursor >= level.limit:
                levels.pop()
                if levels:
                    self._report(self._unreported.pop())
                continue
            late = batches >= PAYBACK * deepest and time.monotonic_ns() > deadline_ns
            if batches > len(part.start) and (late or self._results.words > _LISTING_WORDS):
                entry = self._entry(level, level.cursor)
                if level.cursor - entry["first"] < entry["open"]:
                    return self._stop()
                level.cursor = entry["first"] + entry["size"]
                continue
            batches, deepest = batches + 1, max(deepest, level.depth)
            self._extend(level)
        return []

    def _push(
        self, entries: Buffer, size: int, lists: tuple[Buffer, ...], room: int, *, replaying: bool
    ) -> None:
        part, above = self._part, len(self._levels)
        spans = sums(self._device, size)
        deepest = above + 1 == self._task.max_size
        self._device.launch("measure", size, entries, self._target, deepest, spans)
        scan(self._device, spans, size)
        size_bytes = size * _CHILD_BYTES + room * self._algorithm.unit_bytes if above else 0
        level = Level(above + 1, entries, spans, lists, size_bytes, 0, size, self._most_pairs)
        if replaying and above < len(part.start):
            level.cursor, level.replaying = part.start[above], above + 1 < len(part.start)
        if above <= part.floor:
            level.limit = min(size, part.end if above == part.floor else level.cursor + 1)
        level.base = self._numbered[above] % 2**32
        self._numbered[above] += size
        self._levels.append(level)

    def _extend(self, level: Level) -> None:
        device, task = self._device, self._task
        free_bytes = max(0, self._memory_bytes - sum(each.size_bytes for each in self._levels))
        batch = self._count(level, min(level.most_pairs, free_bytes // 4 // _PAIR_BYTES))
        marks = sums(device, batch.pairs)
        counted = batch.owners, batch.counts
        device.launch("judge", batch.pairs, *batch.arguments, *counted, task.least, marks)
        scan(device, marks, batch.pairs)

        size = batch.end - batch.begin
        verdicts, needs = device.empty(size * VERDICT_BYTES), sums(device, size)
        last_lists = task.target == "all" and level.depth + 1 == task.max_size
        replaying, level.replaying = level.replaying, False
        query = self._target, task.min_size, task.max_size, last_lists
        given = *batch.arguments, marks, *query, batch.begin if replaying else _NONE
        device.launch("settle", size, *given, verdicts, needs)
        scan(device, needs, size)

        # An eighth leaves room for deeper levels, and a level's lists are indexed in 32 bits.
        most_bytes = min(free_bytes // 8, device.largest_bytes // 2, 2**33)
        taken = fit(
            device, needs, 0, size, (0, _CHILD_BYTES, self._algorithm.unit_bytes), most_bytes
        )
        if taken.room >= 2**31:
            raise MemoryError
        if taken.end < size:
            batch.end = batch.begin + taken.end
            span = fit(device, level.spans, batch.begin, batch.end, (0, 0, 0), 0)
            batch.pairs, batch.paths = span.room, span.extra
        level.most_pairs = min(self._most_pairs, 2 * (batch.pairs + taken.end) + 64)
        level.cursor = batch.end

        records = None
        if self._part.listing:
            records = device.empty(4 * taken.extra)
            bases = self._levels[-2].base if level.depth > 1 else 0, level.base
            given = *batch.arguments, marks, verdicts, needs, *bases
            device.launch("record", taken.end, *given, records)
        unreported = _Unreported(level, batch.begin, batch.end, verdicts, needs, records)
        if not taken.children:
            self._report(unreported)
            return
        self._unreported.append(unreported)
        entries, numbers = (
            device.empty(taken.children * ENTRY.itemsize),
            device.empty(4 * batch.pairs),
        )
        given = *batch.arguments, *counted, marks, verdicts, needs
        device.launch("place", batch.pairs, *given, entries, numbers)
        children = Children(entries, taken.children, taken.room, numbers, needs)
        lists = self._algorithm.project(batch, children)
        self._push(entries, taken.children, lists, taken.room, replaying=replaying)

    def _count(self, level: Level, most_pairs: int) -> Batch:
        device = self._device
        span = fit(device, level.spans, level.cursor, level.limit, (1, 0, 1), most_pairs)
        owners, counts = device.empty(4 * span.room), device.zeros(COUNT_BYTES * span.room)
        batch = Batch(level, level.cursor, span.end, span.room, span.extra, owners, counts)
        device.launch("find_owners", batch.pairs, *batch.arguments, owners)
        self._algorithm.count(batch)
        return batch

    def _report(self, batch: _Unreported) -> None:
        count, depth = batch.end - batch.begin, batch.level.depth
        self._results.add(depth, batch.verdicts, count)
        if batch.records is not None:
            words = int(self._device.read(batch.needs, SUM, 1, count)["extra"][0])
            self._results.add_records(depth, self._device.read(batch.records, WORD, words))

    def _stop(self) -> list[tuple[int, int]]:
        """Reports the cursor's ancestors and all before them, and gives the way to it."""
        rest, at = [], self._levels[-1].cursor
        for level in reversed(self._levels):
            if level is not self._levels[-1]:
                self._report(self._unreported.pop()._replace(end=at + 1))
            entry = self._entry(level, at)
            rest.append((at - entry["first"], min(entry["open"], level.limit - entry["first"])))
            at = entry["parent"]
        return rest[::-1]

    def _entry(self, level: Level, at: int) -> dict[str, Any]:
        entry = self._device.read(level.entries, ENTRY, 1, at)[0]
        return dict(zip(entry.dtype.names, entry.tolist(), strict=True))
