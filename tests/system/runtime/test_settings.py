"""What the program has set reaches its threads, and what a thread sets reaches no other."""

import pytest

from matrices import matrix

pytestmark = pytest.mark.usefixtures("standing")

# Each with its imports, a statement that sets something, and an expression that shows it.
SETTINGS = {
    "warnings": ("import warnings", "warnings.simplefilter('error')", "warnings.warn('x')"),
    "digits": ("", "sys.set_int_max_str_digits(700)", "len(str(10**800))"),
    "decimal": ("import decimal", "decimal.getcontext().prec = 3", "1 / decimal.Decimal(3)"),
    "csv": ("import csv", "csv.field_size_limit(2)", "list(csv.reader(['abc']))"),
    "errors": ("import numpy as np", "np.seterr(divide='raise')", "np.float64(1) / 0"),
    "printing": ("import numpy as np", "np.set_printoptions(precision=1)", "np.array([1 / 3])"),
    "sklearn": (
        "import sklearn, sklearn.preprocessing as pre",
        "sklearn.set_config(transform_output='pandas')",
        "type(pre.StandardScaler().fit_transform([[1], [2]]))",
    ),
    "pandas": (
        "import pandas as pd",
        "pd.set_option('display.precision', 1)",
        "pd.Series([1 / 3])",
    ),
    "polars": ("import polars as pl", "pl.Config.set_float_precision(1)", "pl.Series([1 / 3])"),
    "mpmath": ("import mpmath", "mpmath.mp.dps = 30", "mpmath.sqrt(2)"),
    "patch": ("import statistics", "statistics.median = lambda x: 7", "statistics.median([1])"),
    "method": (
        "import fractions",
        "fractions.Fraction.__str__ = lambda _: 'mine'",
        "fractions.Fraction(1, 2)",
    ),
    "arguments": (
        "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('-n')",
        "sys.argv += ['-n', '3']",
        "parser.parse_args().n",
    ),
}
SHOWN = """
    {imports}

    def show():
        try:
            return str({expression})
        except Exception as error:
            return type(error).__name__

    def change():
        {statement}

    forked = dots.fork(show)
    nested = dots.fork(lambda: dots.join(forked()))
"""


@matrix(name=SETTINGS, quick=4)
def test_a_setting_travels_counts_in_the_key_and_stays_with_its_thread(project, name):
    imports, statement, expression = SETTINGS[name]
    head = SHOWN.format(imports=imports, statement=statement, expression=expression)
    project.script(f"""{head}
    before = show()
    changed = dots.join(dots.fork(lambda: (change(), show(), dots.join(forked())))())
    assert dots.join([forked.options(checkpoint=False)(), nested()]) == [before, before]
    change()
    assert before != show() == changed[1] == changed[2]
    assert dots.join([forked(), nested()]) == [show(), show()]
    """)
    assert "ReuseWarning" not in project.run(DOTS_SLOTS=1).err


@pytest.mark.slow
def test_threads_that_seed_themselves_draw_as_plain_calls_do(project):
    project.script("""
        import numpy as np
        from scipy.stats import norm

        @dots.fork
        def draw(seed):
            np.random.seed(seed)
            return norm.rvs()

        assert list(draw.map(range(4))) == [draw.local(seed) for seed in range(4)]
    """)
    assert "Warning" not in project.run().err


def test_a_thread_has_what_a_main_thread_has_and_leaves_nothing_behind(project):
    project.script("""
        import asyncio, gc, logging, tempfile

        def look():
            handler = signal.getsignal(signal.SIGALRM)
            return os.getcwd(), os.getenv("LEFT"), gc.isenabled(), sys.path[0], handler

        @dots.fork(checkpoint=False)
        def untidy(name, nested):
            def alarm(*_):
                raise TimeoutError
            seen = look()
            logging.basicConfig(filename=name, level=logging.INFO)
            logging.info(name)
            assert asyncio.get_event_loop_policy().new_event_loop().close() is None
            assert asyncio.run(asyncio.sleep(0, 1)) == 1
            signal.signal(signal.SIGALRM, alarm)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                await_mark("never")
            except TimeoutError:
                signal.alarm(1000)
            if nested:
                dots.join(untidy("inner.log", False))
            os.environ["LEFT"] = "1"
            gc.disable()
            sys.path.insert(0, "elsewhere")
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
            return seen

        seen = [dots.join(untidy(f"{n}.log", n == 1)) for n in range(3)]
        assert seen == [look()] * 3, seen
    """)
    project.run(DOTS_SLOTS=1)
    for name in ("0.log", "1.log", "2.log"):
        assert (project.folder / name).read_text() == f"INFO:root:{name}\n"


@matrix(size=[10, 100_000], slots=[1, 3])
def test_a_global_that_is_changed_through_an_alias_is_each_threads_own(project, slots, size):
    project.script(f"""
        import heapq
        HEAP = [0] * {size}

        @dots.fork
        def parent(n):
            heap = HEAP
            heapq.heappush(heap, n)
            dots.join(dots.fork(lambda n: n)(n))
            return sum(heap)

        print(list(parent.map(range(6))))
    """)
    assert project.run(DOTS_SLOTS=slots).out == "[0, 1, 2, 3, 4, 5]\n"


@pytest.mark.slow
def test_numba_compiles_again_when_a_global_behind_it_has_another_value(project):
    project.script("""
        import numba
        RATE = 1

        @numba.njit
        def scaled(x):
            return RATE * x

        for RATE in (2, 3):
            print(dots.join([dots.fork(lambda: scaled(1))(), dots.fork(lambda f: f(2))(scaled)]))
    """)
    assert project.run(DOTS_SLOTS=1).out == "[2, 4]\n[3, 6]\n"


def test_a_closure_that_cannot_be_sent_is_refused_once_the_program_has_changed_it(project):
    project.write(
        "lib.py", "def make(n, it): return lambda: n + bool(it)\nf = make(1, (0 for _ in ''))"
    )
    project.script("""
        import lib
        print(dots.join(dots.fork(lambda: lib.f())()))
        lib.f = lib.make(5, (0 for _ in ""))
        dots.join(dots.fork(lambda: lib.f())())
    """)
    run = project.run(status=1)
    assert run.out == "2\n" and "what is in f has been changed since its import" in run.err


def test_a_foreign_library_keeps_its_declared_types(project):
    project.script("""
        import ctypes, ctypes.util
        libm = ctypes.CDLL(ctypes.util.find_library("m"))
        libm.cbrt.restype, libm.cbrt.argtypes = ctypes.c_double, [ctypes.c_double]
        print(dots.join(dots.fork(lambda: mark("ran") or libm.cbrt(8))()))
    """)
    assert project.run().out == project.run().out == "2.0\n" and len(project.marks("ran")) == 1
