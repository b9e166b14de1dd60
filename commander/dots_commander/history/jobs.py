"""The table of jobs: which are unfinished, and which belong to a run that is still open."""

import time
from collections.abc import Iterable

from dots._protocol.messages import JobInfo
from dots_commander.database.connection import Database

_UNFINISHED_FOR_S = 30 * 86_400  # A killed job that nobody reruns loses its protection.
_SEEN_EVERY_S = 3600
_IN_RUN = "command = ? AND project = ? AND ended IS NULL"


def begin(database: Database, job: JobInfo) -> None:
    database.run("DELETE FROM jobs WHERE id = ?", job.id)
    row = job.id, job.command, job.name, time.time(), False, job.project, job.source
    database.run("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL)", *row)


def finish(database: Database, job: JobInfo) -> None:
    """It also finishes the killed jobs that this one has carried on from."""
    ours = "command = ? AND (project = ? OR project IS NULL) AND NOT finished"
    database.run(f"UPDATE jobs SET finished = ? WHERE {ours}", True, job.command, job.project)
    database.run("UPDATE jobs SET clean = ? WHERE id = ?", True, job.id)


def end_run(database: Database, job: JobInfo) -> None:
    database.run(f"UPDATE jobs SET ended = ? WHERE {_IN_RUN}", True, job.command, job.project)


def open_run(database: Database, job: JobInfo) -> set[bytes]:
    query = f"SELECT id FROM jobs WHERE {_IN_RUN}"
    return set(database.column(bytes, query, job.command, job.project))


def note_running(database: Database, running: Iterable[bytes]) -> None:
    """So that a job's protection counts from its kill, however long it had run."""
    query, now = "SELECT id, seen_at FROM jobs WHERE id IN ({})", time.time()
    for job, seen_at in database.rows_in((bytes, float), query, running):
        if seen_at < now - _SEEN_EVERY_S:
            database.run("UPDATE jobs SET seen_at = ? WHERE id = ?", now, job)


def unfinished(database: Database, among: Iterable[bytes]) -> set[bytes]:
    query = "SELECT id, seen_at FROM jobs WHERE NOT finished AND id IN ({})"
    found = database.rows_in((bytes, float), query, among)
    return {job for job, seen_at in found if seen_at > time.time() - _UNFINISHED_FOR_S}


def others_of_project(database: Database, job: JobInfo) -> set[bytes]:
    unnamed = " OR project IS NULL" if job.at_home else ""
    query = f"SELECT id FROM jobs WHERE project = ?{unnamed}"
    return set(database.column(bytes, query, job.project)) - {job.id}
