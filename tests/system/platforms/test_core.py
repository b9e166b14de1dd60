"""What every system must do. On Linux these take the way of macOS; `make test-windows` runs them
on Windows."""

import contextlib
import os
import platform
import re
import sqlite3
import sys

import psutil
import pytest

from support import BIN, ROOT, WINDOWS, alive, kill, wait_until

README = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
WAITING = """
@dots.fork
def work(n):
    mark(f"work {n}")
    if n:
        await_mark("go")
    return n + 1

@dots.fork
def both():
    return dots.join(work(0)) + dots.join(work(1))

print(dots.join(both()))
"""
PRESSING_CTRL_C = """
import threading

def press():
    await_mark("work 1")
    os.kill(os.getpid(), 2) if os.name == "posix" else signal.raise_signal(2)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press).start()
"""


@pytest.fixture(autouse=True)
def portable(project):
    project.env["DOTS_PORTABLE"] = "1"


def await_no_processes(project):
    wait_until(lambda: not project.processes(), "all processes to end")


def test_the_readmes_example_is_killed_and_resumes(project):
    counted = README.replace("        time.sleep(0.2)", "        mark('leaf'), time.sleep(0.2)")
    project.script(counted)
    first = project.start()
    project.await_mark("leaf", 12)
    first.kill()
    await_no_processes(project)
    second = project.run()
    assert second.out == "780\n" and "dots: reused" in second.err
    assert len(project.marks("leaf")) < 50
    await_no_processes(project)


@pytest.mark.slow
def test_values_errors_output_and_variables_arrive_whole(project):
    project.write("helper.py", "def twice(x):\n    return 2 * x\n")
    project.script("""
        import asyncio, subprocess, helper, numpy as np

        @dots.fork
        def fib(n):
            return n if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))

        @dots.fork
        def deep(n):
            return n and 1 + dots.join(deep(n - 1))

        @dots.fork(max_age=3600)
        def doubled(array):
            print("from Python")
            subprocess.run([sys.executable, "-c", "print('from a subprocess')"])
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            return helper.twice(array), os.environ["colour"], asyncio.run(asyncio.sleep(0, 5))

        os.environ["colour"] = "red"
        array = np.arange(5_000_000) % 27  # With line ends and Ctrl-Z among its bytes.
        result, *rest = dots.join(doubled(array))
        print((result == 2 * array).all(), *rest, dots.join(fib(20)), dots.join(deep(300)))
        try:
            dots.join(dots.fork(lambda: {}["x"])())
        except KeyError as error:
            print(repr(error))
    """)
    answers = "True red 5 6765 300\nKeyError('x')\n"
    assert project.run().out == f"from Python\nfrom a subprocess\n{answers}"
    assert project.run().out == answers
    assert project.control("history", "forget", "doubled").out
    assert not list(project.folder.glob(".dots/blobs/*.part"))


@pytest.mark.sample(1)
@pytest.mark.parametrize("victim", ["slot", "dots._worker.supervisor", "dots_commander"])
def test_a_job_outlives_the_killing_of_any_part(project, victim):
    project.script(WAITING)
    program = project.start()
    (slot,) = project.await_mark("work 1")
    kill([psutil.Process(slot)] if victim == "slot" else project.processes(victim))
    if victim != "dots_commander":
        wait_until(lambda: not alive(slot))
    project.mark("go")
    assert program.finish().out == "3\n" and len(project.marks("work 0")) == 1
    await_no_processes(project)


def test_a_checkpoint_resumes_after_a_crash(project):
    project.script("""
        @dots.fork
        def loop():
            state = dots.state({"steps": [], "large": bytes(10**6)})
            while len(state["steps"]) < 5:
                mark("step")
                state["steps"].append(len(state["steps"]))
                dots.checkpoint()
                if marks("step") == 3:
                    os._exit(1)
            return state["steps"]

        print(dots.join(loop()))
    """)
    assert project.run().out == "[0, 1, 2, 3, 4]\n" and len(project.marks("step")) == 5


