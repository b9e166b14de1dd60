"""`dots.Pool`. CPython's own tests for pools are in peers/."""

import itertools
import multiprocessing.pool
import os
import queue
import threading
import time

import pytest

import dots
from support import wait_until

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def pool():
    with dots.Pool() as pool:
        yield pool


def add(tally, name=""):
    tally.add(name)
    return name


def spin(tally):
    tally.add("began")
    try:
        while not tally.count("go"):
            time.sleep(0.01)
    finally:
        tally.add("stopped")


def inverse(n):
    return 1 // n


def test_every_method_gives_what_plain_calls_give(pool):
    items, pairs = range(-300, 0), [(2, 5), [3, 2]]
    plain = list(map(abs, items))
    assert isinstance(pool, multiprocessing.pool.Pool)
    assert pool.apply(int, ["11"], {"base": 2}) == pool.apply_async(abs, [-3]).get() == 3
    assert pool.map(abs, items) == pool.map_async(abs, iter(items), 7).get() == plain
    assert pool.starmap(pow, pairs) == pool.starmap_async(pow, pairs).get() == [32, 9]
    for make in list, iter:
        assert list(pool.imap(abs, make(items))) == plain
        assert sorted(pool.imap_unordered(abs, make(items), 5), reverse=True) == plain


@pytest.mark.parametrize(("options", "runs"), [({}, 6), ({"checkpoint": True}, 1)])
def test_every_call_runs_unless_checkpoints_are_asked_for(tally, options, runs):
    for _ in range(2):
        with dots.Pool(**options) as pool:
            assert pool.starmap(add, [(tally, "a")] * 3) == ["a"] * 3
    assert tally.count("a") == runs


def test_a_map_raises_its_first_error_once_all_calls_have_ended(pool, tally):
    with pytest.raises(ZeroDivisionError):
        pool.map(lambda n: tally.add() // n + {1: 1, 2: 2}[n], [1, 0, 3, 2])
    assert tally.count() == 4


@pytest.mark.parametrize("make", [list, iter])
@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
def test_an_iterator_goes_on_after_an_error(pool, method, make):
    results, seen = getattr(pool, method)(inverse, make([0, threading.Lock(), 1])), []
    for _ in range(4):
        try:
            seen.append(str(next(results)))
        except Exception as error:
            seen.append(type(error).__name__)
    assert sorted(seen) == ["1", "StopIteration", "TypeError", "ZeroDivisionError"]


def test_a_call_cannot_end_an_iterator_by_raising_stop_iteration(pool):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(pool.imap(next, [iter([])]))


def test_an_iterators_items_may_wait_for_its_results(pool):
    (items := queue.SimpleQueue()).put(3)
    seen = []
    for result in pool.imap(lambda n: n - 1, iter(items.get, 0)):
        seen.append(result)
        items.put(result)
    assert seen == [2, 1, 0]


def test_endless_items_are_taken_only_a_bounded_way_ahead(pool, monkeypatch):
    monkeypatch.setattr("dots._adapters.pool_results._AHEAD", 0)
    results = pool.imap(abs, items := itertools.count())
    assert list(itertools.islice(results, 600)) == list(range(600))
    pool.terminate()
    assert next(items) < 600 + 300
    with pytest.raises(dots.Cancelled):
        list(results)


def test_a_result_that_is_not_ready_times_out(pool, tally):
    result, results = pool.apply_async(spin, [tally]), pool.imap_unordered(spin, [tally])
    assert not result.ready()
    for wait in result.get, results.next:
        with pytest.raises(multiprocessing.TimeoutError):
            wait(0.01)
    with pytest.raises(ValueError, match="not ready"):
        result.successful()
    tally.add("go")
    assert result.get() is next(results) is None and result.successful()


def test_join_waits_for_unread_iterators_and_for_callbacks(pool, tally):
    called = []
    pool.imap(add, (tally for _ in range(5)))
    pool.map_async(inverse, [1, -1], None, called.append, called.append)
    pool.apply_async(inverse, [0], {}, called.append, lambda error: called.append(type(error)))
    with pytest.raises(ValueError, match="still running"):
        pool.join()
    pool.close()
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])
    pool.join()
    assert tally.count() == 5 and called in (
        [[1, -1], ZeroDivisionError],
        [ZeroDivisionError, [1, -1]],
    )


def test_a_callback_can_terminate_the_pool_which_stops_running_calls(pool, tally):
    called = []
    slow = pool.apply_async(spin, [tally], {}, called.append, called.append)
    wait_until(lambda: tally.count("began"))
    pool.apply_async(abs, [1], callback=lambda _: pool.terminate())
    with pytest.raises(dots.Cancelled):
        slow.get()
    wait_until(lambda: tally.count("stopped"))
    assert not called


def nested(depth):
    with dots.Pool() as pool:
        below = [depth - 1] * bool(depth)
        later = pool.map_async(nested, below)
        return 1 + sum([*pool.map(nested, below), *pool.imap(nested, iter(below)), *later.get()])


def test_waiting_for_a_pool_in_a_thread_frees_its_slot():
    assert dots.join(dots.fork(nested)(3)) == 40


@pytest.mark.parametrize("most", [1, 2])
def test_a_process_is_replaced_after_so_many_calls(most):
    import psutil

    with dots.Pool(maxtasksperchild=most) as pool:
        pids = pool.map(lambda _: os.getpid(), range(6))
    assert max(map(pids.count, pids)) <= most
    wait_until(lambda: not any(psutil.pid_exists(x) for x in pids if pids.count(x) == most))


@pytest.mark.parametrize("kind", ["Pool", "Executor"])
def test_a_global_may_hold_the_pool_and_its_calls_are_still_reused(project, kind):
    project.script(f"""
        import functools, types
        kit, SIZE = types.SimpleNamespace(), 0

        def start(size):
            global SIZE
            SIZE = size

        def score(n):
            mark("ran")
            if n < 0:
                return SIZE * n
            with kit.pool:  # This closes only the thread's own copy.
                return sum(kit.map(score, [-n]))

        with dots.{kind}(initializer=start, initargs=[10], checkpoint=True) as kit.pool:
            kit.map = functools.partial(kit.pool.map)
            print(*[x for n in (1, 2, 3) for x in kit.map(score, [n])])
    """)
    assert project.run(DOTS_SLOTS=1).out == project.run().out == "-10 -20 -30\n"
    assert len(project.marks("ran")) == 6


def test_seeded_calls_draw_the_same_in_every_run_and_serially(project):
    project.script("""
        import random
        random.seed(1)
        draw = lambda _: random.random()
        with dots.Pool() as pool:
            drawn = [pool.apply(draw, [0]), *pool.map(draw, [0] * 3)]
            drawn += [*pool.imap(draw, iter([0] * 3)), *pool.map_async(draw, [0] * 3).get()]
        print(len({*drawn, random.random()}), drawn[0] == random.Random(1).random(), drawn)
    """)
    out = project.run().out
    assert out.startswith("11 True") and out == project.run(DOTS_SERIAL=1).out


def test_an_exit_stops_an_open_pool_and_an_import_of_dots_does_not_load_it(project):
    project.script("""
        import sys
        print({"multiprocessing.pool", "dots._adapters.pool"} & {*sys.modules}, "Pool" in dir(dots))
        dots.Pool().apply_async(await_mark, ["never"])
    """)
    assert project.run().out == "set() True\n"
