"""What counts in a footprint, and what does not."""

import os
import shutil
import socket
import sqlite3
import sys

import pytest

from matrices import matrix
from support import ROOT
from system.footprints.scripts import HEAD, one_thread

LOOKS = {
    "a listing": ("sorted(os.listdir('data'))", "data/b", "['a']", "['a', 'b']"),
    "a pattern": ("len(list(Path('.').glob('data/**/*.csv')))", "data/x/y.csv", "0", "1"),
    "a missing file": ("Path('data/b').exists()", "data/b", "False", "True"),
    "a missing folder": ("glob.glob('more/*')", "more/b", "[]", "['more/b']"),
    "a size": ("os.path.getsize('data/a')", "data/a", "1", "3"),
    "a test in a shell": ("os.system('test -e data/b')", "data/b", "256", "0"),
    "a time, in a subprocess": (
        "subprocess.getoutput('stat -c %Y data/a') == '0'",
        "data/a",
        "True",
        "False",
    ),
    "a size, in a library": (
        "__import__('filecmp').cmp('data/a', 'app.py')",
        "data/a",
        "False",
        "False",
    ),
    "an entry's size": ("[x.stat().st_size for x in os.scandir('data')]", "data/a", "[1]", "[3]"),
    "a folder's time": (
        "os.stat('data').st_mtime > os.stat('app.py').st_mtime",
        "data/b",
        "False",
        "True",
    ),
    "a line": ("__import__('linecache').getline('data/a', 1)", "data/a", "1", "new"),
    "no environment": ("subprocess.getoutput('env -i /bin/cat data/a')", "data/a", "1", "new"),
}


@pytest.mark.sample(1)
@matrix(look=LOOKS, quick=3)
def test_what_a_thread_only_looked_at_counts(project, standing, rerun, look):
    expression, path, before, after = LOOKS[look]
    os.utime(project.write("data/a", "1"), (0, 0)), os.utime(project.folder / "data", (0, 0))
    one_thread(project, f"return {expression}")
    assert [rerun(), rerun()] == [(before, 1), (before, 0)]
    project.write(path, "new")
    assert rerun() == (after, 1)


def test_logs_scratch_files_imports_and_unread_contents_do_not_count(project, standing, rerun):
    project.write("data/a", "1"), project.write("helper.py", "import warnings\nX = 1\n")
    project.script(f"""
        {HEAD.replace(chr(10), ";")}
        @dots.fork
        def work():
            mark("ran")
            import colorsys, helper, logging, traceback
            logging.basicConfig(filename="run.log", force=True), logging.error("a line")
            traceback.format_stack()
            with tempfile.TemporaryDirectory(dir=".") as folder:
                Path(folder, "a").write_text("2")
                subprocess.run(["sort", "-o", "b", "a"], cwd=folder)
                return os.path.exists("data/a"), Path(folder, "b").read_text()
        print(*dots.join(work()))
    """)
    assert rerun() == ("True 2", 1)
    project.write("data/a", "longer"), project.write("run.log", ""), project.write("new.txt", "")
    project.edit("helper.py", "X = 1", "X = 1  # A comment."), project.edit("app.py", "@", "\n@")
    assert rerun() == ("True 2", 0)


CHANGES = {
    "its link": ("os.system('ln -sfn a latest')", "ln -sfn b latest"),
    "its program's rights": ("os.system('install -m755 in tool')", "chmod -x tool"),
    "a file that becomes a link": ("return os.path.islink('in')", "mv in a/ && ln -s a/in in"),
    "a folder's time": ("return os.stat('a').st_mtime, os.path.exists('a/x')", "touch a/new"),
    "a folder that it has made anew": (
        "s = __import__('shutil'); s.rmtree('b'); s.copytree('a', 'b')",
        "touch b/new",
    ),
    "a module beside a Python subprocess": (
        "subprocess.run([sys.executable, '-c', 'import colorsys'])",
        "touch colorsys.py",
    ),
}


