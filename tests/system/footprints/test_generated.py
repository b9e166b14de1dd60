"""Random programs over random files: a rerun equals a serial run, and runs only what it must."""

import json
import os
import random

import pytest

from matrices import matrix

APP = """
import json, subprocess
from pathlib import Path

NODES, CURRENT = {nodes}, None

def look(how, name):
    if how == "variable":
        return os.environ.get(name)
    if how == "list":
        return sorted(os.listdir(name))
    if how == "exists":
        return Path(name).exists()
    if how == "shell":
        return subprocess.run(["cat", name], capture_output=True, text=True).stdout
    try:
        return Path(name).read_text()
    except FileNotFoundError:
        return None

@dots.fork
def node(n):
    global CURRENT  # So that no two run at once in a slot, and count each other's reads.
    CURRENT = n
    mark(str(CURRENT))
    looks, children, writes = NODES[n]
    value = [[look(*each) for each in looks], dots.join([node(each) for each in children])]
    if writes:
        Path(os.environ.get("OUT", "out"), str(n)).write_text(json.dumps(value))
    return value

print(json.dumps(dots.join(node(len(NODES) - 1))))
"""
FOLDERS, VARIABLES = ["a", "b"], ["ONE", "TWO"]
FILES = [f"{folder}/{n}" for folder in FOLDERS for n in range(4)]
LOOKS = {"variable": VARIABLES, "list": FOLDERS, "exists": FILES, "shell": FILES, "read": FILES}


def generate(rng):
    """A tree, whose last node is its root."""
    nodes, roots = [], []
    for n in range(12):
        looks = [(how, rng.choice(LOOKS[how])) for how in rng.sample(sorted(LOOKS), n % 3)]
        count = len(roots) if n == 11 else rng.choice([0, 0, 2])
        children, roots = roots[:count], [*roots[count:], n]
        nodes.append((looks, children, rng.random() < 0.3))
    return nodes


def change(project, rng):
    path, kind = project.folder / rng.choice(FILES), rng.randrange(6)
    if kind == 0:
        path.unlink(missing_ok=True)
    elif kind == 1 and path.exists():
        os.utime(path)
    elif kind == 2:
        project.env[rng.choice(VARIABLES)] = rng.choice("xy")
    elif kind == 3 and (outputs := sorted((project.folder / "out").iterdir())):
        output = rng.choice(outputs)
        output.unlink() if rng.random() < 0.5 else output.write_text("spoiled")
    else:
        path.write_text(rng.choice("xyz"))


def view(project, n, looks):
    """All that the node itself rests on."""

    def seen(how, name):
        path = project.folder / name
        if how in ("variable", "list", "exists"):
            listing = sorted(os.listdir(path)) if how == "list" else path.exists()
            return project.env.get(name) if how == "variable" else listing
        return path.read_text() if path.exists() else None

    inherited = [("variable", x) for x in VARIABLES if "shell" in dict(looks)]
    return [seen(*each) for each in (*looks, *inherited, ("read", f"out/{n}"))]


@pytest.mark.slow
@matrix(seed=range(12), quick=1)
def test_a_rerun_equals_a_serial_run_and_runs_only_what_was_touched(project, standing, seed):
    rng = random.Random(seed)
    nodes = generate(rng)
    project.script(APP.format(nodes=nodes))
    for name in (*FOLDERS, "out", "serial"):
        (project.folder / name).mkdir()
    for name in rng.sample(FILES, 5):
        project.write(name, "x")
    views, earlier = {}, []
    for _ in range(6):
        touched, new = set(), set()  # The history also keeps results for earlier states.
        for n, (looks, children, _) in enumerate(nodes):
            if views.get(n) != view(project, n, looks) or touched.intersection(children):
                touched.add(n)
            if all(x[n] != view(project, n, looks) for x in earlier) or new.intersection(children):
                new.add(n)
        expected = json.loads(project.run(DOTS_SERIAL=1, OUT="serial").out)
        before = [len(project.marks(str(n))) for n in range(len(nodes))]
        assert json.loads(project.run().out) == expected
        ran = {n for n, count in enumerate(before) if len(project.marks(str(n))) > count}
        assert new <= ran <= touched
        for path in (project.folder / "serial").iterdir():
            assert (project.folder / "out" / path.name).read_text() == path.read_text()
        views = {n: view(project, n, looks) for n, (looks, _, _) in enumerate(nodes)}
        earlier.append(views)
        for _ in range(rng.randint(1, 3)):
            change(project, rng)
