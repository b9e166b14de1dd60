"""Checkpoints that a call saved under another key: before an edit, or in format 2.

A call's lineage is its function's name and its arguments. Nothing is taken on that alone: the
checkpoint stays where it is, the user is told, and `history adopt` lets the call have it.
"""

import shlex
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, false, or_, select

from dots._errors import DotsError
from dots._protocol import parts
from dots._protocol.messages import Address, JobInfo
from dots_commander.history.reasons import parts_of
from dots_commander.history.schema import checkpoints, jobs
from dots_commander.history.store import History

_ROWS = 64  # The latest of a lineage that are looked at.
_RELATIVES = (
    select(
        *(checkpoints.c[name] for name in ("key", "job", "recipe", "heir", "adopted")),
        jobs.c.project,
        jobs.c.finished,
    )
    .outerjoin(jobs, jobs.c.id == checkpoints.c.job)
    .order_by(checkpoints.c.used_at.desc())
    .limit(_ROWS)
)


def adopt(connection: Connection, function: str) -> int:
    chosen = checkpoints.update().where(checkpoints.c.function == function)
    if not (count := connection.execute(chosen.values(adopted=checkpoints.c.key)).rowcount):
        raise DotsError(f"{function} has no explicit checkpoint, so there is nothing to adopt")
    return count


def inherit(
    history: History, address: Address, job: JobInfo, is_held: Callable[[bytes], bool]
) -> str:
    """Moves to the address a checkpoint that it may have. Returns what to say of one it may not."""
    former = address.former.scope if address.former else b""
    with history.working() as connection:
        wanted = or_(
            checkpoints.c.key.in_([address.scope, former]),
            checkpoints.c.lineage == address.lineage if address.lineage else false(),
        )
        rows = connection.execute(_RELATIVES.where(wanted)).all()
        others = [row for row in rows if row.key != address.scope and not is_held(row.key)]
        sure = [r for r in others if r.key == former and address.former and address.former.sure]
        if job.fresh:
            own = [row for row in rows if row.key == address.scope and row.job != job.id]
            history.upkeep.delete(checkpoints, [row.key for row in (*own, *sure)])
            return ""
        changes = {row.key: _changes(connection, row, address, job) for row in others}
        edited = [row for row in others if not changes[row.key].data]
        adopted = [r for r in others if r.adopted == r.key]
        adopted = [r for r in adopted if r in edited or r.heir == address.scope]
        has_own = any(row.key == address.scope for row in rows)
        if taken := adopted or ([] if has_own else sure):
            settled = checkpoints.c.key.in_([row.key for row in taken])
            connection.execute(checkpoints.update().where(settled).values(adopted=None))
            history.upkeep.move(checkpoints, taken[0].key, address.scope)
            moved = checkpoints.update().where(checkpoints.c.key == address.scope)
            connection.execute(moved.values(lineage=address.lineage, recipe=address.recipe))
            return ""
        for row in [] if has_own else (*edited, *others):
            if row.job != job.id and not (row.heir and row.finished):
                left = checkpoints.update().where(checkpoints.c.key == row.key)
                connection.execute(left.values(heir=address.scope))
                return _notice(address.function, changes[row.key], job)
    return ""


def _changes(connection: Connection, row: Any, address: Address, job: JobInfo) -> parts.Changes:
    if not row.recipe:
        return parts.Changes(["its key in this version of DOTS"], [])
    if row.project != job.project:
        return parts.Changes([], ["the project's folder"])
    old, new = parts_of(connection, row.recipe), parts_of(connection, address.recipe)
    if old is None or new is None:
        return parts.Changes([], ["its code or its globals"])
    found = parts.changes(old, new)
    return found if any(found) else parts.Changes(["the thread that forks it"], [])


def _notice(function: str, changes: parts.Changes, job: JobInfo) -> str:
    folder = "" if job.at_home else " on this state folder"
    return (
        f"{function} starts over, as {parts.in_words(changes.code + changes.data)} changed. Its "
        f"checkpoint is kept: to resume from that, run `dots-commander history adopt "
        f"{shlex.quote(function)}`{folder}, and then the program again"
    )
