"""Jobs that outlive a login."""

import signal

import psutil
import pytest

from dots._protocol.messages import Submission
from dots_commander.server.submitted import SubmittedJobs
from matrices import matrix
from support import BIN, ROOT, kill, wait_until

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


@pytest.mark.slow
def test_no_line_is_lost_or_repeated_while_commanders_come_and_go(project):
    project.script("""
        for n in range(10**6):
            print(n), mark("line"), time.sleep(0.002)
            if marks("enough"):
                sys.exit(print("end"))
    """)
    commander, _ = project.commander(), project.worker()
    job = submit(project)
    for _ in range(3):
        project.await_mark("line", len(project.marks("line")) + 50)
        commander.kill()
        project.await_mark("line", len(project.marks("line")) + 300)
        commander = project.commander()
    project.mark("enough")
    project.control("wait", job)
    lines = [*map(str, range(len(project.marks("line")))), "end"]
    assert project.control("logs", job).out.split() == lines


@pytest.mark.parametrize(
    "waits", ["dots.join(step())", pytest.param("step.local()", marks=pytest.mark.slow)]
)
def test_a_cancel_runs_finally_blocks(project, waits):
    project.script(f"""
        step = dots.fork(lambda: (mark("waits"), await_mark("never")))
        try:
            {waits}
        finally:
            time.sleep(0.3)
            print(sys.exception().__class__.__name__)
    """)
    project.commander("--slots", 1)
    job = submit(project)
    project.await_mark("waits")
    project.control("cancel", job)
    wanted = "Cancelled\n" if "join" in waits else "KeyboardInterrupt\n"
    wait_until(lambda: wanted in project.control("logs", job).out)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["drained", pytest.param("frozen", marks=pytest.mark.full)])
def test_a_program_moves_from_its_worker_and_never_runs_twice(project, how):
    project.script("""
        import psutil
        def lives(pid):
            try:
                return psutil.Process(pid).status() != "zombie"
            except psutil.NoSuchProcess:
                return False
        print("alone", not (marks("program") and lives(int(open("pid").read()))))
        print(os.getpid(), file=open("pid", "w"), flush=True)
        mark("program"), await_mark("go")
    """)
    project.set_limits(SILENCE_S=2.0)
    project.commander()
    first, job = project.worker(), submit(project)
    project.await_mark("program")
    project.worker()
    first.popen.send_signal(signal.SIGTERM if how == "drained" else signal.SIGSTOP)
    project.await_mark("program", 2), project.mark("go")
    project.control("wait", job)
    log = project.control("logs", job).out
    assert log.count("alone True") == 2 and ("is drained, so" in log) == (how == "drained")


def test_the_jobs_that_ended_last_are_kept(tmp_path):
    jobs = SubmittedJobs(tmp_path)
    first, *others = (
        jobs.add(Submission(n.to_bytes(16), "app", b"", (), b"", (), "host"), embedded=False)
        for n in range(102)
    )
    for each in (*others, first):
        jobs.end(each, "finished", 0)
    assert list(SubmittedJobs(tmp_path).all.values()) == [first, *others[2:]]
