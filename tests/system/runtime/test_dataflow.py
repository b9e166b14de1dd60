"""Threads as arguments, and the rest of the joins."""

import collections
import random
import subprocess
import threading

import numpy as np
import pytest

import dots
from support import BIN, ROOT, wait_until

pytestmark = pytest.mark.usefixtures("cluster")

Pair = collections.namedtuple("Pair", "left right")


@dots.fork
def echo(value):
    return value


@dots.fork
def counted(tally, *values, **named):
    tally.add()
    return repr((values, named))


@dots.fork
def gated(tally, name):
    tally.add(f"{name} started")
    try:
        wait_until(lambda: tally.count(f"{name} go"))
    finally:
        tally.add(f"{name} ended")
    return name


@dots.fork
def invert(n):
    return 1 / n


VALUES = [1, "a", [1, (2.0, None)], {"x": {1}}, Pair(1, [2]), np.arange(3), np.arange(50_000)]
SHAPES = [
    lambda x: x,
    lambda x: [x, 1, x],
    lambda x: ({"a": [x]}, Pair(0, x)),
    lambda x: [x, np.ones(2)],
]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_on_a_thread_is_the_call_on_its_result(tally, shape):
    @dots.fork
    def show(prefix, value):
        type(tally)(prefix).add()
        return repr(value)

    for number, value in enumerate(VALUES, 1):
        result = dots.join(echo(value))
        assert dots.join(show(tally.prefix, shape(echo(value)))) == repr(shape(result))
        assert dots.join(show(tally.prefix, value=shape(result))) == repr(shape(result))
        assert tally.count() == number


@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph_gives_the_plain_answer(seed):
    def combine(number, inputs):
        return [number, sum(x[1] for x in inputs) % 1009 + number] + [Pair(0, 0)] * (
            number % 5 == 0
        )

    chance, forked, plain, threads = random.Random(seed), dots.fork(combine), [], []
    for number in range(150):
        chosen = chance.sample(range(number), min(number, chance.randint(0, 3)))
        plain.append(combine(number, [plain[each] for each in chosen]))
        threads.append(forked(number, [threads[each] for each in chosen]))
        if chance.random() < 0.1:
            dots.join(chance.choice(threads))
    assert dots.join(threads) == plain


def test_a_waiting_call_has_its_arguments_as_they_were(tally):
    values = [gated(tally, "a"), 1]
    thread = counted(tally, values, again=values)
    values.append(2)
    tally.add("a go")
    assert dots.join(thread) == "((['a', 1],), {'again': ['a', 1]})"


def test_an_error_passes_down_a_long_chain_and_names_its_stage(tally):
    before, thread = threading.active_count(), invert(dots.fork(len)(gated(tally, "")))
    for _ in range(5000):
        thread = echo(thread)
    assert threading.active_count() <= before + 1 and not thread.done()
    tally.add(" go")
    with pytest.raises(ZeroDivisionError) as caught:
        dots.join(thread)
    first, second = caught.value.__notes__
    assert "invert(0)" in first and "echo, which needs the result of" in second


def test_a_cancel_stops_the_inputs_that_nobody_else_wants(tally):
    own, shared = gated(tally, "own"), gated(tally, "shared")
    doomed, other = echo([echo(echo(own)), shared]), echo(shared)
    wait_until(lambda: tally.count("own started") and tally.count("shared started"))
    dots.cancel(doomed)
    wait_until(lambda: tally.count("own ended"))
    tally.add("shared go"), tally.add("own go")
    assert dots.join(other) == "shared" and tally.count("shared started") == 1
    with pytest.raises(dots.Cancelled):
        dots.join(doomed)
    assert dots.join(own) == "own"  # It is wanted after all.


def test_a_per_context_input_keeps_the_parent_out_of_the_history(tally):
    @dots.fork
    def parent(tally):
        return dots.join(echo([dots.fork(tally.add, checkpoint=False)()]))

    assert [dots.join(parent(tally)) for _ in range(2)] == [[1], [2]]


