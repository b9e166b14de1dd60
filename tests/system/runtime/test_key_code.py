"""Which edits run a thread again, and that what was keyed is what runs."""

import shutil

import pytest

pytestmark = pytest.mark.usefixtures("standing")

HELPERS = """\
import dataclasses, enum, functools, threading
import config
from config import OFFSET

TABLE = {"scale": 2}
MISSING = object()

def unrelated():
    return "unrelated"

def inner(n, step=3):
    return n + step + OFFSET + config.SIGMA

@functools.lru_cache
def cached(n):
    return n + 40

def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + 50
    return wrapper

@logged
def decorated():
    return 60

class Base:
    RATE = 70
    def method(self):
        return 80 + self.RATE + self.prop
    @property
    def prop(self):
        return 90

@dataclasses.dataclass
class Settings(Base):
    size: int = 100

class Colour(enum.Enum):
    RED = 110

class Guarded:
    def __init__(self, value):
        self.value, self.lock = value, threading.Lock()

GUARDED = Guarded(120)

@functools.singledispatch
def dispatched(value):
    return 0

@dispatched.register
def _(value: int):
    return 130

def sentinel(value=MISSING):
    return value is MISSING

def everything(n):
    assert sentinel()
    settings = Settings()
    return (
        inner(n) * TABLE["scale"] + cached(1) + decorated() + settings.method() + settings.size
        + Colour.RED.value + GUARDED.value + dispatched(1)
    )
"""

APP = """
import importlib
import helpers, chosen
LIMIT = 140

def nearby():
    return 150

def compute(n, name="pick"):
    import lazy
    return (
        helpers.everything(n) + LIMIT + nearby() + lazy.value() + getattr(chosen, name)()
        + importlib.import_module("plugin").VALUE + sum(160 for _ in range(1))
    )

@dots.fork
def task(n):
    mark("ran")
    return compute(n)

@dots.fork
def parent(n):
    return dots.join(task(n))

result = dots.join(parent(1))
assert result == compute(1), (result, compute(1))
print(result)
"""


def write_project(project):
    project.write("helpers.py", HELPERS)
    project.write("config.py", "OFFSET = 10\nSIGMA = 20\nUNUSED = 30\n")
    project.write("lazy.py", "import deeper\ndef value():\n    return deeper.VALUE + 170\n")
    project.write("deeper.py", "VALUE = 180\n")
    project.write("chosen.py", "def pick():\n    return 190\n")
    project.write("plugin.py", "VALUE = 200\n")
    project.script(APP)


@pytest.mark.slow
def test_every_edit_to_what_a_function_reaches_runs_it_again(project):
    """The script checks each result against a plain call, so a stale one fails the run."""
    write_project(project)
    project.commander("--slots", "2")
    results = [project.run().out]
    edits = [
        ("helpers.py", "n + step", "n - step"),
        ("helpers.py", "step=3", "step=4"),
        ("helpers.py", '"scale": 2', '"scale": 3'),
        *(("helpers.py", f"{n}", f"{n}000") for n in (" 40", " 50", " 60", " 70", " 80", " 90")),
        *(("helpers.py", f"{n}\n", f"{n}000\n") for n in (100, 110, 130)),
        ("helpers.py", "(120)", "(121)"),
        ("config.py", "10", "11"),
        ("config.py", "20", "21"),
        *(("app.py", f"{n}", f"{n + 1}") for n in (140, 150, 160)),
        ("lazy.py", "170", "171"),
        ("deeper.py", "180", "181"),
        ("chosen.py", "190", "191"),
        ("plugin.py", "200", "201"),
    ]
    for edit in edits:
        project.edit(*edit)
        results.append(project.run().out)
    assert len(set(results)) == len(project.marks("ran")) == len(edits) + 1


def test_comments_unreached_code_hash_seeds_and_a_moved_folder_keep_results(project):
    write_project(project)
    first = project.run(PYTHONHASHSEED=1)
    assert "reused" not in first.err
    project.edit("helpers.py", "def inner(n, step=3):", "# Why.\n\ndef inner(n, step=3):\n  # How.")
    project.edit("helpers.py", '"unrelated"', '"edited"')
    project.edit("config.py", "30", "31")
    project.edit("lazy.py", "def value", "\n# A comment.\ndef value")
    project.edit("app.py", "def nearby", "print(end='')  # A new line.\ndef nearby")
    moved = shutil.move(project.folder, project.root / "moved")
    again = project.run(cwd=moved, PYTHONHASHSEED=2)
    assert (again.out, len(project.marks("ran"))) == (first.out, 1)
    assert again.err == "dots: reused 1 result from earlier runs; DOTS_FRESH=1 recomputes\n"


def test_a_call_has_one_key_in_the_program_and_in_a_thread(project):
    write_project(project)
    project.edit("app.py", "print(result)", "print(dots.join(task(n=1)) == result)")
    assert (project.run().out, len(project.marks("ran"))) == ("True\n", 1)


@pytest.mark.parametrize("slots", [1, 2])
def test_globals_are_read_at_the_fork_and_each_thread_keeps_its_own(project, slots):
    project.write("config.py", "SIGMA = 0\nOPTIONS = {'n': 0}\nclass Model:\n    rate = 0\n")
    project.write("model.py", "import config\ndef read():\n    return config.SIGMA\n")
    project.script("""
        import config, model
        LOCAL = 0

        def see():
            return model.read(), config.OPTIONS["n"], config.Model.rate, LOCAL

        @dots.fork
        def leaf(n):
            time.sleep(0.02)
            return see()

        @dots.fork
        def branch():
            return [see(), *dots.join([leaf(0), leaf(1)]), see()]

        threads = []
        for n in range(1, 9):
            config.SIGMA = config.OPTIONS["n"] = config.Model.rate = LOCAL = n
            threads.append(branch())
        for n, seen in enumerate(dots.join(threads), 1):
            assert seen == [(n,) * 4] * 4, (n, seen)
    """)
    project.run(DOTS_SLOTS=slots)


