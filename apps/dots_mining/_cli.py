"""The `dots-mine` command."""

import contextlib
import dataclasses
import gc
import inspect
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, get_args

import click

import dots
from dots_mining import _writers
from dots_mining._baskets import Baskets
from dots_mining._found import Finder, Found
from dots_mining._generate import generate
from dots_mining._itemsets import Itemsets
from dots_mining._query import (
    MAX_RESULTS,
    Algorithm,
    Device,
    Mode,
    Query,
    Target,
    make_query,
    share,
)
from dots_mining._reading.cells import Layout, Options
from dots_mining._reading.sources import read
from dots_mining._rules import Rules
from dots_mining._search import on_threads
from dots_mining._task import Ranking, Task, prepare

_POSITIVE = click.IntRange(1)
_notes = logging.getLogger("dots_mining")


def _choice(kind: Any) -> click.Choice[str]:
    return click.Choice(get_args(kind), case_sensitive=False)


def _output(**settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), **settings
    )


@click.command(epilog="`dots-mine generate --help` tells how to make sample data.")
@click.argument("file")
@click.option("--min-support", metavar="SHARE", help="The least share of baskets, as 0.01 or 1%.")
@click.option("--min-count", type=_POSITIVE, help="Or the least number of baskets.")
@click.option("--target", type=_choice(Target), default="all", show_default=True)
@click.option("--min-size", type=_POSITIVE, default=1, help="The fewest items in an itemset.")
@click.option("--max-size", type=_POSITIVE, help="The most items in an itemset.")
@click.option("--rules", is_flag=True, help="Give association rules instead of itemsets.")
@click.option("--min-confidence", metavar="SHARE", help="For --rules, as 0.5 or 50%.")
@click.option("--min-lift", type=click.FloatRange(0), help="For --rules.")
@click.option("--top", type=_POSITIVE, help="Only this many: rules by lift, itemsets by support.")
@click.option("--summary", is_flag=True, help="Count the itemsets, and print JSON.")
@_output(help="Write a .csv, .jsonl, .parquet or FIMI .dat file.")
@click.option("--max-results", type=_POSITIVE, default=MAX_RESULTS, show_default=True)
@click.option("--layout", type=_choice(Layout), help="If it cannot be told from the file.")
@click.option("--transaction-column", metavar="COLUMN", help="A name, or a number from 1.")
@click.option("--item-column", metavar="COLUMN", help="A name, or a number from 1.")
@click.option("--separator", metavar="CHARACTER", help="Also `tab` or `space`.")
@click.option("--encoding", metavar="NAME", help="If the file is not UTF-8.")
@click.option("--algorithm", type=_choice(Algorithm), default="auto", show_default=True)
@click.option("--device", type=_choice(Device), default="cpu", show_default=True)
@click.option(
    "--fault-tolerance",
    type=_choice(Mode),
    help="Share the file among ranks, which carry on if one is lost.",
)
@click.option("--transport", type=click.Choice(["dots", "mpi"]), default="dots", show_default=True)
@click.option("--ranks", type=click.IntRange(1, 1024), help="[default: one for each slot]")
@click.option(
    "--inject-failure",
    metavar="FRACTION[:PHASE[:RANK]]",
    multiple=True,
    help="A drill: kill a rank after this share of its work.",
)
@click.option(
    "--slots",
    type=click.IntRange(1, 4096),
    help="Cores to use on this machine, unless a Commander is running.  [default: all]",
)
@click.option(
    "--dir",
    type=click.Path(file_okay=False),
    help="The state folder.  [default: $DOTS_DIR, or ./.dots]",
)
@click.option("--fresh", is_flag=True, help="Start over, even if there are checkpoints.")
@click.option("-q", "--quiet", is_flag=True, help="Print no notes and no progress.")
@click.version_option(package_name="dots-threads")
def mine_command(file: str, output: Path | None, quiet: bool, **given: Any) -> None:
    """Find the frequent itemsets or association rules in FILE, or - for standard input.

    FILE is CSV or TSV (a basket to a row, long form or one-hot), FIMI or SPMF text, or Parquet, and
    text may be compressed. After Ctrl-C or a kill, run the same command again to carry on.
    """
    _check_together(file, output, given)
    query = make_query(*(given[name] for name in inspect.signature(make_query).parameters))
    writer = _writers.writer_for(output, rules=given["rules"]) if output else _writers.write_csv
    if output:
        _writers.check_writable(output)
    if slots := given["slots"] or given["ranks"]:
        os.environ["DOTS_SLOTS"] = str(slots)
    if given["dir"]:
        os.environ["DOTS_DIR"] = given["dir"]
    if given["fresh"]:
        os.environ["DOTS_FRESH"] = "1"
    _notes.addHandler(logging.NullHandler() if quiet else logging.StreamHandler())
    _notes.setLevel(logging.INFO)
    source = sys.stdin.buffer if file == "-" else file
    options = Options(*(given[name] for name in Options._fields))
    limit = None if given["summary"] else given["max_results"]
    under_mpi = given["transport"] == "mpi"  # Where the output seems to be a terminal in any case.

    def deliver(found: Found, find: Finder) -> None:
        if given["summary"]:
            click.echo(json.dumps(dataclasses.asdict(found.summary())))
            return
        result = _select(found.itemsets(find), given)
        if output or under_mpi or not sys.stdout.isatty():
            with _destination(output) as stream:
                writer(result, stream)
                stream.flush()
        else:
            from dots_mining._display import show  # Slow to import, and a pipe does not need it.

            show(result, given["top"])
        if output:
            kind = "rules" if given["rules"] else "itemsets"
            _notes.info(f"Wrote {len(result):,} {kind} to {output}.")

    if under_mpi:
        from dots_mining._ranks.mpi import run_mpi

        mode: Mode = given["fault_tolerance"] or "amft"
        run_mpi(file, options, query, limit, mode, given["inject_failure"], deliver)
    elif given["fault_tolerance"]:
        from dots_mining._ranks import blocks, gang

        shares, layout = blocks.cut(source, options)
        _notes.info(f"Reading {layout}.")
        find = gang.on_gang(
            shares, given["fault_tolerance"], given["ranks"], given["inject_failure"]
        )
        deliver(find(query, limit), find)
    else:
        prepared = _prepare(read(source, **options._asdict()), query)
        with _progress(live=not quiet and sys.stderr.isatty()) as progress:
            found = on_threads(*prepared, progress)(query, limit)
        deliver(found, on_threads(*prepared))


