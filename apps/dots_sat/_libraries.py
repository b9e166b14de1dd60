"""The compiled libraries: python-sat's solvers, and the hooks that are built with DOTS."""

import importlib.util
import os
import sys

from _dots_apps.commands import require


def _find(name: str) -> str:
    spec = importlib.util.find_spec(name)
    return (spec and spec.origin) or ""


require("dots-sat", "sat", "pysat", "numpy", "xopen")
SOLVERS = _find("pysolvers")

_ON_LINUX = sys.platform == "linux" and os.environ.get("DOTS_PORTABLE", "0") in ("", "0")
# Empty if they were not built. Only on Linux can they reach into the solvers.
HOOKS = _find("dots_sat._hooks") if _ON_LINUX else ""
