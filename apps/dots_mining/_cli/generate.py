"""`dots-mine generate`."""

from pathlib import Path
from typing import Any

import click

from dots_mining import _writers
from dots_mining._cli.options import Command, destination, output_option
from dots_mining._generate import generate


@click.command(cls=Command)
@output_option(
    help="FIMI text, or a basket to a row if it ends with .csv.  [default: standard output]"
)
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
    writer = _writers.writer_for(output, "itemsets") if output else _writers.write_fimi
    if writer not in (_writers.write_fimi, _writers.write_csv):
        raise click.UsageError("-o must end with .dat, .fimi, .txt or .csv")
    if output:
        _writers.check_writable(output)
    with destination(output) as stream:
        between = "," if writer is _writers.write_csv else " "
        _writers.write_baskets(generate(**model), stream, model["items"], between)
        stream.flush()
