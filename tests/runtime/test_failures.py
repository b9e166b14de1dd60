"""Killing, freezing and damaging each part, with real processes."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support import BIN, alive, wait_until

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
    tasks = list(Path(f"/proc/{pid}/task").glob("*/schedstat"))
    before = [task.read_text() for task in tasks]
    subprocess.run(["sleep", "0.2"])
    return before == [task.read_text() for task in tasks]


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


def test_a_frozen_host_is_replaced_and_its_stale_writes_are_refused(project):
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


def test_a_thread_that_holds_the_gil_outlasts_the_silence_limit_and_a_restart(project):
    project.script("""
        import ctypes
        from dots._wire.limits import SILENCE_S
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


@pytest.mark.parametrize("ends_meanwhile", [False, True])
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
    wait_until(lambda: "Waiting for it to come back" in program.err)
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


BIG = """
@dots.fork
def make(n):
    mark(f"made {n}")
    return bytes([n]) * (500_000 if n else 50)
assert dots.join([make(n) for n in range(3)]) == [b"\\0" * 50, b"\\1" * 500_000, b"\\2" * 500_000]
"""


@pytest.mark.parametrize("damage", ["missing", "torn", "flipped"])
def test_a_damaged_blob_is_recomputed_and_nothing_else(project, damage):
    project.script(BIG)
    project.run()
    blobs = (project.folder / ".dots" / "blobs").iterdir()
    [blob] = [path for path in blobs if b"\1" * 999 in path.read_bytes()]
    data = blob.read_bytes()
    blob.unlink()
    if damage != "missing":
        blob.write_bytes(data[:1000] if damage == "torn" else data[:999] + b"!" + data[1000:])
    project.run(), project.run()
    assert [len(project.marks(f"made {n}")) for n in range(3)] == [1, 2, 1]


def test_a_flipped_bit_in_a_row_is_recomputed(project):
    project.script(BIG)
    project.run()
    database = project.folder / ".dots" / "history.sqlite"
    stored = b"C2" + b"\0" * 50
    assert database.read_bytes().count(stored) == 1
    database.write_bytes(database.read_bytes().replace(stored, b"C2\1" + b"\0" * 49))
    project.run()
    assert [len(project.marks(f"made {n}")) for n in range(3)] == [2, 1, 1]


@pytest.mark.parametrize("kept_bytes", [0, 4096, 3 * 4096])
def test_a_damaged_database_is_named_and_left_as_it_is(project, kept_bytes):
    project.script(BIG)
    project.run()
    database = project.folder / ".dots" / "history.sqlite"
    database.write_bytes(database.read_bytes()[:kept_bytes].ljust(database.stat().st_size, b"!"))
    assert "history.sqlite is damaged" in project.run(status=1).err
    assert len(list((project.folder / ".dots" / "blobs").iterdir())) >= 3


def test_a_state_folder_from_a_newer_version_is_refused_unchanged(project):
    project.script(BIG)
    project.run()
    path = project.folder / ".dots" / "history.sqlite"
    with sqlite3.connect(path) as database:
        database.execute("update meta set value = 99 where name = 'format'")
    database.close()
    before = path.read_bytes()
    assert "has format 99" in project.run(status=1).err
    assert "upgrade DOTS" in project.spawn(BIN / "dots-commander", "start").finish(1).err
    assert path.read_bytes() == before


@pytest.mark.parametrize("size", [50_000, 3_000_000])
def test_a_full_disk_is_an_error_and_every_joined_result_is_kept(project, size):
    project.script(f"""
        import resource
        @dots.fork
        def make(n):
            mark(f"made {{n}}")
            return bytes([n]) * ({size} if n > 3 else 1)
        if len(sys.argv) > 1:  # Its Commander and slots inherit this.
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        for n in range(100):
            assert dots.join(make(n))[0] == n
            print(n)
    """)
    full = project.run("app.py", "full", status=1)
    assert "free some disk space" in full.err
    project.run()
    assert all(len(project.marks(f"made {n}")) == 1 for n in full.out.split()) and full.out


