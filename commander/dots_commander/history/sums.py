"""Sums over each function's chunks, kept with every commit so that nothing has to scan for them."""

from typing import Any

import msgspec
from msgspec.structs import astuple
from xxhash import xxh32_digest

from dots_commander.database.connection import Database

_ANY = b"*"
_CACHED = 10_000
_KINDS = str, int, int, float, bool, bytes, int
_RECIPE_MARKS = 256
_WRITE = """
    INSERT INTO functions VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET
    results = excluded.results, size_bytes = excluded.size_bytes, longest_s = excluded.longest_s,
    has_alternatives = excluded.has_alternatives, recipes = excluded.recipes,
    forms = excluded.forms
"""


class FunctionSums(msgspec.Struct):
    name: str
    results: int = 0
    size_bytes: int = 0
    longest_s: float = 0.0  # Since it last had no results.
    has_alternatives: bool = False  # Some key has had results with several footprints.
    recipes: bytes = b""  # Four bytes of each recipe that it has had, or else `_ANY`.
    forms: int = 0  # A bit for each form that its results' keys have had; see result_keys.py.

    def may_have(self, recipe: bytes) -> bool:
        return not recipe or self.recipes == _ANY or xxh32_digest(recipe) in self.recipes

    def note_recipe(self, recipe: bytes) -> None:
        if self.recipes != _ANY and not (recipe and self.may_have(recipe)):
            has_room = recipe and len(self.recipes) < 4 * _RECIPE_MARKS
            self.recipes = self.recipes + xxh32_digest(recipe) if has_room else _ANY


class Sums:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, FunctionSums] = {}
        self._changed: dict[str, FunctionSums] = {}

    def of(self, function: str) -> FunctionSums:
        if (found := self._known.get(function)) is None:
            rows = self._database.rows(_KINDS, "SELECT * FROM functions WHERE name = ?", function)
            found = self._known[function] = _from_row(function, *rows[0][1:] if rows else ())
        return found

    def all(self) -> list[FunctionSums]:
        self.write()
        return [_from_row(*row) for row in self._database.rows(_KINDS, "SELECT * FROM functions")]

    def add(self, function: str, results: int, size_bytes: int) -> FunctionSums:
        """Returns the sums, which the caller may change further."""
        sums = self._changed[function] = self.of(function)
        sums.results += results
        sums.size_bytes += size_bytes
        return sums

    def write(self) -> None:
        for function, sums in self._changed.items():
            if sums.results > 0:
                self._database.queue(_WRITE, *astuple(sums))
            else:
                self._database.run("DELETE FROM functions WHERE name = ?", function)
                del self._known[function]
        self._changed.clear()
        if len(self._known) > _CACHED:
            self._known.clear()

    def roll_back(self) -> None:
        self._known.clear()
        self._changed.clear()


def _from_row(name: str, results: int = 0, size_bytes: int = 0, *rest: Any) -> FunctionSums:
    """A damaged number must not overflow its column when it is written back."""
    return FunctionSums(name, results % 2**62, size_bytes % 2**62, *rest)
