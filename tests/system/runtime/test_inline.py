"""Inline forks. The functions here print to be counted, since a mark would be a footprint."""

import re

import pytest

from support import INLINE, kill, wait_until

FIB = """
    @dots.fork{options}
    def fib(n, path=1):
        return n if n < 2 else sum(dots.join([fib(n - 1, 2 * path), fib(n - 2, 2 * path + 1)]))
"""


@pytest.fixture
def inline(project):
    project.set_limits(**INLINE["on"])
    return project


def recorded(project):
    return {each["function"]: each["results"] for each in project.report("history", "stats")}


@pytest.mark.slow
def test_quick_forks_run_inline_unless_told_not_to(project):
    project.script(FIB.format(options="") + "    print(dots.join(fib(21)))")
    assert project.run().out == "10946\n"
    assert recorded(project)["app.fib"] < 35_421 // 5
    project.script(FIB.format(options="(inline=False)") + "    print(dots.join(fib(11)))")
    assert project.run(DOTS_FRESH=1).out == "89\n"
    assert recorded(project)["app.fib"] == 287


def test_a_tree_with_slow_leaves_is_all_threads(project):
    project.script("""
        @dots.fork
        def leaf(n):
            time.sleep(0.01)
            return 1

        @dots.fork
        def node(depth, n):
            f = (lambda n: node(depth - 1, n)) if depth else leaf
            return sum(dots.join([f(2 * n), f(2 * n + 1)]))

        print(dots.join(node(5, 1)))
    """)
    assert project.run().out == "64\n"
    assert recorded(project) == {"app.leaf": 64, "app.node": 63}


@pytest.mark.slow
def test_slow_calls_of_a_quick_function_spread_and_are_reused_after_an_edit(project):
    project.script("""
        @dots.fork
        def item(n):
            if n < 3000:
                return 0
            print("slow")
            time.sleep(0.3)
            return os.getpid()

        @dots.fork
        def driver():
            dots.join([item(-n) for n in range(100)])
            return len(set(dots.join([item(n) for n in range(3008)])) - {0})

        print(dots.join(driver()), "slots")
    """)
    assert project.run().out == "slow\n" * 8 + "2 slots\n"
    project.edit("app.py", "- {0})", "- {0, 1})")
    assert project.run().out == "2 slots\n"


def test_a_frame_that_is_not_joined_at_once_goes_to_an_idle_slot(inline):
    inline.script("""
        @dots.fork
        def child():
            mark("child")

        @dots.fork
        def parent():
            thread = child()
            await_mark("child")
            return dots.join(thread)

        print(dots.join(parent()))
    """)
    assert inline.run().out == "None\n"


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["program", "slots"])
def test_a_kill_loses_little(inline, victim):
    inline.script("""
        @dots.fork
        def node(depth, n):
            if depth:
                return sum(dots.join([node(depth - 1, 3 * n + i) for i in range(3)]))
            time.sleep(0.002)
            print(n)
            return 1

        total = dots.join(node(7, 0))
        await_mark("killed")
        print("total", total)
    """)
    run = inline.start()
    wait_until(lambda: len(run.out.split()) > 1400)
    if victim == "program":
        run.kill(), inline.mark("killed")
        wait_until(lambda: not inline.processes())
        lines = run.out + inline.run().out
    else:
        kill(inline.slots()), inline.mark("killed")
        lines = run.finish().out
    assert lines.endswith("total 2187\n")
    assert len(lines.splitlines()) < 2187 + 400  # 100 ms of both slots is 100 leaves.


@pytest.mark.parametrize(
    ("memo_bytes", "size"), [(2**26, 150), pytest.param(2**14, 60, marks=pytest.mark.full)]
)
def test_dynamic_programs_stay_linear(project, memo_bytes, size):
    project.set_limits(MEMO_BYTES=memo_bytes)
    project.script("""
        import math

        @dots.fork
        def fib(n):
            return n if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))

        @dots.fork
        def paths(i, j):
            return 1 if not i * j else sum(dots.join([paths(i - 1, j), paths(i, j - 1)]))

        size = int(sys.argv[1])
        print(dots.join(fib(80)), dots.join(paths(size, size)) == math.comb(2 * size, size))
    """)
    run = project.run("app.py", size)
    assert run.out == "23416728348467685 True\n" and "within this run" in run.err


