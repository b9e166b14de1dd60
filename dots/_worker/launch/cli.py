"""`dots-worker launch`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dots._errors import DotsError
from dots._protocol.control import Request, Status
from dots._wire.access import find_access
from dots._wire.asking import ask
from dots._worker.launch import fleet
from dots._worker.launch.batch import Batch
from dots._worker.launch.batch_systems import SYSTEMS, BatchSystem
from dots._worker.options import drain_option, resource_option


@click.group()
def launch() -> None:
    """Keep workers on other machines, until Ctrl-C."""


_access_option = click.option(
    "--access",
    type=click.Path(path_type=Path),
    help="The Commander's access file.  [default: as for `join`]",
)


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
        _access_option,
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
    return access_file, options + _worker_options(given), given["drain_timeout"]


def _worker_options(given: dict[str, Any]) -> list[str]:
    options = [f"--resource={name}={amount}" for name, amount in given["resources"].items()]
    return options + [f"--slots={given['slots']}"] * bool(given["slots"])


@launch.command()
@click.argument("hosts", nargs=-1, required=True)
@click.option("--slots", type=click.IntRange(1, 4096), help="On each.  [default: its cores]")
@click.option(
    "--local-slots", type=click.IntRange(0, 4096), default=0, help="Also run threads here."
)
@click.option("--python", metavar="PATH", help="An environment that is there already, with DOTS.")
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The folder whose files threads may read and write.  [default: this one]",
)
@click.option("--no-files", is_flag=True, help="Show the servers no folder.")
@click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME",
    help="A variable to pass on. May be repeated.",
)
@click.option("-F", "config", type=click.Path(exists=True, dir_okay=False), help="As for ssh.")
@click.option("-o", "settings", multiple=True, metavar="NAME=VALUE", help="As for ssh.")
@click.option(
    "--patience",
    type=click.FloatRange(0, 1e9),
    default=120.0,
    show_default=True,
    metavar="SECONDS",
    help="How long a server's threads go on while the link is silent.",
)
@resource_option
@_access_option
def ssh(hosts: tuple[str, ...], local_slots: int, **given: Any) -> None:
    """Run a worker on each server, with this environment and this project's files.

    A server needs only Linux and your login. Programs in this folder then use it.
    """
    import asyncio  # The other commands, and so all slots, start sooner without these.

    from dots._worker.launch.ssh.launch import check_project
    from dots._worker.launch.ssh.launch import launch as keep_servers
    from dots._worker.launch.ssh.server import Plan

    if unset := [name for name in given["variables"] if name not in os.environ]:
        raise DotsError(f"--env {unset[0]} must name a variable that is set here")
    plan = Plan(
        access_file=find_access(given["access"]),
        project=None if given["no_files"] else check_project(given["project"]),
        worker_options=_worker_options(given),
        ssh_options=[f"-F{given['config']}"] * bool(given["config"])
        + [f"-o{x}" for x in given["settings"]],
        variables={name: os.environ[name] for name in given["variables"]},
        python=given["python"],
        patience_s=given["patience"],
    )
    asyncio.run(keep_servers(list(dict.fromkeys(hosts)), plan, local_slots))


def _add_batch_system(name: str, described: BatchSystem) -> None:
    text = (
        f"Run each worker as a job of {described.title}, while work is waiting.\n\n"
        f"Other options go to its submit command, as in `{described.example}`."
    )

    @launch.command(name, help=text, context_settings={"ignore_unknown_options": True})
    @_shared
    @click.option("--slots", type=click.IntRange(1, 4096), help="[default: the job's cores]")
    @click.argument("own", nargs=-1, type=click.UNPROCESSED, metavar="[ITS OPTIONS]...")
    def command(workers: int, own: tuple[str, ...], **given: Any) -> None:
        access_file, options, drain_s = _prepare(given)
        fleet.maintain(Batch(name, access_file, options, drain_s, own), access_file, workers)


for _each in SYSTEMS.items():
    _add_batch_system(*_each)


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
