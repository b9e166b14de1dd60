"""What `dots-commander history` asks: listing, sums, why a function ran again, and deleting."""

import heapq
import math
from collections.abc import Collection

from dots._errors import DotsError
from dots._protocol.control import Adopted, Request, StoredEntry, Usage
from dots_commander.history import lineages, reasons
from dots_commander.history.ownership import STRANGERS
from dots_commander.history.store import History
from dots_commander.history.upkeep import Steps


def answer(
    history: History, request: Request, running_jobs: Collection[bytes], *, is_alone: bool = False
) -> Steps[object]:
    """`is_alone` says that no Commander is serving, so that a step may take long."""
    function = (yield from _function(history, request.name)) if request.name else None
    if request.action in ("forget", "prune"):
        history.reserve.give_way()
    match request.action:
        case "list":
            return (yield from _entries(history, function, request.count or 2**62))
        case "why":
            return (yield from reasons.reruns(history.database, function))[-(request.count or 0) :]
        case "adopt" if function:
            return Adopted(function, lineages.adopt(history.database, function))
        case "forget" if function:
            deleted = yield from history.upkeep.forget(function)
        case "prune":
            history.checkpoints.delete([STRANGERS])
            size, age = (math.inf if x is None else x for x in (request.count, request.seconds))
            deleted = yield from history.upkeep.evict(size, age, running_jobs)
        case _:
            raise DotsError(f"`history {request.action}` needs the name of a function")
    if not running_jobs:  # Those have described recipes that no row may name yet.
        reasons.drop_unused_parts(history.database)
    history.commit()
    yield from history.database.shrink(may_copy=is_alone)
    history.reserve.give_way()
    history.database.changed = True  # The commit then notes the file's new size.
    return deleted


def usage(history: History) -> Steps[list[Usage]]:
    found = {
        each.name: Usage(each.name, each.results, 0, each.longest_s, each.size_bytes)
        for each in history.results.chunks.sums.all()
    }
    for table in history.upkeep.tables[1:]:  # Only the chunks have sums.
        for page in table.scan():
            for row in page:
                its = found.setdefault(row.function, Usage(row.function))
                its.size_bytes += row.size_bytes
                its.longest_s = max(its.longest_s, row.seconds)
                its.results += table.kind == "result"
                its.checkpoints += table.kind == "checkpoint"
            yield
    return sorted(found.values(), key=lambda each: (-each.size_bytes, each.function))


def _function(history: History, wanted: str) -> Steps[str]:
    """Finds it by its whole name, or without its module if that leaves no doubt."""
    names = {each.function for each in (yield from usage(history))}
    names.update(history.database.column(str, "SELECT DISTINCT function FROM recipes"))
    names.update(history.database.column(str, "SELECT DISTINCT callee FROM callers"))
    found = [wanted] if wanted in names else sorted(x for x in names if x.endswith(f".{wanted}"))
    if len(found) > 1:
        raise DotsError(f"{wanted!r} could be any of {', '.join(found[:10])}; give one of those")
    if not found:
        raise DotsError(
            f"the history has nothing of {wanted!r}; `dots-commander history stats` lists its "
            "functions, and those that raise or have checkpoint=False are never among them"
        )
    return found[0]


def _entries(history: History, function: str | None, count: int) -> Steps[list[StoredEntry]]:
    tables = history.upkeep.tables
    latest: list[tuple[float, int, object]] = []  # A heap of rows, each with at least one entry.
    for place, table in enumerate(tables):
        for page in table.scan(function):
            for row in (each for each in page if function in (None, each.function)):
                add = heapq.heappush if len(latest) < count else heapq.heappushpop
                add(latest, (row.used_at, place, row.id))
            yield
    found: list[StoredEntry] = []
    latest.sort()
    while latest and len(found) < count:
        _, place, row_id = latest.pop()
        found += tables[place].describe(row_id)  # type: ignore[arg-type]
        yield
    return found[:count]
