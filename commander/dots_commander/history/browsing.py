"""What `dots-commander history` asks: listing, sums, why a function ran again, and deleting."""

import time
from collections.abc import Iterable

from sqlalchemy import Connection, Table, case, func, select

from dots._errors import DotsError
from dots._protocol.control import Adopted, Deleted, Request, StoredEntry, Usage
from dots_commander.history import lineages, reasons
from dots_commander.history.schema import checkpoints, recipes, results, unseal
from dots_commander.history.store import History
from dots_commander.history.tenure import STRANGERS

_TABLES = results, checkpoints
_SHOWN_BYTES = 2**20  # A larger entry is not read for its arguments.


def answer(history: History, request: Request, running_jobs: list[bytes]) -> object:
    with history.transaction() as connection:
        function = _function(connection, request.name) if request.name else None
        match request.action:
            case "list":
                return _entries(connection, function, request.count)
            case "why":
                return reasons.reruns(connection, function)[-(request.count or 0) :]
            case "adopt" if function:
                return Adopted(function, lineages.adopt(connection, function))
        before = usage(connection)
        if request.action == "forget" and function:
            history.upkeep.forget(function)
        if request.action == "prune":
            history.upkeep.delete(results, [STRANGERS])
            total_bytes = sum(each.size_bytes for each in before)
            excess_bytes = 0 if request.count is None else total_bytes - request.count
            used_before = 0 if request.seconds is None else time.time() - request.seconds
            history.upkeep.evict(excess_bytes, running_jobs, used_before)
        if not running_jobs:  # Those have described recipes that no row may name yet.
            reasons.drop_unused_parts(connection)
        (entries, size_bytes), after = _total(before), _total(usage(connection))
        return Deleted(entries - after[0], size_bytes - after[1])


def _total(sums: list[Usage]) -> tuple[int, int]:
    return sum(x.results + x.checkpoints for x in sums), sum(x.size_bytes for x in sums)


def _function(connection: Connection, wanted: str) -> str:
    """By its whole name, or without its module if that leaves no doubt."""
    names: set[str] = set()
    for table in (*_TABLES, recipes):
        names.update(connection.scalars(select(table.c.function).distinct()))
    found = [wanted] if wanted in names else sorted(x for x in names if x.endswith(f".{wanted}"))
    if len(found) > 1:
        raise DotsError(f"{wanted!r} could be any of {', '.join(found[:10])}; give one of those")
    if not found:
        raise DotsError(
            f"the history has nothing of {wanted!r}; `dots-commander history stats` lists its "
            "functions, and those that raise or have checkpoint=False are never among them"
        )
    return found[0]


def _entries(connection: Connection, function: str | None, count: int | None) -> list[StoredEntry]:
    def latest(table: Table) -> Iterable[StoredEntry]:
        columns = (
            table.c.key,
            table.c.function,
            table.c.used_at,
            table.c.seconds,
            table.c.size_bytes,
            case((func.length(table.c.entry) < _SHOWN_BYTES, table.c.entry)),
        )
        query = select(*columns).order_by(table.c.used_at.desc()).limit(count)
        rows = connection.execute(query.where(table.c.function == function) if function else query)
        for key, *rest, stored in rows:
            found = StoredEntry("result" if table is results else "checkpoint", key.hex(), *rest)
            if entry := unseal(key, stored):
                found.pickled, found.parameters = entry.arguments, list(entry.parameters)
            yield found

    return sorted([*latest(results), *latest(checkpoints)], key=lambda x: -x.used_at)[:count]


def usage(connection: Connection) -> list[Usage]:
    found: dict[str, Usage] = {}
    for table in _TABLES:
        sums = func.count(), func.max(table.c.seconds), func.sum(table.c.size_bytes)
        query = select(table.c.function, *sums).group_by(table.c.function)
        for function, count, seconds, size_bytes in connection.execute(query):
            its = found.setdefault(function, Usage(function))
            its.size_bytes += int(size_bytes)
            if table is results:
                its.results, its.longest_s = count, seconds
            else:
                its.checkpoints = count
    return sorted(found.values(), key=lambda each: (-each.size_bytes, each.function))
