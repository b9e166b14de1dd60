"""`dots-commander history`."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import click
from msgspec.structs import astuple, replace

from dots._protocol import arguments, parts, sizes
from dots._protocol.control import Adopted, Deleted, Entry, Request, Rerun, StoredEntry, Usage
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
from dots_commander.history import causes

_AGES = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_limit = click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)


@click.group()
def history() -> None:
    """See and delete recorded results and checkpoints, with or without a running Commander."""


def _amount(
    units: Mapping[str, int], example: str, _context: object, _option: object, text: str | None
) -> float | None:
    if text is None:
        return None
    if text == "0":
        return 0
    match = re.fullmatch(r"(\d{1,14}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise click.BadParameter(f"write it as {example}")
    return min(float(match[1]) * units[match[2]], 1e15)


@history.command("list")
@click.argument("function", default="")
@_limit
@folder_option
@json_option
def list_entries(function: str, limit: int, folder: Path | None, as_json: bool) -> None:
    """List the entries that were used last."""
    found = [
        replace(
            Entry(*astuple(each)[:-3]), arguments=arguments.shown(each.pickled, each.parameters)
        )
        for each in ask(folder, Request("list", function, limit), list[StoredEntry])
    ]
    if as_json:
        return print_json(found)
    rows = [
        (
            x.key[:12],
            x.function,
            x.kind,
            moment(x.used_at),
            duration(x.seconds),
            sizes.shown(x.size_bytes),
            ", ".join(f"{name}={text}" for name, text in x.arguments.items()),
        )
        for x in found
    ]
    columns = ["Key", "Function", "Kind", "Used", ">Took", ">Size", "Arguments"]
    print_table(columns, rows, "The history is empty.")


@history.command()
@click.argument("job", default="")
@folder_option
@json_option
def stats(job: str, folder: Path | None, as_json: bool) -> None:
    """Sum up each function's entries, and its costs in one job or in all that are listed."""
    found = ask(folder, Request("stats", job), list[Usage])
    if as_json:
        return print_json(found)
    rows = [
        (
            *(x.function, x.results, x.checkpoints, duration(x.longest_s)),
            *(sizes.shown(x.size_bytes), x.calls, x.failed, x.reused, duration(x.own_s)),
            sizes.shown(x.peak_bytes) if x.peak_bytes else "-",
        )
        for x in found
    ]
    columns = ["Function", ">Results", ">Checkpoints", ">Longest", ">Size"]
    columns += [">Calls", ">Failed", ">Reused", ">Own time", ">Peak memory"]
    print_table(columns, rows, "The job has run nothing." if job else "The history is empty.")


@history.command()
@click.argument("function", default="")
@_limit
@folder_option
@json_option
def why(function: str, limit: int, folder: Path | None, as_json: bool) -> None:
    """Say why each job computed a function, instead of reusing its results."""
    found = ask(folder, Request("why", function, limit), list[Rerun])
    if as_json:
        return print_json(found)
    rows = [(moment(x.at), x.job, x.function, causes.in_words(x)) for x in found]
    print_table(["When", "Job", "Function", "Ran because"], rows, "The history is empty.")


@history.command()
@click.argument("function")
@folder_option
@json_option
def adopt(function: str, folder: Path | None, as_json: bool) -> None:
    """Let an edited function resume the checkpoints of the earlier one, at its next run."""
    adopted = ask(folder, Request("adopt", function), Adopted)
    if as_json:
        return print_json(adopted)
    count = adopted.checkpoints
    found = "1 checkpoint" if count == 1 else f"{count:,} checkpoints"
    click.echo(
        f"The next run of {as_text(adopted.function)} may resume {found}, if only code has changed "
        "or a run has already said that it starts over."
    )


def _report(deleted: Deleted, as_json: bool) -> None:
    if as_json:
        return print_json(deleted)
    entries = "1 entry" if deleted.entries == 1 else f"{deleted.entries:,} entries"
    click.echo(f"Deleted {entries}, {sizes.shown(deleted.size_bytes)}.")
    if deleted.callers:
        names = as_text(parts.in_words(deleted.callers))
        click.echo(f"That includes those of {names}, which may have called it.")
    if deleted.spared_bytes:
        click.echo(
            f"{sizes.shown(deleted.spared_bytes)} of stored values and of unfinished jobs' work "
            "are spared; `dots-commander history forget FUNCTION` deletes those too."
        )


@history.command()
@click.argument("function")
@folder_option
@json_option
def forget(function: str, folder: Path | None, as_json: bool) -> None:
    """Delete a function's results and checkpoints, and those of all that have called it."""
    _report(ask(folder, Request("forget", function), Deleted), as_json)


@history.command()
@click.option(
    "--older-than",
    metavar="AGE",
    callback=functools.partial(_amount, _AGES, "30d, 12h, 10m or 45s"),
    help="Delete what was not used for this long, such as 30d.",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=functools.partial(_amount, sizes.UNITS, "500MB or 10GB"),
    help="Delete the least recently used, down to this size, such as 10GB.",
)
@folder_option
@json_option
def prune(
    older_than: float | None, max_size: float | None, folder: Path | None, as_json: bool
) -> None:
    """Delete entries by age or size. Stored values and the work of unfinished jobs are spared."""
    if older_than is None and max_size is None:
        raise click.UsageError("give --older-than, --max-size or both")
    request = Request("prune", "", None if max_size is None else int(max_size), older_than)
    _report(ask(folder, request, Deleted), as_json)
