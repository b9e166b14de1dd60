"""Chooses varied objects and errors from a library's docstrings, in a process without DOTS.

It reads a request from the file that its argument names, and prints a line of JSON for each find.
"""

import collections
import itertools
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import docstrings
from observing import MOST_ELEMENTS, NAMED, SCALARS, observe
from recipes import build

SLOWEST_S = 0.5  # Of processor time. An object is built four times, and observed some twenty.
HUNG_S = 20
MOST_ERRORS, MOST_OF_A_TYPE, MOST_FOREIGN = 3, 2, 4


class Hung(BaseException):
    pass


def _give_up(*_):
    raise Hung


def _attempt(source, names):
    """The recipe's object and error, of which one is `None`. Both are if it is too costly."""
    start = time.process_time()
    signal.alarm(HUNG_S)
    try:
        value, error = build(source, names), None
        if isinstance(size := getattr(value, "size", 0), int) and size > MOST_ELEMENTS:
            value = None
        if type(value) not in SCALARS:
            observe(value)
    except BaseException as raised:
        value, error = None, raised
    finally:
        signal.alarm(0)
    return (value, error) if time.process_time() - start < SLOWEST_S else (None, None)


def mine(modules, names, count):
    packages = {name.partition(".")[0] for name in modules} | {"__main__"}
    found = sorted(docstrings.documented(modules).items(), key=lambda each: each[1])
    random.Random(0).shuffle(found)
    taken, sources = collections.Counter(), set()
    deadline = time.process_time() + count * SLOWEST_S / 4
    for docstring, (owner, homes) in found[: 4 * count]:
        for source, raises in itertools.islice(docstrings.recipes(docstring, homes, names), 6):
            if taken["objects"] >= count or time.process_time() > deadline:
                return
            if source in sources:
                continue
            sources.add(source)
            value, error = _attempt(source, names)
            if raises and isinstance(error, Exception) and taken["errors"] < MOST_ERRORS:
                taken["errors"] += 1
                yield "error", owner, source
            elif error and not raises:
                break
            elif type(value) not in SCALARS and not isinstance(value, NAMED):
                own = (package := type(value).__module__.partition(".")[0]) in packages
                if package == "matplotlib" and not own:
                    break  # The rest of the example draws on pyplot's shared figure.
                if taken[type(value)] < MOST_OF_A_TYPE and (own or taken["foreign"] < MOST_FOREIGN):
                    taken.update([type(value), "objects", "own" if own else "foreign"])
                    del value  # If freeing it crashes Python, that ends the mining, not a check.
                    yield "object", owner, source


def main():
    request = json.loads(Path(sys.argv[1]).read_text())
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Examples print.
    signal.signal(signal.SIGALRM, _give_up)
    names = {"__name__": "__main__"}
    exec(request["head"], names)
    if not request["listed"]:
        for name in request["modules"]:
            docstrings.import_submodules(name)
    for each in mine(request["modules"], names, request["count"]):
        print(json.dumps(each), file=out, flush=True)
    os._exit(0)  # An example may have left an OS thread behind.


if __name__ == "__main__":
    main()
