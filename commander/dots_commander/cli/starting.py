"""The `dots-commander` command."""

import re
import shlex
import signal
from pathlib import Path

import click

from dots._errors import DotsError
from dots._wire.access import state_folder
from dots._worker.launch import OwnWorker
from dots_commander.server import GRACE_S, HISTORY_GB, Server


@click.group()
@click.version_option(package_name="dots-threads")
def main() -> None:
    """Schedule DOTS threads over workers, and keep their results."""


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    match = re.fullmatch(r"(\[[\da-fA-F:]+\]|[\w.-]+):(\d{1,5})", text or "")
    if text is not None and (match is None or int(match[2]) > 65_535):
        raise click.BadParameter("write it as HOST:PORT, such as 0.0.0.0:7420")
    return text


@main.command()
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The state folder.  [default: $DOTS_DIR, else ./.dots]",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_address,
    help="Where workers connect.  [default: as last time, else loopback]",
)
@click.option("--slots", type=click.IntRange(0, 65_536), default=0, help="Also run threads here.")
@click.option(
    "--grace",
    type=click.FloatRange(0, 1e6),
    default=GRACE_S,
    show_default=True,
    metavar="SECONDS",
    help="How long a killed program's threads run on, for a rerun to pick up.",
)
@click.option(
    "--history-gb",
    type=click.FloatRange(0, 1e9, min_open=True),
    default=HISTORY_GB,
    envvar="DOTS_HISTORY_GB",
    show_default=True,
    metavar="GB",
    help="Above this size, the least recently used results of finished jobs are deleted.",
)
def start(
    folder: Path | None, listen: str | None, slots: int, grace: float, history_gb: float
) -> None:
    """Run a Commander in the foreground, until Ctrl-C."""
    try:
        server = Server(state_folder(folder), listen=listen, grace_s=grace, history_gb=history_gb)
    except DotsError as error:
        raise click.ClickException(str(error)) from None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "stopping", True))
    access_file = shlex.quote(str(server.folder.access_file))
    worker = OwnWorker(server.folder.access_file, slots) if slots else None
    click.echo(
        f"Commander listening on {server.access.address}, with state in {server.folder.path}"
    )
    click.echo(f"Join a worker:  dots-worker join {access_file}")
    click.echo(f"Run a program:  DOTS_ACCESS={access_file} python app.py")
    try:
        server.run()
    finally:
        if worker:
            worker.stop()
