"""The environments that `launch ssh` builds with an index. Its `ssh` is a shell on this host."""

import sys

import pytest

import servers
from support import wait_until

pytestmark = pytest.mark.install
full = pytest.mark.full

APP = """
    import toolz
    @dots.fork
    def look():
        maps = open("/proc/self/maps").read()
        return toolz.__version__, "_observer" in maps, "/server/" in sys.prefix
    print(dots.join(look()) == (toolz.__version__, True, "own" not in sys.argv))
"""


def launch(project, *options, within=""):
    python = servers.small_environment(project.root / "laptop", "toolz") / "python"
    ssh = f"#!/bin/sh\nunset PYTHONPATH; XDG_CACHE_HOME={project.root}/server exec {within} sh\n"
    project.write("../bin/ssh", ssh).chmod(0o755)
    site = next(python.parents[1].glob("lib/*/site-packages"))
    (site / "no_such_thing_4711-1.0.egg-info").mkdir()
    (site / "no_such_thing_4711-1.0.egg-info/PKG-INFO").write_text(
        "Name: no-such-thing-4711\nVersion: 1.0"
    )
    project.script(APP)
    command = python, "-m", "dots._worker", "launch", "ssh", *options, "lab"
    launched = project.spawn(*command, PATH=f"{project.root}/bin:{project.env['PATH']}")
    wait_until(lambda: "joined" in launched.err or launched.popen.poll() is not None)
    assert launched.popen.poll() is None, launched.err
    return launched, python


def test_a_server_with_an_index_is_sent_only_dots_and_names_what_it_cannot_have(project):
    launched, python = launch(project)
    assert project.spawn(python, "app.py").finish().out == "True\n"
    assert "sending dots" in launched.err and "sending pyzmq" not in launched.err
    assert "cannot have no-such-thing-4711==1.0" in launched.err


@full
def test_a_laptop_of_another_kind_fetches_the_builds_for_a_server_without_internet(project):
    project.set_up("import platform; platform.machine = lambda: 'arm64'")
    launched, python = launch(project, within="unshare -rn")
    assert project.spawn(python, "app.py").finish().out == "True\n"
    assert "sending pyzmq" in launched.err and "compiler" not in launched.err


@full
def test_an_environment_that_is_there_is_used(project):
    launched, python = launch(project, "--python", sys.prefix)
    assert project.spawn(python, "app.py", "own").finish().out == "True\n"
    assert "building" not in launched.err
