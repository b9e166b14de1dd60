"""`dots-worker launch ssh`, against a real sshd with no shared folder, no internet and no DOTS."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import servers
from support import ROOT, kill, wait_until

pytestmark = pytest.mark.cluster
full = pytest.mark.full

# A thread on the server cannot make marks, so it meets the test through files of the project.
PRELUDE = """
import os, time, dots
from pathlib import Path
def meet(name):
    Path(name + ".reached").touch()
    while not os.path.exists(name + ".go"):
        time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    return servers.small_environment(tmp_path_factory.mktemp("laptop"), "polars") / "python"


@pytest.fixture(scope="module")
def machine():
    """It keeps its cache from test to test."""
    with servers.bare_server() as server:
        yield server


@pytest.fixture
def lab(request, project, laptop, machine):
    with machine.running(getattr(request, "param", "")):
        yield Lab(project, laptop, machine)
        project.close()


class Lab:
    def __init__(self, project, python, server):
        self.project, self.server, self._python = project, server, (*server.on_laptop, python)

    def launch(self, *options, hosts=("lab",), **more):
        command = "-m", "dots._worker", "launch", "ssh", "-F", self.server.config, *options
        launch = self.project.spawn(*self._python, *command, "--", *hosts, **more)
        wait_until(lambda: "joined" in launch.err or launch.popen.poll() is not None)
        return launch

    def start(self, *arguments, **options):
        return self.project.spawn(*self._python, *(arguments or ["app.py"]), **options)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).finish(status)

    def script(self, text):
        self.project.write("app.py", PRELUDE + self.project.write("app.py", text).read_text())

    def meet(self, name):
        wait_until((self.project.folder / f"{name}.reached").exists)
        return (self.project.folder / f"{name}.go").touch


def fetched(launch):
    launch.interrupt()
    return re.search("it has fetched (.*) of", launch.finish().err)[1]


def contents(folder):
    found = {}
    for path in Path(folder).rglob("*"):
        what = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path.relative_to(folder)] = path.lstat().st_mode, what
    return found


def test_the_pipeline_runs_on_a_bare_server_and_its_results_serve_the_laptop(project, lab):
    shutil.copy(ROOT / "examples/pipeline.py", project.folder)
    launch = lab.launch()
    program = lab.start("pipeline.py")
    wait_until((project.folder / "sales").exists)
    kill(project.processes("ssh -T"))
    assert program.finish().out.endswith("jam: 60\ntea: 6\n")
    wait_until(lambda: "the link is back" in launch.err)
    assert (project.folder / "out/report.txt").read_text() == "jam: 60\ntea: 6\n"
    secret = re.search(r'"client_secret": ?"(.{8})', project.access.read_text())[1]
    assert secret not in "".join(lab.server.processes().values())
    ports = subprocess.check_output([*lab.server.on_server, "ss", "-Hltun"], text=True)
    assert len(ports.splitlines()) == 1
    assert fetched(launch) == "0 B"
    wait_until(lambda: not lab.server.processes())

    project.write("sales/month2.csv", "item,amount\ntea,100\n")
    assert lab.run("pipeline.py").out == "converted month2.csv\njam: 40\ntea: 104\n"
    launch = lab.launch()
    assert lab.run("pipeline.py").out == "jam: 40\ntea: 104\n"
    assert "building" not in launch.err and fetched(launch) == "0 B"


@pytest.mark.parametrize("seeds", [(0, 150), pytest.param((1000, 2500), marks=full)])
def test_files_behave_as_in_a_plain_run(project, lab, seeds):
    (plain := project.root / "plain").mkdir()
    for each in project.folder, plain:
        shutil.copy(Path(__file__).with_name("file_steps.py"), each)
    lab.launch()
    expected = lab.run("file_steps.py", *seeds, cwd=plain, DOTS_SERIAL=1).out
    assert lab.run("file_steps.py", *seeds).out.splitlines() == expected.splitlines()
    assert contents(project.folder / "work") == contents(plain / "work")


def test_only_what_is_read_is_sent_and_only_once(project, lab):
    for name in "wanted", "other":
        (project.folder / name).write_bytes(os.urandom(20_000_000))
    lab.script("""
        import zlib
        DATA = Path(__file__).parent / "wanted"
        def total(n):
            return zlib.crc32(DATA.read_bytes()), os.path.getsize("other"), n
        print(list(dots.fork(total, checkpoint=False).map(range(4))) == list(map(total, range(4))))
    """)  # fmt: skip
    for sent in "19.1 MB", "0 B":
        launch = lab.launch()
        assert lab.run().out == "True\n" and fetched(launch) == sent


