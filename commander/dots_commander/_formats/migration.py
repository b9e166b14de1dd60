"""Brings a database of format 1, 2 or 3 up to date, in a time that its results do not lengthen.

Those formats had a row for each result, in `fork_join_history`. That table stays, and the fact
`old_results` says so; see results.py. Checkpoints are stored as they always were. Formats 1 and 2
had other keys, and the fact `former` says that there may be rows under those. The fact
`migrated` stays for good, since a result that has moved into a chunk is still an old one.
"""

from dots_commander._formats.results import UNKNOWN_CALLEE
from dots_commander.database import schema
from dots_commander.database.connection import Database


def migrate(database: Database, from_format: int) -> None:
    """Leaves its transaction for the caller to commit."""
    on_server = database.on_server
    for statement in schema.create_tables(on_server=on_server):
        database.run(statement)
    for table in schema.metadata.tables.values():
        described = database.driver.execute(f"SELECT * FROM {table.name} LIMIT 0").description
        for column in table.columns:
            if column.name not in [each[0] for each in described]:
                database.run(schema.add_column(column, on_server=on_server))
    for statement in schema.create_indexes():
        database.run(statement)
    database.run("UPDATE jobs SET ended = finished WHERE finished")
    # Large values that were kept for another history; see history/ownership.py.
    strangers = "FROM history_blobs WHERE key = ?"
    database.run(f"INSERT INTO checkpoint_blobs SELECT key, blob {strangers}", b"strangers")
    database.run(f"DELETE {strangers}", b"strangers")
    saved = set(database.column(str, "SELECT DISTINCT function FROM checkpoints"))
    for function in saved:
        database.queue("INSERT INTO callers VALUES (?, ?)", UNKNOWN_CALLEE, function)
    has_results = database.column(bytes, "SELECT key FROM fork_join_history LIMIT 1")
    if from_format < 3:
        database.set_fact("former", int(bool(saved or has_results)))
        kind = "BYTEA" if on_server else "BLOB"
        database.run(f"ALTER TABLE fork_join_history ADD COLUMN hint {kind}")
    database.set_fact("old_results", from_format)
    database.set_fact("migrated", 1)
