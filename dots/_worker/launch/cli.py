"""`dots-worker launch`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dots._errors import DotsError
from dots._protocol.control import Request, Status
from dots._wire.access import find_access
from dots._wire.asking import ask
from dots._worker.launch import fleet
from dots._worker.launch.slurm import Slurm
from dots._worker.options import drain_option, resource_option


@click.group()
def launch() -> None:
    """Keep workers on Slurm or Ray while work is waiting, until Ctrl-C."""


def _shared(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        drain_option,
        click.option(
            "--idle-timeout",
            type=click.FloatRange(2, 1e9),
            default=60.0,
            show_default=True,
            metavar="SECONDS",
            help="A worker leaves after this long without a thread.",
        ),
        resource_option,
        click.option(
            "--access",
            type=click.Path(path_type=Path),
            help="The Commander's access file.  [default: as for `join`]",
        ),
        click.option("--workers", type=click.IntRange(1, 10_000), required=True, help="At most."),
    ):
        command = option(command)
    return command


def _prepare(given: dict[str, Any]) -> tuple[Path, list[str], float]:
    """The access file, the options for `join`, and the time to drain."""
    access_file = find_access(given["access"])
    address = ask(access_file, Request("status"), Status).address or ""
    if address.startswith(("127.", "[::1]", "localhost")):
        click.echo(
            f"The Commander listens on {address}, so only workers on this machine can join; "
            "start it with --listen for others.",
            err=True,
        )
    options = [f"--{name}-timeout={given[f'{name}_timeout']}" for name in ("idle", "drain")]
    options += [f"--resource={name}={amount}" for name, amount in given["resources"].items()]
    options += [f"--slots={given['slots']}"] if given["slots"] else []
    return access_file, options, given["drain_timeout"]


@launch.command(context_settings={"ignore_unknown_options": True})
@_shared
@click.option("--slots", type=click.IntRange(1, 4096), help="[default: the job's cores]")
@click.argument("sbatch_options", nargs=-1, type=click.UNPROCESSED)
def slurm(workers: int, sbatch_options: tuple[str, ...], **given: Any) -> None:
    """Run each worker as a batch job, which drains before its time limit.

    Other options go to sbatch, as in `--cpus-per-task=16 --time=4:00:00 --partition=short`.
    """
    access_file, options, drain_s = _prepare(given)
    fleet.maintain(Slurm(access_file, options, drain_s, sbatch_options), access_file, workers)


@launch.command()
@_shared
@click.option("--slots", type=click.IntRange(1, 4096), default=1, show_default=True)
@click.option("--gpus", type=click.IntRange(0, 1024), default=0, help="For each worker.")
@click.option("--address", default="auto", show_default=True, help="Of a running Ray cluster.")
def ray(workers: int, gpus: int, address: str, **given: Any) -> None:
    """Run each worker as a Ray task, with a core for each slot."""
    try:
        from dots._worker.launch.ray import Ray
    except ImportError:
        raise DotsError(
            "this needs Ray; run `pip install '.[ray]'` in DOTS's source folder"
        ) from None
    given["resources"] = {"gpu": gpus, **given["resources"]}  # A task sees its node's other cards.
    access_file, options, drain_s = _prepare(given)
    engine = Ray(access_file, options, drain_s, address, given["slots"], gpus)
    fleet.maintain(engine, access_file, workers)