def test_a_thread_is_refused_where_it_cannot_be_replaced():
    with pytest.raises(TypeError, match="within lists, tuples and dicts"):
        echo({echo(1)})


def test_joins_take_any_collection_and_can_return_exceptions():
    assert dots.join({"a": echo(1), "b": echo(2)}) == {"a": 1, "b": 2}
    assert dots.join(echo(n) for n in range(3)) == [0, 1, 2]
    assert dots.join({}) == {} and dots.join({1: echo(1)}.values(), timeout=60) == [1]
    one, error = dots.join((invert(1), invert(0)), return_exceptions=True)
    assert one == 1 and type(error) is ZeroDivisionError
    assert type(dots.join(invert(0), return_exceptions=True)) is ZeroDivisionError
    assert list(dots.fork(pow).starmap([(2, 3), [echo(3), 2]])) == [8, 9]
    pairs = [(n, 7) for n in range(3000)]
    assert list(dots.fork(lambda a, b: a % b).starmap(pairs)) == [n % 7 for n in range(3000)]


PIPELINE = """
    import dataclasses, numpy, resource

    @dataclasses.dataclass
    class Table:
        cells: object

    SCALE = 2

    @dots.fork
    def load():
        return Table(numpy.ones(8_000_000))

    @dots.fork(cores=2)
    def scale(table):
        mark("scaled")
        return type(table)(SCALE * table.cells)

    @dots.fork
    def nested():
        thread = dots.fork(lambda table: table.cells[0])(scale(load()))
        while not thread.done():
            pass
        return dots.join(thread)

    before, table = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, load()
    for SCALE in (2, 3):
        table = scale(table)
    SCALE = 2
    print(dots.join([dots.fork(lambda table: table.cells[0])(table), nested()]) == [6, 2])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 40_000)
"""


@pytest.mark.slow
def test_large_values_of_the_scripts_classes_do_not_pass_through_the_program(project):
    project.script(PIPELINE)
    assert [project.run().out for _ in range(2)] == ["True\nTrue\n"] * 2
    assert len(project.marks("scaled")) == 2
    assert project.run(DOTS_SERIAL=1).out.startswith("True\n")


def test_a_checkpoint_waits_for_calls_that_it_cannot_hold(project):
    project.script("""
        if not (state := dots.state([])):
            dots.fork(mark)(dots.fork(lambda: time.sleep(0.2) or "written")())
            state.append(1)
            dots.checkpoint()
            os._exit(0)
    """)
    project.run(), project.run()
    assert len(project.marks("written")) == 1


def test_a_join_tells_of_another_threads_failure_while_it_waits(project):
    project.script("""
        slow, bad = dots.fork(await_mark)("go"), dots.fork(lambda n: 1 / n)(0)
        dots.join([slow, bad])
    """)
    program = project.start()
    wait_until(lambda: "still waits for app.await_mark: ZeroDivisionError" in program.err)
    project.mark("go")
    program.finish(status=1)


TYPED = """
from typing import assert_type
import dots

@dots.fork
def load(name: str) -> list[int]: ...
@dots.fork
def fit(data: list[int], rate: float) -> float: ...
@dots.fork
def best(scores: list[float]) -> str: ...

score = fit(load("a"), 0.5)
assert_type(dots.join(best([score, score])), str)
assert_type(dots.join({"a": score}), dict[str, float])
assert_type(dots.join(x for x in [score]), list[float])
assert_type(dots.join([score], return_exceptions=True), list[float | Exception])
fit(score, 0.5)  # type: ignore[arg-type]
"""


@pytest.mark.full
def test_types_carry_through(project):
    command = (
        BIN / "mypy",
        "--strict",
        "--disable-error-code=empty-body",
        project.write("t.py", TYPED),
    )
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