def test_what_a_thread_does_to_a_global_reaches_its_children_and_no_later_thread(project):
    project.write("config.py", "SIGMA = 1\nSEEN = []\n")
    project.script("""
        import config
        LOG = []

        @dots.fork
        def append(n):
            LOG.append(n), config.SEEN.append(n)
            return LOG + config.SEEN

        @dots.fork
        def read():
            return config.SIGMA

        @dots.fork
        def sweep():
            results = []
            for config.SIGMA in (5, 6):
                results.append(dots.join(read()))
            return results

        print([dots.join(append(n)) for n in range(3)], dots.join(sweep()), dots.join(read()))
    """)
    assert project.run(DOTS_SLOTS=1).out == "[[0, 0], [1, 1], [2, 2]] [5, 6] 1\n"


def test_closures_lambdas_and_redefinitions_are_told_apart(project):
    project.script("""
        def adder(k):
            return lambda n: n + k

        @dots.fork
        def apply(function):
            return function(10) + helper()

        def helper():
            return 0

        print(dots.join([apply(adder(1)), apply(adder(2)), apply(lambda n: -n)]))

        def helper():
            return 100

        print(dots.join([apply(adder(1)), dots.fork(adder(3))(1), dots.fork(adder(4))(1)]))
    """)
    assert project.run().out == "[11, 12, -10]\n[111, 4, 5]\n"


def test_a_replayed_result_is_an_instance_of_this_runs_class(project):
    project.script("""
        import collections, dataclasses, enum, functools
        Pair = collections.namedtuple("Pair", "a b")
        class Kind(enum.Enum):
            BIG = 1

        @dataclasses.dataclass
        class Result:
            kind: Kind
            pair: Pair
            @functools.cached_property
            def total(self):
                return square(self.pair.a) + self.pair.b

        @functools.cache
        def square(n):
            return n * n

        @dots.fork
        def make(pair):
            mark("ran")
            result = Result(Kind.BIG, pair)
            return result, result.total

        @dots.fork
        def relay():
            result, total = dots.join(make(Pair(3, 4)))
            assert isinstance(result, Result)
            return result, total

        assert dots.join(relay()) == (Result(Kind.BIG, Pair(3, 4)), 13)
    """)
    project.run(), project.run()
    assert len(project.marks("ran")) == 1


@pytest.mark.slow
def test_a_version_stands_for_the_code_and_not_for_the_data(project):
    project.script("""
        SCALE = 2
        def helper(n):
            return n + 1
        @dots.fork(version="1")
        def task(function):
            return function(helper(1)) * SCALE
        print(dots.join(task(lambda n: n)))
    """)
    assert project.run().out == "4\n"
    for old, new, expected in [
        ("n + 1", "abs(n) + 2", "4\n"),
        ("SCALE = 2", "SCALE = 3", "9\n"),
        ("n: n)", "n: -n)", "-9\n"),
        ("+ 2", "+ 3", "-9\n"),
        ('version="1"', 'version="2"', "-12\n"),
    ]:
        project.edit("app.py", old, new)
        assert project.run().out == expected


def test_the_version_of_an_installed_package_is_in_the_key(project):
    project.write("site-packages/fancy/__init__.py", "def answer():\n    return 1\n")
    record = project.write(
        "site-packages/fancy_tools-1.0.dist-info/RECORD", "fancy/__init__.py,,\n"
    )
    project.script("import fancy\nprint(dots.join(dots.fork(lambda: fancy.answer())()))")
    assert project.run(PYTHONPATH=record.parents[1]).out == "1\n"
    project.edit("site-packages/fancy/__init__.py", "1", "2")
    record.parent.rename(record.parent.with_name("fancy_tools-2.0.dist-info"))
    assert project.run(PYTHONPATH=record.parents[1]).out == "2\n"


@pytest.mark.parametrize("early", [False, True])
def test_a_slot_runs_the_source_that_the_program_imported_or_else_refuses(project, early):
    project.write("helpers.py", "def value():\n    return 1\n")
    project.write(
        "app.py",
        f"""
        import {"" if early else "dots, "}importlib, pathlib, helpers
        pathlib.Path("helpers.py").write_text("def value():\\n    return 2\\n")
        import dots
        task = dots.fork(lambda: helpers.value())
        try:
            print(dots.join(task()))
        except dots.DotsError as error:
            print(error)
        importlib.reload(helpers)
        print(dots.join(task()))
    """,
    )
    first, reloaded = project.run(DOTS_SLOTS=1).out.splitlines()
    assert "the source of value in module helpers differs" in first if early else first == "1"
    assert reloaded == "2"


def test_an_unpicklable_global_is_named(project):
    project.script("import threading\nLOCK = threading.Lock()\ndots.fork(lambda: LOCK.locked())()")
    assert "cannot send the global `LOCK`" in project.run(status=1).err


def test_fresh_recomputes_once_and_then_records(project):
    project.script("""
        @dots.fork
        def count():
            mark("ran")
            return marks("ran")
        print(dots.join(count()), dots.join(count()))
    """)
    outputs = [project.run(DOTS_FRESH=fresh).out for fresh in (0, 1, 0)]
    assert outputs == ["1 1\n", "2 2\n", "2 2\n"]
