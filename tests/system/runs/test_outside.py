"""Results from the network and the date are kept for their own run, or as `max_age` says."""

import contextlib
import sqlite3

import pytest

from support import wait_until

APP = """
    import math, service

    @dots.fork(**eval(os.getenv("DOTS_OF_ASK", "{}")))
    def ask(path):
        return service.ask(path)

    @dots.fork(**eval(os.getenv("DOTS_OF_BOTH", "{}")))
    def both(n):
        return dots.join([ask("a"), ask("b")], return_exceptions=True)

    print(dots.join([both(0), both(1)]))
    exec(os.getenv("DOTS_END", ""))
"""
FOREVER = "dict(max_age=math.inf)"


@pytest.fixture
def calls(project, server):
    """Runs the program, and returns how many calls it made."""

    def run(**options):
        before = len(server.asked)
        project.run(**options)
        return len(server.asked) - before

    project.script(APP)
    return run


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("end", "status"),
    [
        *[("raise SystemExit(2)", 2), ("sys.exit(3)", 3), ("exit('no')", 1)],
        *[("raise SystemExit", 0), ("sys.exit()", 0), ("os._exit(0)", 0)],
    ],
)
def test_only_status_0_ends_a_run(standing, calls, end, status):
    assert [calls(DOTS_END=end, status=status), calls()] == [4, 0 if status else 4]


@pytest.mark.parametrize("where", ["DOTS_OF_ASK", "DOTS_OF_BOTH"])
def test_max_age_keeps_what_was_computed_without_it_until_it_is_taken_away(standing, calls, where):
    assert [calls(), calls(**{where: FOREVER}), calls(**{where: FOREVER}), calls()] == [4, 0, 0, 4]
    assert calls(**{where: "dict(max_age=0)"}) >= 2


def test_with_max_age_parents_share_calls_but_equal_forks_of_one_do_not(project, standing, calls):
    assert calls(DOTS_OF_ASK=FOREVER) == 2
    project.edit("app.py", 'ask("b")', 'ask("a")')
    assert [calls(DOTS_OF_ASK=FOREVER), calls(DOTS_OF_ASK=FOREVER)] == [1, 0]


def test_the_max_age_of_an_edited_parent_keeps_the_results_below_it(project, standing, calls):
    assert calls(DOTS_OF_BOTH=FOREVER) == 2
    project.edit("app.py", "return dots", "return n, dots")
    assert calls(DOTS_OF_BOTH=FOREVER) == 0


def test_a_start_after_a_caught_failure_stops_before_it_pays(project, standing, server, calls):
    server.failing.add("/b")
    assert calls() == 4
    server.failing.clear()
    assert "choose with max_age=" in project.run(status=1).err
    calls(DOTS_OF_ASK=FOREVER)
    assert server.asked.count("/a") == 2


def test_a_program_that_catches_errors_is_stopped_all_the_same(project, standing, server):
    server.failing.add("/b")
    project.script("""
        import service
        ask = dots.fork(lambda path: service.ask(path))
        print(len(dots.join([ask("/a"), ask("/b")], return_exceptions=True)))
    """)
    assert project.run().out == "2\n"
    stopped = project.run(status=1)
    assert not stopped.out and "choose with max_age=" in stopped.err
    assert "Traceback" not in stopped.err


def test_a_start_long_after_a_kill_stops_before_it_pays(project, calls):
    assert calls(DOTS_END="os._exit(9)", status=9) == 4
    wait_until(lambda: not project.commanders())
    with contextlib.closing(sqlite3.connect(project.access.parent / "history.sqlite")) as database:
        database.execute("UPDATE jobs SET seen_at = seen_at - 13 * 3600")
        database.commit()
    for _ in range(2):
        assert "stopped 13 hours ago" in project.run(status=1).err
    assert calls(DOTS_OF_ASK=FOREVER) == 0


def test_two_starts_of_one_command_at_once_are_two_runs(project, standing, server, calls):
    first = project.start(DOTS_END="mark('asked'), await_mark('go')")
    project.await_mark("asked")
    assert calls() == 4
    project.mark("go"), first.finish()


@pytest.mark.parametrize("portable", ["", pytest.param("1", marks=pytest.mark.slow)])
def test_a_connection_that_an_earlier_thread_opened_counts(project, standing, server, portable):
    project.write(
        "lib/site-packages/pooled.py",
        "import service\n_kept = service.connect()\nask = lambda: service.ask('', _kept)",
    )
    project.script("""
        import pooled
        ask, pure = dots.fork(lambda n: pooled.ask()), dots.fork(lambda n: mark("pure"))
        print(*[dots.join(f(n)) for n in range(2) for f in (ask, pure)][::2])
    """)
    path = project.folder / "lib/site-packages"
    options = {"DOTS_SLOTS": 1, "PYTHONPATH": path, "DOTS_PORTABLE": portable}
    assert [project.run(**options).out for _ in range(2)] == ["1 2\n", "3 4\n"]
    assert len(project.marks("pure")) == (4 if portable else 2)  # Only Linux counts its bytes.


OWN_SERVER = "s = socket.create_server(('127.0.0.1', 0))"
CHILD = f"import socket; {OWN_SERVER}; print(s.getsockname()[1], flush=True); s.accept()"
LIVE = [
    "return str(datetime.date.today())",
    "return time.time() > 0",
    "return time.strftime('%Y')",
    "return str(datetime.datetime.now(datetime.UTC))",
    "import numpy; return str(numpy.datetime64('today'))",
    "import pandas; return str(pandas.Timestamp.now())",
    "import sqlite3; return sqlite3.connect(':memory:').execute(\"select date('now')\").fetchall()",
    "import dateutil.parser; return str(dateutil.parser.parse('10:30'))",
    "import email.utils; return email.utils.formatdate()",
    "return subprocess.getoutput('date')",
    "return socket.socket().connect_ex(('127.0.0.1', 1))",
    "socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', 9))",
    "subprocess.run([sys.executable, '-c', 'import service; service.ask()'])",
    "import zmq; s = zmq.Context.instance().socket(zmq.REQ); s.connect(f'tcp://127.0.0.1:"
    "{service.connect().port}'); s.get_monitor_socket().recv(); s.poll(100); s.close(0)",
]
LASTING = [
    "began = time.time(); time.perf_counter(), time.monotonic(); return time.time() - began",
    "began = now(); return now() - began",
    "return time.strftime('%Y', time.gmtime(0)), str(datetime.datetime.fromtimestamp(0))",
    "import dateutil.parser; return str(dateutil.parser.parse('2 May 2020 10:30'))",
    "import pandas; return str(pandas.to_datetime(['May 2020', '2 May 2020'], format='mixed'))",
    "import logging; logging.basicConfig(format='%(asctime)s'); logging.error('')",
    f"{OWN_SERVER}; socket.create_connection(s.getsockname())",
    f"p = subprocess.Popen([sys.executable, '-c', {CHILD!r}], stdout=-1); "
    "socket.create_connection(('127.0.0.1', int(p.stdout.readline()))); p.wait()",
]


@pytest.mark.sample(3)
@pytest.mark.parametrize("body", LIVE + LASTING)
def test_what_is_live(project, standing, server, body):
    project.script(f"""
        import datetime, socket, subprocess, service
        from time import time as now

        @dots.fork
        def call():
            mark("ran")
            {body}

        dots.join(dots.fork(lambda: mark("ran") or dots.join(call()))())
    """)
    project.run()
    assert ("live, and so" in project.run().err) == (body in LIVE)
    assert len(project.marks("ran")) == (4 if body in LIVE else 2)
