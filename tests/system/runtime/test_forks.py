"""Fork, join, groups, cancel and options, from this process on real slots."""

import functools
import itertools
import math
import os
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import dots
from support import wait_until

pytestmark = pytest.mark.usefixtures("cluster")


@dots.fork
def fib(n):
    return n if n < 2 else dots.join(fib(n - 1)) + dots.join(fib(n - 2))


@dots.fork
def echo(value):
    return value


@dots.fork
def counted(tally, name=""):
    return tally.add(name)


@dots.fork
def gated(tally, name):
    """Runs until the test opens its gate, and notes how it ended."""
    tally.add(f"{name} started")
    try:
        while not tally.count(f"{name} go"):
            time.sleep(0.005)
    finally:
        tally.add(f"{name} ended")
    return name


@dots.fork
def fails(tally, times=math.inf):
    if (attempt := tally.add()) <= times:
        raise KeyError(f"attempt {attempt}")
    return attempt


@dataclass
class Point:
    x: int

    @dots.fork
    def scaled(self, factor):
        return Point(self.x * factor)


def test_memoized_recursion_gives_the_exact_answer():
    assert dots.join(fib(80)) == 23416728348467685


def test_a_list_or_tuple_joins_in_order():
    assert dots.join([echo(n) for n in range(300)]) == list(range(300))
    assert dots.join((echo("a"), echo("b"))) == ("a", "b")
    assert dots.join([]) == []


def test_a_thread_runs_in_another_process_and_local_in_this_one():
    pid = dots.fork(checkpoint=False)(os.getpid)
    assert dots.join(pid()) != os.getpid() == pid.local()


def test_methods_partials_builtins_and_lambdas_can_be_forked():
    assert dots.join([Point(2).scaled(5), Point(3).scaled(5)]) == [Point(10), Point(15)]
    powers = [dots.fork(functools.partial(pow, base))(3) for base in (2, 3)]
    assert dots.join(powers) == [8, 27]
    assert dots.join([dots.fork(lambda x, k=k: x + k)(1) for k in (1, 2)]) == [2, 3]
    assert dots.join([dots.fork(f)(4) for f in (math.sqrt, math.factorial, str)]) == [2, 24, "4"]


def test_a_group_yields_threads_as_they_finish(tally):
    slow, quick = gated(tally, "slow"), echo("quick")
    group = dots.Group([slow, quick])
    assert (group.join_any(), len(group)) == (quick, 1)
    group.add(echo("later"))
    assert dots.join(group) == "later"
    tally.add("slow go")
    assert [dots.join(thread) for thread in group] == ["slow"]
    with pytest.raises(ValueError, match="empty"):
        group.join_any()


def test_a_race_skips_failures_and_cancels_the_losers(tally):
    loser = gated(tally, "loser")
    wait_until(lambda: tally.count("loser started"))
    failed = fails(tally)
    with pytest.raises(KeyError):
        dots.join(failed)
    assert dots.race([failed, loser, echo("winner")]) == "winner"
    wait_until(lambda: tally.count("loser ended"))
    with pytest.raises(dots.Cancelled):
        dots.join(loser)
    with pytest.raises(KeyError):
        dots.race([fails(tally)])


def test_map_is_ordered_lazy_and_bounded():
    taken = itertools.count()
    results = echo.map(next(taken) for _ in itertools.count())
    assert list(itertools.islice(results, 100)) == list(range(100))
    results.close()
    assert next(taken) < 2000


def test_map_raises_or_returns_exceptions():
    invert = dots.fork(lambda n: 1 / n)
    with pytest.raises(ZeroDivisionError):
        list(invert.map([1, 0, 2]))
    one, error, half = invert.map([1, 0, 2], return_exceptions=True)
    assert (one, type(error), half) == (1, ZeroDivisionError, 0.5)


def test_cancel_stops_a_running_subtree(tally):
    @dots.fork
    def parent(tally):
        return dots.join(gated(tally, "leaf"))

    thread = parent(tally)
    wait_until(lambda: tally.count("leaf started"))
    dots.cancel(thread)
    wait_until(lambda: tally.count("leaf ended"))
    with pytest.raises(dots.Cancelled):
        dots.join(thread)


