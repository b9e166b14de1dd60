import compileall
import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import dots
import engines
from dots._protocol.control import Deleted, Request, Usage
from dots._wire.asking import ask
from service import Service
from support import ROOT, UNSEEN, Project, wait_until

_STAYING = """
from dots_commander import embedded
from dots_commander.server.loop import Server
Server._deserted = lambda *_: False
embedded.main()
"""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    """The tests' processes write no bytecode, so each would compile DOTS again."""
    for folder in ("dots", "commander", "apps"):
        compileall.compile_dir(ROOT / folder, quiet=1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `sample(n)`, all cases but n are slow."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sample") and not item.get_closest_marker("full"):
            cases[item.function].append(item)
    for group in cases.values():
        (count,) = group[0].get_closest_marker("sample").args
        quick = group[:: max(1, len(group) // count)][:count]
        for item in (each for each in group if each not in quick):
            item.add_marker("slow")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Shorter than pytest's own, in which the path of a socket can pass its limit of 107 bytes."""
    return tmp_path_factory.mktemp("test")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture(scope="session")
def standing_state(tmp_path_factory):
    """A state folder whose embedded Commander outlasts its programs, which saves them its start."""
    host = Project(tmp_path_factory.mktemp("standing"))
    host.start("-c", _STAYING, host.access.parent)
    wait_until(host.access.exists)
    yield host.access
    host.close()


@pytest.fixture
def standing(project, standing_state):
    """The project's programs use that Commander, with an empty history."""
    while left := ask(standing_state, Request("stats"), list[Usage]):
        ask(standing_state, Request("forget", left[0].function), Deleted)
    project.env["DOTS_DIR"] = str(standing_state.parent)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two slots for forks made by the test process itself."""
    with dots.local(slots=2, dir=tmp_path_factory.mktemp("state")):
        yield


@pytest.fixture
def service(project):
    """The project's programs find it at the variable URL."""
    with Service() as server:
        project.env |= {"URL": server.url, "NO_PROXY": "127.0.0.1"}
        yield server


@pytest.fixture
def tally(tmp_path):
    (tmp_path / UNSEEN).mkdir(exist_ok=True)
    return Tally(os.fspath(tmp_path / UNSEEN / "tally"))


class Tally:
    """Counts runs across processes. As an argument, it also makes a test's keys its own."""

    def __init__(self, prefix):
        self.prefix = prefix

    def add(self, name=""):
        with open(f"{self.prefix}-{name}", "a") as file:
            file.write(".")
        return self.count(name)

    def count(self, name=""):
        path = Path(f"{self.prefix}-{name}")
        return path.stat().st_size if path.exists() else 0


@pytest.fixture(scope="session")
def postgres():
    with engines.postgres() as server:
        yield server


@pytest.fixture
def inside():
    with engines.private_network() as prefix:
        yield prefix
