"""Commanders on PostgreSQL: one leads, and any that loses its connection stands by."""

import json
import shutil

import pytest

from support import frozen, large_files, wait_until

pytestmark = pytest.mark.cluster

APP = """
@dots.fork
def step(n, data):
    mark(f"step {n}")
    return data[:-1]

data = bytes(2 * 10**6)
for n in range(3):
    data = dots.join(step(n, data))
    mark("joined"), await_mark("go", n + 1)
print(len(data), [marks(f"step {n}") for n in range(3)])
"""
RIGHT = "1999997 [1, 1, 1]\n"


def leads(commander, times=1):
    wait_until(lambda: commander.out.count("Commander listening") == times, "it to lead")


def test_a_submitted_job_moves_over_with_an_access_file_from_before_the_standby(project, postgres):
    project.script(APP)
    leader = project.commander("--db", postgres.new_url(), "--grace", 1)
    project.worker(access=shutil.copy(project.access, project.root))
    standby = project.standby()
    project.control("submit", "app.py")
    project.await_mark("joined")
    wait_until(lambda: json.loads(project.access.read_text())["standbys"])
    # A sweep shows that the leader has looked around since, and a result that it has pinged.
    project.run("-c", "import dots; dots.put(bytes(3 * 10**6))")
    wait_until(lambda: all(int(x.name[32:], 16) < 3 * 10**6 for x in large_files(project.folder)))
    project.run("-c", "import dots, time; dots.join(dots.fork(time.sleep)(1))")
    leader.kill()
    leads(standby)
    for _ in range(3):
        project.mark("go")
    project.control("wait", "app")
    assert project.control("logs", "app").out == RIGHT


def test_a_frozen_leader_is_replaced_and_then_stands_by(project, postgres):
    project.set_limits(SILENCE_S=3.0)
    project.script(APP)
    leader, standby = project.commander("--db", postgres.new_url()), project.standby()
    project.worker()
    program = project.start(DOTS_ACCESS=project.access)
    project.await_mark("joined")
    with frozen(leader):
        leads(standby)
        project.mark("go"), project.await_mark("joined", 2)
        address = json.loads(project.access.read_text())["address"]
    wait_until(lambda: "Standing by" in leader.err)
    assert json.loads(project.access.read_text())["address"] == address
    project.mark("go"), project.await_mark("joined", 3)
    project.control("stop")
    leads(leader, 2)
    project.mark("go")
    assert program.finish().out == RIGHT


def test_a_job_waits_out_a_crash_of_postgres_and_is_told_of_it(project, postgres):
    project.script(APP)
    project.commander("--db", postgres.new_url(), "--slots", 1)
    program = project.start()
    project.await_mark("joined")
    postgres.stop()
    try:
        for _ in range(3):
            project.mark("go")
        wait_until(lambda: "lost its connection to PostgreSQL" in program.err)
    finally:
        postgres.start()
    assert program.finish().out == RIGHT


@pytest.mark.parametrize(
    "order", ["DROP SCHEMA dots CASCADE", "TRUNCATE dots.meta, dots.chunk_blobs"]
)
def test_an_emptied_database_costs_no_blob(project, postgres, order):
    commander = project.commander("--db", url := postgres.new_url(), "--slots", 1)
    project.run("-c", "import dots; dots.join(dots.fork(bytes)(2 * 10**6))")
    postgres.sql(url, order)
    assert "while it was in use" in commander.finish(1).err
    if "DROP" in order:
        assert "are kept" in project.commander().err
    assert large_files(project.folder)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_names_may_have_any_character_in_any_encoding(project, postgres, encoding):
    project.commander("--db", postgres.new_url("-E", encoding, "-T", "template0"), "--slots", 1)
    project.script("def é中(ñ): return 1\nprint(dots.join(dots.fork(é中)(1)))")
    project.run()
    assert "reused 1" in project.run().err
    assert project.report("history", "stats")[0]["function"] == "app.é中"
    assert project.report("history", "forget", "é中")["entries"] == 1


def test_a_standby_needs_postgres(project):
    assert "--db" in project.control("start", "--standby", status=1).err


def test_a_role_needs_only_its_schema_and_is_told_so(project, postgres):
    url = postgres.new_url()
    postgres.sql(url, "CREATE ROLE narrow LOGIN")
    own = url.replace("dots@", "narrow@") + "&options=-c%20work_mem%3D8MB"
    assert (
        "CREATE SCHEMA dots AUTHORIZATION narrow"
        in project.control("start", "--db", own, status=1).err
    )
    assert "createdb" in project.control("start", "--db", own.replace("/db", "/no"), status=1).err
    postgres.sql(url, "CREATE SCHEMA dots AUTHORIZATION narrow")
    project.commander("--db", own, "--slots", 1)
    project.script("print(dots.join(dots.fork(abs)(-1)))")
    assert project.run().out == "1\n"
