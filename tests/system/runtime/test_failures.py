"""Killing and freezing each part, with real processes."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from matrices import matrix
from support import alive, wait_until

FAMILY = """
@dots.fork
def quick(n):
    mark("quick")
    return n

@dots.fork
def long():
    s = dots.state({"starts": 0})
    s["starts"] += 1
    dots.checkpoint()
    mark("long")
    await_mark("go")
    mark("long ended")
    return s["starts"]

@dots.fork
def parent():
    mark("parent")
    return sum(dots.join([quick(n) for n in range(5)])), dots.join(long())

print(*dots.join(parent()))
"""


def counts(project):
    return [len(project.marks(name)) for name in ("parent", "quick", "long")]


def test_a_killed_slots_threads_rerun_from_their_checkpoints(project):
    project.script(FAMILY)
    program = project.start(DOTS_SLOTS=1)
    for kills in (1, 2):
        os.kill(project.await_mark("long", kills)[-1], signal.SIGKILL)
    project.await_mark("long", 3)
    project.mark("go")
    assert (program.finish().out, len(project.marks("quick"))) == ("10 3\n", 5)


@pytest.mark.slow
def test_a_blocked_parent_is_never_blamed_and_its_running_child_carries_on(project):
    project.script(FAMILY)
    program = project.start()
    [child] = project.await_mark("long")
    for kills in range(1, 5):
        pid = project.await_mark("parent", kills)[-1]
        assert pid != child
        wait_until(lambda pid=pid: blocked(project, pid))
        os.kill(pid, signal.SIGKILL)
    project.mark("go")
    assert (program.finish().out, counts(project)[1:]) == ("10 1\n", [5, 1])


def blocked(project, pid):
    """Whether a slot has been asleep in all its OS threads for a while."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # One of them ended.
        tasks = list(Path(f"/proc/{pid}/task").glob("*/schedstat"))
        before = [task.read_text() for task in tasks]
        subprocess.run(["sleep", "0.2"])
        return before == [task.read_text() for task in tasks]


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("death", "cause"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os._exit(7)", "status 7"),
    ],
)
def test_a_thread_that_kills_its_slot_three_times_crashes_alone(project, death, cause):
    project.script(f"""
        import ctypes
        @dots.fork
        def work(n):
            if n == 150:
                mark("died")
                {death}
            return n
        @dots.fork
        def parent():
            return list(work.map(range(300), return_exceptions=True))
        results = dots.join(parent())
        crash = results.pop(150)
        assert results == [n for n in range(300) if n != 150]
        print(type(crash).__name__, crash)
    """)
    out = project.run(DOTS_SLOTS=1).out
    assert out.startswith("Crashed app.work killed its slot 3 times") and cause in out
    assert len(project.marks("died")) == 3


@pytest.mark.slow
def test_a_killed_workers_threads_move_to_another(project):
    project.script(FAMILY)
    project.commander()
    worker, program = project.worker(slots=2), project.start()
    [slot] = project.await_mark("long")
    worker.kill()
    wait_until(lambda: not alive(slot))
    project.mark("go")
    project.worker()
    assert (program.finish().out, len(project.marks("quick"))) == ("10 2\n", 5)


@pytest.mark.slow
def test_a_frozen_host_is_replaced_and_its_stale_writes_are_refused(project):
    project.set_limits(SILENCE_S=3)
    project.script("""
        @dots.fork
        def work():
            s = dots.state([])
            s.append(os.getpid())
            dots.checkpoint()
            mark("running")
            await_mark(f"go {os.getpid()}")
            try:
                s.append("stale")
                dots.checkpoint()
            except BaseException:
                mark("refused")
            return s
        print(*dots.join(work()))
    """)
    project.commander()
    frozen, program = project.worker(), project.start()
    [first] = project.await_mark("running")
    for pid in (frozen.pid, first):
        os.kill(pid, signal.SIGSTOP)
    project.worker()
    second = project.await_mark("running", 2)[1]
    project.mark(f"go {first}")
    for pid in (frozen.pid, first):
        os.kill(pid, signal.SIGCONT)
    wait_until(
        lambda: (
            project.marks("refused")
            or not alive(first)
            or "is waiting" in frozen.err
            or blocked(project, first)
        )
    )
    os.kill(second, signal.SIGKILL)
    third = project.await_mark("running", 3)[2]
    project.mark(f"go {third}")
    assert program.finish().out == f"{first} {second} {third} stale\n"


