"""The `dots-worker` command."""

from pathlib import Path

import click

from dots._command import Commands
from dots._os import preload
from dots._os.own_worker import check_slots, default_slots
from dots._wire.access import find_access
from dots._worker.launch.cli import launch
from dots._worker.options import drain_option, resource_option
from dots._worker.supervisor import Supervisor


@click.group(cls=Commands, commands=[launch])
@click.version_option(package_name="dots-threads")
def main() -> None:
    """Run DOTS threads on this machine, or launch workers on others."""


@main.command()
@click.argument("access_file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--slots", type=int, help="Threads to run at once.  [default: $DOTS_SLOTS, else one per core]"
)
@resource_option
@click.option(
    "--idle-timeout",
    type=click.FloatRange(0, 1e9),
    metavar="SECONDS",
    help="Leave after this long without a thread.",
)
@drain_option
@click.option("--tag", hidden=True, help="Ends the worker's name, for `launch` to know it by.")
@click.option(
    "--delay", hidden=True, default=0.0, help="A round trip to the Commander, in seconds."
)
def join(
    access_file: Path | None,
    slots: int | None,
    resources: dict[str, float],
    idle_timeout: float | None,
    drain_timeout: float,
    tag: str | None,
    delay: float,
) -> None:
    """Join a Commander, and work until Ctrl-C. SIGTERM first moves its threads elsewhere.

    ACCESS_FILE is the access.json in its state folder. The default is $DOTS_ACCESS, else the one
    in $DOTS_DIR or ./.dots.
    """
    count = default_slots() if slots is None else check_slots(slots, "--slots")
    preload.restart_if_needed()
    Supervisor(
        find_access(access_file),
        count,
        resources,
        tag=tag,
        delay_s=delay,
        idle_s=idle_timeout,
        drain_s=drain_timeout,
    ).run()
