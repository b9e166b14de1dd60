"""`dots-worker launch`, with stand-ins for the commands of batch systems."""

import pytest

from dots._worker.launch.batch import Batch
from support import BIN, wait_until


def launch(project, sbatch, squeue):
    for name, text in ("sbatch", sbatch), ("squeue", squeue), ("scancel", "touch cancelled"):
        project.write(f"bin/{name}", f"#!/bin/sh\n{text}\n").chmod(0o755)
    project.commander()
    path = f"{project.folder}/bin:{project.env['PATH']}"
    return project.spawn(BIN / "dots-worker", "launch", "slurm", "--workers", 3, PATH=path)


def test_a_refused_job_does_not_end_the_others(project):
    launcher = launch(project, "mkdir once && echo 1", "echo 1")
    wait_until(lambda: "trying again" in launcher.err)
    assert launcher.popen.poll() is None and not (project.folder / "cancelled").exists()


def test_workers_that_never_join_end_the_launch(project):
    assert "keep ending before they join" in launch(project, "echo $$", "true").finish(1).err


@pytest.mark.parametrize("line", ["501", "501;north"])
def test_a_banner_on_sbatchs_output_is_not_the_jobs_number(monkeypatch, tmp_path, line):
    answer = f"-----\n  Welcome to node 4\n--> Checking 2 queues...OK\n{line}\nBye\n"
    monkeypatch.setattr(Batch, "_run", lambda *_: answer)
    assert Batch("slurm", tmp_path / "access.json", [], 1, []).start("a") == "Slurm job 501"


# The submit command, its answer and the variables that it sets; the queue's command and its list.
STAND_INS = {
    "slurm": ("sbatch", "7", "SLURM_CPUS_ON_NODE=1 SLURM_MEM_PER_CPU=900", "squeue", "7"),
    "pbs": ("qsub", "7.head.lab", "NCPUS=1 OMP_NUM_THREADS=16", "qselect", "7.head"),
    "lsf": (
        *("bsub", "Job <7> is submitted to queue <short>.", "LSB_DJOB_NUMPROC=1", "bjobs"),
        "JOBID USER STAT QUEUE\n7       me RUN   short",
    ),
}


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", STAND_INS)
def test_a_job_becomes_a_worker_with_the_jobs_own_limits(project, name):
    submit, answer, variables, queue, listing = STAND_INS[name]
    running = (
        f'cat >job; echo "$@" >given; {variables} sh job >log 2>&1 </dev/null & echo "{answer}"'
    )
    for command, text in (submit, running), (queue, f'touch asked; echo "{listing}"'):
        project.write(f"bin/{command}", f"#!/bin/sh\n{text}\n").chmod(0o755)
    project.script("""
        pools = dots.fork(lambda: os.environ["OMP_NUM_THREADS"], memory="500MB")
        print(dots.join(pools()))
    """)
    project.commander()
    launcher = project.spawn(
        *(BIN / "dots-worker", "launch", name, "--workers", 1, "-q", "a b"),
        PATH=f"{project.folder}/bin:{project.env['PATH']}",
        SLURM_MEM_PER_NODE=300 if name == "slurm" else "",
    )
    assert project.run().out == "1\n" and [x["slots"] for x in project.report("workers")] == [1]
    wait_until((project.folder / "asked").exists)
    launcher.interrupt()
    assert "has left" not in launcher.finish().err
    assert (project.folder / "given").read_text().endswith(" -q a b\n")
    wait_until(lambda: "has no threads, and leaves" in (project.folder / "log").read_text())
