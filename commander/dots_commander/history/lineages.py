"""Checkpoints that a call saved under another key: before an edit, or in format 2.

A call's lineage is its function's name and its arguments. Nothing is taken on that alone: the
checkpoint stays where it is, the user is told, and `history adopt` lets the call have it.
"""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from dots._errors import DotsError
from dots._protocol import parts
from dots._protocol.messages import Address, JobInfo
from dots_commander.database.connection import Database
from dots_commander.history.checkpoints import CheckpointTable
from dots_commander.history.reasons import parts_of
from dots_commander.history.store import History

_RELATIVES = """
    SELECT key, job, recipe, heir, adopted, project, finished
    FROM checkpoints LEFT JOIN jobs ON jobs.id = job
    WHERE key IN (?, ?) OR lineage = ? ORDER BY used_at DESC LIMIT 64
"""


class _Relative(NamedTuple):
    key: bytes
    job: bytes
    recipe: bytes
    heir: bytes
    adopted: bytes
    project: str
    finished: bool


def adopt(database: Database, function: str) -> int:
    update = "UPDATE checkpoints SET adopted = key WHERE function = ?"
    if not (count := database.run(update, function)):
        raise DotsError(f"{function} has no explicit checkpoint, so there is nothing to adopt")
    return count


def inherit(
    history: History, address: Address, job: JobInfo, is_held: Callable[[bytes], bool]
) -> str:
    """Moves to the address a checkpoint that it may have. Returns what to say of one it may not."""
    return history.guarded("", _inherit, history.checkpoints, address, job, is_held)


def _inherit(
    table: CheckpointTable, address: Address, job: JobInfo, is_held: Callable[[bytes], bool]
) -> str:
    database, scope = table.database, address.scope
    former, kinds = address.former.scope if address.former else b"", _Relative.__annotations__
    found = database.rows((*kinds.values(),), _RELATIVES, scope, former, address.lineage or None)
    rows = list(map(_Relative._make, found))
    own = [row for row in rows if row.key == scope]
    others = [row for row in rows if row.key != scope and not is_held(row.key)]
    old_key_valid = [
        r for r in others if r.key == former and address.former and address.former.old_key_valid
    ]
    if job.fresh:
        table.delete(
            [row.key for row in own if row.job != job.id] + [row.key for row in old_key_valid]
        )
        return ""
    changes = {row.key: _changes(database, row, address, job) for row in others}
    edited = [row for row in others if not changes[row.key].data]
    adopted = [r for r in others if r.adopted == r.key and (r in edited or r.heir == scope)]
    if taken := adopted or ([] if own else old_key_valid):
        settle = "UPDATE checkpoints SET adopted = NULL WHERE key IN ({})"
        database.run_in(settle, [row.key for row in taken])
        table.move(taken[0].key, scope)
        update = "UPDATE checkpoints SET lineage = ?, recipe = ? WHERE key = ?"
        database.run(update, address.lineage, address.recipe, scope)
    if own or taken:
        table.add_user(scope, job.id, address.function)
        return ""
    for row in (*edited, *others):
        if row.job != job.id and not (row.heir and row.finished):
            database.run("UPDATE checkpoints SET heir = ? WHERE key = ?", scope, row.key)
            return _notice(address.function, changes[row.key], job)
    return ""


def _changes(database: Database, row: _Relative, address: Address, job: JobInfo) -> parts.Changes:
    if not row.recipe:
        return parts.Changes(["its key in this version of DOTS"], [])
    if row.project != job.project:
        return parts.Changes([], ["the project's folder"])
    old, new = parts_of(database, row.recipe), parts_of(database, address.recipe)
    if old is None or new is None:
        return parts.Changes([], ["its code or its globals"])
    found = parts.changes(old, new)
    return found if any(found) else parts.Changes(["its seed, or the thread that forks it,"], [])


def _notice(function: str, changes: parts.Changes, job: JobInfo) -> str:
    folder = "" if job.at_home else " on this state folder"
    return (
        f"{function} starts over, as {parts.in_words(changes.code + changes.data)} changed. Its "
        f"checkpoint is kept: to resume from that, run `dots-commander history adopt "
        f"{shlex.quote(function)}`{folder}, and then the program again"
    )
