"""Starts the apps' commands, or says in one line what an app lacks."""

import importlib
import importlib.util
import sys


class Missing(ImportError):
    """An app needs something that the rest of DOTS can be installed without."""


def require(app: str, extra: str, *modules: str) -> None:
    """Raises unless the modules that the extra installs are there."""
    if absent := [name for name in modules if not importlib.util.find_spec(name)]:
        raise Missing(
            f"{app} needs the extra '{extra}', as {absent[0]} is not installed; run "
            f"`pip install '.[{extra}]'` in DOTS's source folder"
        )


def mine() -> None:
    _run("dots_mining._cli")


def sat() -> None:
    _run("dots_sat._cli")


def _run(module: str) -> None:
    try:
        command = importlib.import_module(module).main
    except Missing as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    command()
