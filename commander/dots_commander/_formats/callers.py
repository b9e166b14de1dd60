"""Which functions may have called another, for the formats that did not note it.

Format 3 has the names of all the code that went into a recipe, so a function whose recipes all lack
the other's name has not called it. Wherever that is not known for sure, the answer is that it has.
"""

import functools

from dots._protocol import parts
from dots_commander.database.connection import Database

_NOTED_RECIPES = 8  # Of one function in one job. It may have had more.


class OldCallers:
    def __init__(self, database: Database, functions: set[str]) -> None:
        """`functions` are those that have results or checkpoints of an earlier format."""
        self._database, self._functions = database, functions
        self._has_parts = not database.facts().get("former")
        self._names = functools.cache(self._read_names)

    def of(self, callee: str) -> list[str]:
        short = callee.rpartition(".")[2]
        if short not in (self._names(callee) or ()):  # Then others do not know it by that name.
            return list(self._functions)
        return [each for each in self._functions if short in (self._names(each) or [short])]

    def _read_names(self, function: str) -> set[str] | None:
        """Returns the last word of each name in its recipes, or None if some may be missing."""
        query = "SELECT job, code, data, more FROM recipes WHERE function = ?"
        rows = self._database.rows((bytes, bytes, bytes, bytes), query, function)
        jobs, recipes = [row[0] for row in rows], {b"".join(row[1:]) for row in rows}
        query = "SELECT recipe FROM checkpoints WHERE function = ?"
        recipes.update(self._database.column(bytes, query, function))
        query = "SELECT parts FROM parts WHERE recipe IN ({})"
        stored = self._database.rows_in((bytes,), query, recipes)
        known = [found for (each,) in stored if (found := parts.decode(each))]
        names = {name for each in known for name in (*each.code, *each.data)}
        if (
            not (self._has_parts and recipes)
            or len(known) < len(recipes)
            or max(map(jobs.count, set(jobs)), default=0) >= _NOTED_RECIPES
            or any(name == "its version" or name.startswith("the module ") for name in names)
        ):
            return None
        return {name.rpartition(".")[2] for name in names}