@pytest.mark.slow
def test_the_memo_is_bounded(inline):
    inline.set_limits(MEMO_BYTES=2**22, **INLINE["on"])
    inline.script("""
        import resource

        @dots.fork
        def text(n):
            return str(n).ljust(20_000)

        @dots.fork
        def driver():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for n in range(30_000):
                dots.join([text(n), text(n)])
            return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024

        print(dots.join(driver()))
    """)
    assert int(inline.run().out) < 300  # All would be 600 MB.


@pytest.mark.slow
def test_depth_is_limited_as_for_threads(inline):
    inline.set_limits(NESTING_DEPTH=5000, **INLINE["on"])
    inline.script("""
        def plain(n):
            return n and 1 + plain(n - 1)

        @dots.fork
        def chain(n):
            return 1 + dots.join(chain(n - 1)) if n else plain(900)

        @dots.fork
        def both(n, rest):
            return both.local(n, rest - 1) if rest else dots.join(leaf(n))

        @dots.fork
        def leaf(n):
            return plain(n)

        def sunk(depth):
            return sunk(depth - 1) if depth else dots.join(leaf(901))

        @dots.fork
        def circle(n):
            return dots.join(circle(n % 3 + 1))

        print(dots.join([chain(4999), both(900, 200), dots.fork(lambda: [sunk(0), sunk(900)])()]))
        for thread in (dots.fork(lambda: dots.join(chain(-1)))(), circle(0), leaf(10**5)):
            try:
                dots.join(thread)
            except RecursionError as error:
                print(str(error)[:40])
    """)
    assert inline.run().out.splitlines() == [
        "[5899, 900, [901, 901]]",
        "app.chain is nested more than 5000 threa",
        "app.circle would wait on itself: it is f",
        "maximum recursion depth exceeded",
    ]


@pytest.mark.parametrize("mode", ["on", "off"])
def test_errors_are_those_of_a_thread(project, mode):
    project.set_limits(**INLINE[mode])
    project.script("""
        import threading, traceback

        @dots.fork
        def child(how, data):
            data.append(1)
            if how == "exit":
                sys.exit(3)
            return threading.Lock() if how == "lock" else {}[how]

        @dots.fork
        def parent(how, joins):
            thread = child(how, [0])
            return joins and dots.join(thread)

        for case in [("key", True), ("key", False), ("exit", True), ("lock", True)]:
            try:
                dots.join(parent(*case))
            except Exception as error:
                names = {each.name for each in traceback.extract_tb(error.__traceback__)}
                print(type(error).__name__, str(error)[:36], "child" in names, error.__notes__)
    """)
    assert project.run().out.splitlines() == [
        "KeyError 'key' True [\"in the thread app.child('key', [0])\"]",
        "KeyError 'key' True [\"in the thread app.child('key', [0])\"]",
        "RemoteError app.child raised something that cann False"
        " [\"in the thread app.parent('exit', True)\"]",
        "TypeError cannot pickle the result of app.chil False"
        " [\"in the thread app.child('lock', [0])\"]",
    ]


def test_a_result_that_rests_on_a_failure_of_the_machine_is_not_recorded(inline):
    inline.script("""
        @dots.fork
        def allocate(n):
            raise MemoryError

        @dots.fork
        def careful(n):
            print("ran")
            time.sleep(0.01)
            try:
                return dots.join(allocate(n))
            except MemoryError:
                return -1

        print(dots.join(dots.fork(lambda: dots.join(careful(1)))()))
    """)
    assert [inline.run().out for _ in range(2)] == ["ran\n-1\n"] * 2


def test_cancels_time_outs_and_races_stop_inline_work(inline):
    inline.script(
        FIB.format(options="")
        + """
    @dots.fork
    def stubborn(n):
        try:
            print("started")
            return dots.join(fib(n))
        except BaseException:
            return "swallowed"

    @dots.fork
    def parent():
        endless = fib(200)
        dots.cancel(endless)
        try:
            dots.join(endless)
        except dots.Cancelled:
            return dots.race([fib(201), fib(12)])

    print(dots.join(parent()))
    outer = dots.fork(lambda n: dots.join(stubborn(200)), timeout=0.5)
    for n in range(2):
        try:
            print(dots.join(outer(n)))
        except TimeoutError:
            print("timed out")
    """
    )
    assert inline.run().out.replace("started\n", "") == "144\ntimed out\ntimed out\n"


