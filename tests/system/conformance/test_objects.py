"""Each kind of object is equal after the trip, and has one key in every process."""

import json

import pytest

from matrices import matrix
from system.conformance.objects import KINDS

pytestmark = pytest.mark.usefixtures("standing")
WITH_GENERATORS = "qmc.Sobol", "GradientBoostingRegressor", "MLPRegressor"

APP = """
import json

def seen(x, use):
    return type(x).__name__, repr(use(x))

@dots.fork
def as_argument(name, x, use):
    mark(name)
    return seen(x, use)

@dots.fork
def as_result(x):
    return x

@dots.fork
def passed_on(name, x, use):
    return dots.join(as_argument(name, x, use))

def check(name, x, use, as_global):
    try:
        threads = [as_argument(name, x, use), as_global(), as_result(x), passed_on(name, x, use)]
        found = dots.join(threads)
        found[2] = seen(found[2], use)
        plain = seen(x, use)
        found.append(dots.join(as_argument(name + "-used", x, use)))
        print(json.dumps([each for each in found if each != plain] and [plain, found]))
    except Exception as error:
        print(json.dumps(repr(error)))
"""
KIND = """
x{n} = {make}
use{n} = lambda x: {use}
check("argument{n}", x{n}, use{n}, dots.fork(lambda: mark("global{n}") or seen(x{n}, use{n})))
"""


def test_there_are_a_hundred_kinds():
    assert sum(len(text.split("---\n")[1].splitlines()) for text in KINDS.values()) >= 100


@pytest.mark.slow
@matrix(library=KINDS, quick=2)
def test_objects_survive_the_trip_and_keep_their_keys(project, library):
    head, kinds = KINDS[library].split("---\n")
    kinds = kinds.splitlines()
    parts = (each.partition(" -> ") for each in kinds)
    checks = [KIND.format(n=n, make=make, use=use or "x") for n, (make, _, use) in enumerate(parts)]
    project.script(head + APP + "".join(checks))

    faults = {}
    for seed in (1, 2):
        run = project.run(PYTHONHASHSEED=seed)
        lines = run.out.splitlines()
        faults |= {kind: x for kind, x in zip(kinds, map(json.loads, lines), strict=True) if x}
    for n, kind in enumerate(kinds):
        runs = [len(project.marks(x)) for x in (f"argument{n}", f"global{n}", f"argument{n}-used")]
        # Two forks side by side get different states of a generator that the object holds.
        if runs != [1 + any(each in kind for each in WITH_GENERATORS), 1, 1]:
            faults.setdefault(kind, f"computed {runs} times")
    assert not faults, "\n".join(f"{kind}: {fault}" for kind, fault in faults.items())
