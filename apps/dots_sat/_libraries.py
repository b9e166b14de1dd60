"""The compiled libraries: python-sat's solvers, and the hooks that are built with DOTS."""

import importlib.util
import os
import sys

from _dots_apps.commands import Missing


def _find(name: str) -> str:
    spec = importlib.util.find_spec(name)
    return (spec and spec.origin) or ""


if not (SOLVERS := _find("pysolvers")):
    raise Missing("dots-sat needs python-sat; run `pip install .` in DOTS's source folder")

_ON_LINUX = sys.platform == "linux" and os.environ.get("DOTS_PORTABLE", "0") in ("", "0")
# Empty if they were not built. Only on Linux can they reach into the solvers.
HOOKS = _find("dots_sat._hooks") if _ON_LINUX else ""