def test_a_frame_that_crashes_its_slot_is_named(inline):
    inline.script("""
        @dots.fork
        def node(depth, n):
            if (depth, n) == (0, 11):
                os._exit(7)
            return depth and sum(dots.join([node(depth - 1, 2 * n + i) for i in range(2)]))

        dots.join(node(4, 0))
    """)
    error = inline.run(status=1).err
    assert "app.node killed its slot 3 times" in error and "in the thread app.node(0, 11)" in error


def test_a_checkpoint_holds_frames_that_have_not_started(inline):
    inline.script("""
        @dots.fork
        def child():
            raise ValueError("from the child")

        @dots.fork
        def parent(first):
            first and child()
            state = dots.state([])
            if not state:
                state.append(1)
                dots.checkpoint()
                raise KeyError

        dots.join(parent.options(retries=1)(True))
    """)
    assert "from the child" in inline.run(status=1).err


def test_the_papers_names_run_inline(inline):
    inline.script("""
        from dots import dots_fork, dots_join

        def fib(n, path):
            if n < 2:
                return n
            a, b = dots_fork(fib, n - 1, 2 * path), dots_fork(fib, n - 2, 2 * path + 1)
            return dots_join(a) + dots_join(fib if path == 9 else b)

        print(dots_join(dots_fork(fib, 16, 1)))
    """)
    assert inline.run().out == "987\n"
    assert recorded(inline)["app.fib"] < 3193 // 2


def test_equal_inline_forks_that_draw_numbers_are_separate_samples(inline):
    inline.script("""
        import random

        @dots.fork
        def draw():
            return random.Random().random()

        print(dots.join(dots.fork(lambda: len(set(dots.join([draw(), draw()]))))()))
    """)
    assert inline.run().out == "2\n"


@pytest.mark.slow
def test_a_large_global_is_checked_quickly_or_named(project):
    project.script("""
        import collections
        ROWS = [{"id": n, "tags": [n]} for n in range(10_000)]
        QUEUES = [collections.UserList([n]) for n in range(1500)]
        first, other = dots.fork(lambda n: ROWS[n]["tags"]), dots.fork(lambda n: QUEUES[n][0])
        threads = [first(n) for n in range(8)]
        ROWS[1]["tags"].append(0)
        print(dots.join([threads[1], first(1)]), sum(dots.join([other(n) for n in range(17)])))
    """)
    run = project.run()
    assert run.out == "[[1], [1, 0]] 136\n"
    assert len(re.findall("whether `QUEUES` has changed; .* dots.put", run.err)) == 1


def test_a_frame_has_the_same_room_on_the_stack_as_a_thread(inline):
    inline.script("""
        def room(depth):
            try:
                return room(depth + 1)
            except RecursionError:
                return depth

        def sunk(depth, thread):
            return sunk(depth - 1, thread) if depth else dots.join(thread)

        frame, thread = dots.fork(room), dots.fork(lambda n: room(n), inline=False)
        within = dots.fork(lambda: [sunk(n, frame(n)) - n for n in (0, 5, 700)])
        print(len({*dots.join(within()), dots.join(thread(1)), room(0)}))
    """)
    assert inline.run().out == "1\n"


def test_a_frame_resumes_its_own_checkpoint_and_is_recorded_with_its_files(inline):
    inline.script("""
        @dots.fork
        def count(n):
            steps = dots.state([])
            while len(steps) < 4:
                print("step", len(steps))
                steps.append(open("data.txt").read()), dots.checkpoint()
                if len(steps) == 2 and not marks("failed"):
                    raise ValueError(mark("failed"))
            return steps

        outer = dots.fork(lambda n: dots.join(count(0)))
        print(dots.join(outer(sys.argv[1])))
    """)
    inline.write("data.txt", "a")
    assert inline.run("app.py", 1, status=1).out == "step 0\nstep 1\n"
    assert inline.run("app.py", 2).out == "step 2\nstep 3\n['a', 'a', 'a', 'a']\n"
    assert inline.run("app.py", 3).out == "['a', 'a', 'a', 'a']\n"
    inline.write("data.txt", "b")
    assert inline.run("app.py", 4).out.endswith("step 3\n['b', 'b', 'b', 'b']\n")
