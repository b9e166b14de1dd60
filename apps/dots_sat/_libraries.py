"""The compiled libraries: python-sat's solvers, and the hooks that are built with DOTS."""

import importlib.util
import sys


def _find(name: str) -> str:
    spec = importlib.util.find_spec(name)
    return (spec and spec.origin) or ""


SOLVERS = _find("pysolvers")
# Empty if they were not built. Only on Linux can they reach into the solvers.
HOOKS = _find("dots_sat._hooks") if sys.platform == "linux" else ""
