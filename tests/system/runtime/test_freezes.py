"""A process that is frozen for longer than every time-out comes back to all that it needs."""

import signal

import pytest

from matrices import matrix
from support import frozen, large_files, wait_until

APP = """
@dots.fork
def child(n, data):
    mark("running"), await_mark("go")
    return len(data)

def both(data):
    return sum(dots.join(child(n, data)) for n in range(2))

@dots.fork
def parent():
    return both(dots.put(bytes(2 * 10**6)))

print(dots.join(parent()) if sys.argv[1] == "worker" else both(dots.put(bytes(2 * 10**6))))
"""


def sweep(project):
    """Runs another job, and waits until its argument is deleted."""
    before = set(large_files(project.folder))
    project.run("-c", "import dots, os; dots.put(os.urandom(2 * 10**6))")
    wait_until(lambda: set(large_files(project.folder)) <= before)


@pytest.mark.slow
@matrix(who=["program", "worker"], restart=[True, False], quick=2)
def test_its_blobs_are_kept_while_it_is_away(project, who, restart):
    project.set_limits(SILENCE_S=2.0)
    project.script(APP)
    commander, worker = project.commander("--grace", 0.1), project.worker()
    program = project.start("app.py", who)
    project.await_mark("running")
    with frozen(program if who == "program" else worker):
        if who == "worker":
            wait_until(lambda: not project.report("workers"))
        else:
            wait_until(lambda: project.report("jobs")[0]["state"] == "unfinished")
        if restart:
            commander.kill()
            project.commander("--grace", 0.1)
        sweep(project), sweep(project)
    project.mark("go")
    assert program.finish().out == "4000000\n"
    wait_until(lambda: not large_files(project.folder), "the end of the job to free them")


@pytest.mark.slow
def test_a_stopped_program_outlasts_its_embedded_commander_and_other_programs(project):
    project.set_limits(SILENCE_S=2.0)
    project.script(APP)
    program = project.start("app.py", "program")
    project.await_mark("running")
    program.popen.send_signal(signal.SIGSTOP)
    wait_until(lambda: not project.commanders())
    project.run("-c", "import dots; dots.join(dots.fork(abs)(1))")
    program.popen.send_signal(signal.SIGCONT)
    project.mark("go")
    assert program.finish().out == "4000000\n"


def test_a_job_that_may_be_frozen_elsewhere_keeps_no_later_blobs_on_disk(project):
    project.run("-c", "import dots; dots.put(1)")
    project.write(f".dots/jobs/{'00' * 16}", "another host")
    project.run("-c", "import dots; dots.put(bytes(3 * 10**6))")
    assert not large_files(project.folder)


def test_a_killed_programs_blobs_are_deleted(project):
    project.commander("--grace", 0.1, "--slots", 1)
    project.script(APP)
    program = project.start("app.py", "program")
    project.await_mark("running")
    program.kill()
    wait_until(lambda: not large_files(project.folder))


@pytest.mark.full
def test_a_program_says_so_when_its_commander_is_stuck(project):
    project.set_up("""
import os, time
stat = os.stat
def stuck(path, **options):
    while str(path).endswith(".sqlite") and os.path.exists(os.environ["MARKS"] + "/stuck"):
        time.sleep(0.05)
    return stat(path, **options)
os.stat = stuck
""")
    project.script("""
        from dots._program import program
        program._MUTE_S = 2
        dots.join(dots.fork(mark)("stuck"))
    """)
    program = project.start()
    wait_until(lambda: "has said nothing" in program.err)
    (project.root / "__pycache__" / "stuck").unlink()
    program.finish()
