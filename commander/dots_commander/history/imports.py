"""The facts about what modules have read are stored once, and rows name them by digest."""

from xxhash import xxh3_128_digest

from dots_commander.database.connection import Database

_CACHED = 1024


class Imports:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts: dict[bytes, bytes] = {}  # By digest. All are in the table.

    def store(self, all_facts: tuple[bytes, ...]) -> tuple[bytes, ...]:
        digests = tuple(map(xxh3_128_digest, all_facts))
        for digest, facts in zip(digests, all_facts, strict=True):
            if self._find(digest) is None:
                self._database.run("DELETE FROM imports WHERE digest = ?", digest)
                self._database.run("INSERT INTO imports VALUES (?, ?)", digest, facts)
        return digests

    def load(self, digests: tuple[bytes, ...]) -> tuple[bytes, ...] | None:
        """Returns None if one is lost or damaged."""
        found = tuple(filter(None, map(self._find, digests)))
        return found if len(found) == len(digests) else None

    def roll_back(self) -> None:
        self._facts.clear()

    def _find(self, digest: bytes) -> bytes | None:
        if digest not in self._facts:
            found = self._database.column(
                bytes, "SELECT facts FROM imports WHERE digest = ?", digest
            )
            if not found or xxh3_128_digest(found[0]) != digest:
                return None
            if len(self._facts) >= _CACHED:
                self._facts.clear()
            self._facts[digest] = found[0]
        return self._facts[digest]
