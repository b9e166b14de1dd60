"""`dots-commander start`."""

import functools
import re
import shlex
import signal
from pathlib import Path

import click

from dots._os.own_worker import OwnWorker
from dots._protocol import limits
from dots._wire.access import state_folder
from dots_commander.control import dashboard
from dots_commander.control.cli.asking import folder_option


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    match = re.fullmatch(r"(\[[\da-fA-F:]+\]|[\w.-]+):(\d{1,5})", text or "")
    if text is not None and (match is None or int(match[2]) > 65_535):
        raise click.BadParameter("write it as HOST:PORT, such as 0.0.0.0:7420")
    return text


@click.command()
@folder_option
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_address,
    help="Where workers connect.  [default: as last time, else loopback]",
)
@click.option("--slots", type=click.IntRange(0, 4096), default=0, help="Also run threads here.")
@click.option(
    "--db",
    metavar="URL",
    help="Keep the history in PostgreSQL, as postgresql+psycopg://USER@HOST/DATABASE.  "
    "[default: as last time, else SQLite in the state folder]",
)
@click.option(
    "--dashboard-port",
    type=click.IntRange(0, 65_535),
    default=0,
    metavar="PORT",
    help="Of the live page, on loopback.  [default: any free one]",
)
@click.option(
    "--grace",
    type=click.FloatRange(0, 1e6),
    default=limits.GRACE_S,
    show_default=True,
    metavar="SECONDS",
    help="How long a killed program's threads run on, for a rerun to pick up.",
)
@click.option(
    "--history-gb",
    type=click.FloatRange(0, 1e9, min_open=True),
    default=limits.HISTORY_GB,
    envvar="DOTS_HISTORY_GB",
    show_default=True,
    metavar="GB",
    help="Above this size, the least recently used results of finished jobs are deleted.",
)
def start(
    folder: Path | None,
    listen: str | None,
    slots: int,
    db: str | None,
    dashboard_port: int,
    grace: float,
    history_gb: float,
) -> None:
    """Run a Commander in the foreground, until Ctrl-C."""
    # These are slow to import, and the other commands need neither.
    from dots_commander.control.queries import Queries
    from dots_commander.server.loop import Server

    path = state_folder(folder)
    server = Server(path, Queries, listen=listen, url=db, grace_s=grace, history_gb=history_gb)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "stopping", True))
    page = dashboard.start(server.folder.access_file, server.folder.server_secret, dashboard_port)
    access_file = shlex.quote(str(server.folder.access_file))
    worker = OwnWorker(server.folder.access_file, slots) if slots else None
    click.echo(
        f"Commander listening on {server.access.address}, with state in {path}\n"
        f"Dashboard:      {page}\n"
        f"Join a worker:  dots-worker join {access_file}\n"
        f"Run a program:  DOTS_ACCESS={access_file} python app.py"
    )
    try:
        server.run(functools.partial(worker.revive, only_if_killed=True) if worker else bool)
    finally:
        if worker:
            worker.stop()
