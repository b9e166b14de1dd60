"""A fork into a real package gives the plain answer, and no mutant of that package is stale."""

import ast
import collections
import json
import random
import re
import textwrap
from pathlib import Path

import pytest

from support import LONG
from system.conformance import packages

MUTANTS = {"toolz": 165, "attrs": 180, "sortedcontainers": 270, "packaging": 350}
MUTANTS |= {"mpmath": 30, "networkx": 5}  # Each of these takes many seconds.

# The plain call is made in a copy of the process, where it can neither fill a cache nor hang.
APP = """
import json, re, resource
resource.prlimit(0, resource.RLIMIT_CPU, (45, 45))
resource.prlimit(0, resource.RLIMIT_AS, (2**31, 2**31))
{imports}

def use():
{body}

def answer():
    try:
        return re.sub("0x[0-9a-f]+", "", repr(use()))
    except Exception as error:
        return type(error).__name__

def traced():
    def note(frame, event, argument):
        if event == "line" and frame.f_code.co_filename.startswith(os.getcwd()):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
        return note
    lines = set()
    sys.settrace(note if "TRACE" in os.environ else None)
    return answer(), sorted(lines.copy())

if not os.fork():
    resource.prlimit(0, resource.RLIMIT_CPU, (20 if "TRACE" in os.environ else 5,) * 2)
    print(json.dumps(traced()), flush=True)
    os._exit(0)
if not os.wait()[1]:
    mark("alive")
    print(json.dumps(dots.join(dots.fork(lambda: mark("ran") or answer())())))
"""


@pytest.mark.full
@pytest.mark.timeout(0 if LONG else 600)
@pytest.mark.parametrize("name", packages.CALLS)
def test_no_mutant_is_stale(project, name):
    packages.copy(name, project.folder)
    imports, body = re.fullmatch(
        r"\n((?:(?:import|from) .*\n)+)((?:.*\n)*)", textwrap.dedent(packages.CALLS[name][1])
    ).groups()
    project.script(APP.format(imports=imports, body=textwrap.indent(body, "    ")))
    project.run("-m", "compileall", "-q", "--invalidation-mode", "checked-hash", ".")
    project.env["PYTHONHASHSEED"] = "0"
    project.commander()
    project.worker()

    (plain, lines), forked = map(json.loads, project.run(TRACE=1).out.splitlines())
    assert forked == plain and not plain.endswith("Error")
    project.run(PYTHONHASHSEED=1)
    assert len(project.marks("ran")) == 1

    by_file = collections.defaultdict(set)
    for file, line in lines:
        by_file[Path(file)].add(line)
    del by_file[project.folder / "app.py"]
    changes = packages.changes(by_file)
    random.Random(name).shuffle(changes)
    wanted, checked, refused = MUTANTS[name] if LONG else 1, 0, 0
    while changes and checked < wanted:
        path, node, new = changes.pop()
        text = path.read_text()
        path.write_text(packages.mutant(text, node, new))
        alive, ran = len(project.marks("alive")), len(project.marks("ran"))
        run = project.run(status=None)
        path.write_text(text)
        if len(project.marks("alive")) == alive:  # It fails to import, or never ends.
            continue
        what = f"{path}:{node.lineno}: {ast.unparse(new)}\n{run.err}"
        if "\ndots.DotsError: " in run.err or run.popen.returncode < 0:
            # It has broken the pickling of the package's globals, or made that endless.
            refused += 1
            assert refused <= 1 + wanted // 10, what
            continue
        assert run.popen.returncode == 0, what
        (plain, _), forked = map(json.loads, run.out.splitlines()[-2:])
        assert forked == plain and len(project.marks("ran")) == ran + 1, what
        checked += 1
    assert checked > wanted // 2
    print(f"{checked} mutants of {name} were computed again, and {refused} refused")
