"""`dots-worker launch slurm`, against a real Slurm in a network that has only loopback."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from engines import COUNTING
from support import BIN, wait_until

pytestmark = pytest.mark.cluster

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm(project, inside):
    """Gives a way to list the queue."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)  # Munge insists that all can reach its socket.
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o400)
    text = CONFIGURATION.format(host=socket.gethostname().partition(".")[0], folder=folder)
    project.env["SLURM_CONF"] = str(project.write("slurm.conf", text))
    project.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n")  # Unlike v2, it starts without any.
    (folder / "spool").mkdir()
    files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
    project.spawn("munged", "--foreground", f"--socket={folder}/munge", *files)
    wait_until((folder / "munge").exists)
    for daemon in ("slurmctld", "slurmd"):
        project.spawn(*inside, daemon, "-D")
    wait_until(lambda: "idle" in project.spawn(*inside, "sinfo").finish(None).out)
    yield lambda: project.spawn(*inside, "squeue", "-h", "-o%T").finish().out.split()
    project.close()
    shutil.rmtree(folder)


def launch(project, inside, *options):
    project.commander(prefix=inside)
    return project.spawn(*inside, BIN / "dots-worker", "launch", "slurm", *options)


@pytest.mark.full
def test_workers_drain_before_the_limit_are_replaced_and_leave_when_idle(project, inside, slurm):
    project.script(COUNTING)
    # With these, the warning is due at Slurm's next check, which comes every 30 s.
    options = "--workers", 1, "--idle-timeout", 4, "--drain-timeout", 40, "--time=1", "-c", 1
    launcher = launch(project, inside, *options)
    program = project.spawn(*inside, BIN / "python", "app.py")
    project.await_mark("began", 2)
    project.mark("enough")
    assert int(program.finish().out) == len(project.marks("step"))
    log = (project.folder / ".dots" / "slurm" / "1.log").read_text()
    assert "with 1 slots" in log and "has no threads, and leaves" in log and "LIMIT" not in log
    wait_until(lambda: launcher.err.count("has left") == launcher.err.count("asked for"))
    assert not slurm() and launcher.popen.poll() is None


def test_ctrl_c_ends_running_and_queued_workers(project, inside, slurm):
    project.env["SCANCEL_PARTITION"] = "another"
    launcher = launch(project, inside, "--workers", 3, "--cpus-per-task=1")
    wait_until(lambda: len(project.report("workers", prefix=inside)) == 2)
    assert sorted(slurm()) == ["PENDING", "RUNNING", "RUNNING"]
    launcher.interrupt()
    launcher.finish()
    wait_until(lambda: not slurm())


def test_what_slurm_refuses_is_reported(project, inside, slurm):
    assert "partition" in launch(project, inside, "--workers", 1, "-p", "none").finish(1).err
