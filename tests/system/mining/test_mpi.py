"""Fault-tolerant FP-growth under a real mpirun, on shared memory and on loopback TCP."""

import re
import sys

import pytest

from baskets import fimi
from drills import BASKETS, EXPECTED, FAILURES, LEAST, MODES
from matrices import matrix
from support import BIN, LOOPBACK_ONLY, can_isolate

pytestmark = pytest.mark.skipif(not can_isolate(), reason="mpirun listens on every interface")


def mpirun(project, *options, wire="sm", program=(BIN / "dots-mine",), status=0, data=BASKETS):
    project.write("in.dat", fimi(data))
    return project.spawn(
        *LOOPBACK_ONLY,
        *(BIN / "mpirun", "--with-ft", "ulfm", "-n", 4, "--allow-run-as-root", "--oversubscribe"),
        *("--mca", "btl", f"{wire},self", "--mca", "btl_tcp_if_include", "lo"),
        *(*program, "in.dat", "--min-count", LEAST, "--transport", "mpi", *options),
    ).finish(status)


def parsed(text):
    rows = [list(map(int, re.findall(r"\d+", line))) for line in text.splitlines()]
    assert len(rows) == len(EXPECTED)
    return {frozenset(row[:-1]): row[-1] for row in rows}


@pytest.mark.sample(1)
@matrix(mode=MODES, name=FAILURES, quick=4)
def test_losing_ranks_changes_nothing_and_is_reported(project, mode, name):
    failures, said = FAILURES[name]
    wire = ("sm", "tcp")[(MODES.index(mode) + list(FAILURES).index(name)) % 2]
    drill = [f"--inject-failure={each}" for each in failures]
    run = mpirun(project, "--fault-tolerance", mode, "-o", "out.dat", *drill, wire=wire)
    assert parsed((project.folder / "out.dat").read_text()) == EXPECTED
    assert all(each in run.err for each in said), run.err
    assert not list(project.folder.glob(".dots/mpi-checkpoints/*"))


@pytest.mark.parametrize("wire", ["sm", "tcp"])
def test_one_sided_checkpoints_are_the_default_and_are_used(project, wire):
    run = mpirun(project, "--inject-failure", 0.99, "--max-size", 1, wire=wire, data=BASKETS * 60)
    assert "as a tree from a neighbour's memory" in run.err
    assert f'"{{0}}",{60 * EXPECTED[frozenset([0])]},' in run.out


NEVER_ANSWERING = """
import pathlib
from dots_mining import _cli
from dots_mining._ranks import mpi

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def run_rank(team, *rest, real=mpi.run_rank):
    if team.rank == 0:
        team._lock.acquire()  # Now it makes no MPI call, and so accepts no connection.
        pathlib.Path("deaf").touch()
        wait_for("sent")
        os.kill(os.getpid(), signal.SIGKILL)
    if team.rank == 3:
        wait_for("deaf")
        team.send(0, "unread")
        pathlib.Path("sent").touch()
    return real(team, *rest)

mpi.run_rank = run_rank
_cli.main()
"""


def test_a_rank_may_die_before_it_has_accepted_a_connection(project):
    project.script(NEVER_ANSWERING)
    run = mpirun(project, "-o", "out.dat", program=(sys.executable, "app.py"), wire="tcp")
    assert parsed((project.folder / "out.dat").read_text()) == EXPECTED
    assert "rank 0 while reading" in run.err


FREEZING = """
from dots_mining import _cli
from dots_mining._ranks import drills, ulfm

def reached(self, phase, done=1, whole=1):
    if phase == "merge" and os.environ["OMPI_COMM_WORLD_RANK"] == "1":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif phase == "merge":
        ulfm.STUCK_S = 3

drills.Drill.reached = reached
_cli.main()
"""


@pytest.mark.full
def test_a_stuck_job_ends_and_says_how_to_resume(project):
    project.script(FREEZING)
    options = "--fault-tolerance", "dft", "-o", "out.dat"
    stuck = mpirun(project, *options, program=(sys.executable, "app.py"), status=None)
    assert stuck.popen.returncode and re.search("is stuck.*run the same command again", stuck.err)
    assert "Resumed 80 of 80 blocks" in mpirun(project, *options).err
    assert parsed((project.folder / "out.dat").read_text()) == EXPECTED


def test_an_error_on_one_rank_ends_the_job(project):
    run = mpirun(project, "--max-results", 5, status=None)
    assert run.popen.returncode and "over the limit of 5" in run.err and not run.out
