"""`DOTS_DRY_RUN=1` and `ignore_args`."""

import contextlib
import re
import sqlite3

import pytest

import dots
from support import wait_until

APP = """
    RATE = 2

    @dots.fork
    def read(name):
        mark("ran")
        return open(name).read()

    @dots.fork
    def scale(n):
        mark("ran")
        return n * RATE

    @dots.fork
    def total(text):
        mark("ran")
        return len(text)

    threads = [total(read(name)) for name in "ab"]
    print(sum(scale.map(range(1000))), dots.join(threads))
    print(dots.join(scale(-1)))
"""


def contents(project):
    wait_until(lambda: not project.commanders())
    with contextlib.closing(sqlite3.connect(project.access.parent / "history.sqlite")) as database:
        return [line for line in database.iterdump() if '"meta"' not in line]


def test_a_dry_run_lists_what_would_run_and_changes_nothing(project):
    project.script(APP), project.write("a", "1"), project.write("b", "22")
    out = project.run().out
    assert (same := project.run(DOTS_DRY_RUN=1)).out == out and "reuse every result" in same.err
    before, ran = contents(project), len(project.marks("ran"))
    project.write("b", "333"), project.edit("app.py", "RATE = 2", "RATE = 3")
    dry = project.run(DOTS_DRY_RUN=1)
    for line in (
        r"1 call of app.read \(last time .*\), as the file b changed",
        r"1,000 calls of app.scale \(last time .* each, so .*\), as RATE changed",
        "1 call of app.total, unless the inputs turn out as before",
        r"it stops at line \d+ of .*app.py, which needs a result of app.scale",
    ):
        assert re.search(line, dry.err), dry.err
    assert "was told to start over" in project.run(DOTS_DRY_RUN=1, DOTS_FRESH=1).err
    assert (dry.out, contents(project), len(project.marks("ran"))) == ("", before, ran)


def test_a_dry_run_runs_no_call_of_an_executor(project, standing):
    project.script("print(dots.Executor().submit(mark, 'ran').result())")
    assert "checkpoint=False" in project.run(DOTS_DRY_RUN=1, DOTS_SERIAL=1).err
    assert not project.marks("ran")


def test_ignored_arguments_arrive_but_do_not_count(cluster, tally):
    @dots.fork(ignore_args=["verbose", "log"])
    def square(tally, n, verbose=False, **more):
        tally.add()
        return n * n, verbose, more

    first = dots.join(square(tally, 3, [1], log={"a": 1}))
    assert first == (9, [1], {"log": {"a": 1}})
    assert dots.join([square(tally, 3), square(tally, 3, verbose=True)]) == [first, first]
    assert dots.join(square(tally, dots.fork(abs)(-3), verbose=2)) == first
    assert dots.join(square(tally, 4, other=1))[0] == 16 and tally.count() == 2
    assert dots.join(square.options(ignore_args=())(tally, 3)) == (9, False, {})


def test_ignore_args_must_name_a_parameter():
    with pytest.raises(TypeError, match="keywords themselves"):
        dots.fork(ignore_args="options")(lambda **options: 0)
    with pytest.raises(TypeError, match="'verbos'"):
        dots.fork(lambda verbose: None, ignore_args="verbos")
