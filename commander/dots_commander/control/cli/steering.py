"""The subcommands that see and steer a cluster."""

import contextlib
import time
from pathlib import Path

import click

from dots._protocol import sizes
from dots._protocol.control import JobReport, Request, Status, WorkerReport
from dots._wire.access import find_access, state_folder
from dots_commander.control.cli.asking import (
    as_text,
    ask,
    duration,
    folder_option,
    json_option,
    moment,
    print_json,
    print_table,
)

_STOPPING_S = 5.0


def _status(folder: Path | None) -> Status:
    return ask(folder, Request("status"), Status)


def _print_workers(found: list[WorkerReport]) -> None:
    rows = [
        (
            *(x.name, x.state, x.busy, x.slots, sizes.shown(x.memory_bytes)),
            " ".join(f"{name}={amount:g}" for name, amount in x.resources.items()),
        )
        for x in found
    ]
    print_table(["Worker", "State", ">Busy", ">Slots", ">Memory", "Resources"], rows, "No workers.")


def _print_jobs(found: list[JobReport]) -> None:
    counts = [">Running", ">Waiting", ">Finished", ">Failed", ">Reused", ">Saved"]
    rows = [
        (
            *(x.id, x.name or "-", x.ending or x.state, moment(x.started_at)),
            duration((x.ended_at or time.time()) - x.started_at),
            *(x.running, x.waiting, x.finished, x.failed, x.reused, duration(x.saved_s)),
        )
        for x in found
    ]
    print_table(["Job", "Name", "State", "Started", ">Time", *counts], rows, "No jobs.")


@click.command()
@folder_option
@json_option
def status(folder: Path | None, as_json: bool) -> None:
    """List the workers and the jobs."""
    found = _status(folder)
    if as_json:
        return print_json(found)
    if found.address:
        click.echo(f"The Commander is listening on {found.address}.\n")
        _print_workers(found.workers)
    else:
        click.echo("No Commander is running.")
    click.echo()
    _print_jobs(found.jobs)


@click.command()
@folder_option
@json_option
def workers(folder: Path | None, as_json: bool) -> None:
    """List the workers."""
    (print_json if as_json else _print_workers)(_status(folder).workers)


@click.command()
@folder_option
@json_option
def jobs(folder: Path | None, as_json: bool) -> None:
    """List the running jobs, and the latest that have ended."""
    (print_json if as_json else _print_jobs)(_status(folder).jobs)


@click.command()
@click.argument("job")
@folder_option
def cancel(job: str, folder: Path | None) -> None:
    """Stop a job, given by its id or its script's name. Its results and checkpoints are kept."""
    click.echo(f"Cancelled job {ask(folder, Request('cancel', job), JobReport).id}.")


@click.command()
@click.argument("worker")
@folder_option
@click.option("--wait", is_flag=True, help="Return only when the worker has left.")
def drain(worker: str, folder: Path | None, wait: bool) -> None:
    """Move a worker's threads elsewhere, each at its next checkpoint, and have it leave."""
    name = ask(folder, Request("drain", worker), WorkerReport).name
    click.echo(f"Draining worker {as_text(name)}.")
    while wait and any(each.name == name for each in _status(folder).workers):
        time.sleep(0.2)


@click.command()
@folder_option
def stop(folder: Path | None) -> None:
    """Stop the Commander. Its workers and programs wait for the next one."""
    from dots_commander.database.errors import Busy
    from dots_commander.server.folder import StateFolder

    ask(folder, Request("stop"), type(None))
    path = state_folder(folder) if folder else find_access().parent
    if (path / "lock").exists():  # With PostgreSQL, the next one waits for its lock by itself.
        with contextlib.suppress(Busy):  # A program has started another.
            StateFolder(path, wait_s=_STOPPING_S).release()
    click.echo("The Commander has stopped.")


@click.command()
@click.argument("job")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@folder_option
def trace(job: str, output: Path, folder: Path | None) -> None:
    """Write a job's timeline, as JSON for ui.perfetto.dev."""
    from dots_commander.control.traces import Trace, for_perfetto
    from dots_commander.scheduler.activity import SPANS

    found = ask(folder, Request("trace", job), Trace)
    output.write_bytes(for_perfetto(found))
    which = "the latest " if len(found.spans) >= SPANS else ""
    click.echo(f"Wrote {which}{len(found.spans):,} threads of job {found.job.id} to {output}.")


COMMANDS = status, workers, jobs, cancel, drain, stop, trace
