"""Why a job computed a function: compares what it had with what earlier jobs had."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from dots._protocol import parts
from dots._protocol.control import FAILED, FRESH, LIVE, SEEDS, Rerun
from dots._protocol.messages import Results
from dots_commander.database.connection import Database

_RECIPES, _SAMPLED_CALLS = 8, 32  # That are noted for each function of a job.
_COMPARED = 8  # Of the last job's recipes, among which the nearest is looked for.
_RELEASED_BYTES = 32  # All that format 2 had of a recipe.
_FILE = "the file "  # No parameter has a blank in its name.
_decode = functools.lru_cache(16)(parts.decode)


@dataclass
class _Use:
    """One job's computing of one function."""

    job: bytes
    at: float
    source: bytes
    clean: bool
    recipes: list[bytes] = field(default_factory=list)
    failed: bool = False  # Some call did.
    footprint: list[str] = field(default_factory=list)  # What had changed in it.
    arguments: dict[str, set[int]] = field(default_factory=dict)  # Checksums, by parameter.
    files: dict[str, set[int]] = field(default_factory=dict)  # The same for files, by label.


class ReasonNotes:
    """Writes down what `reruns` will need."""

    def __init__(self, database: Database) -> None:
        self._queue = database.queue
        self._recipes: dict[tuple[bytes, str], set[bytes]] = {}  # Written, by job and function.
        self._sampled: Counter[tuple[bytes, str]] = Counter()

    def note_recipe(self, job: bytes, function: str, recipe: bytes) -> None:
        if len(self._recipes) > 10_000:
            self.roll_back()
        known = self._recipes.setdefault((job, function), set())
        if recipe not in known and len(known) < _RECIPES:
            known.add(recipe)
            row = function, job, time.time(), recipe[:16], recipe[16:32], recipe[32:]
            self._queue("INSERT INTO recipes VALUES (?, ?, ?, ?, ?, ?)", *row)

    def note_results(self, job: bytes, given: Results) -> None:
        self.note_recipe(job, function := given.function, given.recipe)
        if room := _SAMPLED_CALLS - self._sampled[job, function]:
            for each in [each for each in given.rows if each.checksums][:room]:
                self._sampled[job, function] += 1
                # A `dots.File` goes by its name, to be told from others.
                files = itertools.chain(each.files, itertools.repeat(""))
                for name, file, checksum in zip(given.parameters, files, each.checksums):  # noqa: B905
                    self._insert("samples", function, job, _FILE + file if file else name, checksum)

    def note_change(self, job: bytes, function: str, what: str) -> None:
        self._insert("changes", function, job, what[:500])

    def note_parts(self, recipe: bytes, encoded: bytes) -> None:
        self._insert("parts", recipe, encoded)

    def roll_back(self) -> None:
        self._recipes.clear()
        self._sampled.clear()

    def _insert(self, table: str, *row: object) -> None:
        marks = ",".join("?" * len(row))
        self._queue(f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING", *row)


def forget(database: Database, function: str) -> None:
    for table in ("recipes", "samples", "changes"):
        database.run(f"DELETE FROM {table} WHERE function = ?", function)


def parts_of(database: Database, recipe: bytes) -> parts.Parts | None:
    found = database.column(bytes, "SELECT parts FROM parts WHERE recipe = ?", recipe)
    return _decode(found[0]) if found else None


def drop_unused_parts(database: Database) -> None:
    digests = database.rows((bytes, bytes, bytes), "SELECT DISTINCT code, data, more FROM recipes")
    used = {*map(b"".join, digests), *database.column(bytes, "SELECT recipe FROM checkpoints")}
    unused = set(database.column(bytes, "SELECT recipe FROM parts")) - used
    database.run_in("DELETE FROM parts WHERE recipe IN ({})", unused)


def reruns(database: Database, function: str | None) -> Generator[None, None, list[Rerun]]:
    found = []
    described = functools.lru_cache(64)(functools.partial(parts_of, database))
    every = "SELECT DISTINCT function FROM recipes"
    for name in [function] if function else database.column(str, every):
        earlier: dict[bytes, _Use] = {}  # The last use of each recipe, the latest last.
        files: dict[str, set[int]] = {}  # As each was last seen.
        for use in _uses(database, name):
            _add_samples(database, name, use)
            found.append(rerun := Rerun(name, use.job.hex()[:8], use.at, "first"))
            if FRESH in use.footprint:
                rerun.changed = [FRESH]
                earlier.clear()  # Their results were deleted.
            elif changed := sorted(x for x in use.footprint if not x.startswith(LIVE)):
                rerun.reason, rerun.changed = "footprint", changed
            elif use.footprint:
                rerun.reason = "live"
                rerun.changed = sorted(x.removeprefix(LIVE) for x in use.footprint)
            elif earlier:
                _explain(rerun, use, earlier, files, described)
            files |= use.files
            for recipe in use.recipes:
                earlier.pop(recipe, None)
                earlier[recipe] = use
            yield
    return sorted(found, key=lambda each: each.at)


def foresee(database: Database, function: str, recipe: bytes, now: parts.Parts | None) -> Rerun:
    """Says why a job would compute a call that has no result under its key."""
    earlier: dict[bytes, _Use] = {}
    for use in _uses(database, function):
        if FRESH in use.footprint:
            earlier.clear()
        earlier |= dict.fromkeys(use.recipes, use)
    rerun = Rerun(function, "", 0.0, "first")
    if recipe in earlier:
        rerun.reason = "failed" if earlier[recipe].failed else "arguments"
    elif earlier:
        use = _Use(b"", 0.0, b"", False, [recipe])
        _explain(rerun, use, earlier, {}, lambda x: now if x == recipe else parts_of(database, x))
    return rerun


def _uses(database: Database, function: str) -> list[_Use]:
    query = """
        SELECT job, at, source, clean, code, data, more
        FROM recipes LEFT JOIN jobs ON jobs.id = job WHERE function = ? ORDER BY at
    """
    found: dict[bytes, _Use] = {}
    for row in database.rows((bytes, float, bytes, bool, bytes, bytes, bytes), query, function):
        found.setdefault(row[0], _Use(*row[:4])).recipes.append(b"".join(row[4:]))
    query = "SELECT job, what FROM changes WHERE function = ?"
    for job, what in database.rows((bytes, str), query, function):
        if (use := found.get(job)) and what == FAILED:
            use.failed = True
        elif use:
            use.footprint.append(what)
    return list(found.values())


def _add_samples(database: Database, function: str, use: _Use) -> None:
    query = "SELECT parameter, checksum FROM samples WHERE function = ? AND job = ?"
    for parameter, checksum in database.rows((str, int), query, function, use.job):
        seen = use.files if parameter.startswith(_FILE) else use.arguments
        seen.setdefault(parameter, set()).add(checksum)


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
    if not rerun.changed and last.failed:
        rerun.reason = "failed"
    elif not rerun.changed and (last.arguments or last.files):
        rerun.changed = [
            name if name == SEEDS else f"the argument {name}"
            for name, checksums in use.arguments.items()
            if checksums.isdisjoint(last.arguments.get(name, ()))
        ]
        if len(rerun.changed) > 1 and SEEDS in rerun.changed:  # They decide a derived seed.
            rerun.changed.remove(SEEDS)
        if rerun.changed and _unedited(use, last):
            rerun.unstable, rerun.unfinished = bool(last.clean), not last.clean


def _unedited(use: _Use, earlier: _Use) -> bool:
    return bool(use.source) and use.source == earlier.source
