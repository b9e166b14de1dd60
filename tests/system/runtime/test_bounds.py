"""OS threads, output, descriptors and memory all run out in a way that names the cause."""

import subprocess
import sys

import psutil
import pytest

from support import BIN, wait_until


def limited(limit):
    return "bash", "-c", f'ulimit {limit} && exec "$@"', "bash"


@pytest.mark.slow
def test_many_parents_of_one_slow_thread_hold_few_os_threads(project):
    project.script("""
        import threading

        @dots.fork
        def model():
            await_mark("go")
            return 1

        @dots.fork
        def item(n):
            mark("item")
            return n + dots.join(model()), threading.active_count()

        sums, counts = zip(*dots.join([item(n) for n in range(600)]))
        print(sum(sums), max(counts) < 80)
    """)
    program = project.spawn(*limited("-v 4000000"), sys.executable, "app.py")
    project.await_mark("item", 64)
    project.mark("go")
    assert program.finish().out == f"{sum(range(601))} True\n"


@pytest.mark.slow
def test_nesting_that_no_os_thread_is_left_for_is_named(project):
    project.script("""
        @dots.fork(inline=False)
        def down(n):
            return n and dots.join(down(n - 1))
        dots.join(down(1000))
    """)
    run = project.spawn(*limited("-v 1000000"), sys.executable, "app.py").finish(1)
    assert "cannot start an OS thread for app.down" in run.err and "Crashed" not in run.err


@pytest.mark.parametrize("how", ["print", "subprocess"])
def test_a_thread_that_prints_waits_for_the_reader_and_loses_nothing(project, how):
    project.script("""
        import subprocess

        @dots.fork
        def talk(how):
            mark("began")
            for _ in range(1000):
                if how == "print":
                    print("x" * 99_999)
                else:
                    subprocess.run(["head", "-c100000", "/dev/zero"]) if _ % 10 == 0 else None
            mark("ended")

        dots.join(talk(sys.argv[1]))
    """)
    command = sys.executable, "app.py", how
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=-1) as program:
        [slot] = map(psutil.Process, project.await_mark("began"))
        wait_until(lambda: project.marks("ended") or not slot.cpu_percent(0.3))
        assert how == "subprocess" or not project.marks("ended")
        size_bytes = sum(map(len, iter(lambda: program.stdout.read(2**20), b"")))
    assert (program.returncode, size_bytes) == (0, 10**8 if how == "print" else 10**7)


def test_a_subprocess_that_prints_without_end_is_paused(project):
    project.script("""
        import subprocess

        @dots.fork
        def talk():
            child = subprocess.Popen(["yes"])
            while open(f"/proc/{child.pid}/stat").read().split()[2] not in "Tt":
                time.sleep(0.01)
            mark("paused")
            await_mark("never")

        dots.join(talk())
    """)
    command = sys.executable, "app.py"
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=-1) as program:
        try:
            project.await_mark("paused")
        finally:
            program.kill()


def test_native_output_far_behind_is_dropped_with_a_notice(project):
    project.set_limits(NATIVE_OUTPUT_BYTES=10**6)
    project.script("""
        dots.join(dots.fork(lambda: os.write(1, b"." * 5 * 10**6 + b"end"))())
    """)
    run = project.run()
    assert "is dropped" in run.err and run.out.lstrip(".") == "end" and len(run.out) < 5 * 10**6


def test_a_commander_and_a_worker_raise_their_limits_on_open_files(project):
    project.commander(prefix=limited("-Sn 30"))
    project.worker(slots=20, prefix=limited("-Sn 30"))
    project.script("""
        @dots.fork
        def meet(n):
            mark("here"), await_mark("here", 20)
        dots.join([meet(n) for n in range(20)])
    """)
    project.run()


@pytest.mark.slow
def test_a_hard_limit_on_open_files_is_named(project):
    commander = project.commander(prefix=limited("-n 88"))
    project.worker(slots=10)
    wait_until(lambda: "ulimit -Hn" in commander.err)
    command = *limited("-n 56"), BIN / "dots-worker", "join", "--slots", 20
    assert "ulimit -Hn" in project.spawn(*command).finish(1).err


def test_running_out_of_memory_is_not_called_a_pickling_error(project):
    project.script("""
        def fail():
            raise MemoryError

        class Large:
            def __reduce__(self):
                return fail()

        class Later:
            def __reduce__(self):
                return fail, ()

        def save(kind):
            dots.state([]).append(kind())
            dots.checkpoint()

        make, take = dots.fork(lambda kind: kind()), dots.fork(id)
        calls = [(make, Large), (make, Later), (take, Large()), (take, Later())]
        for function, argument in *calls, (dots.fork(save), Large):
            try:
                dots.join(function(argument))
            except (MemoryError, dots.DotsError) as error:
                assert "plain data" not in str(error)
                print("memory" in repr(error).lower(), end=" ")
    """)
    assert project.run().out == "True " * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise MemoryError", "out of memory"),
        ("1 / 0", "ZeroDivisionError"),
        pytest.param("os.kill(os.getpid(), 9)", "by SIGKILL", marks=pytest.mark.full),
    ],
)
def test_a_program_gives_up_on_a_commander_that_keeps_ending(project, fault, words):
    project.set_up(f"""
import os, sys
if "dots_commander.embedded" in sys.orig_argv:
    from dots_commander.scheduler import threads
    def fork(*_):
        {fault}
    threads.fork = fork
""")
    error = project.run("-c", "import dots; dots.join(dots.fork(abs)(1))", status=1).err
    assert "keeps ending" in error and words in error


@pytest.mark.slow
def test_slots_full_of_parents_still_run_what_a_holder_of_their_need_waits_for(project):
    project.commander(), project.worker("--resource", "licence=1", slots=2)
    project.script("""
        licensed = dots.fork(resources={"licence": 1})

        @licensed
        def train():
            mark("holds"), await_mark("trial", 60)
            return dots.join(dots.fork(abs)(-1))

        def trial(n):
            mark("trial")
            return dots.join(licensed(abs)(n))

        def sweep():
            return sum(dots.join([dots.fork(trial)(n) for n in range(200)]))

        trained = train()
        await_mark("holds")
        print(dots.join([dots.fork(sweep)(), trained]))
    """)
    assert project.run().out == "[19900, 1]\n"
