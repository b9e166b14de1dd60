"""The history's size cap: least recently used first, and never the work of an unfinished job."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection, Table, func, literal, select, union_all

from dots_commander.history.schema import checkpoints, jobs, results

_TABLES = (results, checkpoints)
_UNFINISHED_FOR_S = 30 * 86_400  # A killed job that nobody reruns loses its protection.


def size_bytes(connection: Connection) -> int:
    return sum(int(connection.scalar(select(func.sum(t.c.size_bytes))) or 0) for t in _TABLES)


def choose(
    connection: Connection, excess_bytes: int, running_jobs: list[bytes], used_before: float = 0
) -> Iterator[tuple[Table, list[bytes]]]:
    """The keys, by table, of the oldest rows: to free `excess_bytes`, and up to `used_before`."""
    recent = jobs.c.seen_at > time.time() - _UNFINISHED_FOR_S
    spared = select(jobs.c.id).where((~jobs.c.finished & recent) | jobs.c.id.in_(running_jobs))
    candidates = union_all(
        *(
            select(literal(index), table.c.key, table.c.size_bytes, table.c.used_at).where(
                table.c.job.not_in(spared)
            )
            for index, table in enumerate(_TABLES)
        )
    ).order_by("used_at")
    chosen: tuple[list[bytes], ...] = ([], [])
    with connection.execute(candidates) as rows:
        for index, key, row_bytes, used_at in rows:
            if excess_bytes <= 0 and used_at >= used_before:
                break
            chosen[index].append(key)
            excess_bytes -= row_bytes
    return zip(_TABLES, chosen, strict=True)
