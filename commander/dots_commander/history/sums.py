"""Sums over each function's chunks, kept with every commit so that nothing has to scan for them."""

import msgspec
from msgspec.structs import astuple

from dots_commander.database.connection import Database

_CACHED = 10_000
_KINDS = str, int, int, float, bool
_WRITE = """
    INSERT INTO functions VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET
    results = excluded.results, size_bytes = excluded.size_bytes, longest_s = excluded.longest_s,
    has_alternatives = excluded.has_alternatives
"""


class FunctionSums(msgspec.Struct):
    name: str
    results: int = 0
    size_bytes: int = 0
    longest_s: float = 0.0  # Since it last had no results.
    has_alternatives: bool = False  # Some key has had results with several footprints.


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


def _from_row(name: str, results: int = 0, size_bytes: int = 0, *rest: float) -> FunctionSums:
    """A damaged number must not overflow its column when it is written back."""
    return FunctionSums(name, results % 2**62, size_bytes % 2**62, *rest)  # type: ignore[arg-type]