@pytest.mark.parametrize("wait", ["while True: time.sleep(0.01)", "child.wait()"])
def test_a_cancel_ends_the_thread_with_its_processes_and_files(project, wait):
    project.script(f"""
        import subprocess, tempfile

        @dots.fork
        def endless():
            folder = tempfile.TemporaryDirectory(prefix="own")
            code = "import os, time; print(os.getpid(), flush=True); time.sleep(999)"
            child = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
            with open(os.path.join(os.environ["MARKS"], "child"), "ab") as file:
                file.write(child.stdout.readline())
            {wait}

        thread = endless()
        await_mark("child")
        dots.cancel(thread)
        await_mark("go")
        print(dots.join(dots.fork(abs)(-1)))
    """)
    program = project.start()
    (child,) = project.await_mark("child")
    wait_until(lambda: not alive(child) and not list(project.root.glob("tmp/own*")))
    project.mark("go")
    assert program.finish().out == "1\n"


@pytest.mark.slow
def test_ctrl_c_ends_a_join_and_an_exit_has_its_status_and_closes_files(project):
    project.script(PRESSING_CTRL_C + WAITING)
    assert "dots: interrupted" in project.run(status=None).err
    await_no_processes(project)
    for status in (0, 1):
        project.script(
            f"dots.fork(lambda: 1 / {1 - status})()\nfile = open('a', 'w')\nfile.write('x')"
        )
        assert ("ZeroDivisionError" in project.run(status=status).err) == status
        assert (project.folder / "a").read_text() == "x"


@pytest.mark.slow
def test_a_thread_runs_again_when_what_it_used_has_changed(project):
    def ran():
        before = {name: len(project.marks(name)) for name in names}
        out = project.run().out
        return out, [name for name in names if len(project.marks(name)) > before[name]]

    project.script("""
        from os.path import exists
        from pathlib import Path

        steps = {
            "read": lambda: Path("a.txt").read_text(),
            "absolute": lambda: Path("b").with_suffix(".txt").resolve().read_text(),
            "list": lambda: len(os.listdir("other")),
            "probe": lambda: exists("".join(["new", ".", "x"])),
            "write": lambda: Path("out_".strip("_"), "a").write_text("x"),
            "variable": lambda: os.environ["Size"],
        }
        run = dots.fork(lambda name, step: (mark(name), step())[1])
        print(*[dots.join(run(*each)) for each in steps.items()])
    """)
    names = "read absolute list probe write variable".split()
    inputs = [project.write(f"{name}.txt", "1") for name in "ab"]
    (project.folder / "out").mkdir(), project.write("other/a", "")
    project.env["Size"] = "S"
    assert ran() == ("1 1 1 False 1 S\n", names)
    assert ran()[1] == []
    for path in inputs:
        before = path.stat()
        path.write_text("2")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.write("other/b", ""), project.write("new.x", "")
    (project.folder / "out" / "a").unlink()
    project.env["Size"] = "L"
    assert ran() == ("2 2 2 True 1 L\n", names)


@pytest.mark.slow
@pytest.mark.skipif(WINDOWS, reason="it has no descriptors for folders, and few links")
def test_roundabout_reads_count_too(project):
    project.script("""
        import sqlite3, tempfile
        from pathlib import Path

        def by_descriptor(d):
            return os.read(os.open("f".lower(), os.O_RDONLY, dir_fd=os.open(d, os.O_RDONLY)), 9)

        def scratch(d):
            with tempfile.TemporaryDirectory() as own:
                return mark("scratch"), Path(own, "app.py").write_text("")

        for n, read in enumerate([
            lambda d: sum(each.stat().st_size for each in os.scandir(d) if each.name == "f"),
            lambda d: sum(len(files) for _, _, files, _ in os.fwalk(d)),
            by_descriptor,
            lambda d: os.readlink(d + "/link"),
            lambda d: len(list(Path(d).glob("*/done"))),
            lambda d: [*sqlite3.connect(f"file:{d}/d%62?mode=ro", uri=True).iterdump()],
            scratch,
        ]):
            assert dots.join(dots.fork(lambda: read(chr(100)))()) == read(chr(100)), n
    """)
    (folder := project.folder / "d" / "a").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder.parent / "db", isolation_level=None)) as db:
        db.execute("create table t(x)")
        for n in (1, 2):
            project.write("d/f", "x" * n), db.execute("insert into t values (1)")
            (link := folder.parent / "link").unlink(missing_ok=True), link.symlink_to(f"to{n}")
            project.run()
            project.write("d/a/done", "")
    assert len(project.marks("scratch")) == 3


