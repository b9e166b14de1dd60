"""Cores and memory: what a worker offers, and what a thread gets."""

import pytest

from support import wait_until

# The worker believes that its host has 600 MB.
SMALL_HOST = """
from dots._os import host_limits
host_limits.memory_bytes = lambda: 600 * 2**20
"""
BOOKS = """
    def hold(name, amount):
        for _ in range(amount):
            mark(name + " in")
        time.sleep(0.02)
        gone = marks(name + " out")
        most = marks(name + " in") - max(gone, marks(name + " out"))
        for _ in range(amount):
            mark(name + " out")
        return most
"""


@pytest.fixture
def small_host(project):
    project.set_up(
        f"import sys\nif 'dots._worker.supervisor' in sys.orig_argv: exec({SMALL_HOST!r})"
    )


def test_a_worker_books_no_more_than_it_has(project, small_host):
    project.script(
        BOOKS
        + """
    wide = [dots.fork(hold, cores=n, checkpoint=False)("cores", n) for n in [1, 2, 3] * 10]
    print(max(dots.join(wide)))
    sizes = [1 + n % 4 for n in range(30)]
    large = [dots.fork(hold, memory=f"{n}00 MB", checkpoint=False)("memory", n) for n in sizes]
    print(max(dots.join(large)))
    """
    )
    cores, memory = map(int, project.run(DOTS_SLOTS=4).out.split())
    assert 3 <= cores <= 4 and 4 <= memory <= 6


@pytest.mark.parametrize("need", ["cores=2", "memory='600MB'"])
def test_small_threads_do_not_starve_a_large_one(project, small_host, need):
    project.script(f"""
        @dots.fork(memory="100MB")
        def small(n):
            time.sleep(0.01 + n % 3 / 100)

        group = dots.Group(small(n) for n in range(4))
        group.add(large := dots.fork(int, {need})())
        for n in range(4, 10**6):
            if group.join_any() is large:
                break
            group.add(small(n))
        dots.cancel(group)
    """)
    project.run()


@pytest.mark.slow
def test_pools_match_the_cores_unless_the_user_has_chosen(project):
    project.script("""
        def pools():
            import numba, numpy, polars, pyarrow, threadpoolctl
            blas = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
            others = numba.config.NUMBA_NUM_THREADS, polars.thread_pool_size(), pyarrow.cpu_count()
            return blas.union(others)

        print(*dots.join([dots.fork(pools, cores=n, checkpoint=False)() for n in (1, 2)]))
    """)
    project.env = {k: v for k, v in project.env.items() if not k.endswith("_THREADS")}
    assert project.run().out == "{1} {2}\n"
    assert project.run(OMP_NUM_THREADS=1).out == "{1} {1}\n"


def test_a_need_that_nobody_can_meet_fails_on_an_embedded_cluster(project, small_host):
    project.script("""
        for need in [{"cores": 3}, {"memory": "1 GiB"}, {"resources": {"cpu": 2}}]:
            try:
                dots.join(dots.fork(int, **need)())
            except dots.DotsError as error:
                print(error)
    """)
    cores, memory, cpu = project.run().out.splitlines()
    assert "needs 3 cores" in cores and "has 2 cores and 600.0 MB of memory" in cores
    assert "needs 1.0 GB of memory" in memory and "cores=2" in cpu


@pytest.mark.slow
def test_a_thread_that_waits_for_a_larger_worker_holds_up_no_other(project):
    project.script("""
        needing = lambda amount: dots.fork(float, resources={"licence": amount})(amount)
        large, small = needing(7), needing(5)
        print(dots.join(small), flush=True)
        print(dots.join(large))
    """)
    project.commander()
    project.worker("--resource", "licence=6")
    program = project.start()
    wait_until(lambda: program.out == "5.0\n" and "--resource licence=7" in program.err)
    project.worker("--resource", "licence=7")
    assert program.finish().out == "5.0\n7.0\n"


@pytest.mark.slow
def test_a_shortage_stops_the_thread_most_over_its_need_and_at_last_fails_it(project, small_host):
    project.script("""
        @dots.fork
        def use(name, megabytes, until):
            mark(name)
            held = b"x" * (megabytes * 2**20)
            await_mark(*until)
            return name

        modest = use.options(memory="350MB")("modest", 320, ["go"])
        await_mark("modest")
        greedy = use("greedy", 280, ["greedy", 2])
        await_mark("greedy")
        print(dots.join([modest, greedy]), flush=True)
        dots.join(use("huge", 700, ["never"]))
    """)
    program = project.start()
    wait_until(lambda: "app.use ran out of memory, and starts again" in program.err)
    project.mark("go")
    program.finish(status=1)
    assert program.out == "['modest', 'greedy']\n"
    assert [len(project.marks(each)) for each in ("modest", "greedy", "huge")] == [1, 2, 2]
    assert "Crashed: app.use ran out of memory at" in program.err and 'memory="' in program.err
