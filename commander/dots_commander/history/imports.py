"""The facts about what modules have read are stored once, and entries name them by digest."""

from sqlalchemy import Connection, select
from xxhash import xxh3_128_digest

from dots_commander.history.schema import imports

_CACHED = 1024


class Imports:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._facts: dict[bytes, bytes] = {}  # By digest. All are in the table.

    def store(self, all_facts: tuple[bytes, ...]) -> tuple[bytes, ...]:
        digests = tuple(map(xxh3_128_digest, all_facts))
        for digest, facts in zip(digests, all_facts, strict=True):
            if self._find(digest) is None:
                self._connection.execute(imports.delete().where(imports.c.digest == digest))
                self._connection.execute(imports.insert(), {"digest": digest, "facts": facts})
        return digests

    def load(self, digests: tuple[bytes, ...]) -> tuple[bytes, ...] | None:
        """None if one is lost or damaged."""
        found = tuple(filter(None, map(self._find, digests)))
        return found if len(found) == len(digests) else None

    def forget(self) -> None:
        """Call after a rollback."""
        self._facts.clear()

    def _find(self, digest: bytes) -> bytes | None:
        if digest not in self._facts:
            facts = self._connection.scalar(
                select(imports.c.facts).where(imports.c.digest == digest)
            )
            if not facts or xxh3_128_digest(facts) != digest:
                return None
            if len(self._facts) >= _CACHED:
                self._facts.clear()
            self._facts[digest] = facts
        return self._facts[digest]
