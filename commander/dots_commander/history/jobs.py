"""The table of jobs: which are unfinished, and which belong to a run that is still open."""

import time
from collections.abc import Iterable

from dots._protocol.messages import JobInfo
from dots_commander.database.connection import Database
from dots_commander.scheduler.state import Run

_UNFINISHED_FOR_S = 30 * 86_400  # A killed job that nobody reruns loses its protection.
_SEEN_EVERY_S = 600
_OF_COMMAND = "command = ? AND project = ?"


def begin(database: Database, job: JobInfo) -> None:
    database.run("DELETE FROM jobs WHERE id = ?", job.id)
    row = job.id, job.command, job.name, time.time(), False, job.project, job.source
    database.run("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)", *row)


def finish(database: Database, job: JobInfo) -> None:
    """It also finishes the killed jobs that this one has carried on from."""
    ours = "command = ? AND (project = ? OR project IS NULL) AND NOT finished"
    database.run(f"UPDATE jobs SET finished = ? WHERE {ours}", True, job.command, job.project)
    database.run("UPDATE jobs SET clean = ? WHERE id = ?", True, job.id)


def end_run(database: Database, job: JobInfo, had_failure: bool, running: Iterable[bytes]) -> None:
    """Jobs of the same command that are still `running` are runs of their own."""
    ours = job.command, job.project
    database.run(f"UPDATE jobs SET had_failure = NULL WHERE {_OF_COMMAND} AND had_failure", *ours)
    update = "UPDATE jobs SET ended = ?, had_failure = ? WHERE id = ?"
    for each in {*open_run(database, job).jobs, job.id}.difference(running):
        database.run(update, True, had_failure, each)


def open_run(database: Database, job: JobInfo) -> Run:
    query = f"""
        SELECT id, seen_at, had_failure FROM jobs
        WHERE {_OF_COMMAND} AND (ended IS NULL OR had_failure) AND id != ?
    """
    rows = database.rows((bytes, float, bool), query, job.command, job.project, job.id)
    seen_at = {other: at for other, at, had_failure in rows if not had_failure}
    failed = {other for other, _, had_failure in rows if had_failure}
    return Run(frozenset(seen_at), max(seen_at.values(), default=0.0), frozenset(failed))


def backdate(database: Database, job: JobInfo, seen_at: float) -> None:
    database.run("UPDATE jobs SET seen_at = ? WHERE id = ?", seen_at, job.id)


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
