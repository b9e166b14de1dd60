"""Explicit checkpoints, across real kills."""

import pytest

from matrices import matrix
from support import wait_until

pytestmark = pytest.mark.usefixtures("standing")

LOOP = """
def count(name):
    s = dots.state({"step": 0, "total": 0})
    print("from", s["step"])
    while s["step"] < 10:
        if s["step"] == 6 and not marks("go"):
            mark("stuck")
            await_mark("go")
        s["total"] += s["step"]
        s["step"] += 1
        dots.checkpoint()
    return s["total"]
"""


def kill_when_stuck(project, *arguments):
    stuck = len(project.marks("stuck"))
    program = project.start(*arguments)
    project.await_mark("stuck", stuck + 1)
    program.kill()
    wait_until(lambda: not project.processes())


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "call",
    [
        "dots.join(dots.fork(count)('a'))",
        "dots.join(dots.fork(checkpoint=False)(count)('a'))",
        "dots.join(dots.fork(lambda: dots.join(dots.dots_fork(count, 'a', checkpoint=False)))())",
        "dots.fork(count).local('a')",
        "count('a')",
    ],
)
def test_a_killed_loop_resumes_and_its_checkpoint_goes_when_it_succeeds(project, call):
    project.script(f"{LOOP}\nprint({call})")
    kill_when_stuck(project)
    project.mark("go")
    resumed, again = project.run(), project.run()
    assert resumed.out == "from 6\n45\n" and resumed.err.count("has resumed from a checkpoint") == 1
    assert again.out in ("from 0\n45\n", "45\n") and "resumed" not in again.err


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("call", "start"),
    [
        ("dots.join(dots.fork(count)('a'))", 0),
        ("dots.join(dots.fork(version=1)(count)('a'))", 6),
        ("count('a')", 0),
    ],
)
def test_edited_code_loads_an_old_state_only_with_a_version(project, call, start):
    project.script(f"{LOOP}\nprint({call})")
    kill_when_stuck(project)
    project.mark("go")
    project.edit("app.py", "< 10", "< 11")
    assert project.run().out == f"from {start}\n55\n"


def test_the_main_programs_state_belongs_to_its_command_line(project):
    project.script(f"{LOOP}\ncount('')")
    kill_when_stuck(project, "app.py", "one")
    project.mark("go")
    assert project.run("app.py", "two").out == "from 0\n"
    assert project.run("app.py", "one").out == "from 6\n"


def test_fresh_starts_over(project):
    project.script(f"{LOOP}\ncount('')")
    kill_when_stuck(project)
    project.mark("go")
    assert project.run(DOTS_FRESH=1).out == "from 0\n"


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("ending", "status", "kept"),
    [
        ("pass", 0, False),
        ("sys.exit()", 0, False),
        ("sys.exit(0)", 0, False),
        ("sys.exit(3)", 3, True),
        ("raise SystemExit(3)", 3, True),
        ("1 / 0", 1, True),
        ("dots.fork(lambda: 1 / 0)()", 1, True),
    ],
)
def test_only_a_clean_exit_deletes_the_main_programs_state(project, ending, status, kept):
    project.script(f"s = dots.state([])\nprint(s)\ns.append(1)\ndots.checkpoint()\n{ending}")
    project.run(status=status)
    assert project.run(status=status).out == ("[1]\n" if kept else "[]\n")


def test_without_a_script_the_state_needs_a_key(project):
    assert 'key="my-run"' in project.run("-c", "import dots; dots.state({})", status=1).err
    code = "import dots; s = dots.state([], key='k'); print(s); s += [1]; dots.checkpoint(); 1/0"
    assert [project.run("-c", code, status=1).out for _ in range(2)] == ["[]\n", "[1]\n"]


