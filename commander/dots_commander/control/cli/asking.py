"""What the subcommands share: finding the Commander or its folder, and printing its answers."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import click
import msgspec

from dots._protocol.control import Request
from dots._wire.access import FILE_NAME, find_access, state_folder
from dots._wire.asking import ask_for_json
from dots._wire.connection import Unreachable

T = TypeVar("T")

folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The state folder.  [default: $DOTS_DIR, else ./.dots]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def ask(folder: Path | None, request: Request, kind: type[T]) -> T:
    """Asks the Commander of `--dir` or `$DOTS_ACCESS`. If the folder has none, opens the folder."""
    access_file = state_folder(folder) / FILE_NAME if folder else find_access()
    request.name = as_text(request.name)[:1000]
    try:
        answer = ask_for_json(access_file, request)
    except Unreachable:
        from dots_commander.control.queries import answer_alone  # SQLAlchemy is slow to import.
        from dots_commander.database.errors import Busy
        from dots_commander.history.opening import has_history

        if not folder and os.environ.get("DOTS_ACCESS") and not has_history(access_file.parent):
            raise
        try:
            answer = answer_alone(access_file.parent, request)
        except Busy:  # One has just started.
            answer = ask_for_json(access_file, request)
    return msgspec.json.decode(answer, type=kind)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    """A column whose title begins with > is aligned to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    heads = [Column(x.lstrip(">"), justify="right" if x[0] == ">" else "left") for x in columns]
    table = Table(*heads, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(as_text(f"{x:,}" if type(x) is int else x)) for x in row))
    Console(width=10_000).print(table if table.row_count else if_empty, highlight=False)


def as_text(value: object) -> str:
    """Names come from programs, and must not steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{1000 * seconds:.0f} ms"


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
