"""The second pass: local trees, their recovery, and their merge round the ring.

A rank's tree covers a set of blocks. Recovery hands out exactly the blocks that no survivor's tree
covers, by a plan that all make from the same exchange, so none is lost or counted twice.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash

from dots_mining import _kernels
from dots_mining._errors import InputError
from dots_mining._query import Mode
from dots_mining._ragged import running
from dots_mining._ranks import checkpointers
from dots_mining._ranks.blocks import Blocks
from dots_mining._ranks.checkpointers import Checkpointer, Kept, Record
from dots_mining._ranks.counting import Counted, Rows, Share, deal, digest, narrow
from dots_mining._ranks.drills import Drill
from dots_mining._ranks.report import Report
from dots_mining._ranks.team import Bytes, Team
from dots_mining._task import NO_RANK, Ranking

_MERGED_AT_ONCE = 64
_TREE_FORMAT = 1  # Names stored trees, so raise it with any change to kernels/packed_tree.hpp.


class Plan(NamedTuple):
    trees: dict[int, tuple[int, Kept]]  # By block: who holds it, and how.
    rows: dict[int, tuple[int, Kept]]
    workers: dict[int, list[int]]  # By rank: the blocks that it builds again.


class Builder:
    def __init__(
        self,
        team: Team,
        source: Blocks,
        counted: Counted,
        ranking: Ranking,
        drill: Drill,
        report: Report,
    ) -> None:
        self.checkpointer = Checkpointer()
        self._team, self._source, self._counted = team, source, counted
        self._drill, self._report = drill, report
        self._rank_count = len(ranking.supports)
        ranked = ranking.items[: self._rank_count].tolist()
        self._ranks = {counted.names[item]: rank for rank, item in enumerate(ranked)}
        self._trees: list[Bytes] = []
        self._covered: set[int] = set()

    def build(self, share: Share, mode: Mode) -> None:
        self.checkpointer = self._choose_checkpointer(share, mode)
        for record in self.checkpointer.earlier():
            self._add(record)
        resumed = len(self._covered)
        done, whole = 0, sum(self._counted.sizes[block] for block in share.rows)
        for block in sorted(share.rows):
            self._drill.reached("build", done, whole)
            if block not in self._covered:
                tree = self._tree(share.rows[block], self._table(share.names[block]))
                self._add(Record(block, tree))
                self.checkpointer.save(Record(block, tree))
            del share.rows[block], share.names[block]
            done += self._counted.sizes[block]
        self._drill.reached("build")
        self.checkpointer.finish()
        if resumed := sum(self._team.exchange(resumed).values()):
            self._report.lines.append(
                f"Resumed {resumed} of {len(self._counted.sizes)} blocks from "
                f"{self.checkpointer.place}."
            )

    def global_tree(self) -> tuple[list[Bytes], list[int]]:
        """The local trees whose sum it is, and the ranks that have them all."""
        phase = "building"
        while True:
            ranks = self._recover(phase)
            trees = self._pass_round(ranks)
            complete = self._team.exchange(len(trees) == len(ranks))
            if all(complete.values()):
                late = set(ranks) - set(complete)
                self._report.lost(late, "merging", "the others had the global tree already")
                self.checkpointer.release()
                self._trees = []
                return trees, list(complete)
            phase = "merging"

    def _choose_checkpointer(self, share: Share, mode: Mode) -> Checkpointer:
        team, ring = self._team, checkpointers.Ring(self._team, self._counted.owners)

        def ranked(block: int) -> Rows:
            return self._ranked(share.rows[block], share.names[block])

        if mode == "dft":
            digests = sorted(self._counted.digests.items())
            name = repr((_TREE_FORMAT, digests, list(self._ranks))).encode(
                errors="backslashreplace"
            )
            return checkpointers.DiskCheckpointer(ring, team.shelf, xxhash.xxh3_128_hexdigest(name))
        if mode == "smft" and len(ring.owners) > 1:
            return checkpointers.HandshakeCheckpointer(ring, ranked)
        one_sided = mode == "amft" and len(ring.owners) > 1
        if one_sided and (
            window := checkpointers.OneSidedCheckpointer.open_window(team, share.rows)
        ):
            return checkpointers.OneSidedCheckpointer(ring, window, share.rows, ranked)
        return Checkpointer()

    def _table(self, names: tuple[object, ...]) -> np.typing.NDArray[np.uint32]:
        """Each code's rank."""
        return np.array([self._ranks.get(name, NO_RANK) for name in names], np.uint32)

    def _ranked(self, rows: Rows, names: tuple[object, ...]) -> Rows:
        return Rows(*map(narrow, _kernels.frequent_rows(*rows, self._table(names))))

    def _tree(self, rows: Rows, table: np.typing.NDArray[np.uint32]) -> Bytes:
        ranked = _kernels.ranked_rows(running(rows.lengths), rows.codes, table, self._rank_count)
        return _kernels.pack_tree(*ranked, self._rank_count)

    def _add(self, record: Record) -> None:
        assert record.block not in self._covered
        tree = record.content
        if isinstance(tree, Rows):
            tree = self._tree(tree, np.arange(self._rank_count, dtype=np.uint32))
        self._covered.add(record.block)
        self._trees.append(tree)
        # Merging only among those of like size keeps the total work near linear.
        recent = self._trees[-_MERGED_AT_ONCE:]
        if len(recent) == _MERGED_AT_ONCE and 2 * len(recent[0]) <= sum(map(len, recent)):
            self._trees[-_MERGED_AT_ONCE:] = [_kernels.merge_trees(recent, self._rank_count)]

    def _recover(self, phase: str) -> list[int]:
        """Returns the ranks whose trees together cover every block."""
        team, start = self._team, None
        while True:
            covers = team.exchange(sorted(self._covered))
            missing = set(self._counted.sizes).difference(*covers.values())
            if start is not None and not missing:
                self._report.recovery_s += time.monotonic() - start
            if not missing:
                return list(covers)
            start = start or time.monotonic()
            lost = [rank for rank in self._counted.owners if rank not in covers]
            mine = [rank for rank in lost if _next_survivor(rank, list(covers)) == team.rank]
            plan = _plan(missing, team.exchange(self.checkpointer.holdings(mine)))
            self._report.lost(lost, phase, self._describe(plan, missing))
            self._carry_out(plan)
            phase = "recovering"

    def _carry_out(self, plan: Plan) -> None:
        me, checkpointer = self._team.rank, self.checkpointer
        for rank, blocks in plan.workers.items():
            for holder, kept in (plan.rows[block] for block in blocks if block in plan.rows):
                if holder == me != rank:
                    checkpointer.offer(rank, kept)
        own = plan.workers[me]
        held = [each for each in plan.trees.values() if each[0] == me]
        held += [plan.rows[block] for block in own if block in plan.rows]
        unread = [block for block in own if block not in plan.rows]
        whole, before = len(held) + len(unread), len(self._covered)
        self._drill.reached("recover", 0, whole)
        for holder, kept in held:
            if record := checkpointer.fetch(holder, kept):
                self._add(record)
            self._drill.reached("recover", len(self._covered) - before, whole)
        again = self._source.read(unread, len(self._counted.sizes)) if unread else ()
        for block, baskets in zip(unread, again, strict=True):
            if digest(baskets) != self._counted.digests[block]:
                raise InputError("the input has changed since it was first read; run this again")
            self._add(Record(block, self._tree(Rows.of(baskets), self._table(baskets.items))))
            self._drill.reached("recover", len(self._covered) - before, whole)

    def _describe(self, plan: Plan, missing: set[int]) -> str:
        def transactions(blocks: Iterable[int]) -> int:
            return sum(self._counted.sizes[block] for block in blocks)

        sources = {
            f"as a tree from {self.checkpointer.place}": transactions(plan.trees),
            f"unprocessed from {self.checkpointer.place}": transactions(plan.rows),
            "from the input": transactions(missing.difference(plan.trees, plan.rows)),
        }
        found = ", ".join(f"{count:,} {source}" for source, count in sources.items() if count)
        return f"recovered {sum(sources.values()):,} baskets" + (f" ({found})" if found else "")

    def _pass_round(self, ranks: list[int]) -> list[Bytes]:
        """Each step passes on the tree that the last one brought. A loss leaves some out."""
        team, at = self._team, ranks.index(self._team.rank)
        self._trees = [_kernels.merge_trees(self._trees, self._rank_count)]
        trees: list[Bytes | None] = [*self._trees]
        for step in range(len(ranks) - 1):
            self._drill.reached("merge", step, len(ranks) - 1)
            team.send(ranks[(at + 1) % len(ranks)], trees[-1])
            trees.append(team.receive(ranks[at - 1]))
        self._drill.reached("merge")
        return [tree for tree in trees if tree is not None]


def _next_survivor(rank: int, survivors: list[int]) -> int:
    return next((each for each in survivors if each > rank), survivors[0])


def _plan(missing: set[int], holdings: dict[int, list[Kept]]) -> Plan:
    held = [(rank, kept) for rank in holdings for kept in holdings[rank] if kept.block in missing]
    trees = {kept.block: (rank, kept) for rank, kept in held if kept.is_tree}
    rows = {kept.block: (rank, kept) for rank, kept in held if kept.block not in trees}
    return Plan(trees, rows, deal(sorted(missing.difference(trees)), list(holdings)))
