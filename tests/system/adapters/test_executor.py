"""`dots.Executor` and `await`."""

import asyncio
import concurrent.futures as futures
import os
import threading
import time

import pytest

import dots
from support import kill, wait_until

pytestmark = pytest.mark.usefixtures("cluster")


def add(tally, name=""):
    tally.add(name)
    return name


def spin(tally):
    tally.add("began")
    try:
        while True:
            time.sleep(0.01)
    finally:
        tally.add("stopped")


@pytest.mark.parametrize(("options", "runs"), [({}, 6), ({"checkpoint": True}, 1)])
def test_every_submit_runs_unless_checkpoints_are_asked_for(tally, options, runs):
    for _ in range(2):
        with dots.Executor(**options) as executor:
            assert isinstance(executor, futures.Executor)
            submitted = [executor.submit(add, tally, name="a") for _ in range(3)]
        assert [each.result(0) for each in submitted] == ["a"] * 3
    assert tally.count("a") == runs
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)


def test_futures_work_with_the_standard_tools():
    with dots.Executor() as executor:
        assert list(executor.map(pow, range(500), [2] * 500)) == [n * n for n in range(500)]
        calls = (divmod, 1, 0), (len, threading.Lock()), (lambda: 7,)
        failing, unsendable, fine = submitted = [executor.submit(*each) for each in calls]
        assert set(futures.as_completed(submitted)) == set(submitted)
    assert isinstance(failing.exception(), ZeroDivisionError) and fine.result() == 7
    assert "cannot pickle" in str(unsendable.exception())


def test_cancelling_a_future_stops_its_thread(tally):
    with dots.Executor() as executor:
        future = executor.submit(spin, tally)
        wait_until(lambda: tally.count("began"))
        assert future.cancel() and futures.wait([future]).done == {future}
    wait_until(lambda: tally.count("stopped"))


@dots.fork
def nested(depth):
    with dots.Executor() as executor:
        return 1 + sum(executor.map(nested, [depth - 1] * 2 * bool(depth)))


def test_waiting_for_futures_in_a_thread_frees_its_slot():
    assert dots.join(nested(4)) == 31


def test_dask_takes_it_as_a_scheduler():
    import dask.array

    with dots.Executor() as executor:
        assert dask.array.arange(1000, chunks=100).sum().compute(scheduler=executor) == 499_500


def test_threads_can_be_awaited_and_a_time_out_cancels_them(tally):
    async def main():
        squares = await asyncio.gather(*(dots.fork(pow)(n, 2) for n in range(4)))
        with pytest.raises(ZeroDivisionError):
            await dots.fork(divmod)(1, 0)
        with pytest.raises(RuntimeError, match="StopIteration"):
            await dots.fork(next)(iter([]))
        waiting = asyncio.ensure_future(dots.fork(spin)(tally))
        while not tally.count("began"):
            await asyncio.sleep(0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting, 0.01)
        return squares

    assert asyncio.run(main()) == [0, 1, 4, 9]
    wait_until(lambda: tally.count("stopped"))


def test_awaiting_an_unrecorded_thread_marks_the_waiter(tally):
    @dots.fork
    def parent(tally):
        async def main():
            return await dots.fork(add, checkpoint=False)(tally)

        return asyncio.run(main())

    dots.join(parent(tally)), dots.join(parent(tally))
    assert tally.count() == 2


def test_an_initializer_sets_up_its_own_executors_calls(project):
    project.script("""
        import concurrent.futures
        SIZE, TABLE = 0, []

        def start(size):
            global SIZE
            mark("started")
            SIZE = 1 // (size > 0) * size
            TABLE.append(size)

        look = lambda _: (SIZE, TABLE)
        one, two, broken = (dots.Executor(2, None, start, (n,)) for n in (1, 2, 0))
        for executor in (one, two, one, dots.Executor()):
            print(*executor.map(look, range(2)))
        print(marks("started"), type(broken.submit(look, 0).exception()).__name__)
    """)
    run = project.run(DOTS_SLOTS=1)
    ones, twos = "(1, [1]) (1, [1])\n", "(2, [2]) (2, [2])\n"
    assert run.out == f"{ones}{twos}{ones}(0, []) (0, [])\n2 BrokenProcessPool\n"


def test_shutdown_waits_for_callbacks_and_an_exit_for_calls(project):
    project.script("""
        import multiprocessing, threading
        with multiprocessing.Manager() as manager, dots.Executor() as executor:
            queue, called = manager.Queue(), []
            executor.submit(queue.put, 3).result()
            future = executor.submit(await_mark, "go")
            future.add_done_callback(lambda _: called.append(dots.join(dots.fork(abs)(-1))))
            mark("go")
            print(queue.get())
        print(called)
        dots.Executor().submit(print, "last")
    """)
    assert project.run().out == "3\n[1]\nlast\n"


