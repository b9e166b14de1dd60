"""The `dots-commander` command."""

import click

from dots._command import Commands
from dots_commander.control.cli import history, starting, steering, submitting


@click.group(
    cls=Commands,
    commands=[
        *(starting.start, starting.dashboard, history.history),
        *submitting.COMMANDS,
        *steering.COMMANDS,
    ],
)
@click.version_option(package_name="dots-threads")
def main() -> None:
    """Schedule DOTS threads over workers, keep their results, and see what they do."""
