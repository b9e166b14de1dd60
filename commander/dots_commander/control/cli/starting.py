"""`dots-commander start` and `dashboard`."""

import os
import re
from pathlib import Path

import click

from dots._protocol import limits
from dots._wire.access import FILE_NAME, find_access, read_access, state_folder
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
    "--standby",
    is_flag=True,
    help="Wait, and take over when the folder's Commander is lost. Its history must be in "
    "PostgreSQL.",
)
@click.option(
    "--dashboard-port",
    type=click.IntRange(0, 65_535),
    default=0,
    metavar="PORT",
    help="Of the live page, on loopback.  [default: the same each time]",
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
    standby: bool,
    dashboard_port: int,
    grace: float,
    history_gb: float,
) -> None:
    """Run a Commander in the foreground, until Ctrl-C."""
    # It is slow to import, and the other commands do not need it.
    from dots_commander.control.standing import Standing

    Standing(state_folder(folder), listen, db, grace, history_gb).run(
        slots, dashboard_port, standby=standby
    )


@click.command()
@folder_option
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=0,
    help="On loopback.  [default: the same each time]",
)
def dashboard(folder: Path | None, port: int) -> None:
    """Serve the dashboard until Ctrl-C, for programs that bring their own Commander too."""
    from dots_commander.control.dashboard import Dashboard

    access_file = state_folder(folder) / FILE_NAME if folder else find_access()
    if not folder and os.environ.get("DOTS_ACCESS"):
        read_access(access_file)
    page = Dashboard(access_file, port)
    click.echo(f"Dashboard: {page.address}")
    page.serve()