@pytest.mark.slow
def test_the_commands_run_a_standing_cluster_and_a_submitted_job(project):
    project.commander()
    worker = project.worker(slots=1)
    second = project.spawn(BIN / "dots-commander", "start").finish(1)
    assert "another Commander" in second.err
    project.write("in.txt", "sent")
    project.script("""
        print(dots.join(dots.fork(lambda file: open(file).read())(dots.File("in.txt"))))
        with dots.Executor() as pool:
            print(list(pool.map(abs, [-1, -2])))
    """)
    job = project.control("submit", "app.py").out.strip()
    project.control("wait", job)
    assert project.control("logs", job).out.split() == ["sent", "[1,", "2]"]
    slots = project.processes("dots._worker.process")
    worker.kill()
    wait_until(lambda: slots and not any(alive(each.pid) for each in slots))
    wait_until(lambda: not list(project.root.glob("tmp/dots-*")))
    if not WINDOWS:
        assert not project.access.stat().st_mode & 0o077


def test_dots_sat_answers_with_a_proof_that_holds(project):
    holes, text = 7, ""
    pigeons = [range(1 + n * holes, 1 + (n + 1) * holes) for n in range(holes + 1)]
    text += "".join(f"{' '.join(map(str, each))} 0\n" for each in pigeons)
    for index, one in enumerate(pigeons):
        text += "".join(
            f"-{a} -{b} 0\n" for x in pigeons[:index] for a, b in zip(one, x, strict=True)
        )
    project.write("a.cnf", f"p cnf {holes * (holes + 1)} {text.count(chr(10))}\n{text}")
    alone = "from _dots_apps import commands, head_start; head_start.ALONE_S = 0; commands.sat()"
    project.run("-c", alone, "a.cnf", "a.drat", status=20)
    assert (project.folder / "a.drat").read_bytes().splitlines()[-1] == b"0"
    assert sorted(each.name for each in project.folder.glob("a.*")) == ["a.cnf", "a.drat"]
    found = project.spawn(BIN / "dots-sat", "-", stdin="p cnf 2 2\n1 0\n-2 0\n").finish(10)
    assert "v 1 -2 0" in found.out


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for macOS")
def test_a_sync_reaches_past_the_drives_cache_where_the_system_can(monkeypatch, tmp_path):
    import fcntl

    from dots._os.files import write_private

    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", calls.append)
    write_private(tmp_path / "a", b"a")
    assert calls == [51]


def test_windows_has_each_call_that_is_not_for_linux_alone():
    text = (ROOT / "dots" / "_os" / "windows.py").read_text()
    defined = set(re.findall(r"^(?:def|class) (\w+)", text, re.M))
    for line in re.findall(r"^\w.*=|^\w+:", text, re.M):
        defined.update(re.findall(r"\w+", line))
    sources = [*ROOT.glob("dots/**/*.py"), *ROOT.glob("commander/**/*.py")]
    used = {
        x
        for each in sources
        for x in re.findall(r"(?<!os\.)\bsystem\.(\w+)", each.read_text("utf-8"))
    }
    assert used - defined == {"Copy", "PAGE_BYTES", "end_with_parent"}


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="Its filter.")
@pytest.mark.sample(1)
@pytest.mark.parametrize("call", [144, 145])  # sched_setscheduler, and sched_getscheduler.
def test_it_runs_in_a_sandbox_that_forbids_calls_about_scheduling(project, call):
    project.script(f"""
        import ctypes, struct
        load, if_equal, refuse, allow = (32, 0, 0, 0), (21, 0, 1, {call}), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
        rules = ctypes.create_string_buffer(struct.pack("HBBI" * 4, *load, *if_equal, *refuse, *allow))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        prctl(38, *map(word, (1, 0, 0, 0)))
        assert prctl(22, word(2), struct.pack("HP", 4, ctypes.addressof(rules))) == 0
        os.execv(sys.executable, [sys.executable, "-c", "import dots; print(dots.join(dots.fork(abs)(-1)))"])
    """)  # noqa: E501
    assert project.run().out == "1\n"
