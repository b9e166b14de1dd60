"""`dots-worker launch`, with stand-ins for Slurm's commands."""

import pytest

from dots._worker.launch import slurm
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
    monkeypatch.setattr(slurm, "_run", lambda *_: answer)
    assert slurm.Slurm(tmp_path / "access.json", [], 1, []).start("a") == "Slurm job 501"