@matrix(what=CHANGES, quick=1)
def test_only_a_change_that_would_show_runs_a_thread_again(project, standing, rerun, what):
    body, change = CHANGES[what]
    project.write("in", "1"), project.write("a/x", ""), project.write("b/x", "")
    one_thread(project, body), rerun(), project.write("notes.txt", "")
    assert rerun(OLDPWD=project.root)[1] == 0
    project.spawn("sh", "-c", change).finish()
    assert rerun()[1] == 1


REWRITING = {
    "replacing": "p = Path('n'); p.write_text(str(n := int(p.read_text()) + 1)); return n",
    "in place": "f = open('n', 'r+'); n = int(f.read()) + 1; f.seek(0); print(n, file=f); return n",
    "appending": "open('list', 'a').write('.'); return len(open('list').read())",
    "a database": "c = sqlite3.connect('db'); c.execute('create table if not exists t (a)');"
    "c.execute('insert into t values (1)'); c.commit();"
    "return len(c.execute('select * from t').fetchall())",
    "by its size": "n = os.path.getsize('n'); Path('n').write_text('.' * (n + 1)); return n",
    "HDF5": "import h5py; f = h5py.File('h5', 'a'); n = f.attrs.get('n', 0) + 1; f.close();"
    "f = h5py.File('h5', 'w'); f.attrs['n'] = n; f.close(); return n",
    "a new file": "n = len(os.listdir('out')) + 1; open(f'out/{n}', 'w').close(); return n",
}


@matrix(how=REWRITING, quick=2)
def test_a_thread_that_changes_its_own_input_runs_each_time(project, standing, rerun, how):
    project.write("n", "0"), (project.folder / "out").mkdir()
    one_thread(project, REWRITING[how])
    assert [rerun() for _ in range(3)] == [("1", 1), ("2", 1), ("3", 1)]


def test_making_folders_costs_no_second_run_and_a_touch_none(project, standing, rerun):
    project.write("in", "1")
    project.script(f"""
        {HEAD.replace(chr(10), ";")}
        @dots.fork
        def work():
            mark("ran")
            assert Path("in").exists() and os.stat("in").st_size
            Path("a/b").mkdir(parents=True, exist_ok=True), os.makedirs("c/d", exist_ok=True)
            if not os.path.isdir("e"):
                os.mkdir("e")
            os.system("mkdir -p f/g && cp in f/g/copy && ([ -d h ] || mkdir h)")
            return open("in").read()
        print(dots.join(work()))
    """)
    assert rerun() == ("1", 1)
    os.utime(project.folder / "in")
    assert rerun() == ("1", 0)
    (project.folder / "in").chmod(0o755)
    assert rerun() == ("1", 1)


def test_data_in_a_cache_folder_counts(project, standing, rerun):
    one_thread(project, "return Path('~/.cache/data/a').expanduser().read_text()")
    for text in "ab":
        project.write("../home/.cache/data/a", text)
        assert rerun(HOME=project.root / "home") == (text, 1)


def test_changes_that_leave_size_and_time_alone_count(project, standing):
    project.set_limits(HASHED_FILE_BYTES=10, HASHED_BYTES_PER_S=0)
    project.script("""
        import mmap
        read = dots.fork(lambda name: open(name).read(1))
        def settled(name):
            while time.time() < os.stat(name).st_ctime + 0.06:
                time.sleep(0.01)
            return dots.join(read(name))
        for letter in "ab":
            open(letter, "w").write(letter * 20), os.utime(letter, (0, 0))
            os.rename(letter, "large"), print(settled("large"))
        for name, size in ("small", 5), ("large", 20), (f"/dev/shm/test-{os.getpid()}", 20):
            with open(name, "w+") as file:
                file.truncate(size)
                shared = mmap.mmap(file.fileno(), size)
            for letter in b"cd":
                shared[0] = letter
                print(settled(name))
        os.remove(name)
    """)
    assert "".join(project.run().out.split()) == "abcdcdcd"


