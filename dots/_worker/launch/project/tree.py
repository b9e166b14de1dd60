"""The project's paths as a server knows them, and when it must ask again.

Whatever a thread may expect to find has happened before its slot's last message, such as the fork
or a child's result. So a status is good for a slot if it was asked for after that message, and
costs a round trip otherwise. That trip also asks about the paths that are likely to be wanted next.
"""

from __future__ import annotations

import bisect
import errno
import itertools
import stat
import time
from collections.abc import Iterator

from dots._worker.launch.project.status import Ask, Status, status_from

ROOT = 1
_RECENT, _FOLLOWING = 32, 128
_UNUSED_S = 30.0


class Node:
    """One file or folder under one name, or a name that is missing."""

    def __init__(self, number: int, parent: Node | None, name: bytes) -> None:
        self.number, self.parent, self.name = number, parent, name
        self.status: Status | None = None
        self.asked_at = float("-inf")
        self.children: dict[bytes, Node] = {}
        self.entries: list[tuple[bytes, int]] = []  # Of a folder: names in order, with their types.
        self.listed: Status | None = None  # Its status then.
        self.is_removed = False  # By this server. Otherwise a lost name is news to its writers.
        self._lost_path = b""
        self.lookups = 0  # That the kernel has yet to forget.
        self.cached: object = None  # The version of the file whose pages the kernel has.

    def is_named(self) -> bool:
        return self.number == ROOT or bool(self.parent and self.parent.is_named())

    def path(self) -> bytes:
        if self.number == ROOT:
            return b""
        if self.parent is None:
            raise OSError(errno.ESTALE, "it was removed or replaced")
        return self.parent.path_of(self.name)

    def last_path(self) -> bytes:
        """The same, even if it has lost its name."""
        if self.parent is None:
            return self._lost_path
        return (self.parent.last_path() + b"/" + self.name).lstrip(b"/")

    def detach(self) -> None:
        if self.parent:
            del self.parent.children[self.name]
            self._lost_path, self.parent = self.last_path(), None

    def path_of(self, name: bytes) -> bytes:
        return self.path() + b"/" + name if self.number != ROOT else name


class Tree:
    def __init__(self, ask: Ask) -> None:
        self.nodes = {ROOT: Node(ROOT, None, b"")}  # Those that the kernel knows.
        self._ask, self._numbers = ask, itertools.count(ROOT + 1)
        self._recent: dict[Node, None] = {}

    async def look_up(self, parent: Node, name: bytes, since: float) -> Node:
        """The node has no status if the name is missing."""
        await self.refresh(self._child(parent, name), since)
        return self._child(parent, name)

    async def refresh(self, node: Node, since: float) -> None:
        """Afterwards the node may have lost its name to another file, and then keeps its status."""
        self._recent.pop(node, None)
        self._recent[node] = None
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        if node.asked_at >= since or not node.is_named():
            return
        likely = dict.fromkeys([node, *self._recent, *self._following(node)])
        asked = {x: x.path() for x in likely if x.asked_at < since and x.is_named()}
        now = time.monotonic()
        for (each, path), fields in zip(
            asked.items(), await self._ask("stat", [*asked.values()]), strict=True
        ):
            if each.asked_at < now and each.is_named() and each.path() == path:
                self._update(each, status_from(fields), now)

    async def list(self, node: Node, since: float) -> None:
        if node.listed is None or node.listed != node.status or node.asked_at < since:
            fields, entries = await self._ask("entries", node.path(), node.listed)
            node.listed = status_from(fields)
            if entries is not None:
                node.entries = [(name, kind) for name, kind in entries]

    def put(self, parent: Node, name: bytes, status: Status | None) -> Node:
        """Notes what this server has just done under that name."""
        self._update(self._child(parent, name), status, time.monotonic())
        parent.listed, parent.asked_at = None, float("-inf")
        return self._child(parent, name)

    def move(self, old: tuple[Node, bytes], new: tuple[Node, bytes]) -> Node:
        node = self._child(*old)
        for parent, name in (old, new):
            self._child(parent, name).detach()
            parent.listed, parent.asked_at = None, float("-inf")
        node.parent, node.name = new
        new[0].children[node.name] = node
        return node

    def hand_out(self, node: Node) -> None:
        node.lookups += 1
        self.nodes[node.number] = node

    def forget(self, number: int, lookups: int) -> None:
        if (node := self.nodes.get(number)) and number != ROOT:
            node.lookups -= lookups
            if node.lookups <= 0:
                del self.nodes[number]

    def sweep(self) -> None:
        """Drops what neither the kernel nor any recent question needs."""
        before = time.monotonic() - _UNUSED_S
        for parent in self.nodes.values():
            for each in [x for x in parent.children.values() if not x.lookups]:
                if each.asked_at < before and each not in self._recent:
                    each.detach()

    def _child(self, parent: Node, name: bytes) -> Node:
        if name not in parent.children:
            parent.children[name] = Node(next(self._numbers), parent, name)
        return parent.children[name]

    def _following(self, node: Node) -> Iterator[Node]:
        """A thread that has listed a folder tends to go through it in order."""
        if parent := node.parent:
            start = bisect.bisect_left(parent.entries, (node.name, 0))
            for name, _ in parent.entries[start : start + _FOLLOWING]:
                yield self._child(parent, name)

    def _update(self, node: Node, status: Status | None, asked_at: float) -> None:
        if (parent := node.parent) and node.status and not _is_same_file(node.status, status):
            node.detach()
            node = self._child(parent, node.name)
        node.status, node.asked_at = status, asked_at


def _is_same_file(old: Status, new: Status | None) -> bool:
    """A folder that was made anew counts as the same, since a process may be within it."""
    if new is None or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return False
    return stat.S_ISDIR(old.mode) or old.file() == new.file()
