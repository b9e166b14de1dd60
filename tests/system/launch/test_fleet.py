"""`dots-worker launch`, with stand-ins for Slurm's commands."""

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
