"""Tells slots which calls are recorded, since they cannot look up each inline fork.

A hint is 8 bytes for the function and its recipe, 4 for its rank, and the sketch of the arguments.
A result matters to a rerun until its parent has finished, in some multiple of its own time.
So it ranks by its time of finishing plus such a multiple, and the highest are told.
"""

from sqlalchemy import Connection, select
from xxhash import xxh3_64_digest

from dots._protocol import limits
from dots._protocol.messages import Results as Calls
from dots._protocol.messages import Template as Call
from dots_commander.history.schema import results

_MULTIPLE = 100


def hint(calls: Call | Calls, sketch: bytes, seconds: float, finished_at: float) -> bytes | None:
    if len(sketch) != 16 or seconds <= limits.WORTH_S:
        return None
    rank = min(int(finished_at + _MULTIPLE * seconds), 2**32 - 1)
    return _family(calls) + rank.to_bytes(4) + sketch


def sketches(connection: Connection, calls: Calls) -> bytes:
    family, column = _family(calls), results.c.hint
    query = select(column).where(column.is_not(None), column.between(family, family + b"\xff" * 20))
    found = connection.scalars(query.order_by(column.desc()).limit(limits.SKETCHES))
    return b"".join([each[12:] for each in found if isinstance(each, bytes) and len(each) == 28])


def _family(calls: Call | Calls) -> bytes:
    return xxh3_64_digest(calls.recipe + calls.function.encode())