def _prepare(baskets: Baskets, query: Query) -> tuple[Task, Ranking, tuple[Any, ...]]:
    _notes.info(f"Read {len(baskets):,} baskets of {len(baskets.items):,} items: {baskets.layout}.")
    return *prepare(baskets, query), baskets.items


def _check_together(file: str, output: Path | None, given: dict[str, Any]) -> None:
    if (given["min_support"] is None) == (given["min_count"] is None):
        raise click.UsageError("give either --min-support, such as 1%, or --min-count")
    if given["min_support"] is not None:
        share("--min-support", given["min_support"])
    if given["rules"]:
        if given["min_confidence"] is None:
            raise click.UsageError("--rules needs --min-confidence, such as 50%")
        share("--min-confidence", given["min_confidence"], zero=True)
    elif given["min_confidence"] is not None or given["min_lift"] is not None:
        raise click.UsageError("--min-confidence and --min-lift need --rules")
    if given["summary"] and (output or given["rules"] or given["top"]):
        raise click.UsageError(
            "--summary only counts itemsets, so it takes no -o, --rules or --top"
        )
    if given["device"] != "cpu" and (given["fault_tolerance"] or given["transport"] == "mpi"):
        raise click.UsageError("--fault-tolerance and MPI work on processors, so take no --device")
    if given["transport"] == "mpi":
        if given["ranks"] or file == "-":
            raise click.UsageError("under MPI, give a file, and the ranks as `mpirun -n`")
    elif (given["ranks"] or given["inject_failure"]) and not given["fault_tolerance"]:
        raise click.UsageError("--ranks and --inject-failure need --fault-tolerance, such as amft")
    if output and output.exists() and os.path.exists(file) and output.samefile(file):
        raise click.UsageError("-o would overwrite the input")


def _select(itemsets: Itemsets, given: dict[str, Any]) -> Itemsets | Rules:
    if given["rules"]:
        return itemsets.rules(
            given["min_confidence"], min_lift=given["min_lift"] or 0, top=given["top"]
        )
    return itemsets._top(given["top"]) if given["top"] else itemsets


def _destination(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    return _writers.replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)


def _progress(*, live: bool) -> contextlib.AbstractContextManager[Any]:
    if not live:
        return contextlib.nullcontext()
    from dots_mining._display import progress_bar

    return progress_bar()


@click.command()
@_output(help="FIMI text, or a basket to a row if it ends with .csv.  [default: standard output]")
@click.option("--transactions", type=click.IntRange(0), default=100_000, show_default=True)
@click.option("--items", type=click.IntRange(1, 10**7), default=1000, show_default=True)
@click.option(
    "--length",
    type=click.FloatRange(1, 10**5),
    default=10,
    help="Of a mean basket.",
    show_default=True,
)
@click.option("--patterns", type=click.IntRange(1, 10**6), default=2000, show_default=True)
@click.option("--pattern-length", type=click.FloatRange(1, 100), default=4, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def generate_command(output: Path | None, **model: Any) -> None:
    """Write Quest-style baskets. The same options always give the same file."""
    writer = _writers.writer_for(output, rules=False) if output else _writers.write_fimi
    if writer not in (_writers.write_fimi, _writers.write_csv):
        raise click.UsageError("-o must end with .dat, .fimi, .txt or .csv")
    if output:
        _writers.check_writable(output)
    with _destination(output) as stream:
        between = "," if writer is _writers.write_csv else " "
        _writers.write_baskets(generate(**model), stream, model["items"], between)
        stream.flush()


def main() -> None:
    gc.freeze()  # Or else the exit would scan every imported object.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 1
    try:
        if sys.argv[1:2] == ["generate"]:
            generate_command.main(sys.argv[2:], "dots-mine generate", standalone_mode=False)
        else:
            mine_command.main(standalone_mode=False)
        status = 0
    except click.ClickException as error:
        error.show()
    except click.Abort:
        click.echo("Stopped. The same command resumes from whatever was saved.", err=True)
        status = 130
    except (ValueError, dots.DotsError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
    except MemoryError:
        click.echo("Error: out of memory; raise the threshold, or use fewer --slots", err=True)
    sys.exit(status)
