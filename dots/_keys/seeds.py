"""Warns of the two ways in which a serial program's seeding goes wrong once it forks."""

import inspect
import re
import warnings

from dots._errors import ReuseWarning
from dots._keys import bytecode, origins, sources
from dots._keys.reach import Reach

_ADVICE = "pass each fork its own seed as an argument, and make a generator from that"


def warn_of_pitfalls(reach: Reach) -> None:
    if not reach.random or reach.seeds:
        return
    function = getattr(reach.roots[0], "__qualname__", "the function")
    for path, direct in reach.generators.items():
        name = re.split(r"[:/]", path)[-1].strip("=()")
        if name not in reach.assigned and (direct or reach.draws):
            text = f"each thread of {function} draws the same numbers from its copy of `{name}`"
            warnings.warn(f"{text}; {_ADVICE}", ReuseWarning, stacklevel=1)
    if reach.global_generator and (_script_seeds() or _an_import_seeds()):
        warnings.warn(lost_seed("the program", function), ReuseWarning, stacklevel=1)


def lost_seed(where: str, function: str) -> str:
    return f"a seed set in {where} neither reaches {function} nor counts in its key; {_ADVICE}"


def _an_import_seeds() -> bool:
    texts = (found.text for name in origins.users_modules() if (found := sources.source(name)))
    return any(re.search(rb"^[\w.]*random\.seed\(", text, re.M) for text in texts)


def _script_seeds() -> bool:
    frame = inspect.currentframe()
    while frame:
        in_script = frame.f_globals.get("__name__") == "__main__"
        if in_script and ("random", "seed") in [x[-2:] for x in bytecode.scan(frame.f_code).chains]:
            return True
        frame = frame.f_back
    return False
