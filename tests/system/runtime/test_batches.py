"""A map over a quick function sends its calls in batches, and each stays a call of its own."""

import pytest

from support import INLINE


@pytest.fixture(autouse=True)
def batched(project):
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