def test_every_way_to_fail_at_every_step_ends_in_a_clear_error(project):
    project.script("""
        import ctypes
        PROGRAM = os.getpid()

        def fail(how):
            if how == "raise":
                raise OverflowError("on purpose")
            sys.exit(5) if how == "exit" else ctypes.string_at(0)

        def rebuild(step, how):
            if step == "unpickling":
                fail(how)

        class Trap:
            def __init__(self, step, how):
                self.step, self.how = step, how
            def __reduce__(self):
                if self.step == "pickling":
                    fail(self.how)
                return rebuild, (self.step, self.how)

        class TrapError(Trap, Exception):
            def __str__(self):
                return "the message"

        @dots.fork
        def task(what, step, how, argument=None):
            if step == "running":
                fail(how)
            if what == "exception":
                raise TrapError(step, how)
            return Trap(step, how)

        def attempt(what, step, how):
            return dots.join(task(what, step, how, Trap(step, how) if what == "argument" else None))

        for what in ("argument", "result", "exception"):
            for step in ("pickling", "running", "unpickling"):
                for how in ("raise", "exit", "segfault"):
                    # The caller does these itself, so a thread is the caller, and takes the crash.
                    in_caller = (what == "argument") == (step == "pickling") and step != "running"
                    call = dots.fork(attempt) if in_caller else None
                    try:
                        dots.join(call(what, step, how)) if call else attempt(what, step, how)
                    except Exception as error:
                        print(what, step, how, type(error).__name__, repr(str(error)))
    """)
    lines = project.run().out.splitlines()
    cells = {tuple(line.split()[:3]): line.split(maxsplit=4)[3:] for line in lines}
    assert len(cells) == 27
    for (what, step, how), (kind, text) in cells.items():
        if how == "segfault":
            assert kind == "Crashed" and "SIGSEGV" in text
        elif step == "running":
            assert (kind, "on purpose" in text) == (
                "OverflowError",
                True,
            ) or "SystemExit: 5" in text
        elif what == "exception":
            assert kind == "RemoteError" and "TrapError: the message" in text and "in task" in text
        else:
            assert kind in ("TypeError", "DotsError", "RemoteError")
            assert ("on purpose" if how == "raise" else "5") in text


def test_awkward_exceptions_arrive_with_their_type(project):
    project.script("""
        import threading
        class Picky(Exception):
            def __init__(self, code, *, detail):
                super().__init__(f"code {code}")
                self.detail = detail
        def picky(detail):
            try:
                open("/nowhere")
            except OSError as error:
                raise Picky(3, detail=detail() if detail else "plain") from error
        def deep():
            deep()
        def catch(function, *args):
            try:
                dots.dots_join(dots.dots_fork(function, *args))
            except Exception as error:
                return error
        for detail in (None, lambda: threading.Lock()):
            error = catch(picky, detail)
            assert (type(error), str(error), error.__cause__.errno) == (Picky, "code 3", 2)
        assert type(catch(deep)) is RecursionError
        assert catch(b"\\xff".decode).reason == "invalid start byte"
        assert catch(compile, "1 +", "name.py", "exec").filename == "name.py"
        assert catch(lambda: next(iter([]))).__class__ is StopIteration
        assert "KeyboardInterrupt" in str(catch(exec, "raise KeyboardInterrupt"))
    """)
    project.run()


def test_a_standing_worker_runs_edited_code_and_keeps_two_versions_apart(project):
    project.commander()
    project.worker(slots=1)
    programs = []
    for name in ("one", "two"):
        project.write(f"{name}/helpers.py", f"def name():\n    return {name!r}\n")
        project.script(
            """
            import helpers, shutil
            task = dots.fork(lambda n: helpers.name())
            dots.join(task(-1))
            os.remove("helpers.py")
            mark("ready")
            await_mark("ready", 2)
            print(*set(task.map(range(50))))
        """,
            f"{name}/app.py",
        )
        programs.append(project.start(cwd=project.folder / name, DOTS_ACCESS=project.access))
    assert [program.finish().out for program in programs] == ["one\n", "two\n"]


def test_a_missing_package_names_the_worker_and_the_fix(project):
    site = project.write("site-packages/rare.py", "VALUE = 1\n").parent
    project.script("""
        import rare
        os.remove(rare.__file__)
        dots.join(dots.fork(lambda: rare.VALUE)())
    """)
    project.commander()
    worker = project.worker()
    error = project.run(PYTHONPATH=site, status=1).err
    assert f"-{worker.pid} has no module named 'rare'; install" in error


def test_a_worker_with_another_python_is_named(project):
    project.commander()
    worker = project.worker()
    code = "import dots; dots._program.program.PYTHON = '3.99'; dots.join(dots.fork(abs)(1))"
    here = "{}.{}".format(*sys.version_info)
    error = project.run("-c", code, status=1).err
    assert f"-{worker.pid} runs Python {here} but this job runs 3.99; start the worker" in error


def test_another_protocol_version_is_named(project):
    project.commander()
    code = "import dots; dots._wire.messages.VERSION = b'??'; dots.fork(abs)(1)"
    assert "another version of DOTS" in project.run("-c", code, status=1).err
