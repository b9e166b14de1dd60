"""DOTS installs, with and without a compiler, and does each command's main job elsewhere."""

import os
import re
import subprocess
import sys
import urllib.request

import pytest

from support import LONG, ROOT, wait_until

pytestmark = pytest.mark.install

NO_COMPILER = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
README = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]


def run(project, *command, **variables):
    return subprocess.run(
        command, cwd=project.root, env=os.environ | variables, capture_output=True, text=True
    )


def succeed(project, *command, **variables):
    done = run(project, *command, **variables)
    assert not done.returncode, done.stdout + done.stderr


def source_of(project, kind):
    """The checkout as it is, committed or not."""
    if kind == "wheel":
        succeed(project, sys.executable, "-m", "build", "--sdist", "--outdir", "sdist", ROOT)
        return next(project.root.glob("sdist/*.gz"))
    git = "git", f"--git-dir={project.root}/repository", f"--work-tree={ROOT}"
    succeed(project, "git", "init", "-q", "--bare", "repository")
    succeed(project, *git, "add", "-A")
    succeed(project, *git, "-c", "user.name=a", "-c", "user.email=a", "commit", "-m", "a")
    return f"git+file://{project.root}/repository"


def install(project, kind, **variables):
    """Returns the folder of its commands, once the README's example has run."""
    source, tools = source_of(project, kind), project.root / "venv" / "bin"
    succeed(project, sys.executable, "-m", "venv", "venv")
    if kind == "wheel":
        succeed(project, tools / "pip", "wheel", "--no-deps", "--no-cache-dir", source, **variables)
        source = next(project.root.glob("*.whl"))
    succeed(project, tools / "pip", "install", "--no-compile", source, **variables)
    project.write("app.py", README.replace("0.2", "0"))
    del project.env["PYTHONDONTWRITEBYTECODE"]
    assert project.spawn(tools / "python", "app.py").finish().out == "780\n"
    files = project.root.glob("venv/lib/*/site-packages/**/*")
    assert sum(x.stat().st_size for x in files if x.suffix != ".pyc") < 60e6
    for command, extra in (("dots-sat", "sat"), ("dots-mine", "mining")):
        (line,) = project.spawn(tools / command, "--help").finish(1).err.splitlines()
        assert f"pip install '.[{extra}]'" in line
    succeed(project, tools / "pip", "install", "--no-compile", "dots-threads[all]", **variables)
    project.spawn(tools / "dots-sat", "-", stdin="p cnf 1 2\n1 0\n-1 0\n").finish(20)
    return tools


KINDS = ["wheel", "git"] if LONG else None


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS or ["git"])
@pytest.mark.full
def test_without_a_compiler_only_the_miners_are_missing(project, kind):
    tools = install(project, kind, **NO_COMPILER)
    assert not list(project.root.glob("venv/lib/*/site-packages/dots*/**/*.so"))
    (line,) = project.spawn(tools / "dots-mine", "--help").finish(1).err.splitlines()
    assert "C++ compiler" in line


def test_an_error_in_the_build_ends_the_install(project):
    command = sys.executable, "-m", "pip", "wheel", "--no-deps", source_of(project, "git")
    done = run(project, *command, CPPFLAGS="-Dpybind11=0")
    assert done.returncode and "error" in done.stderr and "module.cpp" in done.stderr


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS or ["wheel"])
def test_with_a_compiler_all_works_away_from_the_checkout(project, kind):
    tools = install(project, kind)
    assert len(list(project.root.glob("venv/lib/*/site-packages/dots*/**/*.so"))) == 3
    for wheel in project.root.glob("*.whl"):
        assert (
            "manylinux_" in run(project, sys.executable, "-m", "auditwheel", "show", wheel).stdout
        )

    commander = project.spawn(tools / "dots-commander", "start")
    address = wait_until(lambda: re.search(r"http://\S+", commander.out))[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert b"function timeline" in page.read()
    project.spawn(tools / "dots-worker", "join")
    fibonacci = project.spawn(tools / "python", ROOT / "examples" / "fibonacci.py")
    assert fibonacci.finish().out == "23416728348467685\n"
    mined = project.spawn(tools / "dots-mine", "-", "--min-count", 2, stdin="a b\na\n")
    assert "{a},2,1" in mined.finish().out.replace('"', "")
    project.spawn(tools / "dots-mine", "-", "--top", 1, "-o", "a.html", stdin="a b\na\n").finish()
    kernels = "from dots_mining._device import device; print(device.__file__, device.source())"
    where, source = project.spawn(tools / "python", "-c", kernels).finish().out.split(" ", 1)
    assert "site-packages" in where and "KERNEL count_n_lists" in source
