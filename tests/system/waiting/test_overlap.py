"""Light threads run side by side, and each is as it would be alone."""

import pytest

from support import alive, wait_until

# `meet(n)` returns once n calls have come to it, which shows that they overlap.
KINDS = {
    "async": """
        import asyncio
        light = lambda **options: dots.fork(**options)
        async def meet(count, name="met"):
            mark(name)
            while marks(name) < count:
                await asyncio.sleep(0.02)
        pause = asyncio.sleep
        join = lambda thread: thread
    """,
    "blocking": """
        light = lambda **options: dots.fork(cores=0, **options)
        def meet(count, name="met"):
            mark(name)
            await_mark(name, count)
        pause, join = time.sleep, dots.join
    """,
}
both = pytest.mark.parametrize("kind", KINDS)


def write(project, kind, text):
    """The text is that of coroutines. For blocking calls, `async` and `await` are taken out."""
    text = text if kind == "async" else text.replace("async ", "").replace("await ", "")
    project.script(KINDS[kind].rstrip(" ") + text)


@both
def test_they_overlap_while_every_core_computes_and_mix_in_a_pipeline(project, standing, kind):
    write(project, kind, """
        @dots.fork
        def hog(n):
            await_mark("met", 80)
            return n
        @dots.fork
        def square(n):
            return n * n
        @light()
        async def fetch(n):
            await meet(80)
            print("fetched", n) if n == 7 else None
            return await join(square(n))
        hogs = [hog(1), hog(2)]
        print(sum(fetch.map(range(80))), dots.join(square(fetch(hogs[1]))))
    """)  # fmt: skip
    assert project.run().out == "fetched 7\n167480 16\n"


@both
def test_each_has_its_own_globals_and_context(project, standing, kind):
    write(project, kind, """
        import contextvars, decimal, random
        class Notes:
            def __init__(self):
                self.kept = []
            def note(self, n):
                self.kept.append(n)
        SCALE, LAST, SEEN, NOTES = 0, None, [], Notes()
        WHO = contextvars.ContextVar("who")
        @light()
        async def changes(n):
            global LAST
            LAST, os.environ["WHO"] = n, str(n)
            SEEN.append(n), NOTES.note(n), WHO.set(n), random.seed(n)
            decimal.getcontext().prec = n + 1
            await meet(5)
            own = [LAST, *SEEN, *NOTES.kept, WHO.get(), int(os.environ["WHO"])]
            own += [decimal.getcontext().prec - 1]
            return own == [n] * 6 and random.random() == random.Random(n).random()
        @light()
        async def reads():
            await meet(4, "read")
            return SCALE
        print(list(changes.map(range(5))))
        threads = []
        for SCALE in range(4):
            threads.append(reads())
        print(dots.join(threads))
    """)  # fmt: skip
    run = project.run()
    assert run.out == f"{[True] * 5}\n[0, 1, 2, 3]\n" and len(project.marks("met")) == 5
    assert ("each call takes a process" in run.err) == (kind == "blocking")
    assert len(set(project.marks("met"))) == (5 if kind == "blocking" else 1)


@both
def test_a_change_that_no_code_shows_makes_the_calls_beside_it_run_again(project, standing, kind):
    write(project, kind, """
        import array
        CELLS = array.array("i", [0])
        def add(cells, n):
            cells[0] += n
        @light()
        async def sneaks(n):
            await meet(4)
            add(CELLS, n)
            await pause(0.05)
            return CELLS[0]
        print(list(sneaks.map(range(1, 5))))
    """)  # fmt: skip
    assert project.run().out == "[1, 2, 3, 4]\n"


def test_an_os_thread_of_a_coroutine_sees_that_coroutines_globals(project, standing):
    write(project, "async", """
        WHO = None
        def read_later():
            time.sleep(0.03)
            return WHO
        @dots.fork
        async def outer(n):
            global WHO
            WHO = n
            await meet(4)
            return await asyncio.to_thread(read_later)
        print(list(outer.map(range(4))))
    """)  # fmt: skip
    assert project.run().out == "[0, 1, 2, 3]\n"


