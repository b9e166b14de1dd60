"""`dots-mine FILE`: reads, mines, and delivers the result."""

import contextlib
import dataclasses
import functools
import inspect
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from dots_mining import _asking, _writers
from dots_mining._baskets import Baskets
from dots_mining._cli.options import MINE_OPTIONS, Command, check_together, destination
from dots_mining._errors import InputError
from dots_mining._found import Finder, Found
from dots_mining._itemsets import Itemsets
from dots_mining._measures import Measure, RuleQuery, make_rule_query
from dots_mining._options import Options
from dots_mining._query import Query, codes_of, make_query
from dots_mining._read import read, read_like
from dots_mining._reading.names import plain
from dots_mining._reports import Result
from dots_mining._rules import Rules
from dots_mining._summary import Summary

T = TypeVar("T")
Given = dict[str, Any]  # The options' values.

_NEED_ALL_BASKETS = (
    "roll_up hold_out antecedent_column consequent_column recommend_for check".split()
)
_notes = logging.getLogger("dots_mining")


def _with_options(function: Callable[..., None]) -> Callable[..., None]:
    return functools.reduce(lambda inner, option: option(inner), reversed(MINE_OPTIONS), function)


@click.command(cls=Command, epilog="`dots-mine generate --help` tells how to make sample data.")
@_with_options
def mine_command(file: str, **given: Any) -> None:
    """Find the frequent itemsets or association rules in FILE, or - for standard input.

    FILE is a table (a basket to a row, long form, one-hot or categories) in CSV, TSV, a workbook,
    Parquet, ARFF or JSON Lines, or else FIMI or SPMF text. It may be compressed or zipped. After
    Ctrl-C or a kill, run the same command again to carry on.
    """
    check_together(file, given["output"], given)
    is_free = given["sweep"] or given["containing"]
    query = _call(make_query, given | {"min_count": 1} if is_free else given)
    _rule_query(given)
    if given["output"]:
        _writers.writer_for(given["output"], _kind(given))
        _writers.check_writable(given["output"])
    _set_up(given)
    source: Any = sys.stdin.buffer if file == "-" else file
    on_ranks = given["fault_tolerance"] or given["transport"] == "mpi"
    sources = [source]  # To be handed over, so that the search can free the baskets.
    if not on_ranks or any(given[name] for name in _NEED_ALL_BASKETS):
        sources = [_read(source, given)]
    if given["containing"]:
        _give(sources[0].containing(given["containing"]), given)
    elif on_ranks:
        _mine_on_ranks(sources.pop(), query, given)
    elif given["sweep"]:
        with _progress(given) as progress:
            steps = list(_asking.sweep_of(sources.pop(), query, progress))
        click.echo("min_support,min_count,itemsets")
        for share, least, itemsets in steps:
            more = f"more than {_asking.SWEPT_ITEMSETS}"
            click.echo(f"{100 * share:g}%,{least},{more if itemsets is None else itemsets}")
    else:
        result: Summary | Itemsets | Rules
        limit, asked = given["max_results"], _rule_query(given)
        with _progress(given) as progress:
            if given["summary"]:
                result = _asking.count_in(sources.pop(), query, progress)
            elif given["rules"]:
                result = _asking.rules_in(sources.pop(), query, asked, limit, progress)
            else:
                result = _asking.itemsets_in(sources.pop(), query, asked.top, limit, progress)
        _use(result, given)


def _call(function: Callable[..., T], given: Given) -> T:
    return function(*(given[name] for name in inspect.signature(function).parameters))


def _rule_query(given: Given) -> RuleQuery:
    defaults = {"min_confidence": 0, "min_lift": 0, "by": "lift"}
    return _call(make_rule_query, given | {x: y for x, y in defaults.items() if given[x] is None})


def _kind(given: Given) -> str:
    if given["recommend"] or given["recommend_for"] is not None:
        return "recommendations"
    return "baskets" if given["containing"] else "rules" if given["rules"] else "itemsets"


def _set_up(given: Given) -> None:
    if slots := given["slots"] or given["ranks"]:
        os.environ["DOTS_SLOTS"] = str(slots)
    if given["dir"]:
        os.environ["DOTS_DIR"] = given["dir"]
    if given["fresh"]:
        os.environ["DOTS_FRESH"] = "1"
    _notes.addHandler(logging.NullHandler() if given["quiet"] else logging.StreamHandler())
    _notes.setLevel(logging.INFO)
    warnings.showwarning = lambda text, *_, **__: click.echo(f"Warning: {text}", err=True)


