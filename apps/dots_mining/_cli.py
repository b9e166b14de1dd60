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
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, get_args

import click

import dots
from dots_mining import _asking, _writers
from dots_mining._baskets import Baskets
from dots_mining._found import Finder, Found
from dots_mining._generate import generate
from dots_mining._itemsets import Itemsets
from dots_mining._measures import MORE, USUAL, Measure, make_rule_query
from dots_mining._query import (
    MAX_RESULTS,
    Algorithm,
    Device,
    Mode,
    Target,
    make_query,
    share,
)
from dots_mining._reading.cells import Layout, Options
from dots_mining._reading.sources import read_with
from dots_mining._rules import Rules
from dots_mining._summary import Summary

T = TypeVar("T")

_POSITIVE = click.IntRange(1)
_FOR_RULES = (
    "min_confidence min_lift by antecedents consequents max_consequents drop_redundant "
    "significance measures"
).split()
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
@click.option("--require", metavar="ITEM", multiple=True, help="Each result has this item.")
@click.option("--exclude", metavar="ITEM", multiple=True, help="Mine as if it were not there.")
@click.option("--rules", is_flag=True, help="Give association rules instead of itemsets.")
@click.option("--min-confidence", metavar="SHARE", help="For --rules, as 0.5 or 50%.")
@click.option("--min-lift", type=click.FloatRange(0), help="For --rules.")
@click.option(
    "--antecedent",
    "antecedents",
    metavar="ITEM",
    multiple=True,
    help="Only such items on the left.",
)
@click.option(
    "--consequent",
    "consequents",
    metavar="ITEM",
    multiple=True,
    help="Only such items on the right.",
)
@click.option("--max-consequents", type=_POSITIVE, help="The most items on the right.")
@click.option(
    "--drop-redundant", is_flag=True, help="Drop a rule if part of its left is as confident."
)
@click.option("--significance", metavar="SHARE", help="Drop rules that chance explains, as 5%.")
@click.option(
    "--measure",
    "measures",
    type=click.Choice(["all", *USUAL, *MORE], case_sensitive=False),
    metavar="NAME",
    multiple=True,
    help=f"More columns: all, {', '.join(MORE)}.",
)
@click.option("--top", type=_POSITIVE, help="Only the best few, for which no threshold is needed.")
@click.option("--by", type=_choice(Measure), help="What makes a rule the best.  [default: lift]")
@click.option("--sweep", is_flag=True, help="Show how many itemsets each threshold gives.")
@click.option("--summary", is_flag=True, help="Count the itemsets, and print JSON.")
@_output(help="Write a .csv, .jsonl, .parquet, .xlsx, .html or FIMI .dat file.")
@click.option("--max-results", type=_POSITIVE, default=MAX_RESULTS, show_default=True)
@click.option("--layout", type=_choice(Layout), help="If it cannot be told from the file.")
@click.option(
    "--transaction-column",
    "transaction_columns",
    metavar="COLUMN",
    multiple=True,
    help="A name, or a number from 1. Repeat it if several make up a basket's id.",
)
@click.option("--item-column", metavar="COLUMN", help="A name, or a number from 1.")
@click.option("--quantity-column", metavar="COLUMN", help="So that returns are not sales.")
@click.option(
    "--ignore-column", "ignore_columns", metavar="COLUMN", multiple=True, help="It is no item."
)
@click.option("--header/--no-header", default=None, help="Whether the first row names the columns.")
@click.option("--sheet", metavar="SHEET", help="Of a workbook: a name, or a number from 1.")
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

    FILE is a table (a basket to a row, long form, one-hot or categories) in CSV, TSV, Excel,
    Parquet, ARFF or JSON Lines, or else FIMI or SPMF text. It may be compressed or zipped. After
    Ctrl-C or a kill, run the same command again to carry on.
    """
    _check_together(file, output, given)
    query = _call(make_query, given | {"min_count": 1} if given["sweep"] else given)
    defaults = {"min_confidence": 0, "min_lift": 0, "by": "lift"}
    asked = _call(make_rule_query, given | {x: y for x, y in defaults.items() if given[x] is None})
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
    warnings.showwarning = lambda text, *_, **__: click.echo(f"Warning: {text}", err=True)
    source = sys.stdin.buffer if file == "-" else file
    options = Options(*(given[name] for name in Options._fields))
    limit = None if given["summary"] else given["max_results"]
    under_mpi = given["transport"] == "mpi"  # Where the output seems to be a terminal in any case.

    def deliver(found: Found, find: Finder) -> None:
        if given["summary"]:
            give(found.summary())
        elif given["rules"]:
            give(found.itemsets(find)._rules(asked))
        else:
            give(found.itemsets(find)._top(asked.top) if asked.top else found.itemsets(find))

    def give(result: Summary | Itemsets | Rules) -> None:
        _asking.note_if_empty(result)
        if isinstance(result, Summary):
            click.echo(json.dumps(dataclasses.asdict(result)))
            return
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
    elif given["sweep"]:
        click.echo("min_support,min_count,itemsets")
        for share_of_all, least, itemsets in _asking.sweep_of(_read(source, options), query):
            more = f"more than {_asking.SWEPT_ITEMSETS}"
            click.echo(f"{100 * share_of_all:g}%,{least},{more if itemsets is None else itemsets}")
    else:
        baskets = [_read(source, options)]  # To be handed over, so that the search can free them.
        result: Summary | Itemsets | Rules
        with _progress(live=not quiet and sys.stderr.isatty()) as progress:
            if limit is None:
                result = _asking.count_in(baskets.pop(), query, progress)
            elif given["rules"]:
                result = _asking.rules_in(baskets.pop(), query, asked, limit, progress)
            else:
                result = _asking.itemsets_in(baskets.pop(), query, asked.top, limit, progress)
        give(result)


def _call(function: Callable[..., T], given: dict[str, Any]) -> T:
    return function(*(given[name] for name in inspect.signature(function).parameters))


def _read(source: Any, options: Options) -> Baskets:
    baskets = read_with(source, options)
    _notes.info(f"Read {len(baskets):,} baskets of {len(baskets.items):,} items: {baskets.layout}.")
    return baskets


def _check_together(file: str, output: Path | None, given: dict[str, Any]) -> None:
    thresholds = [x for x in (given["min_support"], given["min_count"]) if x is not None]
    on_ranks = given["fault_tolerance"] or given["transport"] == "mpi"
    elsewhere = on_ranks or given["device"] != "cpu"
    if given["sweep"]:
        if thresholds or output or elsewhere or given["rules"] or given["top"] or given["summary"]:
            raise click.UsageError(
                "--sweep takes only options that read the file or select itemsets"
            )
    elif given["top"] and elsewhere and not thresholds:
        raise click.UsageError("on ranks or a device, --top needs --min-support or --min-count too")
    elif len(thresholds) > 1 or not (thresholds or given["top"]):
        raise click.UsageError(
            "give either --min-support, such as 1%, or --min-count; --sweep helps to choose one"
        )
    if given["min_support"] is not None:
        share("--min-support", given["min_support"])
    if given["min_confidence"] is not None:
        share("--min-confidence", given["min_confidence"], zero=True)
    elif given["rules"] and not given["top"]:
        raise click.UsageError("--rules needs --min-confidence, such as 50%, or --top")
    for name in () if given["rules"] else _FOR_RULES:
        if given[name] not in (None, ()) and given[name] is not False:
            flag = (
                name.replace("_", "-")
                if name.startswith("max")
                else name.replace("_", "-").removesuffix("s")
            )
            raise click.UsageError(f"--{flag} needs --rules")
    if on_ranks and given["require"]:
        raise click.UsageError(
            "--fault-tolerance and MPI mine all the baskets, so take no --require"
        )
    if given["summary"] and (output or given["rules"] or given["top"]):
        raise click.UsageError(
            "--summary only counts itemsets, so it takes no -o, --rules or --top"
        )
    if given["device"] != "cpu" and on_ranks:
        raise click.UsageError("--fault-tolerance and MPI work on processors, so take no --device")
    if given["transport"] == "mpi":
        if given["ranks"] or file == "-":
            raise click.UsageError("under MPI, give a file, and the ranks as `mpirun -n`")
    elif (given["ranks"] or given["inject_failure"]) and not given["fault_tolerance"]:
        raise click.UsageError("--ranks and --inject-failure need --fault-tolerance, such as amft")
    if output and output.exists() and os.path.exists(file) and output.samefile(file):
        raise click.UsageError("-o would overwrite the input")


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