@both
def test_seeded_numbers_and_results_are_those_of_a_serial_run(project, standing, kind):
    write(project, kind, """
        import random
        @light()
        async def walk(depth, n=0):
            first = random.random()
            await pause(0.02)
            below = await join(walk(depth - 1, n)) if depth else 0
            return first + below + random.random()
        random.seed(1)
        print(dots.join([walk(1, n) for n in range(3)]))
    """)  # fmt: skip
    assert project.run().out == project.run(DOTS_SERIAL=1).out


@both
def test_errors_time_outs_and_cancels_reach_one_call_and_spare_the_rest(project, standing, kind):
    write(project, kind, """
        import subprocess, traceback
        @light(timeout=1)
        async def call(how):
            mark(how)
            try:
                if how == "raise":
                    raise KeyError("lost")
                if how == "exit":
                    sys.exit(3)
                child = subprocess.Popen(["sleep", "100"])
                with open("pids", "a") as file:
                    print(child.pid, file=file, flush=True)
                await meet(1, "waiting")
                await pause(100)
            finally:
                mark("finally")
        cancelled = call("cancel")
        await_mark("waiting")
        dots.cancel(cancelled)
        errors = dots.join([call("raise"), call("exit"), call("wait")], return_exceptions=True)
        await_mark("finally", 4)
        print([type(each).__name__ for each in errors], errors[0].__notes__)
        print(traceback.extract_tb(errors[0].__traceback__)[-1].name)
        await_mark("checked")
    """)  # fmt: skip
    program = project.start()
    assert len(set(project.await_mark("finally", 4))) == 1
    pids = list(map(int, (project.folder / "pids").read_text().split()))
    wait_until(lambda: not any(map(alive, pids)))
    project.mark("checked")
    assert program.finish().out == (
        "['KeyError', 'RemoteError', 'TimeoutError'] [\"in the thread app.call('raise')\"]\ncall\n"
    )


def test_a_call_that_will_not_stop_loses_its_process_only_after_the_others(project, standing):
    write(project, "blocking", """
        import contextlib, threading
        @light()
        def call(is_stuck):
            meet(2)
            while is_stuck:
                with contextlib.suppress(BaseException):
                    mark("stuck"), threading.Event().wait()
            time.sleep(1.5)
            return "done"
        stuck, other = call(True), call(False)
        await_mark("stuck")
        dots.cancel(stuck)
        print(dots.join(other))
        await_mark("checked")
    """)  # fmt: skip
    program = project.start()
    wait_until(lambda: not alive(project.await_mark("met")[0]))
    project.mark("checked")
    assert program.finish().out == "done\n" and len(project.marks("met")) == 2


@both
def test_a_crash_is_blamed_on_the_call_that_causes_it(project, standing, kind):
    write(project, kind, """
        @light()
        async def call(n):
            await meet(3)
            return n or os.abort()
        print([x if x in (1, 2) else type(x).__name__ for x in call.map(range(3), True)])
    """)  # fmt: skip
    assert project.run().out == "['Crashed', 1, 2]\n"


@both
def test_a_recursion_goes_on_under_any_concurrency_and_never_passes_it(project, standing, kind):
    write(project, kind, """
        async def request():
            start = time.monotonic()
            await pause(0.02)
            return [(start, 1), (time.monotonic(), -1)]
        @light(concurrency=3)
        async def crawl(page):
            edges = await request()
            for thread in [crawl(page + each) for each in "abc" if len(page) < 3]:
                edges += await join(thread) + await request()
            return edges
        import itertools
        print(max(itertools.accumulate(x for _, x in sorted(dots.join(crawl(""))))))
    """)  # fmt: skip
    assert project.run().out == "3\n"


def test_threads_that_compute_keep_to_limits_too(project, standing):
    project.script("""
        @dots.fork(concurrency=1)
        def fib(n):
            return n if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))
        @dots.fork(rate="50/s")
        def stamp(n):
            return time.monotonic()
        starts = sorted(stamp.map(range(60)))
        print(dots.join(fib(8)), min(b - a for a, b in zip(starts, starts[50:])) >= 1)
    """)
    assert project.run().out == "21 True\n"


