"""Each algorithm's lists on the device: how pairs are counted, and how children get theirs."""

from dots_mining._device.device import Buffer, Device
from dots_mining._device.levels import TARGETS, Batch, Children
from dots_mining._device.rows import Element, ItemLists, Rows
from dots_mining._task import Task

_CARD_WORK_ITEMS = 2**21  # Enough to fill one.
# When PrePost climbs rather than merges: LIMITS in kernels/device/prepost.cl.
_CARD_CLIMBING, _PROCESSOR_CLIMBING = (48, 2048, 24, 8192), (6, 32, 4, 64)
_NO_CLIMBING = (2**32 - 1,) * 4
_MOST_LANES = 64


class Algorithm:
    """The first level is counted from paths, since most pairs of items never occur together."""

    element: Element  # Of the first level's lists.
    unit_bytes: int  # For each unit of a list's room.

    def __init__(self, device: Device, task: Task) -> None:
        self._device, self._task = device, task
        self.rows = Rows(device, task)
        self._first = self._item_lists()
        self.first_entries = self._first.entries
        self.first_lists = self._first.elements, self.rows.items

    def count(self, batch: Batch) -> None:
        lists = batch.level.lists
        self._device.launch("count_paths", batch.paths, *batch.arguments, *lists, batch.counts)

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        raise NotImplementedError

    def _item_lists(self) -> ItemLists:
        """Closed itemsets also need what follows an item, which the tree does not keep."""
        return self.rows.lists(self.element if self._task.target == "all" else Element.WHOLE_ROWS)

    def _lanes(self, work_items: int) -> int:
        wanted = _CARD_WORK_ITEMS if self._device.is_card else 64
        return max(1, min(_MOST_LANES, wanted // max(work_items, 1)))


class FpGrowth(Algorithm):
    element = Element.TREE_PATHS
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


class Eclat(Algorithm):
    element = Element.PREFIXES
    unit_bytes = 16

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
            bits = device.zeros(self.unit_bytes * children.room)
            given = *batch.arguments, *level.lists, self._first.before, children.numbers
            device.launch("scatter_paths", batch.paths, *given, children.needs, bits)
        else:
            bits, lanes = device.empty(self.unit_bytes * children.room), self._lanes(children.size)
            given = level.entries, children.entries, lanes, *level.lists
            device.launch("project_bitmaps", children.size * lanes, *given, bits)
        return (bits,)


class PrePost(Algorithm):
    element = Element.TREE_CODES
    unit_bytes = 28  # A code, and two cursors.

    def __init__(self, device: Device, task: Task) -> None:
        super().__init__(device, task)
        self._climbs = task.target == "all"  # The others need later siblings too, which lie below.
        limits = _CARD_CLIMBING if device.is_card else _PROCESSOR_CLIMBING
        self._limits = limits if self._climbs else _NO_CLIMBING
        self._n_lists = first = self._first if self._climbs else self.rows.lists(self.element)
        self._tree = self.rows.offsets, self.rows.items, first.order, first.visits

    def count(self, batch: Batch) -> None:
        if batch.level.depth == 1 and not self._climbs:
            super().count(batch)
            return
        launch, lanes = self._device.launch, self._lanes(batch.pairs)
        given, lists = (*batch.arguments, *self._limits), (batch.level.lists[0], batch.counts)
        launch("count_n_lists", batch.pairs * lanes, *given, batch.owners, lanes, *lists)
        if self._climbs:
            launch("count_climbs", batch.paths, *given, *self._tree, *lists)

    def project(self, batch: Batch, children: Children) -> tuple[Buffer, ...]:
        level, device = batch.level, self._device
        entries, codes = self._n_lists[:2] if level.depth == 1 else (level.entries, *level.lists)
        new_codes = device.empty(12 * children.room)
        merging = entries, *self._limits, codes, children.entries, new_codes
        device.launch("project_n_lists", children.size, *merging)
        if self._climbs:
            per_node = max(2, min(64, 2 * children.room // max(batch.paths, 1)))
            cursors = device.zeros(8 * (per_node * batch.paths + children.size))
            given = *batch.arguments, *self._limits
            placed = children.needs, children.entries, per_node, cursors
            climbing = *given, *self._tree, codes, children.numbers, *placed
            device.launch("project_climbs", batch.paths, *climbing, False, new_codes)
            device.launch("place_cursors", children.size, *given, *placed)
            device.launch("project_climbs", batch.paths, *climbing, True, new_codes)
        return (new_codes,)


ALGORITHMS: dict[str, type[Algorithm]] = {"eclat": Eclat, "fpgrowth": FpGrowth, "prepost": PrePost}
