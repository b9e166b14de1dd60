"""A history that is damaged, removed, emptied or replaced."""

import contextlib
import random
import shutil

import msgspec
import pytest

import damage
from dots._blobs.folder import BlobFolder
from dots._errors import DotsError
from dots._protocol import messages as m
from dots._protocol.control import Request
from dots_commander.history import History, browsing, lineages
from dots_commander.scheduler.effects import Reuse
from matrices import matrix
from support import large_files, wait_until


@pytest.mark.slow
@matrix(first=range(0, 40, 4), quick=1)
def test_a_rerun_gives_the_right_answer_or_names_the_damage(project, first):
    damage.run(project, range(first, first + 4))


def read_all(folder, known):
    """Makes every kind of statement. Returns what may be reused."""
    history = History(folder, BlobFolder(folder / "blobs"), limit_bytes=10**6)
    try:
        found = {}
        for function, keys in known.items():
            results = history.look_up(function, b"", keys, with_neighbours=True)
            found |= {key: (each.value, each.seconds) for key, each in results.items()}
            history.note_reuse([Reuse(bytes(16), function, b"", keys)])
        job = m.JobInfo(bytes(16), "", bytes(16), "", False, False)
        for scope in known["app.steps"]:
            lineages.inherit(history, m.Address(scope, "app.steps"), job, lambda _: False)
            if saved := history.checkpoint(scope, None):
                found[scope] = saved.value, saved.function
        msgspec.msgpack.encode(history.listed("app.leaf", b""))
        history.commit()
        for action in "list", "why":
            msgspec.json.encode(history.complete(browsing.answer(history, Request(action), ())))
        history.maintain(())
        history.complete(browsing.answer(history, Request("forget", "leaf"), ()))
        return found
    finally:
        history.close()


@pytest.mark.slow
@matrix(first=range(0, 3000, 150), quick=1)
def test_no_damage_to_the_database_gives_another_value_or_a_raw_error(project, first):
    whole, folder = damage.prepare(project)[1], project.root / "copy"
    shutil.copytree(whole, folder)
    known = {}
    with contextlib.closing(History(folder, BlobFolder(folder / "blobs"))) as history:
        for each in history.complete(browsing.answer(history, Request("list"), ())):
            known.setdefault(each.function, []).append(bytes.fromhex(each.key))
    right = read_all(folder, known)
    assert len(right) == 49
    for seed in range(first, first + 150):
        for path in folder.glob("history.*"):
            path.unlink()
        damage.spoil(folder / shutil.copy(whole / "history.sqlite", folder), random.Random(seed))
        try:
            assert all(right[key] == each for key, each in read_all(folder, known).items()), seed
        except DotsError as error:
            causes = "is damaged", "has format", "nothing of", "could be any of"  # A garbled name.
            assert any(x in str(error) for x in causes), seed


STEPS = """
@dots.fork
def step(n):
    mark(f"step {n}")
    return bytes([n]) * 2 * 10**6

dots.join(step(0))
mark("half"), await_mark("go")
print(len(dots.join(step(1))))
"""


@pytest.mark.slow
@matrix(what=["folder", "database", "emptied", "replaced"], quick=2)
def test_a_history_that_goes_during_a_run_is_named_and_later_results_are_kept(project, what):
    project.script(STEPS)
    program, database = project.start(), project.access.with_name("history.sqlite")
    project.await_mark("half")
    if what == "folder":
        shutil.rmtree(database.parent.rename(project.root / "gone"))  # Or it may gain a file.
    elif what == "database":
        database.unlink()
    elif what == "emptied":
        database.write_bytes(b"")
    else:
        project.write("other", "").replace(database)
    wait_until(lambda: "while it was in use" in program.err)
    wait_until(lambda: "app" in project.control("jobs", status=None).out and database.exists())
    wait_until(lambda: project.control("workers", status=None).out.count("ready"))
    project.mark("go")
    assert program.finish().out == "2000000\n"
    assert len(large_files(project.folder)) == 2 - (what == "folder")
    project.run()
    assert len(project.marks("step 1")) == 1


@pytest.mark.slow
def test_a_history_that_is_moved_away_and_put_back_has_all_its_values(project):
    project.script(STEPS), project.mark("go")
    project.run()
    database = project.access.with_name("history.sqlite")
    aside = database.rename(project.root / "aside")
    other = "-c", "import dots, os; dots.join(dots.fork(os.urandom)(2 * 10**6))"
    assert "removed or replaced since its last use" in project.run(*other).err
    assert not project.run(*other).err.count("replaced")
    aside.replace(database)
    assert "reused 2 results" in project.run().err and len(large_files(project.folder)) == 3
    project.control("history", "prune", "--older-than", "1d")
    assert len(large_files(project.folder)) == 2


def test_a_standing_commander_ends_when_its_folder_is_removed(project):
    commander = project.commander()
    shutil.rmtree(project.access.parent.rename(project.root / "gone"))
    assert "was removed while it was in use" in commander.finish(1).err
    assert not project.access.parent.exists()


@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK"])
def test_a_file_system_without_locks_is_named(project, code):
    project.set_up(f"""
import errno, fcntl
def flock(*_):
    raise OSError(errno.{code}, "no")
fcntl.flock = flock
""")
    assert "has no locks" in project.run("-c", "import dots; dots.put(1)", status=1).err
