"""A quick function's calls run in chunks, and each stays a call of its own."""

import pytest

from support import INLINE


@pytest.fixture(autouse=True)
def chunked(project):
    project.set_limits(**INLINE["on"])


@pytest.mark.slow
def test_each_result_is_recorded_and_reused_alone(project):
    project.script("""
        @dots.fork
        def square(n):
            print("ran")
            return [n * n]

        if size := int(sys.argv[1]):
            assert list(square.map(range(size))) == [[n * n] for n in range(size)]
        else:
            assert dots.join([square(n=999), square(1000)]) == [[999**2], [1000**2]]
    """)
    assert project.run("app.py", 1000).out.count("ran") == 1000
    assert project.report("history", "stats")[0]["results"] == 1000
    assert project.run("app.py", 0).out == "ran\n"
    run = project.run("app.py", 1010)
    assert run.out.count("ran") == 9 and "reused 1001 results from earlier runs" in run.err
    assert project.run("app.py", 1010, DOTS_FRESH=1).out.count("ran") == 1010


@pytest.mark.slow
def test_items_of_any_kind_give_what_their_forks_give(project):
    project.script("""
        import dataclasses, functools, numpy

        @dataclasses.dataclass
        class Box:
            n: int

        SCALE = 0

        @dots.fork
        def show(item, suffix="!"):
            if item is None:
                raise ValueError(SCALE)
            return "x" * 10**6 if type(item) is bytes else f"{item!r:.30}{SCALE}{suffix}"

        def items():
            global SCALE
            one = []
            for n in range(700):
                SCALE = n // 100
                one[:] = [n]
                yield [n, 1.0 * n, one, Box(n), None, (n, "a"), numpy.arange(n % 5)][n % 7]
                if n % 250 == 0:
                    yield from (b"large", numpy.zeros(10**5))

        def plain(item):
            try:
                return show.local(item)
            except ValueError as error:
                return error

        expected = [repr(plain(each)) for each in items()]
        assert list(map(repr, show.map(items(), return_exceptions=True))) == expected
        power = dots.fork(functools.partial(pow, 2))
        assert list(power.map(range(99))) == [2**n for n in range(99)]
    """)
    project.run()
    assert "from earlier runs" in project.run().err


def test_an_error_or_a_crash_names_its_own_call(project):
    project.script("""
        @dots.fork
        def work(n):
            n == 1500 and os._exit(7)
            return 1 // (n - 700) and 0

        for items in (range(1000), range(1000, 2000)):
            results = []
            try:
                results.extend(work.map(items))
            except Exception as error:
                print(len(results), type(error).__name__, error.__notes__)
    """)
    assert project.run().out.splitlines() == [
        "700 ZeroDivisionError ['in the thread app.work(700)']",
        "500 Crashed ['in the thread app.work(1500)']",
    ]


def test_a_call_that_never_ends_holds_back_no_earlier_result(project):
    project.script("""
        @dots.fork
        def work(n):
            while n == 1011:
                time.sleep(0.01)
            return n

        print(next(each for each in work.map(range(10**9)) if each == 1010))
    """)
    assert project.run().out == "1010\n"


@pytest.mark.slow
def test_a_file_that_a_few_calls_read_is_in_their_footprints(project):
    project.script("""
        @dots.fork
        def work(n):
            return len(open("data.txt").read()) if n % 400 == 399 else 0

        print(sum(work.map(range(1200))), dots.join(dots.fork(lambda: sum(work.map(range(800))))()))
    """)
    for size in (1, 2):
        project.write("data.txt", "x" * size)
        assert project.run().out == f"{3 * size} {2 * size}\n"


@pytest.mark.slow
def test_the_bar_counts_each_call(project):
    project.script("list(dots.fork(abs).map(range(int(sys.argv[1])), progress=True))")
    assert "2,000/2,000" in project.run("app.py", 2000).err
    assert "2,500/2,500, 2,000 reused" in project.run("app.py", 2500).err


