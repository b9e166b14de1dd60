"""A result that rests on what DOTS cannot see is kept only for the resumes of its own run."""

import contextlib
import socket
import sqlite3

import pytest

from system.footprints.scripts import one_thread

APP = """
    import math, subprocess

    @dots.fork(**eval(os.getenv("DOTS_OPTIONS", "{}")))
    def unseen(n):
        mark("ran")
        return subprocess.getoutput("cat " + chr(105) + "n")

    parent = dots.fork(lambda: mark("ran") or dots.join(unseen(2)))
    print(dots.join(unseen(1)), dots.join(parent()))
    exec(os.getenv("DOTS_END", ""))
"""


@pytest.fixture
def portable(project, standing):
    """As on macOS, where only Python's own calls are seen."""
    project.env["DOTS_PORTABLE"] = "1"


def test_a_killed_run_resumes_and_the_next_one_computes_again(project, portable, rerun):
    project.script(APP), project.write("in", "a")
    project.run(status=None, DOTS_END="os._exit(9)")
    project.run(status=1, DOTS_END="1 / 0")
    assert len(project.marks("ran")) == 3
    assert rerun("another", "command") == ("a a", 3)
    project.run(status=3, DOTS_END="sys.exit(3)")
    assert rerun(DOTS_END="raise SystemExit") == ("a a", 0)
    assert rerun() == ("a a", 3)
    assert "it rested on what cat reads" in " ".join(project.control("history", "why").out.split())


@pytest.mark.slow
def test_max_age_keeps_what_was_computed_without_it(project, portable, rerun):
    project.script(APP), project.write("in", "a"), project.run()
    forever = "dict(max_age=math.inf)"
    assert [rerun(DOTS_OPTIONS=forever)[1] for _ in range(2)] == [1, 0]  # The parent has none.
    project.write("in", "b")  # Its command names that file.
    assert rerun(DOTS_OPTIONS=forever) == ("b b", 3)


def test_equal_live_forks_are_separate_calls(project, portable):
    project.script("""
        import subprocess
        step = dots.fork(lambda: subprocess.getoutput("sh step.sh"))
        print(*[dots.join(step()) for _ in range(3)])
    """)
    project.write("step.sh", "echo >> count; wc -l < count")
    assert project.run().out == "1 2 3\n"


@pytest.mark.slow
def test_only_unknown_native_code_is_live_without_the_observer(project, portable):
    project.script("""
        import numpy, pyarrow.csv
        plain = dots.fork(lambda n: mark("plain") or open("in").read() + str(os.listdir("data")))
        known = dots.fork(lambda: mark("known") or numpy.loadtxt("in").item())
        name = lambda: chr(105) + chr(110)
        native = dots.fork(lambda: pyarrow.csv.read_csv(name()).column_names)
        print(*[dots.join(each()) for each in (lambda: plain(1), native, known, lambda: plain(2))])
    """)
    project.write("in", "1\n"), project.write("data/a", "")
    runs = [project.run(DOTS_SLOTS=1) for _ in range(2)]
    assert runs[0].out == runs[1].out and "(what pyarrow reads)" in runs[1].err
    assert (len(project.marks("plain")), len(project.marks("known"))) == (2, 1)
    project.write("in", "2\n")
    assert project.run().out.split() == ["2", "['a']", "['2']", "2.0", "2", "['a']"]


def test_an_attached_database_counts_without_the_observer(project, portable, rerun):
    one_thread(
        project,
        "c = sqlite3.connect(':memory:'); c.execute(\"attach 'db' as d\");"
        "return c.execute('pragma d.user_version').fetchone()[0]",
    )
    for version in "12":
        with contextlib.closing(sqlite3.connect(project.folder / "db")) as database:
            database.execute(f"pragma user_version = {version}")
        assert rerun() == (version, 1)


def test_a_server_on_this_host_is_unseen(project, standing, rerun):
    with socket.socket(socket.AF_UNIX) as server:
        name = f"\0test-{project.root.name}-{id(server)}"
        server.bind(name), server.listen()
        one_thread(project, f"s = __import__('socket'); s.socket(s.AF_UNIX).connect({name!r})")
        assert [rerun()[1], rerun()[1]] == [1, 1]


def test_shared_memory_is_read_anew(project, standing):
    project.script("""
        from multiprocessing import resource_tracker, shared_memory
        @dots.fork
        def add(name):
            block = shared_memory.SharedMemory(name)
            resource_tracker.unregister(block._name, "shared_memory")
            block.buf[0] = found = block.buf[0] + 1
            block.close()
            return found
        block = shared_memory.SharedMemory(create=True, size=1)
        print(*[dots.join(add(block.name)) for _ in range(3)])
        block.unlink()
    """)
    assert project.run().out == "1 2 3\n"
