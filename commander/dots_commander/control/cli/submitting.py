"""The subcommands for jobs that outlive a login."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from dots._os.embedded import Embedding
from dots._protocol.control import JobReport, Log, Request
from dots._protocol.messages import Submission
from dots._wire.access import FILE_NAME, find_access, state_folder
from dots._wire.asking import ask as ask_commander
from dots._wire.connection import Unreachable
from dots_commander.control.cli.asking import as_text, ask, folder_option

_START_S = 10.0
_POLL_S, _LONGEST_POLL_S = 0.05, 0.5


def _access_file(folder: Path | None) -> Path:
    return state_folder(folder) / FILE_NAME if folder else find_access()


@click.command(context_settings={"allow_interspersed_args": False})
@folder_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def submit(folder: Path | None, script: str, arguments: tuple[str, ...]) -> None:
    """Have the cluster run a script, also after a logout or a crash, and print the job's id.

    It runs with this folder, Python and environment. If no Commander is running, one starts in the
    background, and ends with its last job.
    """
    submission = Submission(
        id=os.urandom(16),
        name=as_text(os.path.basename(script).removesuffix(".py")),
        python=os.fsencode(sys.executable),
        arguments=tuple(map(os.fsencode, ("--", script, *arguments))),
        folder=os.getcwdb(),
        environment=tuple((os.fsencode(k), os.fsencode(v)) for k, v in os.environ.items()),
        host=socket.gethostname(),
    )
    access_file, give_up_at = _access_file(folder), time.monotonic() + _START_S
    request, embedding = Request("submit", submission=submission), Embedding(access_file.parent)
    while True:
        try:
            return click.echo(ask_commander(access_file, request, JobReport).id)
        except Unreachable:
            if time.monotonic() > give_up_at or (not folder and os.environ.get("DOTS_ACCESS")):
                raise
        embedding.start()
        embedding.wait_until_ready()


def _follow(folder: Path | None, job: str, offset: int | None) -> Iterator[Log]:
    """Until the job has ended and its log is read. With no offset, the log is not read."""
    pause_s, seen, embedding = _POLL_S, False, Embedding(_access_file(folder).parent)
    while True:
        try:
            found, seen = ask(folder, Request("log", job, offset), Log), True
        except Unreachable:  # The Commander may be starting again.
            if not seen:
                raise
        else:
            yield found
            job = found.job.id
            if offset is not None and found.data:
                offset, pause_s = found.offset + len(found.data), _POLL_S
                continue
            if found.job.exit_status is not None:
                return
            if found.unattended:  # As after the machine has restarted.
                embedding.start()
                embedding.wait_until_ready()
        time.sleep(pause_s := min(1.2 * pause_s, _LONGEST_POLL_S))


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@folder_option
def logs(job: str, follow: bool, folder: Path | None) -> None:
    """Print a submitted job's output, with its errors in between."""
    offset = 0
    with contextlib.closing(_follow(folder, job, offset)) as pieces:  # type: ignore[type-var]
        for found in pieces:
            if found.offset > offset:
                click.echo(f"dots: {found.offset - offset:,} older bytes are not kept", err=True)
            if not (found.data or follow):
                return
            offset = found.offset + len(found.data)
            click.echo(found.data, nl=False)


@click.command()
@click.argument("job")
@folder_option
def wait(job: str, folder: Path | None) -> None:
    """Wait for a submitted job to end, and exit with its program's status."""
    for found in _follow(folder, job, None):
        report = found.job
    if report.exit_status:
        text = f"Job {report.id} {report.state}; `dots-commander logs {report.id}` has its output."
        click.echo(text.replace(" cancelled", " was cancelled"), err=True)
    sys.exit(report.exit_status)


COMMANDS = submit, logs, wait