GRAPH = """
import random
from dots._calls.waiting_frames import Waiters

def plain(number, *inputs):
    if number > 0 and number % 401 == 390:
        raise ValueError(number)
    total = number + sum(len(x) if isinstance(x, (list, range)) else x for x in inputs)
    if number == 600:
        time.sleep(0.5)
    return [total] * 3000 if number % 97 == 0 else range(9) if number % 89 == 0 else total % 1009

def node(number, a, b):
    return plain(number, a, b)

def build(call, start):
    chance, nodes = random.Random(int(sys.argv[1])), [start]
    for number in range(1000):
        near = nodes[-1 - number % 401 :][-chance.choice([1, 1, 30]) :] if number % 401 else [start]
        near = near[len(near) > 1 :]
        nodes.append(call(number, chance.choice(near), chance.choice([1, near[-1]])))
    return nodes[1:]

def calmly(number, *inputs):
    try:
        return next((x for x in inputs if isinstance(x, Exception)), None) or node(number, *inputs)
    except ValueError as error:
        return error

def main():
    forked, sent, gather = dots.fork(node), [], Waiters._gather
    dots.join([forked(-n, 0, 0) for n in range(1, 50)])
    Waiters._gather = lambda *args: sent.append(gather(*args)) or sent[-1]
    threads = build(forked, dots.fork(gate)())
    mark("built")
    got = dots.join(threads, return_exceptions=True)
    assert repr(got) == repr(build(calmly, 1))
    return sum(map(len, sent)), len(dots.history(forked))

def gate():
    await_mark("built")
    return 1

print(*main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_linked_chunk_gives_and_records_what_single_calls_would(project, seed):
    project.script(GRAPH)
    together, recorded = map(int, project.run("app.py", seed).out.split())
    assert together > 300 and recorded > 1000
    assert int(project.run("app.py", seed).out.split()[1]) == recorded


def test_a_cancel_within_a_chain_stops_what_follows_and_prints_are_not_repeated(project):
    project.script("""
        def gate():
            await_mark("go")
            return 0

        def loud(n):
            print(n)
            return 1 / (n - 60) and n + 1

        add, say, start = dots.fork(lambda n: n + 1), dots.fork(loud), dots.fork(gate)()
        dots.join([f(-n) for n in range(1, 50) for f in (add, say)])
        chain, echo = [start], start
        for _ in range(200):
            chain.append(add(chain[-1]))
            echo = say(echo)
        dots.cancel(chain[100])
        mark("go")
        ends = dots.join([*chain, echo], return_exceptions=True)
        assert ends[:100] == list(range(100)) and type(ends[-1]) is ZeroDivisionError
        assert all(type(each) is dots.Cancelled for each in ends[100:-1])
    """)
    assert sorted(map(int, project.run().out.split())) == list(range(-49, 61))


def test_a_rerun_of_a_chain_runs_none_of_it(project):
    project.script("""
        step = dots.fork(lambda total, n: print("ran") or total + n)
        total = 0
        for n in range(int(sys.argv[1])):
            total = step(total, n)
        print(dots.join(total))
    """)
    assert project.run("app.py", 1500).out.count("ran") == 1500
    run = project.run("app.py", 1510)
    assert run.out == "ran\n" * 10 + "1139295\n" and "reused 1500 results" in run.err


def test_one_call_of_a_chunk_can_be_cancelled_or_shared(project):
    project.script("""
        @dots.fork
        def work(n):
            print(n)
            while n == 150 and not marks("go"):
                mark("slow"), time.sleep(0.01)
            return n

        threads = [work(n) for n in range(300)]
        await_mark("slow")
        equal = [work(n) for n in range(140, 160)]
        dots.cancel(threads[150])
        mark("go")
        assert dots.join(equal) == list(range(140, 160))
        assert dots.join(threads[151:]) == list(range(151, 300))
    """)
    ran = sorted(map(int, project.run().out.split()))
    assert [n for n in ran if n != 150] == [n for n in range(300) if n != 150]


@pytest.mark.slow
def test_a_call_that_holds_the_gil_keeps_no_later_one_back_and_can_be_cancelled(project):
    project.script("""
        import ctypes

        @dots.fork
        def work(n):
            return ctypes.PyDLL(None).sleep(1000) if n == 150 else n

        threads = [work(n) for n in range(300)]
        assert dots.join(threads[151:]) == list(range(151, 300))
        dots.cancel(threads[150])
        assert dots.join(threads[:150]) == list(range(150))
    """)
    project.run()


def test_equal_forks_share_no_error(project):
    project.script("""
        @dots.fork
        def work():
            mark("started"), await_mark("go")
            if marks("started") == 1:
                raise ValueError

        threads = [work(), work()]
        await_mark("started"), dots.join(dots.fork(abs)(1)), mark("go")
        print(dots.join(threads, return_exceptions=True))
    """)
    assert project.run().out == "[ValueError(), None]\n"


@pytest.mark.slow
def test_threads_that_were_sent_ahead_run_once_though_one_holds_the_gil(project):
    project.script("""
        import ctypes

        @dots.fork(inline=False)
        def work(n):
            n == 700 and ctypes.PyDLL(None).sleep(3)
            os.write(1, b"%d " % n)

        dots.join([work(n) for n in range(1000)])
    """)
    assert sorted(map(int, project.run().out.split())) == list(range(1000))
