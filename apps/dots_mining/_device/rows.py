"""Makes the first level of the search on the device. See kernels/device/rows.cl."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dots_mining._device.device import Buffer, Device
from dots_mining._device.levels import COUNT_BYTES, ENTRY, SUM, scan
from dots_mining._task import Task

# The counting sort may always have this many counters, and else one for every few items in rows.
_CARD_COUNTERS, _PROCESSOR_COUNTERS = 2**23, 2**10
_ITEMS_PER_COUNTER = 4


class Element(IntEnum):
    """What an item's list holds. As in kernels/device/rows.cl."""

    PREFIXES = 0
    WHOLE_ROWS = 1
    TREE_PATHS = 2
    TREE_CODES = 3


class ItemLists(NamedTuple):
    entries: Buffer
    elements: Buffer
    before: Buffer  # For lists of rows: the transactions in all earlier elements.
    order: Buffer  # For codes: the rows, as a walk of the tree meets them.
    visits: Buffer  # For codes: the pre-order and post-order numbers of each item in each row.


class Rows:
    """A task's rows in device memory."""

    def __init__(self, device: Device, task: Task) -> None:
        self._device, self._task = device, task
        self._rows, self._size = len(task.weights), len(task.items)
        if self._size >= 2**31:  # Places in them have 32 bits.
            raise MemoryError
        self.longest = int(np.diff(task.offsets).max(initial=0))
        self.offsets = device.upload(task.offsets.astype(np.uint32))
        self.items, self._weights = device.upload(task.items), device.upload(task.weights)

    def lists(self, element: Element) -> ItemLists:
        device, task, item_count = self._device, self._task, len(self._task.supports)
        counts = order = visits = before = device.empty(0)
        if element < Element.TREE_PATHS:
            before = device.empty(4 * self._size)
        else:
            nodes, counts = self._grow_tree()
            if element == Element.TREE_CODES:
                order, visits = self._walk_tree(nodes, counts)
            del nodes

        least = _CARD_COUNTERS if device.is_card else _PROCESSOR_COUNTERS
        most = max(least, self._size // _ITEMS_PER_COUNTER)
        shares = max(1, min(self._rows // 4, most // max(item_count, 1)))
        size = shares * item_count
        counters = device.zeros((size + 1) * SUM.itemsize)
        given = self.offsets, self.items, self._weights, self._rows, element, counts, order
        device.launch("size_lists", shares, *given, counters)
        scan(device, counters, size)

        entries, supports = device.empty(item_count * ENTRY.itemsize), device.upload(task.supports)
        device.launch(
            "start_entries", item_count, supports, task.universal, counters, shares, entries
        )
        elements = device.empty(12 * int(device.read(counters, SUM, 1, size)["count"][0]))
        device.launch("fill_lists", shares, *given, visits, counters, elements, before)
        return ItemLists(entries, elements, before, order, visits)

    def _grow_tree(self) -> tuple[Buffer, Buffer]:
        device, rows = self._device, (self.offsets, self.items, self._weights)
        nodes, counts = device.empty(4 * self._size), device.zeros(COUNT_BYTES * self._size)
        for depth in range(self.longest):
            table = device.zeros(8 * self._rows)
            device.launch("grow_tree", self._rows, *rows, depth, table, nodes, counts)
        return nodes, counts

    def _walk_tree(self, nodes: Buffer, counts: Buffer) -> tuple[Buffer, Buffer]:
        device, tree = self._device, (self.offsets, nodes, counts)
        taken, gaps = device.zeros(4 * (self._size + 1)), device.empty(4 * self._size)
        device.launch("order_siblings", self._rows, *tree, taken, gaps)
        order, visits = device.empty(4 * self._rows), device.empty(8 * self._size)
        device.launch("order_rows", self._rows, *tree, gaps, taken, visits, order)
        return order, visits
