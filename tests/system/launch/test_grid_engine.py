"""`dots-worker launch sge`, against a real Grid Engine in a network that has only loopback."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from engines import COUNTING
from support import BIN, wait_until

pytestmark = pytest.mark.cluster

SHARED, OWN = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")


def changed(text, **settings):
    for name, value in settings.items():
        text = re.sub(rf"(?m)^{name} .*", f"{name} {value}", text)
    return text


@pytest.fixture
def grid(project, inside):
    """Gives a way to run its commands."""
    root = Path(tempfile.mkdtemp())
    for each in "cell/common", "spool", "master", "nodes":
        (root / each).mkdir(parents=True)
    for each in "bin", "lib", "util", "utilbin":
        (root / each).symlink_to(f"/var/lib/gridengine/{each}")
    project.env |= {"SGE_ROOT": str(root), "SGE_CELL": "cell", "SGE_ND": "1"}
    project.env |= {"SGE_QMASTER_PORT": "6444", "SGE_EXECD_PORT": "6445"}

    def run(*command, status=0):
        return project.spawn(*inside, *command).finish(status).out

    def load(option, text, **settings):
        run("qconf", option, project.write("settings", changed(text, **settings)))

    folders = {"spooling_params": root / "spool", "qmaster_spool_dir": root / "master"}
    bootstrap = changed((SHARED / "default-bootstrap").read_text(), admin_user="none", **folders)
    (root / "cell/common/bootstrap").write_text(bootstrap)
    (root / "cell/common/act_qmaster").write_text("localhost\n")
    (root / "cell/common/host_aliases").write_text(f"localhost {run('hostname')}")
    usual = (SHARED / "default-configuration").read_text()
    (root / "global").write_text(
        changed(usual, execd_spool_dir=root / "nodes", min_uid=0, min_gid=0)
    )
    run(OWN / "spoolinit", "berkeleydb", "libspoolb", root / "spool", "init")
    run(OWN / "spooldefaults", "configuration", root / "global")
    run(OWN / "spooldefaults", "complexes", SHARED / "util/resources/centry")
    run(OWN / "spooldefaults", "usersets", SHARED / "util/resources/usersets")
    run(OWN / "spooldefaults", "managers", "root")
    project.spawn(*inside, "sge_qmaster")
    wait_until(lambda: "localhost" in run("qconf", "-sh", status=None))
    run("qconf", "-as", "localhost")
    load("-Msconf", run("qconf", "-ssconf"), schedule_interval="0:0:1")
    queue = {"qname": "all.q", "hostlist": "localhost", "slots": 2, "pe_list": "NONE"}
    load("-Aq", run("qconf", "-sq"), load_thresholds="NONE", **queue)
    project.spawn(*inside, "sge_execd")
    yield run
    project.close()
    shutil.rmtree(root)


def launch(project, inside, *options):
    project.commander(prefix=inside)
    return project.spawn(*inside, BIN / "dots-worker", "launch", "sge", *options)


def test_workers_run_threads_and_ctrl_c_ends_those_running_and_queued(project, inside, grid):
    project.script('print(dots.join(dots.fork(lambda: os.environ["JOB_NAME"])()))')
    launcher = launch(project, inside, "--workers", 3, "-q", "all.q")
    assert project.spawn(*inside, BIN / "python", "app.py").finish().out == "dots-worker\n"
    wait_until(lambda: [x["slots"] for x in project.report("workers", prefix=inside)] == [1, 1])
    assert grid("qstat").count("dots-work") == 3
    launcher.interrupt()
    assert "has left" not in launcher.finish().err
    wait_until(lambda: not grid("qstat"))


@pytest.mark.full
def test_a_worker_drains_at_its_soft_limit_and_is_replaced(project, inside, grid):
    project.script(COUNTING)
    launch(project, inside, "--workers", 1, "-l", "s_rt=0:0:6")
    program = project.spawn(*inside, BIN / "python", "app.py")
    project.await_mark("began", 2), project.mark("enough")
    assert int(program.finish().out) == len(project.marks("step"))


@pytest.mark.full
def test_what_it_refuses_is_reported(project, inside, grid):
    assert "unknown queue" in launch(project, inside, "--workers", 1, "-q", "none").finish(1).err
