"""Windows and Linux in one cluster."""

import subprocess
import sys

import pytest

from support import ROOT, wait_until

pytestmark = pytest.mark.wine

PYTHONS = {"nt": ROOT / ".ci" / "wine", "posix": sys.executable}
HELPER = "import dots\n\n@dots.fork(version=1)\ndef inner(n):\n    return n + 1\n"
APP = """
from os import getpid
from os.path import basename
from pathlib import Path
from helper import inner

NAME = Path("data") / "in.txt"

@dots.fork
def outer(name, file, large):
    text = '''two
lines'''
    found = basename(name), name == NAME, open(file).read(), getpid() > 0, len(text)
    return os.name, *found, dots.join(inner(len(large))), Path("out", "a")

system, *found, path = dots.join(outer(NAME, dots.File(NAME), bytes(3_000_000)))
print(system, *found, path.as_posix())
"""
FOUND = "in.txt True sent True 9 3000001 out/a"


def start(project, system, *arguments, **options):
    """Wine needs pipes."""
    piped = 'set -o pipefail; { "$@" 2>&1 >&3 | cat >&2; } 3>&1 | cat'
    return project.spawn("bash", "-c", piped, "bash", PYTHONS[system], *arguments, **options)


def command(project, system, module, *arguments, **options):
    return start(project, system, "-c", f"from {module} import main; main()", *arguments, **options)


@pytest.fixture(scope="module", autouse=True)
def installed():
    subprocess.run([PYTHONS["nt"], "-V"], check=True, stdin=subprocess.DEVNULL, capture_output=True)


@pytest.mark.parametrize(("home", "away"), [("posix", "nt"), ("nt", "posix")])
def test_a_worker_serves_another_system_and_the_keys_are_equal(project, home, away):
    def run(system):
        done = start(project, system, "app.py", DOTS_ACCESS=".dots/access.json").finish()
        return done.out.strip(), "reused 1 result from earlier runs" in done.err

    files = project.script(APP), project.write("helper.py", HELPER)
    project.write("data/in.txt", "sent")
    commander = command(project, home, "dots_commander.control.cli", "start")
    wait_until(lambda: "dots-worker join" in commander.out)
    join = "join", "project/.dots", "--slots", 1
    command(project, away, "dots._worker.cli", *join, cwd=project.root)
    assert run(home) == (f"{away} {FOUND}", False)
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert run(away) == (f"{away} {FOUND}", True)
    project.script("from helper import inner\nprint(dots.join(inner(3_000_000)))")
    assert run(away) == run(home) == ("3000001", True)
