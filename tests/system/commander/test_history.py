"""The history and its commands: on SQLite with and without a Commander, and on PostgreSQL."""

import pytest

from support import BIN, wait_until

APP = """
SCALE = 1

@dots.fork
def make(n):
    mark(f"made {n}")
    return bytes([n * SCALE]) * (500_000 if n == 2 else 50)

@dots.fork
def other():
    return "kept"

made = dots.join([make(int(n)) for n in sys.argv[1:]])
print([len(each) for each in made], dots.join(other()))
"""
ON_POSTGRES = [
    pytest.param(f"postgres{how}", marks=pytest.mark.cluster) for how in ("", ", standing")
]


@pytest.fixture(
    params=["sqlite", pytest.param("sqlite, standing", marks=pytest.mark.full), *ON_POSTGRES]
)
def kept(project, request):
    """The project, with its history in one of the places."""
    options = []
    if "postgres" in request.param:
        options = ["--db", request.getfixturevalue("postgres").new_url()]
    if options or "standing" in request.param:
        project.commander("--slots", 2, "--grace", 0.1, *options)
    if options and "standing" not in request.param:
        project.control("stop")  # The folder remembers its database.
    project.script(APP)
    yield project
    assert (project.folder / ".dots" / "history.sqlite").exists() != bool(options)


def counts(project):
    return [len(project.marks(f"made {n}")) for n in range(4)]


def results(project):
    return {each["function"]: each["results"] for each in project.report("history", "stats")}


@pytest.mark.slow
def test_results_are_reused_listed_and_forgotten(kept):
    for _ in range(2):
        assert kept.run("app.py", 1, 2).out == "[50, 500000] kept\n"
    assert counts(kept) == [0, 1, 1, 0] and results(kept) == {"app.make": 2, "app.other": 1}
    sizes = [each["size_bytes"] for each in kept.report("history", "list", "make")]
    assert len(sizes) == 2 and max(sizes) > 500_000
    assert "app.make" in kept.control("history", "list").out
    assert "nothing of 'made'" in kept.control("history", "forget", "made", status=1).err

    deleted = kept.report("history", "forget", "make")
    assert (deleted["entries"], deleted["size_bytes"]) == (2, sum(sizes))
    blobs = kept.folder / ".dots" / "blobs"
    wait_until(
        lambda: all(int(path.name[32:] or "0", 16) < 500_000 for path in blobs.glob("?" * 48))
    )
    assert "reused 1 result " in kept.run("app.py", 1, 2).err and counts(kept) == [0, 2, 2, 0]


@pytest.mark.slow
def test_it_says_why_a_function_ran_again(kept):
    kept.run("app.py", 1), kept.run("app.py", 1), kept.run("app.py", 1, 3)
    kept.edit("app.py", "else 50", "else 60")
    kept.run("app.py", 1)
    kept.edit("app.py", "SCALE = 1", "SCALE = 2")
    kept.run("app.py", 1)
    reasons = [each["reason"] for each in kept.report("history", "why", "make")]
    assert reasons == ["first", "arguments", "code", "globals"]
    assert "make changed" in kept.control("history", "why").out


@pytest.mark.slow
def test_pruning_takes_the_least_recently_used(kept):
    kept.run("app.py", 1, 2), kept.run("app.py", 1)
    assert kept.report("history", "prune", "--older-than", "1d")["entries"] == 0
    assert kept.report("history", "prune", "--max-size", "100KB")["entries"] == 1
    kept.run("app.py", 1, 2)
    assert counts(kept) == [0, 1, 2, 0]
    assert kept.report("history", "prune", "--older-than", "0s")["entries"] == 3
    assert results(kept) == {}
    assert "500MB" in kept.control("history", "prune", "--max-size", "10", status=1).err


STEPS = """
@dots.fork
def steps():
    s = dots.state({"step": 0, "ballast": b"!" * 300_000})
    while s["step"] < 3:
        mark(f"step {s['step']}")
        s["step"] += 1
        dots.checkpoint()
        if s["step"] == 2:
            mark("paused"), await_mark("go")
    return len(s["ballast"])
print(dots.join(steps()))
"""


@pytest.mark.slow
def test_a_killed_jobs_checkpoint_outlives_pruning_and_resumes(kept):
    kept.script(STEPS)
    program = kept.start()
    kept.await_mark("paused")
    program.kill()
    wait_until(lambda: kept.report("jobs")[0]["state"] == "unfinished")
    assert "are spared" in kept.control("history", "prune", "--max-size", "0").out
    assert [each["kind"] for each in kept.report("history", "list")] == ["checkpoint"]
    assert kept.run().out == "300000\n"
    assert [len(kept.marks(f"step {n}")) for n in range(3)] == [1, 1, 1]


@pytest.mark.cluster
def test_a_database_has_one_commander_and_one_folder(project, postgres):
    url = postgres.new_url()
    project.commander("--db", url)
    second = project.control("start", "--dir", "other", "--db", url, status=1)
    assert "another Commander is using" in second.err
    project.control("stop")
    assert "another database" in project.control("start", "--db", postgres.new_url(), status=1).err
    stray = project.control("start", "--dir", "other", "--db", url, status=1)
    assert "another state folder" in stray.err
    project.commander("--dir", "other", "--db", used := postgres.new_url()).kill()
    assert "another database" in project.control("start", "--db", used, status=1).err
    project.commander("--db", f"{url}&application_name=moved")


@pytest.mark.cluster
def test_a_crash_of_postgres_loses_nothing_that_was_joined(project, postgres):
    commander = project.commander("--slots", 1, "--db", postgres.new_url())
    project.script(APP)
    project.run("app.py", 1, 2)
    postgres.stop()
    try:
        # A program that joined it before it noticed would wait with it.
        wait_until(lambda: "Waiting: PostgreSQL failed" in commander.out + commander.err)
        assert "PostgreSQL failed" in project.run("app.py", 3, status=1).err
    finally:
        postgres.start()
    wait_until(lambda: not project.run("app.py", 1, 2, status=None).popen.returncode)
    assert counts(project)[:3] == [0, 1, 1]


def test_an_embedded_commander_needs_neither_sqlalchemy_nor_the_old_formats(project):
    project.set_up("""
import sys
sys.modules["sqlalchemy"] = sys.modules["dots_commander._formats"] = None
""")
    project.script(STEPS), project.mark("go")
    assert [project.run().out for _ in range(2)] == ["300000\n"] * 2
    assert not (project.folder / ".dots" / "commander.log").read_text()


def test_a_wrong_database_or_folder_is_named(project):
    assert "not a state folder" in project.control("history", "stats", status=1).err
    assert not (project.folder / ".dots").exists()
    assert "write --db as" in project.control("start", "--db", "mysql://a/b", status=1).err
    project.script(APP)
    project.run()
    refused = project.spawn(BIN / "dots-commander", "start", "--db", "postgresql://a/b").finish(1)
    assert "has a history in SQLite" in refused.err
