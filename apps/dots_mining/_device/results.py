"""Gathers a part's tallies and nodes, in the form that kernels/walk.hpp gives them."""

from collections import Counter, defaultdict

import numpy as np

from dots_mining import _kernels
from dots_mining._device.device import Buffer, Device
from dots_mining._device.levels import CHUNK
from dots_mining._ragged import Words
from dots_mining._task import Task

_TABLE_BINS = 2**13  # Over all the stripes of one depth.


class Results:
    def __init__(self, device: Device, task: Task, longest: int, *, with_root: bool) -> None:
        self._device, self._all = device, task.target == "all"
        self._bins = longest + task.universal + 1
        self._stripes = max(1, _TABLE_BINS // self._bins) if device.is_card else 2
        self._tables: dict[int, Buffer] = {}
        self._records: defaultdict[int, list[Words]] = defaultdict(list)
        self.words = 0

        size, items = task.universal, len(task.supports)
        shown = with_root and size >= task.min_size and (self._all or size <= task.max_size)
        support = task.transactions if shown and not (task.target == "maximal" and items) else 0
        self._root = size, support
        self.add_records(0, np.array([0, 0, support, size, *range(items, items + size)], np.uint32))

    def add(self, depth: int, verdicts: Buffer, count: int) -> None:
        if depth not in self._tables:
            self._tables[depth] = self._device.zeros(16 * self._bins * self._stripes)
        given = verdicts, count, self._bins, self._stripes, self._tables[depth]
        self._device.launch("tally", -(-count // CHUNK), *given)

    def add_records(self, depth: int, records: Words) -> None:
        self._records[depth].append(records)
        self.words += len(records)

    def tallies(self) -> list[tuple[int, int, int, int]]:
        size, support = self._root
        found = [(0, size, 1, support)] if support else []
        for depth, table in self._tables.items():
            stripes = self._device.read(table, np.dtype("<u8"), 2 * self._bins * self._stripes)
            totals = stripes.reshape(self._stripes, self._bins, 2).sum(0)
            for size in totals[:, 0].nonzero()[0].tolist():
                found.append((depth, size, int(totals[size, 0]), int(totals[size, 1])))
        groups: Counter[tuple[int, int]] = Counter()
        supports: Counter[tuple[int, int]] = Counter()
        for depth, size, count, support in found:
            shape = (depth, size - depth) if self._all else (size, 0)
            groups[shape] += count
            supports[shape] += support
        return [(*shape, groups[shape], supports[shape]) for shape in sorted(groups)]

    def nodes(self) -> Words:
        depths = range(len(self._records))
        return _kernels.depth_first([np.concatenate(self._records[each]) for each in depths])
