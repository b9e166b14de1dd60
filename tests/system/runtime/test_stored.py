"""`dots.stored`: a value that goes by a name."""

import numpy as np
import pytest

import dots


@dots.fork
def save(name, value):
    return dots.stored(name).save(value)


@dots.fork
def read(store, tally):
    tally.add()
    return store.read("nothing")


@dots.fork
def read_below(store, tally):
    return dots.join(read(store, tally))


def test_the_last_save_wins_wherever_it_was_made(cluster):
    store = dots.stored("last")
    assert store.read() is None
    value = [1]
    assert store.save(value) and dots.join(save("other", 0))
    value.append(2)
    assert store.read() == [1]
    assert dots.join(save("last", np.arange(100_000)))
    assert store.read().sum() == 4_999_950_000
    store.delete(), store.delete()
    assert store.read("gone") == "gone" and dots.stored("other").read() == 0


def test_a_reader_and_its_parent_are_never_replayed(cluster, tally):
    store = dots.stored("changing")
    assert dots.join(read_below(store, tally)) == "nothing"
    store.save("something")
    assert dots.join(read_below(store, tally)) == "something"


def test_a_hint_leaves_its_reader_recorded(cluster, tally):
    store = dots.stored("hint", affects_result=False)
    assert dots.join(read(store, tally)) == dots.join(read(store, tally)) == "nothing"
    assert tally.count() == 1


def test_what_cannot_be_saved_is_refused_and_loses_nothing(cluster):
    store = dots.stored("kept")
    store.save(1)
    with pytest.raises(TypeError, match="cannot pickle the stored value 'kept'"):
        store.save(each for each in "ab")
    assert store.read() == 1


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 201, 7])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="short string"):
        dots.stored(name)


COUNTING = """
    runs = dots.stored("runs")
    runs.save(count := runs.read(0) + 1)
    print(count, flush=True)
    if "KILL" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_it_outlasts_kills_clean_exits_and_edits_and_belongs_to_its_project(project):
    def run(name, **options):
        state = project.root / "state"
        return int(project.run(cwd=project.folder / name, DOTS_DIR=state, **options).out)

    project.script(COUNTING, "a/app.py"), project.script(COUNTING, "b/app.py")
    assert [run("a", KILL=1, status=-9), run("a"), run("b")] == [1, 2, 1]
    project.edit("a/app.py", "+ 1", "+ 10")
    assert [run("b", DOTS_FRESH=1), run("a")] == [1, 12]
