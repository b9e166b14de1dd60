"""The tables. A change here needs a new `FORMAT`, and a migration from each older one.

A new SQLite file is made from `sqlite.sql`, so that a first start need not import SQLAlchemy.
`python -m dots_commander.database.schema` prints what that file must hold.
"""

import importlib
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, String, Table
from sqlalchemy import LargeBinary as Bytes
from sqlalchemy.schema import CreateColumn, CreateTable

metadata = MetaData()
_Id = BigInteger().with_variant(Integer(), "sqlite")  # Only that makes it SQLite's own row number.


def _table(name: str, key_columns: int, /, **columns: Any) -> None:
    made = (
        Column(column, kind, primary_key=place < key_columns, autoincrement=False)
        for place, (column, kind) in enumerate(columns.items())
    )
    Table(name, metadata, *made)


# `format`. `epoch`, the number of starts. `history`, a random number; see history/ownership.py.
# `size_bytes`, of all rows but the chunks. `indexed_chunk` and `stale_keys`, of the key index.
# `former`, `old_results` and `migrated`; see _formats. In PostgreSQL `folder`, as on disk.
_table("meta", 1, name=String, value=BigInteger)

# Results; see history/chunks.py. The large columns come last, so that scans do not read them.
_table(
    "chunks", 1, id=_Id, function=String, job=Bytes, used_by=Bytes, used_at=Double,
    size_bytes=BigInteger, results=BigInteger, rank=Bytes, hashes=Bytes, keys=Bytes, body=Bytes,
)  # fmt: skip
_table("chunk_blobs", 2, chunk=BigInteger, blob=Bytes)
_table("reuses", 0, chunk=BigInteger, job=Bytes, at=Double, keys=Bytes)
_table("key_pages", 1, id=_Id, entries=Bytes)  # See history/key_index.py.
_table(
    "functions", 1, name=String, results=BigInteger, size_bytes=BigInteger, longest_s=Double,
    has_alternatives=Boolean, recipes=Bytes, forms=BigInteger,
)  # fmt: skip
_table("callers", 2, callee=String, caller=String)
_table("imports", 1, digest=Bytes, facts=Bytes)  # What modules have read. Many rows name each.

# `lineage` is equal for one call, whatever its code. `heir` is the key of the last call that was
# told that it left this behind. `adopted` is `key` again, if edited code may resume it.
_table(
    "checkpoints", 1, key=Bytes, function=String, job=Bytes, used_at=Double, seconds=Double,
    size_bytes=BigInteger, entry=Bytes, lineage=Bytes, recipe=Bytes, heir=Bytes, adopted=Bytes,
)  # fmt: skip
_table("checkpoint_blobs", 2, key=Bytes, blob=Bytes)
_table("checkpoint_users", 2, key=Bytes, job=Bytes)  # Each job that has saved or resumed it.

# A job is `finished` if it or a rerun of it ran to its end, and `clean` if it did so itself.
# Once its run has `ended`, its live results are no longer for anyone. The jobs of a command's last
# run have `had_failure` if that run ended although a call over the network had failed.
_table(
    "jobs", 1, id=Bytes, command=Bytes, name=String, seen_at=Double, finished=Boolean,
    project=String, source=Bytes, clean=Boolean, ended=Boolean, had_failure=Boolean,
)  # fmt: skip

# When calls with a rate were sent to slots, and until when that counts; see scheduler/gates.py.
_table("starts", 0, log=Bytes, at=Double, ends_at=Double)

# These tell why a job computed a function: the three digests of each recipe that it had, what
# went into a recipe, checksums of the first calls' arguments, and what changed in footprints.
_table("recipes", 0, function=String, job=Bytes, at=Double, code=Bytes, data=Bytes, more=Bytes)
_table("parts", 1, recipe=Bytes, parts=Bytes)
_table("samples", 4, function=String, job=Bytes, parameter=String, checksum=BigInteger)
_table("changes", 3, function=String, job=Bytes, what=String)

_INDEXES = {
    "ix_chunks_function": "chunks (function, id)",
    "ix_chunks_rank": "chunks (rank) WHERE rank IS NOT NULL",
    "ix_chunk_blobs_blob": "chunk_blobs (blob)",
    "ix_reuses_chunk": "reuses (chunk)",
    "ix_checkpoints_lineage": "checkpoints (lineage)",
    "ix_checkpoint_blobs_blob": "checkpoint_blobs (blob)",
    "ix_jobs_command": "jobs (command)",
    "ix_recipes_function": "recipes (function)",
    "ix_starts_ends_at": "starts (ends_at)",
}


def create_tables(*, on_server: bool) -> list[str]:
    """Returns the statements that make each table that is missing."""
    made = (CreateTable(each, if_not_exists=True) for each in metadata.tables.values())
    return [" ".join(str(each.compile(dialect=_dialect(on_server))).split()) for each in made]


def create_indexes() -> list[str]:
    return [f"CREATE INDEX IF NOT EXISTS {name} ON {what}" for name, what in _INDEXES.items()]


def add_column(column: Column[Any], *, on_server: bool) -> str:
    definition = CreateColumn(column).compile(dialect=_dialect(on_server))
    return f"ALTER TABLE {column.table.name} ADD COLUMN {definition}"


def _dialect(on_server: bool) -> Any:
    name = "postgresql" if on_server else "sqlite"
    return importlib.import_module(f"sqlalchemy.dialects.{name}").dialect()


if __name__ == "__main__":
    print(*create_tables(on_server=False), *create_indexes(), sep="\n")