def test_a_shared_thread_stops_only_when_its_last_owner_lets_go(tally):
    first, second = gated(tally, "shared"), gated(tally, "shared")
    wait_until(lambda: tally.count("shared started"))
    dots.cancel(first)
    dots.join(counted(tally))  # The Commander has now seen the cancel.
    tally.add("shared go")
    assert (dots.join(second), tally.count("shared started")) == ("shared", 1)


def test_what_a_cancelled_attempt_returns_is_not_recorded(tally):
    @dots.fork
    def defiant(tally):
        try:
            return gated.local(tally, "defiant")
        except BaseException:
            tally.add("swallowed")
            return "cut short"

    thread = defiant(tally)
    wait_until(lambda: tally.count("defiant started"))
    dots.cancel(thread)
    wait_until(lambda: tally.count("swallowed"))
    tally.add("defiant go")
    assert dots.join(defiant(tally)) == "defiant"


def test_an_exception_keeps_its_type_and_remote_traceback_and_is_not_recorded(tally):
    @dots.fork
    def middle(tally):
        return dots.join(fails(tally, 1))

    with pytest.raises(KeyError, match="attempt 1") as caught:
        dots.join(middle(tally))
    text = "".join(traceback.format_exception(caught.value))
    assert "in middle" in text
    assert 'raise KeyError(f"attempt {attempt}")' in text
    assert dots.join(middle(tally)) == 2


@pytest.mark.parametrize(("retries", "runs"), [(0, 1), (1, 2), (2, 3), (5, 3)])
def test_retries_are_counted(tally, retries, runs):
    thread = fails.options(retries=retries)(tally, 2)
    if retries < 2:
        with pytest.raises(KeyError):
            dots.join(thread)
    else:
        assert dots.join(thread) == 3
    assert tally.count() == runs


def test_a_timeout_stops_each_attempt(tally):
    with pytest.raises(TimeoutError, match=r"timeout of 0\.5 s"):
        dots.join(gated.options(timeout=0.5, retries=1)(tally, "late"))
    wait_until(lambda: tally.count("late ended") == 2)


def test_a_join_that_times_out_leaves_the_thread_running(tally):
    thread = gated(tally, "slow")
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError):
            dots.join(thread, timeout)
    tally.add("slow go")
    assert dots.join(thread) == "slow"


def test_equal_forks_run_once_unless_checkpoint_is_off(tally):
    assert dots.join([counted(tally) for _ in range(5)]) == [1] * 5
    assert dots.join(counted(tally=tally, name="")) == 1
    assert [dots.join(counted.options(checkpoint=False)(tally)) for _ in range(2)] == [2, 3]
    assert dots.join(counted(tally)) == 1


@pytest.mark.parametrize("cause", ["joined", "unjoined", "timeout", "join timeout", "cancelled"])
def test_a_per_context_mark_reaches_every_ancestor(tally, cause):
    @dots.fork
    def child(tally, cause):
        thread = None
        try:
            if cause == "joined":
                dots.join(echo.options(checkpoint=False)(1))
            elif cause == "unjoined":
                echo.options(checkpoint=False)(1)
            elif cause == "timeout":
                dots.join(gated.options(timeout=0.01)(tally, "never"))
            elif cause == "join timeout":
                dots.join(thread := gated(tally, "never"), 0.01)
            else:
                dots.cancel(thread := gated(tally, "never"))
                dots.join(thread)
        except (TimeoutError, dots.Cancelled):
            dots.cancel([] if thread is None else [thread])

    @dots.fork
    def grandparent(tally, cause):
        dots.join(child(tally, cause))
        return tally.add()

    assert [dots.join(grandparent(tally, cause)) for _ in range(2)] == [1, 2]


def test_a_fork_that_would_wait_on_itself_raises():
    @dots.fork
    def cycle(n):
        return dots.join(cycle((n + 1) % 3))

    for thread in [cycle(n) for n in range(3)]:
        with pytest.raises(RecursionError, match="itself"):
            dots.join(thread)


def test_a_parent_waits_for_unjoined_children_and_gets_their_errors(tally):
    @dots.fork
    def careless(tally, fail):
        fails(tally) if fail else counted(tally, "child")
        return "done"

    assert (dots.join(careless(tally, False)), tally.count("child")) == ("done", 1)
    with pytest.raises(KeyError):
        dots.join(careless(tally, True))