def test_a_file_is_sent_only_as_far_as_it_is_read_and_a_change_is_noticed(project, lab):
    lab.script('print(dots.join(dots.fork(lambda: open("large", "rb").read(3))()))')
    launch = lab.launch()
    for start in b"old", b"new":
        (project.folder / "large").write_bytes(start + bytes(50_000_000))
        assert lab.run().out == f"{start}\n"
    assert "reused 1" in lab.run().err
    assert re.fullmatch(r".* KB|\d(\.\d)? MB", fetched(launch))


def test_what_is_written_to_an_open_file_is_there_for_a_child_and_for_the_join(project, lab):
    lab.script("""
        import sqlite3
        @dots.fork(checkpoint=False)
        def log(text):
            file = dots.slot_cache().get("log") or dots.slot_cache().setdefault("log", open("log", "a"))
            print(text, file=file, flush=True)
        @dots.fork(checkpoint=False)
        def total():
            return dots.slot_cache().setdefault("db", sqlite3.connect("db")).execute("select sum(n) from t").fetchone()[0]
        (db := sqlite3.connect("db", isolation_level=None)).execute("create table t (n)")
        for n in range(1, 6):
            dots.join(log(n)), db.execute("insert into t values (?)", [n])
            print(open("log").read().split()[-1], dots.join(total()), end=" ")
            print("own", file=open("log", "a"))
    """)  # fmt: skip # noqa: E501
    lab.launch()
    assert lab.run().out == "1 1 2 3 3 6 4 10 5 15 "
    assert (project.folder / "log").read_text() == "".join(f"{n}\nown\n" for n in range(1, 6))


def test_an_edit_is_never_overwritten_and_nothing_outside_is_written(project, lab):
    project.write("notes", "old"), (outside := project.root / "outside").mkdir()
    (outside / "input").write_text("linked"), (project.folder / "data").symlink_to(outside)
    lab.script("""
        @dots.fork
        def rewrite():
            descriptor = os.open("notes", os.O_RDWR)
            meet("opened")
            os.write(descriptor, b"the thread's")
        @dots.fork
        def pry():
            print(Path("data/input").read_text(), os.path.exists(".dots"))
            for each in (Path("data/input").touch, Path("data/new").touch, Path("data/input").unlink):
                try:
                    each()
                except PermissionError:
                    print("refused")
        dots.join(pry()), dots.join(rewrite())
    """)  # fmt: skip # noqa: E501
    lab.launch()
    program = lab.start()
    go_on = lab.meet("opened")
    project.write("notes", "the user's"), go_on()
    assert "notes was not written" in program.finish(1).err and "notes.from-lab" in program.err
    assert program.out == "linked False\n" + "refused\n" * 3
    assert (project.folder / "notes").read_text() == "the user's"
    assert (project.folder / "notes.from-lab").read_text() == "the thread's"
    assert os.listdir(outside) == ["input"]


def test_locks_and_appends_hold_between_two_servers_and_the_laptop(project, lab):
    lab.script("""
        import fcntl, sqlite3
        def count(n):
            with open("lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                Path("count").write_text(str(int(Path("count").read_text()) + 1))
            with sqlite3.connect("db", timeout=100) as db:
                db.execute("update t set n = n + 1")
            with open("rows", "a") as rows:
                rows.write(f"{n % 10}" * 5000 + "\\n")
        Path("count").write_text("0")
        sqlite3.connect("db").executescript("create table t as select 0 as n")
        threads = [dots.fork(count, checkpoint=False)(n) for n in range(40)]
        [count(n) for n in range(20)], dots.join(threads)
        print(Path("count").read_text(), *sqlite3.connect("db").execute("select n from t"))
        print(sum(len(set(row)) == 2 and len(row) == 5001 for row in open("rows")))
    """)  # fmt: skip
    launch = lab.launch(hosts=["lab", "guest@lab"])
    wait_until(lambda: launch.err.count("joined") == 2)
    assert lab.run().out == "60 (60,)\n60\n"


def test_a_database_in_wal_mode_serves_one_host_at_a_time(lab):
    lab.script("""
        import contextlib, sqlite3
        def connect():
            return contextlib.closing(sqlite3.connect("db", isolation_level=None))
        @dots.fork(checkpoint=False)
        def insert(n):
            with connect() as db:
                db.execute("insert into t values (?)", [n])
        with connect() as db:
            db.executescript("pragma journal_mode=wal; create table t as select 1 as n")
            print(*dots.join([insert(0)], return_exceptions=True))
        dots.join([insert(2), insert(3)])
        with connect() as db:
            print(*db.execute("select sum(n) from t"))
    """)  # fmt: skip
    lab.launch()
    assert re.fullmatch(r"db is open on another host.*\n\(6,\)\n", lab.run().out)


