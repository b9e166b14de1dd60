"""A thread that is stopped takes its processes and temporary files with it, and no others."""

import os
import signal

from matrices import matrix
from support import alive, wait_until

APP = """
import subprocess, tempfile
MARK = 'echo $$ >> "$MARKS/{}"; exec sleep 600'

@dots.fork
def untidy(how):
    if marks("ready"):
        return
    kept = tempfile.mkdtemp(prefix="kept-")
    folder = tempfile.TemporaryDirectory(prefix="own-")
    file = tempfile.NamedTemporaryFile(prefix="own-")
    subprocess.Popen(["sh", "-c", MARK.format("child")])
    subprocess.Popen(["sh", "-c", MARK.format("child")], start_new_session=True)
    subprocess.run(["sh", "-c", 'setsid sh -c "$0" &', MARK.format("child")])
    await_mark("child", 3)
    mark("ready")
    with folder, file:
        time.sleep(600) if how == "stuck" else await_mark("never")

thread = untidy(sys.argv[1])
await_mark("ready")
if sys.argv[1] in ("cancel", "stuck"):
    dots.cancel(thread)
await_mark("go")
"""


@matrix(how=["cancel", "worker", "slot", "stuck", "program"], quick=2)
def test_nothing_is_left_of_it(project, how):
    project.script(APP)
    program = project.start("app.py", how)
    [slot] = project.await_mark("ready")
    victims = {"slot": slot, "worker": project.supervisors()[0].pid, "program": program.pid}
    if how in victims:
        os.kill(victims[how], signal.SIGKILL)
    temporary = project.root / "tmp"
    wait_until(lambda: not any(map(alive, project.marks("child"))), "its processes to end")
    wait_until(lambda: not list(temporary.glob("own-*")), "its files to go")
    project.mark("go")
    program.finish(None)
    wait_until(lambda: [x.name[:5] for x in temporary.iterdir()] == ["kept-"])


def test_a_cancel_spares_the_processes_of_a_parent_on_the_same_slot(project):
    project.script("""
        import subprocess

        @dots.fork
        def loser():
            subprocess.Popen(["sh", "-c", 'echo $$ >> "$MARKS/child"; exec sleep 600'])
            await_mark("never")

        @dots.fork
        def parent():
            own, thread = subprocess.Popen(["sleep", "600"]), loser()
            while not marks("child"):
                thread.done()
            dots.cancel(thread)
            dots.join(dots.fork(await_mark)("gone"))
            return own.poll()

        print(dots.join(parent()))
    """)
    program = project.start(DOTS_SLOTS=1)
    [child] = project.await_mark("child")
    wait_until(lambda: not alive(child))
    project.mark("gone")
    assert program.finish().out == "None\n"


def test_no_later_thread_gets_a_cached_pool_that_a_cancel_has_killed(project):
    project.script("""
        import multiprocessing

        @dots.fork
        def use(n):
            if "pool" not in (cache := dots.slot_cache()):
                cache["pool"] = multiprocessing.get_context("fork").Pool(1)
            mark("made"), n or await_mark("never")
            return cache["pool"].apply(abs, (n,))

        thread = use(0)
        await_mark("made")
        dots.cancel(thread)
        print(dots.join([use(-1), use(-2)]))
    """)
    assert project.run(DOTS_SLOTS=1).out == "[1, 2]\n"


def test_a_file_that_took_a_temporary_ones_name_stays(project):
    project.script("""
        import tempfile

        @dots.fork
        def write():
            with tempfile.NamedTemporaryFile(dir=".") as file:
                dots.slot_cache()["file"] = file
            open(file.name, "w").close()
            return file.name

        print(dots.join(write()), end="")
    """)
    assert os.path.exists(project.run().out)


def test_a_cancel_in_the_middle_of_logging_keeps_no_later_thread_from_logging(project):
    project.script("""
        import logging

        @dots.fork
        def interrupted():
            logging.root.handlers[0].acquire()
            mark("ready")
            await_mark("never")

        @dots.fork
        def nested(depth):
            logging.getLogger("app").warning("depth %d", depth)
            return depth and dots.join(nested(depth - 1))

        thread = interrupted()
        await_mark("ready")
        dots.cancel(thread)
        dots.join(nested(1))
    """)
    assert "depth 0" in project.run(DOTS_SLOTS=1).err
