"""The command's options, and which of them go together.

click checks each value alone, and `check_together` refuses the combinations that mean nothing
before any data is read. Most options are arguments of `read`, `mine` or `rules`, under the same
names.
"""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, get_args

import click

from dots_mining import _writers
from dots_mining._measures import MORE, USUAL, Measure
from dots_mining._options import Bins, Layout
from dots_mining._query import MAX_RESULTS, Algorithm, Device, Mode, Target, share

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_POSITIVE = click.IntRange(1)
_FOR_RULES = (
    "min_confidence min_lift by antecedents consequents antecedent_column consequent_column "
    "max_consequents drop_redundant significance measures recommend recommend_for check hold_out"
).split()


class Command(click.Command):
    """Refuses an option that is given twice and has one value, where click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args([*args])[2]).items():
            is_harmless = option.multiple or (
                getattr(option, "is_flag", False) and not option.secondary_opts
            )
            if count > 1 and not is_harmless:
                raise click.UsageError(
                    f"{option.opts[-1]} is given twice, and takes one value", ctx
                )
        return super().parse_args(ctx, args)


def _choice(kind: Any) -> click.Choice[str]:
    return click.Choice(get_args(kind), case_sensitive=False)


def _several(*names: str, metavar: str, help: str) -> Decorator:
    return click.option(*names, metavar=metavar, multiple=True, help=help)


def output_option(**settings: Any) -> Decorator:
    return click.option(
        "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), **settings
    )


def destination(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    return _writers.replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)


def _bins(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Bins]:
    bins: dict[str, Bins] = {}
    for text in given:
        name, _, asked = text.rpartition("=") if "=" in text else (text, "", "3")  # type: ignore[assignment]
        if name in bins:
            raise click.BadParameter(f"{name!r} is given twice")
        try:
            cuts = [float(cut) for cut in asked.split(",") if cut]
            bins[name] = cuts if "," in asked else int(asked)
        except ValueError:
            raise click.BadParameter(
                "write it like age=4, age=18,65 or, for one cut, age=18,"
            ) from None
    return bins


MINE_OPTIONS: list[Decorator] = [
    click.argument("file"),
    click.option(
        "--min-support", metavar="SHARE", help="The least share of baskets, as 0.01 or 1%."
    ),
    click.option("--min-count", type=_POSITIVE, help="Or the least number of baskets."),
    click.option("--target", type=_choice(Target), default="all", show_default=True),
    click.option("--min-size", type=_POSITIVE, default=1, help="The fewest items in an itemset."),
    click.option("--max-size", type=_POSITIVE, help="The most items in an itemset."),
    _several("--require", metavar="ITEM", help="Each result has this item."),
    _several("--exclude", metavar="ITEM", help="Mine as if it were not there."),
    click.option("--rules", is_flag=True, help="Give association rules instead of itemsets."),
    click.option("--min-confidence", metavar="SHARE", help="For --rules, as 0.5 or 50%."),
    click.option("--min-lift", type=click.FloatRange(0), help="For --rules."),
    _several("--antecedent", "antecedents", metavar="ITEM", help="Only such items on the left."),
    _several("--consequent", "consequents", metavar="ITEM", help="Only such items on the right."),
    _several("--antecedent-column", metavar="COLUMN", help="Only its items on the left."),
    _several("--consequent-column", metavar="COLUMN", help="Only its items on the right."),
    click.option("--max-consequents", type=_POSITIVE, help="The most items on the right."),
    click.option(
        "--drop-redundant", is_flag=True, help="Drop a rule if part of its left is as confident."
    ),
    click.option("--significance", metavar="SHARE", help="Drop rules that chance explains, as 5%."),
    click.option(
        "--measure",
        "measures",
        type=click.Choice(["all", *USUAL, *MORE], case_sensitive=False),
        metavar="NAME",
        multiple=True,
        help=f"More columns: all, {', '.join(MORE)}.",
    ),
    click.option(
        "--top", type=_POSITIVE, help="Only the best few, for which no threshold is needed."
    ),
    click.option(
        "--by", type=_choice(Measure), help="What makes a rule the best.  [default: lift]"
    ),
    _several("--recommend", metavar="ITEM", help="Say what to add to a basket of these items."),
    click.option("--recommend-for", metavar="FILE", help="Or to each of the baskets in a file."),
    click.option("--recommendations", type=_POSITIVE, help="The most for a basket.  [default: 5]"),
    click.option("--check", metavar="FILE", help="Say which rules hold in these later baskets."),
    click.option(
        "--hold-out", metavar="SHARE", help="Or in the last baskets, which are not mined."
    ),
    _several(
        "--containing", metavar="ITEM", help="Mine nothing, and list the baskets that have it."
    ),
    click.option("--sweep", is_flag=True, help="Show how many itemsets each threshold gives."),
    click.option("--summary", is_flag=True, help="Count the itemsets, and print JSON."),
    output_option(help="Write a .csv, .jsonl, .parquet, .xlsx, .html or FIMI .dat file."),
    click.option("--max-results", type=_POSITIVE, default=MAX_RESULTS, show_default=True),
    click.option("--layout", type=_choice(Layout), help="If it cannot be told from the file."),
    _several(
        "--transaction-column",
        metavar="COLUMN",
        help="A name, or a number from 1. Repeat it if several make up a basket's id.",
    ),
    _several(
        "--item-column", metavar="COLUMN", help="Further ones give items like Period=morning."
    ),
    click.option("--quantity-column", metavar="COLUMN", help="So that returns are not sales."),
    _several("--ignore-column", metavar="COLUMN", help="It plays no part."),
    click.option(
        "--bins",
        metavar="COLUMN=BINS",
        multiple=True,
        callback=_bins,
        help="Make items of its numbers: age=4 for four even bins, or age=18,65 to cut there.",
    ),
    click.option(
        "--roll-up", metavar="FILE", help="Replace each item by its category in this table."
    ),
    click.option(
        "--roll-up-column", metavar="COLUMN", help="If several could hold the categories."
    ),
    click.option("--yes", metavar="TEXT", help="What marks an item in a one-hot table."),
    _several("--is-item", metavar="TEXT", help="It is an item, whatever it looks like."),
    _several("--not-item", metavar="TEXT", help="It stands for an empty cell."),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    _several("--sheet", metavar="SHEET", help="Of a workbook: a name, or a number from 1."),
    click.option("--separator", metavar="CHARACTER", help="Also `tab` or `space`."),
    click.option("--encoding", metavar="NAME", help="If it cannot be told from the file."),
    click.option("--algorithm", type=_choice(Algorithm), default="auto", show_default=True),
    click.option("--device", type=_choice(Device), default="cpu", show_default=True),
    click.option(
        "--fault-tolerance",
        type=_choice(Mode),
        help="Share the file among ranks, which carry on if one is lost.",
    ),
    click.option(
        "--transport", type=click.Choice(["dots", "mpi"]), default="dots", show_default=True
    ),
    click.option("--ranks", type=click.IntRange(1, 1024), help="[default: one for each slot]"),
    click.option(
        "--inject-failure",
        metavar="FRACTION[:PHASE[:RANK]]",
        multiple=True,
        help="A drill: kill a rank after this share of its work.",
    ),
    click.option(
        "--slots",
        type=click.IntRange(1, 4096),
        help="Cores to use on this machine, unless a Commander is running.  [default: all]",
    ),
    click.option(
        "--dir",
        type=click.Path(file_okay=False),
        help="The state folder.  [default: $DOTS_DIR, or ./.dots]",
    ),
    click.option("--fresh", is_flag=True, help="Start over, even if there are checkpoints."),
    click.option("-q", "--quiet", is_flag=True, help="Print no notes and no progress."),
    click.version_option(package_name="dots-threads"),
]


def check_together(file: str, output: Path | None, given: dict[str, Any]) -> None:
    thresholds = [x for x in (given["min_support"], given["min_count"]) if x is not None]
    on_ranks = given["fault_tolerance"] or given["transport"] == "mpi"
    elsewhere = on_ranks or given["device"] != "cpu"
    for one, other in ("recommend", "recommend_for"), ("check", "hold_out"):
        if given[one] and given[other]:
            raise click.UsageError(f"give either {_flag(one)} or {_flag(other)}")
    if given["recommendations"] and not (given["recommend"] or given["recommend_for"]):
        raise click.UsageError("--recommendations needs --recommend or --recommend-for")
    if given["roll_up_column"] and not given["roll_up"]:
        raise click.UsageError("--roll-up-column needs --roll-up")
    if given["roll_up"] == "-" or [file, given["check"], given["recommend_for"]].count("-") > 1:
        raise click.UsageError("standard input can hold only one file, of baskets")
    if given["containing"]:
        mining = "rules top summary sweep require exclude max_size".split()
        if thresholds or elsewhere or any(given[name] for name in mining):
            raise click.UsageError("--containing mines nothing, and takes only options that read")
    elif given["sweep"]:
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
    if given["hold_out"] is not None:
        share("--hold-out", given["hold_out"])
    if given["min_confidence"] is not None:
        share("--min-confidence", given["min_confidence"], zero=True)
    elif given["rules"] and not given["top"]:
        raise click.UsageError("--rules needs --min-confidence, such as 50%, or --top")
    for name in () if given["rules"] else _FOR_RULES:
        if given[name] not in (None, ()) and given[name] is not False:
            raise click.UsageError(f"{_flag(name)} needs --rules")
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
    for path in filter(None, (file, given["recommend_for"], given["check"], given["roll_up"])):
        if path != "-":
            Path(path).expanduser().stat()
        if output and output.exists() and os.path.exists(path) and output.samefile(path):
            raise click.UsageError("-o would overwrite the input")


def _flag(name: str) -> str:
    return "--" + (name if name.startswith("max") else name.removesuffix("s")).replace("_", "-")