@pytest.mark.slow
def test_links_count_by_their_text_and_by_what_is_behind_them(project, standing, rerun):
    project.write("a", "1"), project.write("b", "2"), project.write("c", "3")
    (link := project.folder / "latest").symlink_to("a")
    one_thread(
        project,
        "t = tempfile.TemporaryDirectory(); os.symlink(os.getcwd(), t.name + '/all');"
        "staged = subprocess.check_output(map(str, ['cat', 'all/c']), cwd=t.name, text=True);"
        "return Path('latest').resolve().read_text() + staged",
    )
    assert [rerun(), rerun()] == [("13", 1), ("13", 0)]
    link.unlink(), link.symlink_to("b")
    assert rerun() == ("23", 1)
    project.write("c", "4")
    assert rerun() == ("24", 1)


def test_outputs_that_are_probed_touched_or_not_emptied_settle(project, standing, rerun):
    project.write("a", "1"), project.write("copy", ""), project.write("done", "")
    one_thread(
        project,
        "__import__('shutil').copy(max(['a'], key=os.path.getmtime), 'copy');"
        "Path('done').touch(); return os.system('sort a -o sorted && cp a b')",
    )
    assert [rerun()[0], rerun()[0], rerun()] == ["0", "0", ("0", 0)]
    (project.folder / "done").unlink()
    assert rerun() == ("0", 1)


def test_a_module_that_is_loaded_by_its_path_counts_in_every_thread(project, rerun):
    del project.env["PYTHONDONTWRITEBYTECODE"]
    project.script("""
        from importlib import util
        @dots.fork
        def work(n):
            spec = util.spec_from_file_location("rates", "conf/rates.py")
            spec.loader.exec_module(module := util.module_from_spec(spec))
            return n * module.RATE
        print(dots.join([work(1), work(2), work(3)]))
    """)
    for rate in (1, 100):
        project.write("conf/rates.py", f"RATE = {rate}")
        assert rerun(DOTS_SLOTS=1)[0] == str([rate, 2 * rate, 3 * rate])


def test_children_append_again_to_a_file_that_their_parent_has_emptied(project, standing, rerun):
    project.script("""
        def row(name):
            with open("rows.csv", "a") as file:
                file.write(open(name).read())
        @dots.fork
        def table():
            open("rows.csv", "w").close()
            dots.join([dots.dots_fork(row, each) for each in "ab"])
            return "".join(sorted(open("rows.csv").read()))
        print(dots.join(table()))
    """)
    project.write("a", "1"), project.write("b", "2")
    assert rerun()[0] == "12"
    project.write("b", "3")
    assert rerun()[0] == "13"


@pytest.mark.full
def test_a_cache_in_a_pool_that_outlives_its_thread_counts_for_the_next(project, standing, rerun):
    project.write(
        "helper.py", "import functools\nload = functools.cache(lambda: open('in').read())"
    )
    project.edit("helper.py", "load =", "def work(): return load()\nload =")
    project.script("""
        import helper, multiprocessing
        @dots.fork
        def work(n):
            if "pool" not in (cache := dots.slot_cache()):
                cache["pool"] = multiprocessing.get_context("spawn").Pool(1)
            return cache["pool"].apply(helper.work)
        import joblib
        @dots.fork
        def parallel(n):
            return joblib.Parallel(2)(joblib.delayed(helper.work)() for _ in range(20))[0]
        if __name__ == "__main__":
            print(*[dots.join(each(n)) for each in (parallel, work) for n in (1, 2)])
    """)
    for text in "ab":
        project.write("in", text)
        assert rerun(DOTS_SLOTS=1, LOKY_MAX_CPU_COUNT=2)[0] == " ".join(text * 4)


def test_a_thread_that_skips_what_exists_ends_as_a_fresh_run_would(project, standing, rerun):
    one_thread(project, "old = os.path.exists('out'); old or open('out', 'w').close(); return old")
    assert [rerun() for _ in range(3)] == [("False", 1), ("True", 1), ("True", 0)]