@pytest.mark.full
def test_a_thread_that_holds_the_gil_outlasts_the_silence_limit_and_a_restart(project):
    project.set_limits(SILENCE_S=2)
    project.script("""
        import ctypes
        from dots._protocol.limits import SILENCE_S
        @dots.fork
        def hog():
            mark("hog")
            ctypes.PyDLL(None).sleep(int(SILENCE_S) + 3)
            mark("half")
            ctypes.PyDLL(None).sleep(6)
            return "done"
        print(dots.join(hog()))
    """)
    commander = project.commander()
    project.worker(slots=2)
    program = project.start()
    project.await_mark("half")
    commander.kill()
    project.commander()
    assert (program.finish().out, len(project.marks("hog"))) == ("done\n", 1)


@pytest.mark.slow
@matrix(ends_meanwhile=[False, True], quick=1)
def test_threads_keep_running_across_a_commander_restart(project, ends_meanwhile):
    project.script(FAMILY)
    commander = project.commander()
    project.worker(), project.worker()
    program = project.start()
    project.await_mark("long")
    commander.kill()
    if ends_meanwhile:
        project.mark("go")
        project.await_mark("long ended")
    wait_until(lambda: "Waiting for the Commander to come back" in program.err)
    project.commander()
    wait_until(lambda: "is back" in program.err)
    project.mark("go")
    assert (program.finish().out, counts(project)) == ("10 1\n", [1, 5, 1])


@pytest.mark.parametrize("part", ["commanders", "supervisors"])
def test_a_program_restarts_its_embedded_cluster(project, part):
    project.script(FAMILY)
    program = project.start()
    project.await_mark("long")
    [victim] = getattr(project, part)()
    victim.kill()
    if part == "supervisors":
        project.await_mark("long", 2)
    project.mark("go")
    program.finish()
    expected = ("10 1\n", [1, 5, 1]) if part == "commanders" else ("10 2\n", [2, 5, 2])
    assert (program.out, counts(project)) == expected
    wait_until(lambda: not project.processes())


def test_a_copy_of_the_state_folder_carries_on_elsewhere(project):
    project.script(FAMILY)
    commander = project.commander("--slots", "2")
    program = project.start()
    project.await_mark("long")
    commander.kill(), program.kill()
    copy = shutil.copytree(project.folder / ".dots", project.root / "copy")
    shutil.rmtree(project.folder / ".dots")
    project.commander("--dir", copy, "--listen", "127.0.0.2:0", "--slots", "1")
    project.mark("go")
    assert project.run(DOTS_ACCESS=copy / "access.json").out == "10 2\n"
    assert len(project.marks("quick")) == 5


def test_a_quick_rerun_picks_up_a_killed_programs_threads(project):
    project.script(
        FAMILY.replace("print(*dots.join(parent()))", "")
        + (
            "thread = parent()\ndots.join(dots.dots_fork(mark, 'forked', checkpoint=False))\n"
            "print(*dots.join(thread))"
        )
    )
    project.commander("--slots", "3")
    program = project.start()
    project.await_mark("long"), project.await_mark("forked")
    program.kill()
    rerun = project.start()
    project.await_mark("forked", 2)
    project.mark("go")
    assert (rerun.finish().out, counts(project)) == ("10 1\n", [1, 5, 1])


def test_after_the_grace_period_they_are_cancelled_with_checkpoints_kept(project):
    project.script(FAMILY)
    project.commander("--slots", "2", "--grace", "0.2")
    program = project.start()
    [slot] = project.await_mark("long")
    program.kill()
    wait_until(lambda: not alive(slot))
    project.mark("go")
    assert project.run().out == "10 2\n"
