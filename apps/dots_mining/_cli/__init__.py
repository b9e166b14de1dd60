"""The `dots-mine` command."""

import gc
import os
import shlex
import signal
import subprocess
import sys

import click

import dots
from dots_mining._cli.generate import generate_command
from dots_mining._cli.mine import mine_command
from dots_mining._errors import Choice, InputError

__all__ = ["generate_command", "main", "mine_command"]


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
    except InputError as error:
        offers = (f"\nIf {choice.when}:\n  {_command(choice)}" for choice in error.choices)
        click.echo(f"Error: {error.cause}{''.join(offers)}", err=True)
    except (ValueError, dots.DotsError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
    except MemoryError:
        click.echo("Error: out of memory; raise the threshold, or use fewer --slots", err=True)
    sys.exit(status)


def _command(choice: Choice) -> str:
    """The command as it was given, with the options that take this reading."""
    words = ["dots-mine", *sys.argv[1:]]
    for name, given in choice.options.items():
        flag = f"--{'no-' * (given is False)}{name.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