def _read(source: Any, given: Given) -> Baskets:
    """The baskets to mine. The options that name columns or further files become what they name."""
    baskets = read(source, **{x: given[x] for x in list(inspect.signature(read).parameters)[1:]})
    _notes.info(f"Read {len(baskets):,} baskets of {len(baskets.items):,} items: {baskets.layout}.")
    if given["hold_out"]:
        baskets, given["check"] = baskets.split(given["hold_out"])
    for side in "antecedent", "consequent":
        given[f"{side}s"] += tuple(
            x for name in given[f"{side}_column"] for x in baskets.items_of(name)
        )
    precedent = baskets._as_precedent()
    known = [*precedent.items, *baskets.items]
    spellings = {plain(str(name)) for name in known if given["recommend"]}
    codes_of([x for x in given["recommend"] if plain(x) not in spellings], known)
    for name in "check", "recommend_for":
        if isinstance(path := given[name], str):
            try:
                given[name] = later = read_like(
                    sys.stdin.buffer if path == "-" else path, precedent
                )
            except InputError as error:  # The options are for the first file, so none would help.
                advice = "; give it the first file's header" * bool(error.choices)
                raise InputError(error.cause + advice) from None
            if name == "check" and not len(later):
                raise InputError(f"{path}: it has no baskets to check the rules in")
            _notes.info(f"Read {len(later):,} baskets from {path}: {later.layout}.")
    return baskets


def _mine_on_ranks(source: Any, query: Query, given: Given) -> None:
    options = Options(**{name: given[name] for name in Options._fields if name in given})
    limit, asked = None if given["summary"] else given["max_results"], _rule_query(given)

    def deliver(found: Found, find: Finder) -> None:
        if given["summary"]:
            return _use(found.summary(), given)
        itemsets = found.itemsets(find)
        itemsets._precedent = source._as_precedent() if isinstance(source, Baskets) else None
        if given["rules"]:
            return _use(itemsets._rules(asked), given)
        return _use(itemsets._top(asked.top) if asked.top else itemsets, given)

    mode, failures = given["fault_tolerance"], given["inject_failure"]
    if given["transport"] == "mpi":
        from dots_mining._ranks.mpi import run_mpi

        run_mpi(source, options, query, limit, mode or "amft", failures, deliver)
        return
    from dots_mining._ranks import blocks, gang

    shares, layout = blocks.cut(source, options)
    _notes.info(f"Reading {layout}.")
    find = gang.on_gang(shares, mode, given["ranks"], failures)
    deliver(find(query, limit), find)


def _use(result: Summary | Itemsets | Rules, given: Given) -> None:
    _asking.note_if_empty(result)
    if isinstance(result, Summary):
        click.echo(json.dumps(dataclasses.asdict(result)))
        return
    if isinstance(result, Rules) and (later := given["check"]) is not None:
        result = result.check(later)
        holding = result.holding()
        _notes.info(
            f"{len(holding):,} of {len(result):,} rules hold in {len(later):,} later baskets."
        )
    if isinstance(result, Rules) and _kind(given) == "recommendations":
        baskets = read([given["recommend"]]) if given["recommend"] else given["recommend_for"]
        by: Measure = given["by"] or "confidence"
        if not len(found := result.recommend_each(baskets, given["recommendations"] or 5, by=by)):
            _notes.warning("No rule adds an item. Lower thresholds give more rules.")
        return _give(found, given)
    return _give(result, given)


def _give(result: Result, given: Given) -> None:
    output: Path | None = given["output"]
    # Under MPI the output seems to be a terminal in any case.
    if output or given["transport"] == "mpi" or not sys.stdout.isatty():
        with destination(output) as stream:
            (_writers.writer_for(output, result._kind) if output else _writers.write_csv)(
                result, stream
            )
            stream.flush()
    else:
        from dots_mining._cli.display import show  # Slow to import, and a pipe does not need it.

        show(result, given["top"])
    if output:
        _notes.info(f"Wrote {len(result):,} {result._kind} to {output}.")


def _progress(given: Given) -> contextlib.AbstractContextManager[Any]:
    if given["quiet"] or not sys.stderr.isatty():
        return contextlib.nullcontext()
    from dots_mining._cli.display import progress_bar

    return progress_bar()
