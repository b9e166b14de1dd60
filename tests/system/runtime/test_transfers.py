"""Large values between workers that cannot see the state folder."""

import psutil
import pytest

from support import frozen, large_files, wait_until

SIZE = 40 * 10**6
HEAD = f"""
import numpy as np
SIZE = {SIZE}

def on(name, function):
    return dots.fork(function, resources={{name: 1}})

def total(array, n=0):
    mark("ran")
    return int(array.sum())
"""


@pytest.fixture
def commander(project):
    process = project.commander("--grace", 5)
    (project.folder / ".dots" / "blobs" / "token").unlink()
    process.read_bytes = lambda: psutil.Process(process.pid).io_counters().read_chars
    return process


def workers(project, names):
    return [project.worker("--resource", f"{name}=9") for name in names]


def stored(project):
    return large_files(project.folder)


@pytest.mark.slow
@pytest.mark.parametrize("reachable", [True, False])
def test_an_argument_goes_from_worker_to_worker_and_is_never_stored(project, commander, reachable):
    workers(project, "ab")
    project.script(f"""{HEAD}
def hand_over():
    answer = dots.join(on("b", lambda array: total(array))(np.ones(SIZE, "u1")))
    mark("done"), await_mark("go")
    return answer

def misdirect():
    from dots._blobs import store
    link = store.link
    store.link = lambda x, access: link(type(x)(x.worker, x.address, access.server_public), access)

if not {reachable}:
    dots.join(on("b", misdirect)())
print(dots.join(on("a", hand_over)()))
""")
    program = project.start()
    project.await_mark("done")
    assert not stored(project)
    project.mark("go")
    assert program.finish().out == f"{SIZE}\n"
    wait_until(lambda: not large_files(project.root / "tmp"), "the workers to drop it")


@pytest.mark.slow
def test_an_input_that_many_need_leaves_the_commander_at_most_twice(project, commander):
    workers(project, "abcde")
    project.script(f"""{HEAD}
array = dots.put(np.ones(SIZE, "u1"))
mark("put"), await_mark("go")
print(set(dots.join([on(name, total)(array, name) for name in "abcde"])))
""")
    program = project.start()
    project.await_mark("put")
    before = commander.read_bytes()
    project.mark("go")
    assert program.finish().out == f"{{{SIZE}}}\n"
    assert SIZE <= commander.read_bytes() - before < 2.5 * SIZE


@pytest.mark.slow
def test_a_pipeline_stays_where_its_values_are(project, commander):
    for _ in range(3):  # With slots to spare, the holder is never busy.
        project.worker(slots=3)
    project.script(f"""{HEAD}
@dots.fork
def step(array):
    mark(f"on {{os.getppid()}}")
    return np.zeros(SIZE, "u1") if array is None else array + 1

array = None
for _ in range(4):
    array = step(array)
print(dots.join(dots.fork(total)(array)))
""")
    assert project.run().out == f"{3 * SIZE}\n"
    assert sorted(len(project.marks(f"on {x.pid}")) for x in project.supervisors()) == [0, 0, 4]


@pytest.mark.slow
def test_a_result_outlives_its_holder(project, commander):
    holder, _ = workers(project, "ab")
    project.script(f"""{HEAD}
made = on("a", lambda: mark("made") or np.ones(SIZE, "u1"))()
dots.Group([made]).join_any()
mark("kept"), await_mark("go")
print(dots.join(on("b", total)(made)), marks("made"))
""")
    program = project.start()
    project.await_mark("kept")
    with frozen(holder):
        project.mark("go")
        wait_until(lambda: program.out)
    assert program.finish().out == f"{SIZE} 1\n"


@pytest.mark.slow
def test_a_thread_whose_argument_was_lost_runs_with_that_of_its_parents_rerun(project, commander):
    [holder] = workers(project, "a")
    project.script(f"""{HEAD}
def parent():
    # Equal values, whose pickles differ in what they share.
    words = ["ab", "".join("ab")] if marks("forked") else ["ab"] * 2
    child = on("b", lambda pair: len(pair[0]))((b"!" * SIZE, words))
    mark("forked")
    return dots.join(child)

print(dots.join(on("a", parent)()))
""")
    program = project.start()
    project.await_mark("forked")
    wait_until(lambda: "is waiting" in program.err)
    holder.kill()
    workers(project, "a")
    project.await_mark("forked", 2)
    workers(project, "b")
    assert program.finish().out == f"{SIZE}\n"


@pytest.mark.slow
def test_a_checkpoint_keeps_the_arguments_of_its_unjoined_children(project, commander):
    [holder] = workers(project, "a")
    project.script(f"""{HEAD}
def parent():
    if not (state := dots.state([])):
        on("b", total)(np.ones(SIZE, "u1"))
        state.append(1)
        dots.checkpoint()
        mark("saved"), await_mark("never")

dots.join(on("a", parent)())
""")
    program = project.start()
    project.await_mark("saved")
    holder.kill()
    workers(project, "ab")
    program.finish()
    assert len(project.marks("ran")) == 1


def test_a_worker_outlasts_the_removal_of_its_temporary_folder(project, commander):
    workers(project, "a")
    (project.root / "tmp").rename(project.root / "gone")  # At once, as its slots may be writing.
    project.script("print(dots.join(dots.fork(len)(bytes(10**6))))")
    assert project.run().out == "1000000\n"
