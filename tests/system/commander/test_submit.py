"""Jobs that outlive a login."""

import contextlib

import psutil
import pytest

from matrices import matrix
from support import BIN, ROOT, wait_until

JOB = """
    @dots.fork
    def step(n):
        mark(f"step {n}")
        n == 2 and await_mark("go")
        return n

    mark("program")
    print("started with", sys.argv[1:], os.environ.get("COLOUR"), os.path.basename(os.getcwd()))
    print("sum", sum(dots.join(step(n)) for n in range(4)))
    sys.exit(int(os.environ.get("STATUS", 0)))
"""


def submit(project, *arguments, **env):
    command = BIN / "dots-commander", "submit", *(arguments or ["app.py"])
    return project.spawn(*command, **env).finish().out.strip()


def kill(processes):
    assert processes
    for each in processes:
        with contextlib.suppress(psutil.Error):
            each.kill()


@pytest.mark.slow
def test_a_job_runs_in_the_background_and_leaves_nothing_running(project):
    project.script(JOB)
    job = submit(project, "app.py", "--dir", "a b", COLOUR="red", STATUS=3)
    following = project.spawn(BIN / "dots-commander", "logs", "-f", job)
    wait_until(lambda: following.out == "started with ['--dir', 'a b'] red project\n")
    assert [(x["id"], x["state"]) for x in project.report("jobs")] == [(job, "running")]
    project.mark("go")
    project.control("wait", job, status=3)
    assert following.finish().out.endswith("sum 6\n")
    wait_until(lambda: not project.processes())
    [report] = project.report("jobs")
    assert (report["state"], report["exit_status"], report["finished"]) == ("failed", 3, 4)
    assert project.control("logs", "app").out == following.out
    assert len(project.marks("program")) == 1


VICTIMS = {
    "commander": lambda project: project.commanders(),
    "program": lambda project: [psutil.Process(project.marks("program")[0])],
    "worker": lambda project: [psutil.Process(project.marks("program")[0]).parent()],
    "machine": lambda project: project.processes(),
}


@pytest.mark.slow
@matrix(quick=2, victim=VICTIMS, standing=[False, True])
def test_a_job_carries_on_after_a_kill(project, victim, standing):
    project.script(JOB)
    if standing:
        project.commander("--slots", 2)
    job = submit(project, DOTS_FRESH=1)
    project.await_mark("step 2")
    kill(VICTIMS[victim](project))
    if victim == "machine":
        project.close()
    if standing and victim in ("commander", "machine"):
        project.commander("--slots", 2)
    project.mark("go")
    if standing or victim != "machine":
        project.await_mark("step 3")
    project.control("wait", job)
    assert "sum 6\n" in project.control("logs", job).out
    assert [len(project.marks(f"step {n}")) for n in (0, 1)] == [1, 1]


@pytest.mark.parametrize("running", [True, False])
def test_a_cancelled_job_stays_cancelled(project, running):
    project.script(JOB)
    job = submit(project)
    project.await_mark("step 2")
    if not running:
        project.close()
    assert project.control("cancel", "app.py").out == f"Cancelled job {job}.\n"
    assert "was cancelled" in project.control("wait", job, status=130).err
    wait_until(lambda: not project.processes())
    assert len(project.marks("program")) == 1


@pytest.mark.slow
def test_a_job_waits_for_a_worker_and_its_log_is_bounded(project):
    project.set_limits(LOG_BYTES=100_000)
    project.script("print(*range(100_000), sep='\\n'); os.abort()")
    project.commander()
    job = submit(project)
    wait_until(lambda: "waiting for a worker" in project.control("logs", job).out)
    assert project.report("jobs")[0]["state"] == "queued"
    project.worker()
    project.control("wait", job, status=134)
    logs = project.control("logs", job)
    assert "older bytes are not kept" in logs.err and len(logs.out) <= 100_000
    assert logs.out.endswith(
        "99999\ndots: the program was ended by SIGABRT, and is not run again\n"
    )


@pytest.mark.full
def test_the_study_survives_its_commander_and_its_table_is_read_from_elsewhere(project):
    def table():
        code = "import dots, study; print(len(dots.history(study.fit)))"
        return int(project.run("-c", code).out)

    project.write("study.py", (ROOT / "examples" / "study.py").read_text().replace("0.2)", "1)"))
    project.commander("--slots", 2)
    job = submit(project, "study.py")
    wait_until(table)
    kill(project.commanders())
    project.commander("--slots", 2)
    project.control("wait", job)
    assert "The best penalty is" in project.control("logs", job).out and table() == 12
    assert "penalty" in project.run("study.py", "--table").out


@pytest.mark.full
def test_the_optuna_recipe_goes_on_where_it_was_killed(project):
    example = ROOT / "examples" / "tuning.py"
    whole = project.run(example, DOTS_SERIAL=1).out.splitlines()
    first = project.start(example)
    wait_until(lambda: first.out.count("trying") > 12)
    first.kill()
    wait_until(lambda: not project.processes())
    rest = project.run(example).out.splitlines()
    assert rest[-1] == whole[-1] and set(rest) <= set(whole[12:])
