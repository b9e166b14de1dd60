"""Every stored format keeps opening, and keys keep their values.

Each folder in formats/ was written by `python app.py` on Python 3.11, in that format.
If a test here fails, the change would discard users' histories: add a format and a migration.
"""

import contextlib
import dataclasses
import datetime
import enum
import json
import os
import pickle
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest

from baskets import fimi
from dots._blobs.folder import BlobFolder
from dots._formats import children
from dots._keys.data import Encoder
from dots._protocol.control import Request
from dots_commander.database.entries import FORMAT
from dots_commander.history import History, browsing
from drills import BASKETS, EXPECTED, LEAST
from formulas import dimacs, random_3sat
from histories import everywhere
from support import BIN

FOLDERS = Path(__file__).with_name("formats")


@pytest.fixture(params=range(1, FORMAT + 1))
def state(request, project):
    return shutil.copytree(FOLDERS / str(request.param), project.folder / ".dots")


def to_postgres(state, url):
    import psycopg

    path, address = state / "history.sqlite", url.replace("+psycopg", "")
    with contextlib.closing(sqlite3.connect(path)) as old, psycopg.connect(address) as new:
        new.execute("CREATE SCHEMA dots; SET search_path = dots")
        for kind, name, sql in old.execute("SELECT type, name, sql FROM sqlite_master").fetchall():
            if sql:
                new.execute(sql.replace("BLOB", "BYTEA").replace("DOUBLE", "DOUBLE PRECISION"))
            if kind == "table":
                with new.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                    for row in old.execute(f"SELECT * FROM {name}"):
                        copy.write_row(row)
    path.unlink()
    return url


@everywhere
def test_a_stored_folder_opens_whole(state, request, where):
    on_server = where == "postgres"
    url = to_postgres(state, request.getfixturevalue("postgres").new_url()) if on_server else None
    for _ in range(2):  # The first migrates it.
        history = History(state, blobs := BlobFolder(state / "blobs"), url=url)
        values = []
        for entry in history.complete(browsing.answer(history, Request("list"), ())):
            if entry.kind == "result":
                values += history.look_up(entry.function, b"", [bytes.fromhex(entry.key)]).values()
            else:
                values.append(history.checkpoint(bytes.fromhex(entry.key), None))
        values = [each.value for each in values]
        history.commit()
        history.close()
        found = [pickle.loads(x.data or blobs.file(x.blobs[0]).read_bytes()) for x in values]
        expected = [{"square": 4}, {"square": 9}, b"blob" * 33_000, {None: {"step": 41}}]
        assert sorted(found, key=repr) == sorted(expected, key=repr)


@pytest.mark.sample(1)
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a key holds Python's minor version")
def test_the_program_that_wrote_it_carries_on(project, state):
    shutil.copy(FOLDERS / "app.py", project.folder)
    assert project.run().out == "[{'square': 4}, {'square': 9}] 132000 42\n"
    assert project.report("history", "why", "count")[0]["reason"] == "first"


@dataclasses.dataclass
class Point:
    x: int


Colour = enum.Enum("Colour", "RED")
SHARED = [1]
VALUES = {
    "atoms": (None, True, 1, 2**70, 1.5, 2j, "é", b"\0"),
    "long text": ("a" * 300, b"b" * 300),
    "containers": [[1], {"b": 2, "a": (3,)}, {"x", "y"}, frozenset({1, "z"})],
    "sharing": [SHARED, SHARED],
    "objects": (Point(1), Colour.RED, datetime.date(2020, 1, 2), bytearray(b"a"), range(3)),
    "an array": np.arange(6, dtype="<i8").reshape(2, 3),
}
KNOWN = {
    "atoms": "baca089511f054084b146f72ce66329f",
    "long text": "c24cf15f04d475f744e81171b7b2dd26",
    "containers": "9219791bc7391d941e875c65157422cb",
    "sharing": "84af027e6ba7a4d40496784318603b5e",
    "objects": "c9753c6328550ef3123f11f196b8add4",
    "an array": "7aded91727aa0cdfb42013b2b953a317",
}


@pytest.mark.parametrize("name", VALUES)
def test_data_keeps_its_encoding(name):
    assert Encoder().encode(VALUES[name]).hex() == KNOWN[name]


