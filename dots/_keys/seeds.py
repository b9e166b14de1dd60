"""Warns of the two ways in which a serial program's seeding goes wrong once it forks."""

import inspect
import re
import warnings

from dots._errors import ReuseWarning
from dots._keys import bytecode
from dots._keys.reach import Reach


def warn_of_pitfalls(reach: Reach) -> None:
    if not reach.random or "seed" in reach.attributes:
        return
    function = getattr(reach.roots[0], "__qualname__", "the function")
    advice = "pass each fork its own seed as an argument, and make a generator from that"
    for path, direct in reach.generators.items():
        name = re.split(r"[:/]", path)[-1].strip("=()")
        if name not in reach.assigned and (direct or reach.draws):
            text = f"each thread of {function} draws the same numbers from its copy of `{name}`"
            warnings.warn(f"{text}; {advice}", ReuseWarning, stacklevel=1)
    if reach.global_generator and _script_seeds():
        text = f"a seed set in the program neither reaches {function} nor counts in its key"
        warnings.warn(f"{text}; {advice}", ReuseWarning, stacklevel=1)


def _script_seeds() -> bool:
    frame = inspect.currentframe()
    while frame:
        in_script = frame.f_globals.get("__name__") == "__main__"
        if in_script and ("random", "seed") in [x[-2:] for x in bytecode.scan(frame.f_code).chains]:
            return True
        frame = frame.f_back
    return False
