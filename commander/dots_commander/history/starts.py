"""The table of recent starts of functions with a rate, so that a restart allows no burst."""

from dots_commander.database.connection import Database
from dots_commander.scheduler.effects import NoteStart

_KEPT_S = 60.0  # After a start has stopped counting.


def add(database: Database, starts: list[NoteStart]) -> None:
    database.run("DELETE FROM starts WHERE ends_at < ?", starts[0].at - _KEPT_S)
    for log, at, period_s in starts:
        database.queue("INSERT INTO starts VALUES (?, ?, ?)", log, at, at + period_s)


def counting_at(database: Database, log: bytes, moment: float) -> list[float]:
    query = "SELECT at FROM starts WHERE ends_at > ? AND log = ?"
    return database.column(float, query, moment, log)