def test_edits_count_within_a_run_and_whatever_the_times_say(project, standing):
    project.script("""
        read = dots.fork(lambda: open("in").read())
        parent = dots.fork(lambda: dots.join(read()))
        for n in range(100):
            with open("in", "w") as file:
                file.write(str(n % 3))
            os.utime("in", (0, 0))
            assert dots.join(parent()) == str(n % 3)
    """)
    project.run()


def test_an_edit_while_the_thread_runs_is_not_taken_for_what_it_read(project, standing, rerun):
    project.write("in", "old")
    one_thread(project, "text = open('in').read(); mark('read'); await_mark('go'); return text")
    program = project.start()
    project.await_mark("read"), project.write("in", "new"), project.mark("go")
    assert program.finish().out == "old\n" and rerun() == ("new", 1)


def test_a_commit_that_is_still_in_sqlites_log_counts(project, standing, rerun):
    def connect():
        return sqlite3.connect(project.folder / "db", isolation_level=None)

    (first := connect()).executescript("pragma journal_mode=wal; create table t as select 1 a")
    first.close()
    one_thread(project, "return sqlite3.connect('db').execute('select a from t').fetchone()[0]")
    assert rerun() == ("1", 1)
    (writer := connect()).execute("update t set a = 2")
    assert rerun() == ("2", 1)
    writer.close()


KEEPING = {
    "a cache": "load = functools.cache(lambda: open('in').read())",
    "the slot's cache": """
def load():
    files = dots.slot_cache().setdefault("files", {})
    return files.get("in") or files.setdefault("in", open("in").read())""",
    "an import": "from helper import load",
}


@pytest.mark.parametrize("where", KEEPING)
def test_a_read_reaches_the_later_threads_that_use_it(project, standing, rerun, where):
    project.write("helper.py", "import os\nD = os.dup2(os.open('in', 0), 99)\n")
    project.edit("helper.py", "99)\n", "99)\nload = lambda: os.pread(D, 9, 0).decode()\n")
    project.script(f"""{HEAD}{KEEPING[where]}
use = dots.fork(lambda n: mark("ran") or load())
other = dots.fork(lambda: mark("ran"))
print(*[dots.join(use(int(n))) for n in sys.argv[1:]], dots.join(other()))""")
    project.write("in", "old")
    assert rerun(1, 2, DOTS_SLOTS=1) == ("old old None", 3)
    project.write("in", "new")
    assert rerun(2) == ("new None", 1)


def test_a_caught_failure_and_a_subprocess_beside_a_join_count(project, standing, rerun):
    project.script("""
        import subprocess
        parse = dots.fork(lambda: int(open("a").read()))
        wait = dots.fork(lambda: mark("waiting") or await_mark("read"))
        SHELL = 'cd $MARKS; until [ -e waiting ]; do :; done; cat $OLDPWD/b; echo > read'
        @dots.fork
        def work():
            process = subprocess.Popen(SHELL, shell=True, stdout=subprocess.PIPE, text=True)
            dots.join(wait())
            try:
                return dots.join(parse()), process.communicate()[0]
            except ValueError:
                return "bad", process.communicate()[0]
        print(*dots.join(work()))
    """)
    for a, b, out in [("x", "1", "bad 1"), ("x", "2", "bad 2"), ("7", "2", "7 2")]:
        project.write("a", a), project.write("b", b)
        assert rerun()[0] == out


@pytest.mark.slow
def test_an_old_result_and_its_parent_run_again(project, rerun):
    project.script("""
        import datetime, socket
        @dots.fork(max_age=datetime.timedelta(seconds=float(sys.argv[1])))
        def fetch():
            mark("ran")
            socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
        sibling = dots.fork(lambda: mark("sibling"))
        dots.join(dots.fork(lambda: mark("ran") or dots.join([fetch(), sibling()]))())
    """)
    with socket.create_server(("127.0.0.1", 0)) as server:
        project.env["PORT"] = str(server.getsockname()[1])
        assert [rerun(3600)[1], rerun(0)[1], rerun(0)[1]] == [2, 2, 2]
        assert "older than max_age" in " ".join(project.control("history", "why").out.split())
        assert rerun(3600)[1] == 1  # The parent's expiry was that of the short age.
    assert len(project.marks("sibling")) == 1


