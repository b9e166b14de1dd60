"""The adapters under the peers' own tests, from their installed packages.

The tests that fail must be the ones that docs/integrations.md lists, each with its reason.
"""

import re
import shutil
from pathlib import Path

import pytest

from support import ROOT

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]

CPYTHON = Path("/usr/lib/python3.11/test/test_concurrent_futures.py")  # libpython3.11-testsuite
CPYTHON_POOL = CPYTHON.with_name("_test_multiprocessing.py")

EXECUTOR = """
    import unittest

    import cpython
    import dots

    class OnDots(cpython.ExecutorMixin):
        executor_type = dots.Executor

    for name in (
        "ExecutorTest WaitTests AsCompletedTests ExecutorShutdownTest InitializerMixin "
        "FailingInitializerMixin"
    ).split():
        globals()[name] = type(name, (getattr(cpython, name), OnDots, unittest.TestCase), {})
"""
POOL = """
    import multiprocessing, unittest

    import cpython
    import dots

    multiprocessing.Pool = dots.Pool

    class OnDots(cpython.ProcessesMixin):
        Pool = staticmethod(dots.Pool)

    for name in "_TestPool _TestPoolWorkerErrors _TestPoolWorkerLifetime".split():
        bases = getattr(cpython, name), OnDots, unittest.TestCase
        globals()[name[1:]] = type(name[1:], bases, {})

    class TestInitializers(cpython.TestInitializers):
        test_manager_initializer = None

    # This one starts an interpreter, where it would test CPython's own pool.
    TestPoolWorkerLifetime.test_worker_finalization_via_atexit_handler_of_multiprocessing = None
"""
# joblib's tests run on each backend that they find, and DOTS is made a process backend among them.
JOBLIB = """
    import pytest

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(metafunc):
        for mark in metafunc.definition.iter_markers("parametrize"):
            names, values = mark.args[:2]
            if names == "backend" and type(values) is list and "loky" in values:
                values += ["dots"] * ("dots" not in values)

    def pytest_collection_modifyitems(items):
        items[:] = [each for each in items if "dots" in each.name]
"""
SKLEARN = """
    import inspect, re

    import dots, joblib, pytest

    dots.register_joblib()

    @pytest.fixture(autouse=True)
    def on_dots():
        with joblib.parallel_config(backend="dots", n_jobs=1):
            yield

    def pytest_collection_modifyitems(items):
        def is_parallel(item):
            sets = re.search(r"n_jobs=(?!1\\b|None)", inspect.getsource(item.function))
            return sets and re.search("n_jobs|parallel", item.originalname)
        items[:] = filter(is_parallel, items)
"""


def check(project, title, *arguments):
    section = re.search(rf"^\| {title} \|.*\n(?:\| \|.*\n)*", documented(), re.M)
    options = "-q", "-rf", "--timeout=120", "-c", project.write("pytest.ini", "[pytest]")
    run = project.start("-m", "pytest", *options, *arguments, DOTS_SLOTS=5)
    run.popen.wait()
    print(run.out[-20_000:], run.err[-2000:])
    failed = set(re.findall(r"^FAILED \S*::(\w+)", run.out, re.M))
    assert failed == set(re.findall(r"`(test_\w+)`", section[0] if section else ""))
    assert not re.search(r"\d+ errors? in", run.out)
    return int(re.search(r"(\d+) passed", run.out)[1])


def documented():
    return (ROOT / "docs" / "integrations.md").read_text()


def test_cpythons_executor_tests(project):
    shutil.copy(CPYTHON, project.folder / "cpython.py")
    project.write("test_executor.py", EXECUTOR)
    assert check(project, "CPython's executors", "test_executor.py") >= 27


def test_cpythons_pool_tests(project):
    shutil.copy(CPYTHON_POOL, project.folder / "cpython.py")
    project.write("test_pool.py", POOL)
    assert check(project, "CPython's pools", "test_pool.py") >= 25


@pytest.mark.full
def test_joblibs_backend_tests(project):
    project.write("on_dots.py", JOBLIB)
    project.write("site/sitecustomize.py", "import dots; dots.register_joblib()")
    project.env["PYTHONPATH"] = str(project.folder / "site")  # Some tests start an interpreter.
    assert check(project, "joblib", "-p", "on_dots", "--pyargs", "joblib.test.test_parallel") >= 110


@pytest.mark.full
def test_scikit_learns_parallel_tests(project):
    import sklearn

    root = Path(sklearn.__file__).parent
    pattern = re.compile(r"def test\w*(n_jobs|parallel)")
    files = [each for each in sorted(root.rglob("test_*.py")) if pattern.search(each.read_text())]
    project.write("on_dots.py", SKLEARN)
    assert check(project, "scikit-learn", "-p", "on_dots", *files) >= 20
