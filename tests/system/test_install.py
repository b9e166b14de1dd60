"""A wheel, built from the sdist and installed outside the checkout, does each command's main job.

DOTS_TEST_PYTHON names another Python to install it for.
"""

import os
import re
import subprocess
import sys
import urllib.request

import pytest

from support import ROOT, wait_until

pytestmark = pytest.mark.install


@pytest.mark.timeout(900)
def test_the_wheel_works_away_from_the_checkout(project):
    def run(*command):
        subprocess.run(command, cwd=project.root, check=True)

    tools = project.root / "venv" / "bin"
    run(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", ROOT)
    run(os.environ.get("DOTS_TEST_PYTHON", sys.executable), "-m", "venv", "venv")
    run(tools / "pip", "wheel", "-q", "--no-deps", "-w", "dist", *project.root.glob("dist/*.gz"))
    lowest = re.findall(r"msgspec>(=\S+)", (ROOT / "setup.cfg").read_text())
    lowest = [] if "DOTS_TEST_PYTHON" in os.environ else [f"msgspec={each}" for each in lowest]
    run(tools / "pip", "install", "-q", *project.root.glob("dist/*.whl"), *lowest)

    commander = project.spawn(tools / "dots-commander", "start")
    address = wait_until(lambda: re.search(r"http://\S+", commander.out))[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert b"function timeline" in page.read()
    project.spawn(tools / "dots-worker", "join")
    fibonacci = project.spawn(tools / "python", ROOT / "examples" / "fibonacci.py")
    assert fibonacci.finish().out == "23416728348467685\n"
    project.spawn(tools / "dots-sat", "-", stdin="p cnf 1 2\n1 0\n-1 0\n").finish(20)
    mined = project.spawn(tools / "dots-mine", "-", "--min-count", 2, stdin="a b\na\n")
    assert "{a},2,1" in mined.finish().out.replace('"', "")
    project.spawn(tools / "dots-mine", "-", "--top", 1, "-o", "a.html", stdin="a b\na\n").finish()
    kernels = "from dots_mining._device import device; print(device.__file__, device.source())"
    where, source = project.spawn(tools / "python", "-c", kernels).finish().out.split(" ", 1)
    assert "site-packages" in where and "KERNEL count_n_lists" in source
