"""Starts the apps' commands, or says in one line what an app lacks."""

import importlib
import sys


class Missing(ImportError):
    """An app needs something that the rest of DOTS can be installed without."""


def mine() -> None:
    _run("dots_mining._cli")


def sat() -> None:
    _run("dots_sat._cli")


def _run(module: str) -> None:
    try:
        command = importlib.import_module(module).main
    except Missing as error:
        sys.exit(f"Error: {error}")
    command()