def test_a_parent_that_handles_a_failed_list_still_waits_for_the_rest(tally):
    @dots.fork
    def tolerant(tally):
        try:
            dots.join([fails(tally), fails(tally, 10**6), gated(tally, "rest")])
        except KeyError:
            tally.add("rest go")
            return "handled"

    assert (dots.join(tolerant(tally)), tally.count("rest ended")) == ("handled", 1)


def test_a_parent_that_raises_cancels_its_children(tally):
    @dots.fork
    def parent(tally):
        gated(tally, "orphan")
        while not tally.count("orphan started"):
            time.sleep(0.005)
        raise ValueError

    with pytest.raises(ValueError):
        dots.join(parent(tally))
    wait_until(lambda: tally.count("orphan ended"))


def test_any_os_thread_can_fork_in_the_program_and_in_a_thread():
    def squares():
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda n: dots.join(echo(n * n)), range(20)))

    assert squares() == dots.join(dots.fork(squares)()) == [n * n for n in range(20)]


def test_the_slot_cache_outlives_a_thread():
    @dots.fork(checkpoint=False)
    def visit():
        cache = dots.slot_cache()
        cache["visits"] = cache.get("visits", 0) + 1
        return cache["visits"]

    assert max(dots.join(visit()) for _ in range(3)) >= 2


def test_the_papers_names_join_any_thread_of_a_function(tally):
    def square(n):
        return n * n

    first = dots.dots_fork(square, 2)
    for n in (3, 4):
        dots.dots_fork(square, n)
    assert dots.dots_join(first) == 4
    assert {dots.dots_join(square), dots.dots_join(square)} == {9, 16}
    with pytest.raises(dots.DotsError, match="no thread"):
        dots.dots_join(square)
    runs = [dots.dots_join(dots.dots_fork(counted, tally, checkpoint=False)) for _ in range(2)]
    assert runs == [1, 2]
    thread = dots.dots_fork(gated, tally, "never")
    dots.dots_cancel(gated)
    with pytest.raises(dots.Cancelled):
        dots.dots_join(thread)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: echo(1) + 1, r"dots\.join\(thread\)"),
        (lambda: echo(1) == 1, r"dots\.join\(thread\)"),
        (lambda: bool(echo(1)), r"dots\.join\(thread\)"),
        (lambda: echo({echo(1)}), r"dots\.join\(thread\)"),
        (lambda: dots.join(dots.fork(lambda: echo(1))()), r"dots\.join\(thread\)"),
        (lambda: dots.join(3), "takes a thread"),
        (lambda: dots.join([3]), "not int"),
        (lambda: dots.state(0), r'\{"value": 0\}'),
        (lambda: echo(1, 2), "too many"),
        (lambda: f"{echo(1.0):.2f}", "not its result; write dots.join"),
        (lambda: dots.fork(retry=1), "the options are"),
        (lambda: dots.fork(lambda: (yield)), "generator"),
        (lambda: echo(threading.Lock()), "cannot pickle an argument.*lock.*inside the thread"),
        (
            lambda: dots.join(dots.fork(lambda: threading.Lock())()),
            "cannot pickle the result.*lock",
        ),
    ],
)
def test_misuse_shows_the_right_spelling(misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse()


@pytest.mark.parametrize(
    "option",
    [
        {"retries": -1},
        {"timeout": 0},
        {"timeout": math.nan},
        *({"resources": {"gpu": x}} for x in (-1, 1.5)),
    ],
)
def test_an_option_out_of_range_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        echo.options(**option)


SCALE = [1]


@dots.fork
def scaled(prefix, n):
    with open(f"{prefix}-", "a") as file:
        file.write(".")
    return n * SCALE[0], os.getenv("SCALED_UNIT")


def test_the_short_way_for_frequent_forks_has_the_same_keys_and_sees_changes(
    cluster, tally, monkeypatch
):
    expected = [(n, None) for n in range(200)]
    assert dots.join([scaled(tally.prefix, n) for n in range(200)]) == expected
    assert dots.join([scaled(tally.prefix, n=n) for n in range(200)]) == expected
    assert tally.count() == 200
    monkeypatch.setenv("SCALED_UNIT", "m")
    assert dots.join(scaled(tally.prefix, 199)) == (199, "m")
    SCALE[0] = 2
    assert dots.join(scaled(tally.prefix, 199)) == (398, "m")
