"""A thread gives what a plain call gives, whatever the program has done to its code and data."""

import pytest

pytestmark = pytest.mark.usefixtures("standing")

LIBRARY = """
import functools, os

OPTIONS, CONFIG, SCALE, STOP = {"k": 1}, {"k": 1}, 1, object()
UNSENDABLE = {"k": 1, "log": open(os.devnull)}

def default(options=OPTIONS):
    return options["k"]

def configured(config):
    def decorate(function):
        @functools.wraps(function)
        def wrapper():
            return function() * config["k"]
        return wrapper
    return decorate

@configured(CONFIG)
def decorated():
    return 1

class Model:
    def step(self):
        return "old"

@functools.singledispatch
def show(value):
    return "generic"

@functools.cache
def table():
    return SCALE
"""


def test_changes_to_an_imported_module_reach_the_thread_and_are_undone(project):
    project.write("lib.py", LIBRARY)
    project.script("""
        import lib

        @dots.fork
        def look(marker):
            seen = lib.default(), lib.decorated(), lib.Model().step(), lib.show(1), lib.table()
            return *seen, marker is lib.STOP

        def check(marker=lib.STOP):
            assert dots.join(look(marker)) == look.local(marker)
            print(*look.local(marker))

        check()
        step, lib.Model.step = lib.Model.step, lambda self: "new"
        lib.OPTIONS["k"] = lib.CONFIG["k"] = lib.SCALE = 5
        lib.table.cache_clear()
        lib.show.register(int, lambda value: "int")
        check()
        lib.Model.step = step
        check(object())
    """)
    lines = ["1 1 old generic 1 True", "5 5 new int 5 True", "5 5 old int 5 False"]
    assert project.run(DOTS_SLOTS=1).out.splitlines() == lines


def test_a_changed_global_that_cannot_travel_is_refused(project):
    project.write("lib.py", LIBRARY)
    project.script("""
        import lib
        read = dots.fork(lambda: lib.UNSENDABLE["k"])
        print(dots.join(read()))
        lib.UNSENDABLE["k"] = 5
        print(dots.join(read()))
    """)
    run = project.run(status=1)
    assert run.out == "1\n" and "UNSENDABLE in module lib has been changed" in run.err


def test_a_decorated_function_edited_after_its_import_runs_as_it_was_keyed(project):
    project.write("lib.py", LIBRARY)
    project.script("""
        import lib, pathlib
        source = pathlib.Path("lib.py")
        source.write_text(source.read_text().replace("return 1", "return 2"))
        print(dots.join(dots.fork(lambda: lib.decorated())()))
    """)
    assert project.run().out == "1\n"


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    "source",
    [
        "class E(enum.Enum):\n A = 1\n B = 2\n _missing_ = classmethod(lambda c, v: c(@))\n"
        "get = lambda: E(0).value",
        "class E(enum.Enum):\n A = 1\n def __init__(self, value):\n  self.mass = @\n"
        "get = lambda: E.A.mass",
        "def f(x: @): pass\nget = lambda: f.__annotations__['x']",
        "class C:\n '@'\nget = lambda: int(C.__doc__)",
        "class B: pass\nclass C(B):\n k = @\nget = lambda: B.__subclasses__()[0].k",
        "class A: pass\nW = weakref.WeakKeyDictionary({A: @})\nget = lambda: W[A]",
        "f = dots.fork(lambda: 0)\nf.k = @\nget = lambda: f.k",
    ],
    ids=["missing", "member", "annotation", "docstring", "subclass", "weak", "attribute"],
)
def test_edits_that_only_introspection_sees_run_a_thread_again(project, source):
    for value in "12":
        text = source.replace("@", value)
        project.script(f"import enum, weakref\n{text}\nprint(dots.join(dots.fork(get)()))")
        assert project.run().out == f"{value}\n"


def test_a_scripts_classes_survive_the_trip(project):
    project.script("""
        import dataclasses, functools, typing
        sys.setrecursionlimit(5000)

        @dataclasses.dataclass(slots=True)
        class Link:
            following: "Link | None"

        class Pair(typing.NamedTuple):
            first: int

        class Plugin:
            def __init_subclass__(cls, *, name):
                cls.name = name

        class Csv(Plugin, name="csv"):
            pass

        @functools.singledispatch
        def kind(value):
            return "any"

        kind.register(Pair, lambda value: "pair")

        @dots.fork
        def use(chain):
            return Link(None), Pair(1), Csv.name, kind(Pair(2)), sys.getrecursionlimit()

        chain = functools.reduce(lambda link, _: Link(link), range(500), None)
        assert dots.join(use(chain)) == (Link(None), Pair(1), "csv", "pair", 5000)
    """)
    project.run()


def test_a_child_leaves_its_blocked_parents_state_alone(project):
    project.write("config.py", "PARAMETERS = {'depth': 0}\n")
    project.script("""
        import config, contextlib, io, random

        @dots.fork
        def child():
            config.PARAMETERS["depth"] = 99
            print("child", random.random() == random.Random(1).random())
            sys.stdout.detach()

        @dots.fork
        def parent():
            random.seed(1)
            with contextlib.redirect_stdout(io.StringIO()) as captured:
                dots.join(child())
                print("parent")
            return config.PARAMETERS["depth"], random.random(), captured.getvalue()

        (plain := random.Random(1)).random()
        assert dots.join(parent()) == (0, plain.random(), "parent\\n")
    """)
    assert project.run(DOTS_SLOTS=1).out == "child True\n"


def test_a_race_ends_beside_a_loser_that_counts_in_a_global(project):
    project.script("""
        nodes = 0

        @dots.fork
        def search(limit):
            global nodes
            while nodes != limit:
                nodes += 1
            return nodes

        @dots.fork
        def parent():
            return dots.race([search(5), search(-1)]), dots.join(search(3))

        print(dots.join(parent()))
    """)
    assert project.run(DOTS_SLOTS=1).out == "(5, 3)\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_thread_can_use_multiprocessing(project, method):
    project.script(f"""
        import multiprocessing

        def square(n):
            print("child")
            return n * n

        @dots.fork
        def task():
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                return pool.map(square, [2, 3])

        if __name__ == "__main__":
            print(dots.join(task()))
    """)
    assert project.run(PYTHONUNBUFFERED=1).out == "child\nchild\n[4, 9]\n"


def test_a_pool_of_os_threads_serves_one_thread_after_another(project):
    project.script("""
        from concurrent.futures import ThreadPoolExecutor

        @dots.fork
        def task(n):
            pool = dots.slot_cache().setdefault("pool", ThreadPoolExecutor(1))
            return pool.submit(lambda: dots.join(dots.fork(abs)(-n))).result()

        print([dots.join(task(n)) for n in (1, 2)])
    """)
    assert project.run(DOTS_SLOTS=1).out == "[1, 2]\n"
