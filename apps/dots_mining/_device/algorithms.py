"""Each algorithm's lists on the device: how pairs are counted, and how children get theirs."""

import numpy as np

from dots_mining import _kernels
from dots_mining._baskets import Words
from dots_mining._device.device import Buffer, Device
from dots_mining._device.levels import ENTRY, TARGETS, Batch, Children
from dots_mining._task import Task

_CARD_WORK_ITEMS = 2**19  # Enough to fill one.
_MOST_LANES = 64


class Algorithm:
    """The first level is counted from paths, since most pairs of items never occur together."""

    unit_bytes: int  # For each unit of a list's room.

    def __init__(self, device: Device, task: Task) -> None:
        self._device, self._task = device, task
        starts, paths, items = self._first_paths()
        self.first_entries = self._entries(starts)
        self.first_lists = device.upload(paths), device.upload(items)

    def count(self, batch: Batch) -> None:
        lists = batch.level.lists
        self._device.launch("count_paths", batch.paths, *batch.arguments, *lists, batch.counts)

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        raise NotImplementedError

    def _first_paths(self) -> tuple[Words, Words, Words]:
        starts, paths = _kernels.row_lists(*self._task.rows, self._task.target != "all")
        return starts, paths, self._task.items

    def _entries(self, starts: Words) -> Buffer:
        task = self._task
        entries = np.zeros(len(task.supports), ENTRY)
        entries["item"], entries["support"] = np.arange(len(entries)), task.supports
        entries["size"] = entries["open"] = len(entries)
        entries["inherited"] = task.universal
        entries["start"], entries["length"] = starts[:-1], np.diff(starts)
        return self._device.upload(entries)

    def _lanes(self, work_items: int) -> int:
        wanted = _CARD_WORK_ITEMS if self._device.is_card else 64
        return max(1, min(_MOST_LANES, wanted // max(work_items, 1)))


class FpGrowth(Algorithm):
    unit_bytes = 28  # A node, an item, and what merging them takes later.

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        device = self._device
        given = *batch.arguments, *batch.level.lists, children.numbers
        merged = device.zeros(4 * batch.paths)
        device.launch("merge_paths", batch.paths, *given, device.zeros(8 * batch.paths), merged)
        lists = device.empty(12 * children.room), device.empty(4 * children.room)
        device.launch(
            "project_paths",
            batch.paths,
            *(*given, merged, children.needs, TARGETS.index(self._task.target)),
            *(device.zeros(4 * (batch.end - batch.begin)), children.entries, *lists),
        )
        return lists

    def _first_paths(self) -> tuple[Words, Words, Words]:
        """Closed itemsets also need what follows an item, which the tree does not keep."""
        if self._task.target != "all":
            return super()._first_paths()
        return _kernels.fp_array(*self._task.rows)


class Eclat(Algorithm):
    unit_bytes = 4

    def count(self, batch: Batch) -> None:
        level, launch = batch.level, self._device.launch
        if level.depth == 1:
            super().count(batch)
            launch("size_bitmaps", batch.pairs, level.entries, batch.owners, batch.counts)
        else:
            lanes = self._lanes(batch.pairs)
            given = *batch.arguments, batch.owners, lanes, *level.lists
            launch("count_bitmaps", batch.pairs * lanes, *given, batch.counts)

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        level, device = batch.level, self._device
        if level.depth == 1:
            bits = device.zeros(4 * children.room)
            given = *batch.arguments, *level.lists, self._before, children.numbers, children.needs
            device.launch("scatter_paths", batch.paths, *given, bits)
        else:
            bits, lanes = device.empty(4 * children.room), self._lanes(children.size)
            given = level.entries, children.entries, lanes, *level.lists
            device.launch("project_bitmaps", children.size * lanes, *given, bits)
        return (bits,)

    def _first_paths(self) -> tuple[Words, Words, Words]:
        starts, paths, items = super()._first_paths()
        counts = paths[2::3]
        # The sums may wrap round, as only their differences are used.
        self._before = self._device.upload(np.cumsum(counts, dtype=np.uint32) - counts)
        return starts, paths, items


class PrePost(Algorithm):
    unit_bytes = 12

    def __init__(self, device: Device, task: Task) -> None:
        super().__init__(device, task)
        starts, codes = _kernels.n_lists(*task.rows)
        self._first_n_lists = self._entries(starts), device.upload(codes)

    def count(self, batch: Batch) -> None:
        if batch.level.depth == 1:
            super().count(batch)
        else:
            lanes = self._lanes(batch.pairs)
            given = *batch.arguments, batch.owners, lanes, *batch.level.lists
            self._device.launch("count_n_lists", batch.pairs * lanes, *given, batch.counts)

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        level, codes = batch.level, self._device.empty(12 * children.room)
        given = self._first_n_lists if level.depth == 1 else (level.entries, *level.lists)
        self._device.launch("project_n_lists", children.size, *given, children.entries, codes)
        return (codes,)


ALGORITHMS: dict[str, type[Algorithm]] = {"eclat": Eclat, "fpgrowth": FpGrowth, "prepost": PrePost}
