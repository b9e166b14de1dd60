"""The results of formats 1 to 3, a row for each. One leaves this table when it is first needed."""

from collections.abc import Iterable, Sequence

from dots._protocol import limits
from dots._protocol.messages import Listed, Recorded
from dots_commander.database.connection import Database
from dots_commander.database.entries import EntryTable, RowSummary, SealedValue

UNKNOWN_CALLEE = ""  # In `callers`, for a function that has something of an earlier format.
_LISTED_PAGES = 16


class OldResults(EntryTable):
    def __init__(self, database: Database, facts: dict[str, int]) -> None:
        super().__init__(database, "result", "fork_join_history", "history_blobs")
        self._has_hints = facts["old_results"] == 3  # Or the table lacks their index.

    @classmethod
    def open(cls, database: Database, facts: dict[str, int]) -> "OldResults | None":
        """Once nothing of those formats needs it, it tells later starts not to come here."""
        if database.column(bytes, "SELECT key FROM fork_join_history LIMIT 1"):
            return cls(database, facts)
        if not database.column(bytes, "SELECT key FROM checkpoints WHERE recipe IS NULL LIMIT 1"):
            database.set_fact("old_results", 0)
        return None

    def take(
        self, function: str, keys: Sequence[bytes], formers: Iterable[tuple[bytes, bytes]]
    ) -> list[tuple[bytes, RowSummary, SealedValue, bytes | None, bytes]]:
        """Deletes rows, and returns each with its present key, rank and hash of its arguments.

        `formers` pairs the keys that format 2 had with the present ones.
        """
        present = dict(formers) | {key: key for key in keys}
        # A row under the present key is the later, and wins.
        rows = sorted(self.read(list(present)), key=lambda x: present.get(x[0].id) == x[0].id)
        found = {present[row.id]: (row, entry) for row, entry in rows if row.id in present}
        if not found:
            return []
        taken = [row.id for row, _ in rows]
        query = "SELECT key, hint FROM fork_join_history WHERE key IN ({})"
        hints = dict(self.database.rows_in((bytes, bytes), query, taken))
        self.delete(taken)
        insert = "INSERT INTO callers VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.database.queue(insert, UNKNOWN_CALLEE, function)
        return [
            (key, row, entry, (hint := hints.get(row.id, b"")) or None, hint[12:])
            for key, (row, entry) in found.items()
        ]

    def arguments_hashes(self, family: bytes) -> bytes:
        """A hint is 8 bytes for the family, 4 for the rank, and then the hash."""
        query = """
            SELECT hint FROM fork_join_history WHERE hint IS NOT NULL AND hint BETWEEN ? AND ?
            ORDER BY hint DESC LIMIT ?
        """
        bounds = family, family + b"\xff" * 20, limits.HASHES
        hints = self.database.column(bytes, query, *bounds) if self._has_hints else []
        return b"".join([each[12:] for each in hints if len(each) == 28])

    def listed(self, function: str, after: bytes) -> tuple[bytes, list[Listed]]:
        """Returns the key after which the next page begins, if there is one, and this page."""
        found, size_bytes = [], 0
        for count, page in enumerate(self.scan(after=after), 1):
            ours = self.read([row.id for row in page if row.function == function])
            for row, entry in sorted(ours, key=lambda each: each[0].id):
                result = entry.value(), entry.footprint(()), row.job, row.seconds, entry.finished_at
                if not entry.per_context:
                    found.append(Listed(row.id, Recorded(*result), entry.arguments))
                size_bytes += len(entry.data) + len(entry.facts) + len(entry.arguments)
                if size_bytes > 4 * limits.MIB:
                    return row.id, found
            if count == _LISTED_PAGES:
                return page[-1].id, found
        return b"", found
