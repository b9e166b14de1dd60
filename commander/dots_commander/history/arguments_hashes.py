"""Tells slots which calls are recorded, since they cannot look up each inline fork.

A chunk has the hashes of the arguments of its calls that were worth recording, and a rank: 8 bytes
for the function and its recipe, and then a time. A result matters to a rerun until its parent has
finished, in some multiple of its own time. So it ranks by its time of finishing plus such a
multiple, and the highest are told.
"""

from collections.abc import Sequence

from xxhash import xxh3_64_digest

from dots._protocol import limits
from dots._protocol.messages import Result, Results
from dots_commander.database.connection import Database

_MULTIPLE = 100
_PAGE_ROWS = 1024


def family(function: str, recipe: bytes) -> bytes:
    return xxh3_64_digest(recipe + function.encode())


def ranked(
    given: Results, rows: Sequence[Result], finished_at: float
) -> tuple[bytes | None, bytes]:
    """Returns the rank and the hashes of a chunk with these rows."""
    worth_s = limits.WORTH_S
    worthy = [row for row in rows if row.seconds > worth_s and len(row.arguments_hash) == 16]
    if not worthy:
        return None, b""
    rank = min(int(finished_at + _MULTIPLE * max([row.seconds for row in worthy])), 2**32 - 1)
    hashes = b"".join([row.arguments_hash for row in worthy])
    return family(given.function, given.recipe) + rank.to_bytes(4) + hashes[:8], hashes


def highest(database: Database, of_family: bytes) -> bytes:
    """Returns the hashes end to end."""
    where = "rank IS NOT NULL AND rank > ? AND rank < ?"
    query = f"SELECT rank, hashes FROM chunks WHERE {where} ORDER BY rank DESC LIMIT {_PAGE_ROWS}"
    found, below = bytearray(), of_family + b"\xff" * 32
    while len(found) < 16 * limits.HASHES:
        page = database.rows((bytes, bytes), query, of_family, below)
        found += b"".join([hashes for _, hashes in page if len(hashes) % 16 == 0])
        if len(page) < _PAGE_ROWS or page[-1][0] >= below:
            break
        below = page[-1][0]
    return bytes(found[: 16 * limits.HASHES])
