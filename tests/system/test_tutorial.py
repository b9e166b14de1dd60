"""The tutorial, step by step, from its own text."""

import re
import shutil
import urllib.request

import pytest

from support import DEADLINE_S, ROOT, wait_until

TEXT = (ROOT / "docs" / "tutorial.md").read_text()
SHOWN = re.findall(r"^station-00: .*\nstation-01: .*\n", TEXT, re.M)


@pytest.mark.full
def test_the_tutorial_does_what_it_says(project):
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", TEXT, re.S):
        project.write(name, code)
    project.run("make_data.py")
    plain = project.run("trends.py").out
    assert plain.startswith(SHOWN[0])
    for diff in re.findall(r"```diff\n(.*?)```", TEXT, re.S):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
        project.edit("trends.py", old, new)

    first = project.start("trends.py")
    wait_until(project.access.exists)
    wait_until(lambda: sum(each["finished"] for each in project.report("jobs")) >= 2)
    first.kill()
    wait_until(lambda: not project.processes())
    resumed = project.run("trends.py")
    assert resumed.out == plain and "dots: reused" in resumed.err

    project.spawn("sh", "-c", re.search(r"\$ (echo .*)", TEXT)[1]).finish()
    edited = project.run("trends.py")
    assert edited.out.startswith(SHOWN[1]) and re.search("dots: reused 11.*", TEXT)[0] in edited.err
    why = project.control("history", "why", "--limit", 1).out
    assert re.search(r"\.\.\.  (trends.trend.*)", TEXT)[1] in why

    commander = project.commander("--slots", 1)  # In place of a server, which test_ssh.py has.
    worker = project.worker(access=shutil.copy(project.access, project.root))
    last = project.start("trends.py", DOTS_FRESH=1)
    wait_until(lambda: all(each["busy"] for each in project.report("workers")))
    worker.kill()
    assert last.finish().out == edited.out and "reused" not in last.err
    address = re.search(r"http://127.0.0.1\S+", commander.out)[0].replace("?", "view?")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(address, timeout=DEADLINE_S) as view:
        assert b"trends.trend" in view.read()
