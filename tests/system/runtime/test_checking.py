"""How users see and check: DOTS_SERIAL, DOTS_VERIFY, `history why` and `history adopt`."""

import pytest

LOOP = """
    RATE = 1

    def step(total):
        return total + RATE

    @dots.fork
    def loop(steps):
        s = dots.state({"step": 0, "total": 0})
        while s["step"] < steps:
            s.update(step=s["step"] + 1, total=step(s["total"]))
            dots.checkpoint()
            if s["step"] == 3 and "STOP" in os.environ:
                raise ValueError
        return s["total"]

    print(dots.join(loop(5)))
"""


def test_a_serial_run_makes_plain_calls_and_no_state_folder(project):
    project.script("""
        import asyncio

        @dots.fork
        def fib(n):
            mark("ran")
            assert dots.state([n]) == [n] and dots.checkpoint()
            return n if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))

        @dots.fork
        def depth(n):
            return n and 1 + dots.join(depth(n - 1))

        async def wait():
            return await fib(1)

        print(os.getpid(), dots.join(fib(5)), dots.race([fib(1)]), dots.join(depth(500)))
        print(sum(dots.fork(abs).map(range(1000))), asyncio.run(wait()))
        with dots.Executor(initializer=mark, initargs=["start"]) as executor:
            print(list(executor.map(pow, [2, 3], [2, 2])), marks("start"))
        print(dots.join(dots.fork(len)(dots.put([1, 2]))))
    """)
    pid, *rest = project.run(DOTS_SERIAL=1).out.split()
    assert " ".join(rest) == "5 1 500 499500 1 [4, 9] 1 2"
    assert project.marks("ran") == [int(pid)] * 17
    assert not (project.folder / ".dots").exists()


@pytest.mark.parametrize("serial", ["", "1"])
def test_an_error_shows_the_call_that_failed(project, serial):
    project.script("""
        inner = dots.fork(lambda name, size: 1 / 0)
        dots.join(dots.fork(lambda: dots.join(inner("x" * 1000, size=[3])))())
    """)
    last = project.run(status=1, DOTS_SERIAL=serial).err.splitlines()[-1]
    assert last.startswith("in the thread app.<lambda>('xxx") and last.endswith("size=[3])")
    assert len(last) < 300


def test_a_breakpoint_points_to_a_serial_run_where_it_works(project):
    project.script("dots.join(dots.fork(lambda: breakpoint('here'))())")
    assert "DOTS_SERIAL=1" in project.run(status=1).err
    assert project.run(DOTS_SERIAL=1, PYTHONBREAKPOINT="print").out == "here\n"


@pytest.mark.slow
def test_verifying_uses_the_new_results_and_names_those_that_differ(project):
    project.script("""
        @dots.fork
        def drift(n):
            mark(f"ran{n}")
            return {"a", "b", marks(f"ran{n}") * (n == 2)}

        print([sorted(map(str, each))[0] for each in drift.map(range(3))])
    """)
    assert project.run(PYTHONHASHSEED=1).out == "['0', '0', '1']\n"
    checked = project.run(DOTS_VERIFY=1, PYTHONHASHSEED=2)
    assert checked.out == "['0', '0', '2']\n" and "computed 3 results again" in checked.err
    assert checked.err.count("ReuseWarning") == 1 and "drift(2)" in checked.err
    assert project.run().out == checked.out
    assert "from 0 to 1" in project.run(status=1, DOTS_VERIFY=5).err


@pytest.mark.slow
def test_verifying_takes_a_share(project):
    project.script("list(dots.fork(lambda n: mark('ran')).map(range(400)))")
    project.run()
    project.run(DOTS_VERIFY=0.5)
    assert 400 + 100 < len(project.marks("ran")) < 400 + 300  # Ten standard deviations each way.


@pytest.mark.slow
def test_an_edit_leaves_a_checkpoint_behind_says_so_and_it_can_be_adopted(project):
    project.script(LOOP)
    project.run(status=1, STOP=1)
    project.edit("app.py", "total + RATE", "total + 10 * RATE")
    edited = project.run(status=1, STOP=1)
    assert "app.loop starts over, as step changed" in edited.err
    assert "`dots-commander history adopt app.loop`" in edited.err
    project.control("history", "adopt", "loop")
    assert project.run().out == "23\n"  # Three old steps, and two new ones.
    assert "nothing to adopt" in project.control("history", "adopt", "loop", status=1).err


@pytest.mark.slow
def test_without_adoption_an_edited_thread_starts_over(project):
    project.script(LOOP)
    project.run(status=1, STOP=1)
    project.edit("app.py", "RATE = 1", "RATE = 2")
    rerun = project.run()
    assert rerun.out == "10\n" and "as RATE changed" in rerun.err


@pytest.mark.slow
def test_why_names_the_function_global_or_argument_and_tells_an_edit_from_an_unstable_key(project):
    def reason(old="", new=""):
        project.edit("app.py", old, new)
        project.run()
        last = project.report("history", "why", "loop")[-1]
        return last["changed"], last["unstable"]

    project.script(LOOP)
    project.run()
    assert reason("total + RATE", "RATE + total") == (["step"], False)
    assert reason("RATE = 1", "RATE = 2") == (["RATE"], False)
    assert reason("loop(5)", "loop(6)") == (["the argument steps"], False)
    assert reason("RATE = 2", "RATE = time.time_ns()") == (["RATE"], False)
    assert reason() == (["RATE"], True)
    assert "its key is unstable" in project.control("history", "why").out


@pytest.mark.slow
def test_why_names_an_edited_file_an_unfinished_run_and_a_fresh_one(project):
    def reason(status=0, **env):
        project.run(status=status, **env)
        return project.control("history", "why", "size", "--limit", 1).out

    project.script("""
        @dots.fork
        def size(file, number):
            return len(open(file).read())

        for number, name in enumerate(["data/a.txt", "data/b.txt"]):
            dots.join(size(dots.File(name), number))
            assert marks("go")
    """)
    project.write("data/a.txt", "a"), project.write("data/b.txt", "b")
    project.run(status=1), project.mark("go")
    assert "the run before did not finish" in reason()
    project.write("data/a.txt", "edited")
    assert "the file data/a.txt changed" in reason()
    assert "told to start over" in reason(DOTS_FRESH=1)
