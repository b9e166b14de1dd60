"""The `dots-worker` command."""

import os
from pathlib import Path

import click

from dots._errors import DotsError
from dots._threads.options import check_resources
from dots._wire.access import FILE_NAME, state_folder
from dots._worker.launch import check_slots, default_slots
from dots._worker.supervisor import Supervisor


@click.group()
@click.version_option(package_name="dots-threads")
def main() -> None:
    """Run DOTS threads on this machine."""


def _resources(
    _context: click.Context, _option: click.Parameter, given: list[str]
) -> dict[str, float]:
    pairs = [text.partition("=") for text in given]
    try:
        check_resources(amounts := {name.strip(): float(count) for name, _, count in pairs})
        return amounts
    except ValueError:
        raise click.BadParameter("write it as NAME=COUNT, such as gpu=2") from None


@main.command()
@click.argument("access_file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--slots", type=int, help="Threads to run at once.  [default: $DOTS_SLOTS, else one per core]"
)
@click.option(
    "--resource",
    "resources",
    multiple=True,
    callback=_resources,
    metavar="NAME=COUNT",
    help="Something that threads can ask for. May be repeated.  [default: gpu=the cards found]",
)
def join(access_file: Path | None, slots: int | None, resources: dict[str, float]) -> None:
    """Join a Commander, and work until Ctrl-C.

    ACCESS_FILE is the access.json in its state folder. The default is $DOTS_ACCESS, else the one
    in $DOTS_DIR or ./.dots.
    """
    path = Path(access_file or os.environ.get("DOTS_ACCESS") or state_folder() / FILE_NAME)
    path = path / FILE_NAME if path.is_dir() else path
    try:
        count = default_slots() if slots is None else check_slots(slots, "--slots")
        Supervisor(path.absolute(), count, resources).run()
    except DotsError as error:
        raise click.ClickException(str(error)) from None