def test_a_coroutine_that_blocks_its_loop_is_named_and_can_still_time_out(project, standing):
    write(project, "async", """
        @dots.fork
        async def polite(n):
            await asyncio.sleep(0.1)
        @dots.fork
        async def rude(n):
            time.sleep(0.15)  # here
        @dots.fork(timeout=0.2)
        async def endless():
            while True:
                pass
        list(polite.map(range(50))), list(rude.map(range(6)))
        print(repr(dots.join(endless(), return_exceptions=True)))
    """)  # fmt: skip
    run, lines = project.run(), (project.folder / "app.py").read_text().splitlines()
    line = 1 + next(n for n, each in enumerate(lines) if "# here" in each)
    assert f"app.rude blocks its event loop at app.py:{line}" in run.err and "polite" not in run.err
    assert run.out.startswith("TimeoutError")


def test_a_plain_join_in_a_coroutine_works_or_says_to_await(project, standing):
    write(project, "async", """
        @dots.fork
        async def outer(n):
            return dots.join(dots.fork(abs)(n))
        @dots.fork
        async def again(n):
            return n and dots.join(again(n - 1))
        print(dots.join(outer(-2)), asyncio.run(outer.local(-3)))
        print(dots.join(again(1), return_exceptions=True))
    """)  # fmt: skip
    first, second = project.run().out.splitlines()
    assert first == "2 3" and "`await thread`" in second


@pytest.mark.parametrize("fork", ["dots.fork(inline=False)", "dots.fork(cores=0)"])
def test_users_of_a_cached_object_rest_on_a_file_that_it_reads_late(project, fork):
    project.script(f"""
        import functools
        class Prompts:
            text = None
            def get(self):
                self.text = self.text or open("prompt").read()
                return self.text
        prompts = functools.cache(lambda: Prompts())
        @{fork}
        def ask(n):
            return prompts().get() if n else prompts() and "-"
        print(*(dots.join(ask(n)) for n in range(4)))
    """)  # fmt: skip
    for text in ("old", "newer"):
        project.write("prompt", text)
        assert project.run(DOTS_SLOTS="1").out == f"- {text} {text} {text}\n"


@pytest.mark.parametrize("elsewhere", ["asyncio.to_thread", "anyio.to_thread.run_sync"])
def test_a_coroutine_keeps_its_generator_on_another_os_thread(project, standing, elsewhere):
    project.script(f"""
        import asyncio, random, anyio.to_thread
        def draw():
            time.sleep(0.05)
            return random.random()
        @dots.fork
        async def seeded(n):
            random.seed(n)
            return await {elsewhere}(draw) == random.Random(n).random()
        print(dots.join([seeded(n) for n in range(4)]))
    """)  # fmt: skip
    assert project.run().out == f"{[True] * 4}\n"


def test_a_global_semaphore_works_and_tasks_end_with_their_call(project, standing):
    write(project, "async", """
        TURNS = asyncio.Semaphore(2)
        async def stray():
            try:
                await asyncio.Event().wait()
            finally:
                mark("stopped")
        @light()
        async def ask(n):
            task = asyncio.create_task(stray())
            await meet(6)
            async with TURNS:
                await pause(0.01)
            return n
        print(sum(ask.map(range(6))))
        await_mark("stopped", 6)
    """)  # fmt: skip
    assert project.run().out == "15\n" and len(project.marks("met")) == 6


def test_usual_globals_of_blocking_clients_repeat_no_request(project, standing, service):
    project.script(f"""
        import requests
        SESSION = requests.Session()
        class Model:
            def __init__(self):
                self.tokens = 0
            def ask(self, n):
                mark("asked")
                await_mark("asked", 3)
                self.tokens += 1
                return self.tokens
        MODEL = Model()
        @dots.fork(cores=0)
        def fetch(n):
            mark("fetched")
            await_mark("fetched", 3)
            SESSION.get({service.url!r})
        @dots.fork(cores=0)
        def count(n):
            return MODEL.ask(n)
        print(list(fetch.map(range(3))), list(count.map(range(3))))
    """)  # fmt: skip
    assert project.run().out == "[None, None, None] [1, 1, 1]\n"
    assert len(project.marks("asked")) == len(project.marks("fetched")) == 3
