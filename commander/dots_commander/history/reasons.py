"""Why a job computed a function: compares what it had with what earlier jobs had."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from dots._protocol import parts
from dots._protocol.control import FRESH, Rerun
from dots_commander.history import schema
from dots_commander.history.schema import changes, checkpoints, jobs, recipes, samples

_COMPARED = 8  # Of the last job's recipes, among which the nearest is looked for.
_RELEASED_BYTES = 32  # All that format 2 had of a recipe.
_FILE = "the file "  # No parameter has a blank in its name.
_decode = functools.lru_cache(16)(parts.decode)


@dataclass
class _Use:
    """One job's computing of one function."""

    job: bytes
    at: float
    source: bytes | None
    clean: bool
    recipes: list[bytes] = field(default_factory=list)
    footprint: list[str] = field(default_factory=list)  # What had changed in it.
    arguments: dict[str, set[int]] = field(default_factory=dict)  # Checksums, by parameter.
    files: dict[str, set[int]] = field(default_factory=dict)  # Likewise, by label.


def labels(parameters: tuple[str, ...], files: tuple[str, ...]) -> list[str]:
    """Under which its arguments are sampled: a `dots.File` by its name, to be told from others."""
    pairs = itertools.zip_longest(parameters, files[: len(parameters)])
    return [_FILE + file if file else parameter for parameter, file in pairs]


def parts_of(connection: Connection, recipe: bytes) -> parts.Parts | None:
    table = schema.parts
    return _decode(connection.scalar(select(table.c.parts).where(table.c.recipe == recipe)))


def drop_unused_parts(connection: Connection) -> None:
    used = {row.code + row.data + (row.more or b"") for row in connection.execute(select(recipes))}
    used.update(connection.scalars(select(checkpoints.c.recipe)))
    table = schema.parts
    for recipe in set(connection.scalars(select(table.c.recipe))) - used:
        connection.execute(table.delete().where(table.c.recipe == recipe))


def reruns(connection: Connection, function: str | None) -> list[Rerun]:
    found = []
    described = functools.lru_cache(64)(functools.partial(parts_of, connection))
    for name, uses in _uses(connection, function).items():
        earlier: dict[bytes, _Use] = {}  # The last use of each recipe, the latest last.
        files: dict[str, set[int]] = {}  # As each was last seen.
        for use in uses.values():
            found.append(rerun := Rerun(name, use.job.hex()[:8], use.at, "first"))
            if FRESH in use.footprint:
                rerun.changed = [FRESH]
            elif use.footprint:
                rerun.reason, rerun.changed = "footprint", sorted(use.footprint)
            elif earlier:
                _explain(rerun, use, earlier, files, described)
            files |= use.files
            for recipe in use.recipes:
                earlier.pop(recipe, None)
                earlier[recipe] = use
    return sorted(found, key=lambda each: each.at)


def _uses(connection: Connection, function: str | None) -> dict[str, dict[bytes, _Use]]:
    query = select(recipes, jobs.c.source, jobs.c.clean).outerjoin(jobs, jobs.c.id == recipes.c.job)
    query = query.where(recipes.c.function == function) if function else query
    found: dict[str, dict[bytes, _Use]] = defaultdict(dict)
    for row in connection.execute(query.order_by(recipes.c.at)):
        use = found[row.function].setdefault(row.job, _Use(row.job, row.at, row.source, row.clean))
        use.recipes.append(row.code + row.data + (row.more or b""))
    sampled = select(samples).where(samples.c.function == function) if function else select(samples)
    for row in connection.execute(sampled):
        if row.job in found.get(row.function, ()):
            use = found[row.function][row.job]
            seen = use.files if row.parameter.startswith(_FILE) else use.arguments
            seen.setdefault(row.parameter, set()).add(row.checksum)
    for row in connection.execute(select(changes)):
        if row.job in found.get(row.function, ()):
            found[row.function][row.job].footprint.append(row.what)
    return found


def _explain(
    rerun: Rerun,
    use: _Use,
    earlier: dict[bytes, _Use],
    files: dict[str, set[int]],
    described: Callable[[bytes], parts.Parts | None],
) -> None:
    known = {each: earlier.get(each) or earlier.get(each[:_RELEASED_BYTES]) for each in use.recipes}
    new = next((recipe for recipe, its_use in known.items() if its_use is None), None)
    if new is None:
        last = known[use.recipes[0]]
        assert last is not None
        _explain_arguments(rerun, use, last, files)
        return
    rerun.reason = "globals" if any(each[:16] == new[:16] for each in earlier) else "code"
    compared = [
        (parts.changes(before, now), earlier[old])
        for old in reversed(list(earlier)[-_COMPARED:])
        if (before := described(old)) and (now := described(new))
    ]
    if compared:
        latest = [pair for pair in compared if pair[1] is compared[0][1]]
        nearest, last = min(latest, key=lambda pair: sum(map(len, pair[0])))
        rerun.reason = "code" if nearest.code or not nearest.data else "globals"
        rerun.changed = nearest.code + nearest.data
        rerun.unstable = bool(nearest.data and not nearest.code and _unedited(use, last))


def _explain_arguments(rerun: Rerun, use: _Use, last: _Use, files: dict[str, set[int]]) -> None:
    rerun.reason = "arguments"
    rerun.changed = sorted(x for x, now in use.files.items() if now.isdisjoint(files.get(x, now)))
    if not rerun.changed and (last.arguments or last.files):
        rerun.changed = [
            f"the argument {name}"
            for name, checksums in use.arguments.items()
            if checksums.isdisjoint(last.arguments.get(name, ()))
        ]
        if rerun.changed and _unedited(use, last):
            rerun.unstable, rerun.unfinished = bool(last.clean), not last.clean


def _unedited(use: _Use, earlier: _Use) -> bool:
    return bool(use.source) and use.source == earlier.source
