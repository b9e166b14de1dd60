"""Damages a state folder at random, and runs its program again: `python damage.py COUNT SEED`."""

import contextlib
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import Project, wait_until

APP = """
@dots.fork
def leaf(n):
    return bytes([n]) * (200_000 if n % 9 == 0 else n)

@dots.fork(inline=False)
def parent(n):
    return sum(map(sum, dots.join([leaf.options(inline=False)(n + k) for k in range(5)])))

@dots.fork
def steps():
    state = dots.state({"step": 0, "sum": 0, "ballast": b"!" * 200_000})
    while state["step"] < 6:
        state["step"] += 1
        state["sum"] += state["step"]
        dots.checkpoint()
        assert state["step"] < 3 or marks("go")
    return state["sum"]

try:
    print(dots.join([parent(n) for n in range(0, 40, 5)]), sum(map(len, leaf.map(range(40)))))
    print(dots.join(steps()))
except dots.DotsError as error:
    sys.exit(f"refused: {error}")
"""


def prepare(project):
    """Returns the right output, and a state folder with results and a checkpoint."""
    project.script(APP)
    project.run(status=1)
    wait_until(lambda: not project.commanders())
    whole = shutil.copytree(project.access.parent, project.root / "whole")
    project.mark("go")
    return project.run(DOTS_SERIAL=1).out, whole


def spoil(path, chance):
    """Most of a database is padding, so this aims at what is not."""
    data = bytearray(path.read_bytes())
    at = chance.choice([at for at, byte in enumerate(data[:200_000]) if byte] or [0])
    kind = chance.choice(["bit", "bit", "bit", "ones", "zeros", "noise", "page", "cut"])
    if kind == "bit" and data:
        data[at] ^= 1 << chance.randrange(8)
    elif kind == "cut":
        del data[at:]
    elif kind == "page":
        data[at - at % 4096 : at - at % 4096 + 4096] = bytes(4096)
    else:
        data[at : at + 8] = {"ones": b"\xff" * 8, "zeros": bytes(8)}.get(kind, chance.randbytes(8))
    path.chmod(0o600)
    path.write_bytes(data)


def run(project, seeds):
    (right, whole), state, seen = prepare(project), project.access.parent, Counter()
    for seed in seeds:
        wait_until(lambda: not project.commanders())
        shutil.rmtree(state), shutil.copytree(whole, state)
        chance, files = random.Random(seed), sorted(x for x in state.rglob("*") if x.is_file())
        spoil(state / "history.sqlite" if chance.random() < 0.85 else chance.choice(files), chance)
        done = project.run(status=None)
        said = f"seed {seed}: {done.err}"
        assert right.startswith(done.out) and (done.popen.returncode or done.out == right), said
        assert "Traceback" not in done.err and "disk space" not in done.err, said
        assert not done.popen.returncode or " is damaged" in said or "has format" in said, said
        assert b"Traceback" not in (state / "commander.log").read_bytes(), said
        seen["refused" if done.popen.returncode else "right"] += 1
    return seen


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as here:
        print(dict(run(here, range(first, first + count))))
