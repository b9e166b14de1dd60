"""`dots.history`, and the arguments in `history list`."""

import json

import pytest

from support import BIN

SWEEP = """
    import dataclasses, json, numpy

    @dataclasses.dataclass
    class Model:
        size: int

    BASE = 10

    @dots.fork
    def simulate(data, rate, seconds=1, **more):
        mark("ran")
        return BASE * rate + len(open(f"{rate}.txt").read())

    def table():
        rows = dots.history(simulate)
        assert all(row.pop("seconds") >= 0 and row.pop("finished_at") > 1e9 for row in rows)
        print(json.dumps(rows, default=repr))

    if __name__ == "__main__" and sys.argv[1:]:
        table()
    elif __name__ == "__main__":
        dots.join(simulate("small", 1))
        dots.join(simulate(Model(3), rate=2, seconds=5, flag=True))
        dots.join(simulate(numpy.zeros(50_000), 3))
"""


@pytest.mark.slow
def test_it_lists_what_a_fork_would_reuse_now(project):
    def table(*command):
        return json.loads(project.run(*command or ("app.py", "table")).out)

    project.script(SWEEP)
    for rate in (1, 2, 3):
        project.write(f"{rate}.txt", "x")
    assert table() == []
    project.run()
    small, model, large = rows = table()
    assert small == {"data": "small", "rate": 1, "seconds_": 1, "result": 11}
    assert model == {"data": "Model(size=3)", "rate": 2, "seconds_": 5, "flag": True, "result": 21}
    assert large["data"].startswith("<ndarray ") and (large["rate"], large["result"]) == (3, 31)
    assert table("-c", "import app; app.table()") == rows

    shown = [each["arguments"] for each in project.report("history", "list")]
    assert {"data": "<Model>", "rate": "2", "seconds": "5", "flag": "True"} in shown
    assert "data='small', rate=1" in project.control("history", "list").out

    project.write("2.txt", "edited")
    assert table() == [small, large]
    project.edit("app.py", "BASE = 10", "BASE = 20")
    assert table() == [] == table("-c", "import app; app.table()")
    assert len(project.marks("ran")) == 3


def test_it_lists_each_call_of_a_long_map_and_only_the_functions_own(project):
    project.script("""
        import functools

        def power(base, n):
            return base**n % 7

        plain, two, three = map(dots.fork, [power, *(functools.partial(power, n) for n in (2, 3))])
        list(plain.starmap((5, n) for n in range(6000))), dots.join([two(4), three(4)])
        rows = dots.history(plain)
        assert sorted((x["n"], x["result"]) for x in rows) == [(n, 5**n % 7) for n in range(6000)]
        assert [(x["n"], x["result"]) for x in dots.history(two)] == [(4, 2)]
        assert dots.history(plain.options(max_age=0)) == []
    """)
    project.run()


@pytest.mark.slow
def test_the_pytest_fixture_gives_each_test_an_empty_history(project):
    project.write(
        "test_app.py",
        """
        import dots, pytest

        @dots.fork
        def double(n):
            return 2 * n

        @pytest.mark.parametrize("n", [1, 2])
        def test_double(dots_cluster, n):
            assert dots.join(double(n)) == 2 * n
            assert [row["n"] for row in dots.history(double)] == [n]
        """,
    )
    assert "2 passed" in project.spawn(BIN / "pytest", "-q").finish().out
    assert not project.access.parent.exists()
