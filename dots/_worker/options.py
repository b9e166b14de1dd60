"""The options that `dots-worker join` and `dots-worker launch` share."""

import click

from dots._calls.options import check_resources
from dots._worker.supervisor import DRAIN_S


def _resources(_context: object, _option: object, given: list[str]) -> dict[str, float]:
    pairs = [text.partition("=") for text in given]
    try:
        check_resources(amounts := {name.strip(): float(count) for name, _, count in pairs})
    except ValueError:
        raise click.BadParameter("write it as NAME=COUNT, such as gpu=2") from None
    return amounts


resource_option = click.option(
    "--resource",
    "resources",
    multiple=True,
    callback=_resources,
    metavar="NAME=COUNT",
    help="Something that threads can ask for. May be repeated.  [default: gpu=the cards found]",
)
drain_option = click.option(
    "--drain-timeout",
    type=click.FloatRange(0, 60_000),
    default=DRAIN_S,
    show_default=True,
    metavar="SECONDS",
    help="How long threads get to reach a checkpoint after SIGTERM.",
)