def test_what_would_be_lost_or_missed_fails_the_thread(project, lab):
    project.write("../beside", "")
    lab.script("""
        @dots.fork
        def log():
            with open("log", "a") as file:
                meet("opened")
                file.write("hours of work")
        looks = [dots.fork(os.path.exists)(f"../{name}") for name in ("beside", "nowhere")]
        print(*dots.join([log(), *looks], return_exceptions=True), sep="\\n")
    """)  # fmt: skip
    lab.launch()
    program = lab.start()
    go_on = lab.meet("opened")
    (project.folder / "log").rename(project.folder / "old"), go_on()
    moved, beside, nowhere = program.finish().out.splitlines()
    assert "log.from-lab" in moved and "outside the project" in beside and nowhere == "False"
    assert (project.folder / "log.from-lab").read_text() == "hours of work"


WAITING = """
    @dots.fork
    def work():
        print("began", file=open("starts", "a"))
        meet("work")
        Path("result").write_text("done")
        return os.getuid()
    print(dots.join(work()))
"""


@pytest.mark.parametrize("how", ["closed", pytest.param("silent", marks=full)])
def test_a_thread_goes_on_through_a_lost_link(project, lab, how):
    lab.script(WAITING)
    launch, program = lab.launch(), lab.start()
    go_on = lab.meet("work")
    if how == "silent":
        lab.server.cut()
    else:
        kill(project.processes("ssh -T"))
    wait_until(lambda: "trying again" in launch.err)
    lab.server.mend(), go_on()
    assert program.finish().out == f"{servers.USER_ID}\n"
    assert [(project.folder / x).read_text() for x in ("starts", "result")] == ["began\n", "done"]


@full
def test_a_slow_link_is_not_taken_for_a_lost_one(project, lab):
    (project.folder / "input").write_bytes(data := os.urandom(2_000_000))
    lab.script('import shutil; dots.join(dots.fork(shutil.copy)("input", "output"))')
    launch = lab.launch()
    lab.server.slow_down("1mbit"), lab.run()
    assert (project.folder / "output").read_bytes() == data and "trying again" not in launch.err


@pytest.mark.parametrize("how", ["killed", pytest.param("silent", marks=full)])
def test_the_loss_of_the_laptop_leaves_no_process(lab, how):
    lab.script(WAITING)
    launch, _ = lab.launch("--patience=1"), lab.start()
    lab.meet("work")
    lab.server.cut() if how == "silent" else launch.kill()
    wait_until(lambda: not lab.server.processes())


ABSOLUTE = """
    Path("input").write_text("seen")
    read = dots.fork(lambda path: open(path).read())
    print(dots.join(read("input")), flush=True)
    print(dots.join(read(os.path.abspath("input"))))
"""


@pytest.mark.parametrize("lab", ["mkdir -m 700 /tmp/pytest-of-root"], indirect=True)
def test_the_project_has_its_path_even_where_the_user_cannot_make_that(lab):
    lab.script(ABSOLUTE), lab.launch()
    assert lab.run().out == "seen\nseen\n"


@full
@pytest.mark.parametrize("lab", [servers.WITHOUT_USER_NAMESPACES], indirect=True)
def test_without_user_namespaces_an_absolute_path_is_refused(lab):
    lab.script(ABSOLUTE), lab.launch()
    assert (run := lab.run(status=1)).out == "seen\n" and "by relative paths" in run.err


@full
@pytest.mark.parametrize("lab", ["mount --bind /dev/null /usr/bin/python3.11"], indirect=True)
def test_a_server_without_python_is_sent_one(lab):
    lab.script("print(dots.join(dots.fork(os.getuid)()))")
    assert "sending python" in lab.launch().err and lab.run().out == f"{servers.USER_ID}\n"


def test_what_cannot_work_is_refused_with_its_cause(project, lab):
    assert "Host key verification failed" in lab.launch("-oUserKnownHostsFile=none").finish(1).err
    assert "must be a Python with" in lab.launch("--python=/no such; touch ran").finish(1).err
    assert "see all of" in lab.launch(HOME=project.folder).finish(1).err
    assert "no server is left" in lab.launch(hosts=["-oProxyCommand=touch ran"]).finish(1).err
    assert not (project.folder / "ran").exists() and not (lab.server.home / "ran").exists()