def test_objects_are_saved_together_and_survive_cancel_and_retry(project):
    project.script("""
        import numpy as np
        class Tally:
            def __init__(self, n=0):
                self.n = n

        @dots.fork(retries=1)
        def work():
            first, second = dots.state([]), dots.state({}, key="second")
            paper = [[9], {9: 9}, {9}, np.full(2, 9), Tally(9)]
            for each, default in zip(paper, [[], {}, set(), np.zeros(2), Tally()]):
                dots.dots_reg_cpobj(each)
                dots.dots_init_cpobj(each, default)
            n = len(first)
            if n == 2:
                return first, second, *paper[:3], paper[3].tolist(), paper[4].n
            first.append(n), paper[0].append(n), paper[2].add(n)
            second[n] = paper[1][n] = paper[3][n] = paper[4].n = n + 1
            assert not dots.checkpoint(every=1000)
            dots.dots_do_cp()
            first.append("unsaved")
            mark("saved")
            if n == 0:
                await_mark("never")
            raise ValueError

        thread = work()
        await_mark("saved")
        dots.cancel(thread)
        print(dots.join(work()))
    """)
    expected = ([0, 1], {0: 1, 1: 2}, [0, 1], {0: 1, 1: 2}, {0, 1}, [1, 2], 2)
    assert project.run().out == f"{expected}\n"


def test_the_per_context_mark_is_saved_with_the_checkpoint(project):
    project.script("""
        @dots.fork(retries=1)
        def work():
            s = dots.state({})
            if not s:
                s["now"] = dots.join(dots.dots_fork(time.time, checkpoint=False))
                dots.checkpoint()
                raise ValueError
            return s["now"]
        assert dots.join(work()) != dots.join(work())
    """)
    project.run()


def test_equal_unshared_calls_have_their_own_checkpoints(project):
    project.script("""
        @dots.fork(checkpoint=False)
        def work():
            s = dots.state({})
            if not s:
                s["pid"] = os.getpid()
                dots.checkpoint()
                mark("stuck")
                await_mark("never")
            return s["pid"]
        print(*dots.join([work(), work()]))
    """)
    program = project.start()
    pids = project.await_mark("stuck", 2)
    program.kill()
    assert sorted(map(int, project.run().out.split())) == sorted(pids)


def test_a_checkpoint_has_one_live_holder(project):
    project.script("""
        s = dots.state([], key="shared")
        s.append(sys.argv[1])
        print(s, dots.checkpoint())
        mark("saved")
        await_mark(sys.argv[1])
        sys.exit(1)
    """)
    first = project.start("app.py", "first")
    project.await_mark("saved")
    project.mark("second")
    second = project.run("app.py", "second", status=1)
    assert second.out == "['first', 'second'] False\n" and "holds its explicit" in second.err
    project.mark("first")
    first.finish(1)
    assert project.run("app.py", "second", status=1).out == "['first', 'second'] True\n"


def test_a_second_state_needs_its_own_key(project):
    project.script("dots.state([]), dots.state([])")
    assert 'key="results"' in project.run(status=1).err


@matrix(where=["dots.join(dots.fork(parent)())", "parent()"], recorded=[True, False])
def test_a_resumed_parent_still_waits_for_children_from_before(project, where, recorded):
    project.script(f"""
        @dots.fork(checkpoint={recorded})
        def child(n):
            await_mark("go")
            mark(f"child{{n}}")

        def parent():
            s = dots.state({{"next": 0}})
            while s["next"] < 5:
                child(s["next"])
                s["next"] += 1
                dots.checkpoint()
                if s["next"] == 3 and not marks("go"):
                    raise ValueError

        {where}
    """)
    project.run(status=1)
    project.mark("go")
    project.run()
    assert [len(project.marks(f"child{n}")) for n in range(5)] == [1] * 5


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "value",
    [
        "dots.fork(checkpoint=False)(now).local()",
        "caught(dots.fork(lambda: open(f'/missing/{now()}'))())",
        "cached()",
    ],
)
def test_a_per_context_value_gets_into_no_recorded_parent(project, value):
    project.script(f"""
        import functools
        now = lambda: marks("run")
        cached = functools.cache(lambda: dots.join(dots.fork(checkpoint=False)(now)()))

        def caught(thread):
            try:
                return dots.join(thread)
            except OSError as error:
                return int(error.filename[-1])

        mark("run")
        print([dots.join(dots.fork(lambda n: {value})(n)) for n in range(2)])
    """)
    assert [project.run(DOTS_SLOTS=1).out for _ in range(2)] == ["[1, 1]\n", "[2, 2]\n"]
