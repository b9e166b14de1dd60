"""Seeing and steering a real cluster."""

import json
import signal

import pytest

from support import wait_until

NESTED = """
@dots.fork
def leaf(n):
    mark("leaf"), await_mark("go")
    return n

@dots.fork
def top():
    mark("top")
    return sum(dots.join([leaf(n) for n in range(3)]))

print(dots.join(top()))
"""


@pytest.mark.slow
def test_status_follows_a_job_and_its_rerun(project):
    project.commander()
    project.worker("--resource", "licence=2", slots=2)
    project.script(NESTED)
    program = project.start()
    project.await_mark("leaf", 2)
    status = project.report("status")
    [worker], [job] = status["workers"], status["jobs"]
    assert (worker["busy"], worker["slots"], worker["resources"]["licence"]) == (2, 2, 2)
    assert (job["name"], job["state"], job["running"], job["waiting"]) == ("app", "running", 3, 1)
    assert status["wants_workers"] and worker["name"] in project.control("status").out
    project.mark("go")
    program.finish(), project.run()
    again, first = project.report("jobs")
    assert (first["state"], first["finished"], first["reused"]) == ("finished", 4, 0)
    assert (again["finished"], again["reused"]) == (0, 1) and again["saved_s"] > 0


@pytest.mark.slow
def test_cancelling_a_job_stops_its_threads_and_its_program(project):
    project.script(NESTED)
    program = project.start()
    project.await_mark("leaf", 2)
    assert "no running job 'zz'" in project.control("cancel", "zz", status=1).err
    assert "cancel JOB" in project.control("stop", status=1).err
    assert "no running job" in project.control("cancel", "\udcff", status=1).err
    project.control("cancel", "app.py")
    assert "dots.Cancelled: the job was cancelled by" in program.finish(1).err
    wait_until(lambda: not project.processes())
    assert [job["state"] for job in project.report("jobs")] == ["cancelled"]


@pytest.mark.slow
def test_stop_ends_the_commander_and_a_new_one_carries_on(project):
    commander = project.commander()
    project.worker(slots=2)
    project.script(NESTED)
    program = project.start()
    project.await_mark("leaf", 2)
    project.control("stop")
    commander.finish()
    assert "no Commander is running" in project.control("stop", status=1).err
    project.commander()
    project.mark("go")
    assert program.finish().out == "3\n" and len(project.marks("top")) == 1


COUNTING = """
@dots.fork
def count():
    s = dots.state({"step": 0})
    mark("began")
    while not marks("enough"):
        s["step"] += 1
        with open("steps", "a") as file:
            print(s["step"], file=file)
        time.sleep(0.01)
        dots.checkpoint(every=3600)
    return s["step"]

@dots.fork
def top():
    mark("top")
    return dots.join(count())

print(dots.join(top()))
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["command", "SIGTERM"])
def test_a_drained_worker_moves_a_thread_and_its_parent_and_repeats_no_step(project, how):
    project.commander()
    first = project.worker()
    project.script(COUNTING)
    program = project.start()
    project.await_mark("began")
    [worker] = project.report("workers")
    project.worker(slots=2)
    if how == "command":
        project.control("drain", worker["name"], "--wait")
    else:
        first.popen.terminate()
    assert "has no threads, and leaves" in first.finish().err
    project.await_mark("began", 2), project.await_mark("top", 2)
    project.mark("enough")
    last = int(program.finish().out)
    assert list(map(int, (project.folder / "steps").read_text().split())) == [*range(1, last + 1)]
    assert len(project.marks("began")) == 2


@pytest.mark.slow
def test_a_thread_without_checkpoints_finishes_before_its_worker_leaves(project):
    commander = project.commander()
    worker = project.worker()
    project.script(NESTED.replace("top()))", "leaf(7)))"))
    program = project.start()
    project.await_mark("leaf")
    project.control("drain", project.report("workers")[0]["name"])
    wait_until(lambda: "is draining" in worker.err)
    commander.kill()
    project.commander()
    wait_until(lambda: [each["state"] for each in project.report("workers")] == ["draining"])
    project.mark("go")
    assert program.finish().out == "7\n" and len(project.marks("leaf")) == 1
    worker.finish()


@pytest.mark.slow
def test_sigterm_keeps_its_deadline(project):
    project.commander()
    worker = project.worker("--drain-timeout", 0.5)
    project.script(NESTED)
    program = project.start()
    project.await_mark("leaf")
    worker.popen.send_signal(signal.SIGTERM)
    assert "is out of time" in worker.finish().err
    project.mark("go")
    idle = project.worker("--idle-timeout", 1)
    assert program.finish().out == "3\n" and "leaves" in idle.finish().err


def test_a_trace_has_every_thread_in_slices_that_nest(project):
    project.script("""
        @dots.fork(inline=False)
        def fib(n, path=""):
            return n if n < 2 else sum(dots.join([fib(n - 1, path + "a"), fib(n - 2, path + "b")]))
        print(dots.join(fib(8)))
    """)
    project.run()
    project.control("trace", "app", "-o", "trace.json")
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    slices = [each for each in events if each["ph"] == "X"]
    assert len(slices) == 67 and {each["name"] for each in slices} == {"app.fib"}
    attempts = {each["args"]["attempt"] for each in slices}
    assert {each["args"]["parent"] for each in slices} - attempts == {0}
    for one in slices:
        end = one["ts"] + one["dur"]
        for other in slices:
            assert not (
                other["tid"] == one["tid"]
                and one["ts"] < other["ts"] < end < other["ts"] + other["dur"]
            )