def test_a_call_that_nothing_would_wait_for_is_refused(project):
    project.write(
        "app.py",
        """
        import atexit
        atexit.register(lambda: dots.Executor().submit(id, 0))
        import dots
        """,
    )
    assert "cannot schedule new futures" in project.run().err


def test_a_map_with_a_chunksize_gives_each_call_its_own_outcome(cluster):
    with dots.Executor() as executor:
        assert list(executor.map(pow, range(500), [2] * 500, chunksize=64)) == [
            n * n for n in range(500)
        ]
        results = executor.map(lambda n: 1 // (n - 70), iter(range(100)), chunksize=64)
        assert [next(results) for _ in range(70)] == [-1] * 70
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_a_map_in_chunks_fails_and_is_cancelled_as_a_process_pools_is(cluster):
    with dots.Executor() as executor, pytest.raises(ZeroDivisionError):
        executor.map(abs, (1 / n for n in (1, 0)), chunksize=2)
    results = (executor := dots.Executor()).map(time.sleep, [60] * 4, chunksize=2)
    executor.terminate_workers()
    with pytest.raises(futures.CancelledError):
        next(results)


def hold(tally):
    tally.add("began")
    wait_until(lambda: tally.count("go"))
    return "finished"


@pytest.mark.parametrize("chunksize", [None, 4])
def test_a_shutdown_cancels_only_the_calls_that_have_not_started(tally, chunksize):
    executor = dots.Executor()
    results = chunksize and executor.map(hold, [tally] * 4, chunksize=chunksize)
    submitted = [executor.submit(hold, tally) for _ in range(4)]
    wait_until(lambda: tally.count("began") == 2)
    executor.shutdown(wait=False, cancel_futures=True)
    wait_until(lambda: all(each.cancelled() for each in submitted[2:]))
    tally.add("go")
    executor.shutdown()
    results = results or (each.result(0) for each in submitted)
    assert [next(results), next(results)] == ["finished"] * 2 and tally.count("began") == 2
    with pytest.raises(futures.CancelledError):
        next(results)


def test_a_shutdown_also_cancels_calls_that_wait_at_a_slot(project):
    project.script("""
        def work(n):
            if n < 0:
                mark("began"), await_mark("go")

        executor = dots.Executor()
        for _ in range(5):  # The function now counts as quick.
            list(executor.map(work, range(400), chunksize=400))
        submitted = [executor.submit(work, -1) for _ in range(20)]
        await_mark("began")
        executor.shutdown(wait=False, cancel_futures=True)
        submitted[-1].add_done_callback(lambda _: executor.shutdown())
        while sum(each.cancelled() for each in submitted) < 19:
            time.sleep(0.01)
        mark("go")
        executor.shutdown()
        print(marks("began"), submitted[0].result(0))
    """)
    assert project.run(DOTS_SLOTS=1).out == "1 None\n"


def test_an_interrupt_in_a_with_block_stops_running_calls(tally):
    with pytest.raises(KeyboardInterrupt), dots.Executor() as executor:
        future = executor.submit(spin, tally)
        wait_until(lambda: tally.count("began"))
        raise KeyboardInterrupt
    assert future.cancelled()
    wait_until(lambda: tally.count("stopped"))


def test_each_process_makes_at_most_max_tasks_per_child_calls():
    for bad, error in (0, ValueError), ("1", TypeError):
        with pytest.raises(error, match="max_tasks_per_child"):
            dots.Executor(max_tasks_per_child=bad)
    with dots.Executor(max_tasks_per_child=1) as executor:
        assert len(set(executor.map(lambda _: os.getpid(), range(4)))) == 4


@pytest.mark.slow
def test_a_shutdown_while_the_commander_restarts_spares_the_running_call(project):
    project.script("""
        def work():
            mark("began"), await_mark("go")

        executor = dots.Executor()
        submitted = [executor.submit(work) for _ in range(4)]
        await_mark("killed")
        executor.shutdown(wait=False, cancel_futures=True)
        while not all(each.cancelled() for each in submitted[1:]):
            time.sleep(0.01)
        mark("go")
        print(submitted[0].result(), marks("began"))
    """)
    run = project.start(DOTS_SLOTS=1)
    project.await_mark("began")
    kill(project.commanders())
    project.mark("killed")
    assert run.finish(0).out == "None 1\n"