RESUMING = """
from dots_sat import _coordinator, _dimacs, _solve
# Or its own solvers may finish while the cluster starts, before the checkpoint is read.
_coordinator.Coordinator._solve_alone = lambda _: False
report = lambda progress: progress.resumed and print(progress.closed_share > 0.25)
print(_solve.decide(_dimacs.read("f.cnf"), None, lambda: False, report).satisfiable)
"""


@pytest.mark.slow
def test_the_apps_resume_their_checkpoints_of_format_2(project):
    """That folder has a solver that was stopped after a quarter, and a miner after half."""
    shutil.copytree(FOLDERS / "apps-2", project.folder / ".dots")
    project.write("f.cnf", dimacs(random_3sat(210, 950, seed=1))), project.script(RESUMING)
    assert project.run().out == "True\nFalse\n"
    project.write("in.dat", fimi(BASKETS))
    options = "--min-count", LEAST, "--summary", "--fault-tolerance", "dft"
    mined = project.spawn(BIN / "dots-mine", "in.dat", *options).finish()
    assert json.loads(mined.out)["support_sum"] == sum(EXPECTED.values())
    assert int(re.search(r"Resumed (\d+) of 40 blocks", mined.err)[1]) >= 20
    assert not [each for each in project.report("history", "stats") if each["checkpoints"]]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a key holds Python's minor version")
@pytest.mark.parametrize("folder", ["imported-2", "imported-3"])
def test_code_that_imports_functions_of_dots_by_name_keeps_its_work(project, folder):
    shutil.copytree(FOLDERS / folder, project.folder / ".dots")
    shutil.copy(FOLDERS / "imported.py", project.folder)
    assert project.run("imported.py").out.split() == ["15", "from", "1", "1.0"]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a key holds Python's minor version")
def test_results_of_format_2_on_files_are_reused_until_those_change(project):
    shutil.copytree(FOLDERS / "files-2", project.folder / ".dots")
    shutil.copy(FOLDERS / "files.py", project.folder)
    os.utime(project.write("data.txt", "old"), (0, 0))
    run = project.run("files.py")
    assert run.out == "3 3 data old\n" and "Warning" not in run.err
    project.write("data.txt", "newer")
    run = project.run("files.py")
    assert run.out.endswith("5 5 data newer\n") and "Warning" not in run.err


@pytest.mark.sample(1)
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a key holds Python's minor version")
@pytest.mark.parametrize(
    ("data", "unit", "computed", "answer"),
    [
        ("old", "m", [], "3 m 9900 103"),
        ("old", "km", ["label"], "3 km 9900 103"),
        ("newer", "m", ["size", "label", "total"], "5 m 9900 105"),
    ],
)
def test_footprints_and_arguments_of_format_3_are_understood(project, data, unit, computed, answer):
    shutil.copytree(FOLDERS / "study-3", project.folder / ".dots")
    shutil.copy(FOLDERS / "study.py", project.folder)
    project.write("data.txt", data)
    run = project.run("study.py", UNIT=unit)
    assert run.out.splitlines() == [*(f"computed {each}" for each in computed), answer]
    assert int(re.search(r"reused (\d+) results from earlier", run.err)[1]) >= 100
    assert "data.txt" in project.control("history", "list", "size").out


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a key holds Python's minor version")
def test_a_subprocesss_result_of_format_3_lasts_only_for_its_run(project):
    shutil.copytree(FOLDERS / "tools-3", project.folder / ".dots")
    shutil.copy(FOLDERS / "tools.py", project.folder)
    assert [project.run("tools.py", MODE="new").out for _ in range(2)] == ["old\n", "new\n"]


def test_an_unjoined_child_in_a_checkpoint_of_format_3_is_understood():
    """The file is what such a checkpoint held of the fork `child("ab", times=2)`."""
    template, call = children.read((FOLDERS / "child-3.msgpack").read_bytes())
    assert (template.function, template.recordable, template.cores) == ("unjoined.child", True, 1)
    assert pickle.loads(call.arguments) == (("ab",), {"times": 2})
    assert call.key == call.scope() == bytes.fromhex("119186fcbf9b765dedb0480f27395023")