@pytest.mark.slow
def test_ignored_files_do_not_count_until_the_option_is_gone(project, standing, rerun):
    project.write("cache/a", "1"), project.write("x/b.tmp", "1"), project.write("c", "1")
    body = "return ''.join(open(each).read() for each in ('cache/a', 'x/b.tmp', 'c'))"
    one_thread(project, body, "ignore_files=['cache/', '*.tmp']")
    assert rerun() == ("111", 1)
    project.write("cache/a", "2"), project.write("x/b.tmp", "2")
    assert rerun() == ("111", 0)
    assert "now gives '221'" in project.run(DOTS_VERIFY=1).err
    project.write("c", "2")
    assert rerun() == ("222", 1)
    project.write("cache/a", "3"), one_thread(project, body)
    assert rerun() == ("322", 1)


@pytest.mark.slow
def test_a_copy_of_the_project_reruns_nothing_and_minds_its_own_files(project, rerun):
    project.write("a", "1"), project.write("b", "1")
    one_thread(project, "return open('a').read() + open(os.path.abspath('b')).read()")
    assert rerun() == ("11", 1)
    copy = shutil.copytree(project.folder, project.root / "copy", copy_function=shutil.copy)
    assert rerun(cwd=copy) == ("11", 0)
    (copy / "b").write_text("2")
    assert [rerun(cwd=copy), rerun()] == [("12", 1), ("11", 0)]
    assert project.report("history", "why", "--dir", copy / ".dots")[-1]["reason"] == "footprint"


@pytest.mark.slow
@pytest.mark.parametrize("where", [pytest.param("here", marks=pytest.mark.full), "away"])
def test_the_example_pipeline_stays_right(project, where):
    def run():
        out = project.run(ROOT / "examples" / "pipeline.py", cwd=program).out.splitlines()
        assert out[-1] == (folder / "out/report.txt").read_text().strip()
        return sorted(out[:-1]), out[-1]

    folder = program = project.folder
    if where == "away":  # Once the program has started, its folder is on no worker.
        folder, program = project.root / "worker", project.root / "gone"
        folder.mkdir(), program.mkdir()
        project.commander(), project.worker(cwd=folder)
        (project.folder / ".dots/blobs/token").unlink()
        project.env["DOTS_ACCESS"] = str(project.access)
        project.set_up("import os\nos.getcwd = lambda: '/only/on/the/laptop'")
    (folder / "sales").mkdir()
    for name, amount in ("a", 1), ("b", 20):
        (folder / f"sales/{name}.csv").write_text(f"item,amount\ntea,{amount}\n")
    assert run() == (["converted a.csv", "converted b.csv"], "tea: 21")
    assert run() == ([], "tea: 21")
    (folder / "sales/a.csv").write_text("item,amount\ntea,2\n")
    (folder / "sales/c.csv").write_text("item,amount\ntea,300\n")
    assert run() == (["converted a.csv", "converted c.csv"], "tea: 322")
    for name in ("out/b.parquet", "out/report.txt", "sales/c.csv"):
        (folder / name).unlink()
    assert run() == (["converted b.csv"], "tea: 22")


CACHING_MOUNT = """
bindfs -f -o attr_timeout=600,entry_timeout=600 server client &
until [ -e client/in ]; do sleep 0.05; done
for text in a b; do echo $text > server/in; sleep 0.1; "$0" app.py; done
umount -l client
"""


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("bindfs") or os.geteuid(), reason="it needs bindfs and root")
def test_a_change_shows_through_cached_attributes(project):
    project.write("server/in", "-\n"), (project.folder / "client").mkdir()
    one_thread(project, "return open('client/in').read()")
    run = project.spawn("unshare", "--mount", "sh", "-c", CACHING_MOUNT, sys.executable).finish()
    assert run.out.split() == ["a", "b"]
