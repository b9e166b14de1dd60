"""The paper's Algorithm 1, as each rank runs it.

1. The file is cut into blocks. Each rank reads its own, and the items' counts are all-reduced.
2. Each rank builds a local FP-tree, and after each block saves what that block added.
3. The trees pass round a ring, and every rank merges them into the global tree.
4. The ranks mine that in rounds, and the first survivor delivers the result.

If a rank is lost while it reads, the others share its blocks. While trees are built or merged, its
neighbour merges those that it holds for it, and all share the remaining blocks, from memory or else
from the file. After that, its parts of the search are mined again.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from dots_mining import _kernels
from dots_mining._found import Finder, Found
from dots_mining._query import Mode, Query
from dots_mining._ranks.blocks import Blocks
from dots_mining._ranks.building import Builder
from dots_mining._ranks.counting import count_items
from dots_mining._ranks.drills import Drill, Failure
from dots_mining._ranks.mining import RankMiner
from dots_mining._ranks.report import Report
from dots_mining._ranks.team import Team
from dots_mining._search import on_threads
from dots_mining._task import Prepared, make_task, rank

T = TypeVar("T")


class Order(NamedTuple):
    source: Blocks
    query: Query
    limit: int | None  # Of the itemsets to list. None to count them.
    mode: Mode
    failures: tuple[Failure, ...]


class Outcome(NamedTuple):
    found: Found
    report: list[str]


def run_rank(team: Team, order: Order, deliver: Callable[[Outcome, Finder], T]) -> T | None:
    """The first surviving rank leads: it gathers the results, and returns what `deliver` does.

    `deliver` is also given a way to search the global tree again, on the leader.
    """
    drill, report = Drill(order.failures, team.rank), Report()
    counted, share = count_items(team, order.source, drill, report)
    ranking = rank(counted.supports, sum(counted.sizes.values()), order.query, counted.names)

    builder = Builder(team, order.source, counted, ranking, drill, report)
    builder.build(share, order.mode)
    trees, ranks = builder.global_tree()
    rows = _kernels.tree_rows(trees, len(ranking.supports))
    del trees
    if report.recovery_s:
        report.lines.append(f"Recovering the trees took {report.recovery_s:.3f} s.")

    algorithm = "fpgrowth" if order.query.algorithm == "auto" else order.query.algorithm
    task = make_task(rows, ranking, order.query._replace(algorithm=algorithm))
    miner, phase = RankMiner(team, task, order.limit, ranks, report), "mining"
    while True:
        miner.run(drill, phase)
        drill.reached("deliver", 0)
        leader, *others = miner.ranks
        wanted = miner.finished()
        if team.rank != leader:
            team.send(leader, miner.results if wanted else [])
        parts = [team.receive(other) for other in others] if team.rank == leader else []
        phase = "delivering"
        if not team.exchange(None not in parts).get(leader):
            continue
        drill.reached("deliver")
        if team.rank != leader:
            if team.await_delivery(leader):
                builder.checkpointer.discard([team.rank])
                return None
            continue
        for _, never, spared in order.failures:
            if spared in miner.ranks and never != "deliver":
                report.lines.append(
                    f"The drill spared rank {spared}, which had nothing to {never}."
                )
        found = Found(order.query, order.limit, ranking, counted.names)
        for part, mined in itertools.chain(miner.results, *parts):
            found.add(part, mined)
        found.at_least = None if wanted else miner.itemsets
        delivered = deliver(
            Outcome(found, report.lines), on_threads(Prepared(task, ranking, counted.names))
        )
        builder.checkpointer.discard(set(range(team.size)) - set(others))
        team.announce_delivery()
        return delivered
