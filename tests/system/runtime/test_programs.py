"""A program's life: how it finds a cluster, what it shows, and how it ends."""

import json
import os
import socket
import sqlite3
import stat
import sys

import pytest

from support import BIN, ROOT, alive, wait_until

SQUARE = "import dots; print(dots.join(dots.fork(lambda n: n * n)(7)))"
STUCK = """
@dots.fork
def stuck():
    s = dots.state({"runs": 0})
    s["runs"] += 1
    dots.checkpoint()
    mark("stuck")
    if s["runs"] == 1:
        sum(range(10**13))  # Holds the GIL.
    return s["runs"]
print(dots.join(stuck()))
"""


def test_a_one_liner_works_and_leaves_only_a_private_state_folder(project):
    run = project.run("-W", "error", "-c", SQUARE)
    assert (run.out, run.err) == ("49\n", "")
    wait_until(lambda: not project.processes())
    state = project.folder / ".dots"
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert stat.S_IMODE(project.access.stat().st_mode) == 0o600
    assert (state / ".gitignore").read_text() == "*\n"
    assert os.listdir(project.root / "tmp") == []


def test_a_repl_works(project):
    lines = "import dots\n@dots.fork\ndef f(n):\n    return n + K\n\n"
    lines += "K = 1\ndots.join(f(1))\nK = 2\ndots.join(f(1))\n"
    assert project.run("-i", stdin=lines).out == "2\n3\n"


@pytest.mark.slow
def test_a_notebook_works_and_an_interrupt_keeps_its_state(project):
    project.write(
        "drive.py",
        """
        import sys
        from jupyter_client.manager import start_new_kernel
        manager, client = start_new_kernel()
        def show(message):
            content = message["content"]
            text = content.get("text") or content.get("ename") or ""
            print(text, file=getattr(sys, content.get("name", "stdout")))
            if "forever" in text:
                manager.interrupt_kernel()
        loop = (
            "s = dots.state([], key='k'); s.append(1); dots.checkpoint()\\n"
            "print(len(s), dots.join(f(len(s))))"
        )
        for cell in [
            "import dots, time",
            "@dots.fork\\ndef f(n):\\n    while n == 1:\\n"
            "        print('forever'); time.sleep(99)\\n"
            "    return 'old'",
            loop,
            loop,
            "@dots.fork\\ndef f(n):\\n    return 'new'",
            "print(dots.join(f(2)))",
        ]:
            client.execute_interactive(cell, output_hook=show)
        manager.shutdown_kernel()
    """,
    )
    run = project.run("drive.py", HOME=project.root)
    assert run.out.split() == ["forever", "KeyboardInterrupt", "2", "old", "new"]
    assert "has resumed from a checkpoint" in run.err
    wait_until(lambda: not project.processes())


def test_a_package_run_with_dash_m_can_import_relatively(project):
    project.write("pack/__init__.py", "")
    project.write("pack/part.py", "VALUE = 5\n")
    project.write(
        "pack/__main__.py",
        """
        import dots
        @dots.fork
        def f():
            from . import part
            return part.VALUE
        print(dots.join(f()))
    """,
    )
    assert project.run("-m", "pack").out == "5\n"


def test_import_loads_no_heavy_library(project):
    code = "import dots, sys; print({'numpy', 'click', 'rich', 'sqlalchemy'} & set(sys.modules))"
    assert project.run("-c", code).out == "set()\n"


@pytest.mark.full
def test_types_carry_through_the_decorator(project):
    project.write(
        "typed.py",
        """
        import dots
        @dots.fork(retries=1)
        def f(n: int) -> int:
            return n
        reveal_type(dots.join(f(1)))
        reveal_type(dots.join([f.options(timeout=1)(1)]))
        f("wrong")
    """,
    )
    out = project.run(
        "-m", "mypy", "--follow-imports=silent", "typed.py", status=1, MYPYPATH=ROOT
    ).out
    out = out.replace("builtins.", "")
    assert 'is "int"' in out and 'is "list[int]"' in out and "Found 1 error" in out


def test_what_threads_print_and_log_reaches_the_program(project):
    project.script("""
        import ctypes, logging, subprocess
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s %(message)s")
        @dots.fork
        def talk():
            print("printed é")
            print("complained", file=sys.stderr)
            logging.getLogger("app").info("logged %d", 1)
            logging.debug("hidden")
            subprocess.run(["echo", "from a subprocess"])
            ctypes.CDLL(None).puts(b"from C")
        dots.join(talk())
        print("joined")
    """)
    run = project.run(PYTHONUNBUFFERED="")
    assert run.out == "printed é\nfrom a subprocess\nfrom C\njoined\n"
    assert run.err == "complained\nINFO app logged 1\n"


def test_slots_get_the_folder_and_import_path_and_one_blas_thread(project):
    project.write("lib/extra.py", "NAME = 'extra'\n")
    project.script("""
        sys.path.append(os.path.abspath("lib"))
        @dots.fork(checkpoint=False)
        def look():
            return os.getcwd(), __import__("extra").NAME, os.environ["OPENBLAS_NUM_THREADS"]
        assert dots.join(look()) == (os.getcwd(), "extra", "1")
        os.chdir("lib")
        assert dots.join(look())[0] == os.getcwd()
    """)
    project.env.pop("OPENBLAS_NUM_THREADS", None)
    project.commander()
    project.worker(slots=2, prefix=["taskset", "-c", min(os.sched_getaffinity(0))])
    project.run()


@pytest.mark.sample(1)
@pytest.mark.parametrize("kind", ["missing", "damaged", "stopped"])
def test_a_stale_access_file_is_one_line(project, kind):
    if kind == "damaged":
        project.write("old/access.json", "{")
    elif kind == "stopped":
        project.commander("--dir", "old").kill()
    project.script("dots.join(dots.fork(abs)(1))")
    (line,) = project.run(status=1, DOTS_ACCESS="old/access.json").err.splitlines()
    assert line.startswith("dots: ") and "old/access.json" in line and "unset DOTS_ACCESS" in line


def test_ctrl_c_ends_everything_and_keeps_the_checkpoint(project):
    project.script(STUCK)
    program = project.start()
    project.await_mark("stuck")
    program.interrupt()
    assert (
        program.finish(-2).err == "dots: interrupted; what has finished is kept for the next run\n"
    )
    wait_until(lambda: not project.processes())
    assert project.run().out == "2\n"


def test_after_kill_9_the_embedded_cluster_is_gone(project):
    project.script(STUCK)
    program = project.start()
    project.await_mark("stuck")
    program.kill()
    wait_until(lambda: not project.processes())
    assert project.run().out == "2\n"


def test_two_programs_in_one_folder_both_work_whichever_ends_first(project):
    project.script("""
        @dots.fork
        def work(name):
            mark("running")
            await_mark(name)
            return name
        print(dots.join(work(sys.argv[1])))
    """)
    programs = {name: project.start("app.py", name) for name in "abc"}
    project.await_mark("running", 3)
    programs.pop("a").kill()
    for name, program in programs.items():
        project.mark(name)
        assert program.finish().out == f"{name}\n"
    wait_until(lambda: not project.processes())


@pytest.mark.slow
def test_one_process_owns_the_database_and_it_needs_no_shared_memory(project):
    project.commander("--slots", "1")
    project.run("-c", SQUARE)
    assert not list(project.folder.glob(".dots/*-shm"))
    outsider = sqlite3.connect(project.folder / ".dots" / "history.sqlite", timeout=0)
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        outsider.execute("select * from meta")
    outsider.close()
    second = project.spawn(BIN / "dots-commander", "start").finish(1)
    assert "another Commander" in second.err and "--dir" in second.err


def test_any_depth_runs_on_one_slot_and_a_race_there_ends(project):
    project.script("""
        @dots.fork
        def down(n):
            return {os.getpid()} | (dots.join(down(n - 1)) if n else set())
        @dots.fork
        def spin():
            while True:
                pass
        @dots.fork
        def racer():
            return dots.race([dots.fork(lambda: "won")(), spin()])
        print(len(dots.join(down(1500))), dots.join(racer()))
    """)
    assert project.run(DOTS_SLOTS=1).out == "1 won\n"


def test_cancel_replaces_a_slot_that_is_stuck_in_native_code(project):
    project.script("""
        @dots.fork
        def stuck():
            mark("stuck")
            sum(range(10**13))
        thread = stuck()
        await_mark("stuck")
        dots.cancel(thread)
        print(dots.join(dots.fork(os.getpid)()))
    """)
    assert int(project.run(DOTS_SLOTS=1).out) not in project.marks("stuck")


def test_a_parent_finishes_although_its_timed_out_child_keeps_costing_the_slot(project):
    project.script("""
        @dots.fork(timeout=0.05)
        def stuck():
            sum(range(10**13))
        @dots.fork
        def parent():
            try:
                dots.join(stuck())
            except TimeoutError:
                return "went on"
        print(dots.join(parent()))
    """)
    assert project.run(DOTS_SLOTS=1).out == "went on\n"


@pytest.mark.slow
def test_a_waiting_job_says_so_and_uses_workers_as_they_join(project):
    project.script("""
        @dots.fork
        def meet(n):
            mark("running")
            await_mark("running", 2)
        dots.join([meet(1), meet(2)])
        print(dots.join(meet.options(resources={"gpu": 1})(3)))
    """)
    project.commander()
    program = project.start()
    wait_until(lambda: "no worker has joined; run `dots-worker join`" in program.err)
    project.worker(), project.worker()
    wait_until(lambda: "dots-worker join --resource gpu=1" in program.err)
    project.worker("--resource", "gpu=1")
    assert program.finish().out == "None\n"


@pytest.mark.slow
def test_resources_limit_what_runs_at_once_and_an_impossible_wait_raises(project):
    project.script("""
        @dots.fork(resources={"licence": 1})
        def use(n):
            mark("in")
            time.sleep(0.02)
            inside = marks("in") - marks("out")
            mark("out")
            return inside
        @dots.fork(resources={"licence": 1})
        def greedy():
            return dots.join(use(-1))
        print(set(dots.join([use(n) for n in range(10)])))
        dots.join(greedy())
    """)
    project.commander()
    project.worker("--resource", "licence=1", slots=3)
    run = project.run(status=1)
    assert run.out == "{1}\n" and "app.use can never start" in run.err


@pytest.mark.slow
def test_two_jobs_share_one_slot_in_turns(project):
    project.script("""
        @dots.fork
        def step(name, n):
            mark(name)
            time.sleep(0.01)
        for _ in map(dots.join, [step(sys.argv[1], n) for n in range(int(sys.argv[2]))]):
            pass
    """)
    project.commander("--slots", "1")
    endless = project.start("app.py", "long", "50000")
    project.await_mark("long")
    project.run("app.py", "short", "20")
    assert endless.popen.poll() is None


def test_a_block_chooses_its_cluster(project):
    project.script("""
        pid = dots.fork(checkpoint=False)(os.getppid)
        with dots.connect(".dots/access.json"):
            print(dots.join(pid()))
        with dots.local(slots=1, dir="other"):
            print(dots.join(pid()))
    """)
    project.commander()
    worker = project.worker()
    standing, own = map(int, project.run().out.split())
    assert standing == worker.pid != own and not alive(own)
    assert (project.folder / "other" / "history.sqlite").exists()


def short_error(process, *words):
    last = process.finish(1).err.strip().splitlines()[-1]
    assert all(word in last for word in words), process.err


@pytest.mark.slow
def test_no_commander_at_the_address(project):
    project.commander().kill()
    worker = project.spawn(BIN / "dots-worker", "join")
    for process in (project.start("-c", SQUARE, DOTS_ACCESS=project.access), worker):
        short_error(process, "no Commander answers at 127.0.0.1:", "dots-commander start")
    short_error(project.start("-c", SQUARE, DOTS_ACCESS="nowhere.json"), "nowhere.json", "No such")


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [["server_public"], ["client_public", "client_secret"]])
def test_a_wrong_key_is_refused_and_disturbs_nobody(project, wrong):
    project.commander("--slots", "1")
    project.commander("--dir", "other").kill()
    other = json.loads((project.folder / "other" / "access.json").read_text())
    access = json.loads(project.access.read_text()) | {name: other[name] for name in wrong}
    path = project.write("wrong.json", json.dumps(access))
    short_error(project.start("-c", SQUARE, DOTS_ACCESS=path), "refuses the keys", "copy")
    short_error(project.spawn(BIN / "dots-worker", "join", path), "refuses the keys")
    assert project.run("-c", SQUARE).out == "49\n"


def test_a_port_in_use(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        start = project.spawn(BIN / "dots-commander", "start", "--listen", address)
        short_error(start, address, "in use", "--listen")


def test_the_address_and_keys_survive_a_restart(project):
    project.commander().kill()
    before = project.access.read_text()
    project.commander()
    assert project.access.read_text() == before


def test_a_state_folder_that_cannot_be_written(project):
    project.folder.chmod(0o555)
    # Root writes anywhere, unless it gives up that power.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    run = project.spawn(*prefix, sys.executable, "-c", SQUARE)
    short_error(run, "cannot write to the state folder", "DOTS_DIR")
    project.folder.chmod(0o755)
    wait_until(lambda: not project.processes())


@pytest.mark.slow
@pytest.mark.parametrize("step", ["f(n)", "dots.join(f(n))", "list(f.map(range(n, n + 9)))"])
def test_a_daemon_that_forks_does_not_disturb_the_exit(project, step):
    project.script(f"""
        import itertools, threading
        f = dots.fork(lambda n: time.sleep(0.01))

        def background():
            for n in itertools.count():
                {step}
                mark("forked"), time.sleep(0.001)

        threading.Thread(target=background, daemon=True).start()
        await_mark("forked", 5)
    """)
    assert "Traceback" not in project.run().err


@pytest.mark.slow
def test_parents_that_fill_a_worker_make_room_for_their_children(project):
    project.script("""
        fit = dots.fork(lambda n: n, memory="500MB")
        @dots.fork(memory="500MB")
        def study(n):
            mark("began"), await_mark("began", 4)
            return dots.join(fit(n))
        print(dots.join([study(n) for n in range(8)]))
    """)
    run = project.run(SLURM_MEM_PER_NODE=2000, DOTS_SLOTS=4)
    assert run.out == f"{list(range(8))}\n" and "some start again later" in run.err
    assert len(project.marks("began")) <= 10


@pytest.mark.sample(1)
@pytest.mark.parametrize("version", ["1.0", None])
def test_a_worker_without_the_jobs_package_is_passed_over(project, version):
    for site, its in {"own": "2.0", "other": version}.items():
        if its:
            project.write(f"../{site}/site-packages/toy.py", "double = lambda n: 2 * n")
            project.write(f"../{site}/site-packages/toy-{its}.dist-info/RECORD", "toy.py,,")
    project.script("""
        import toy
        sys.path[:] = [each for each in sys.path if "/own/" not in each]
        work = dots.fork(lambda n: (await_mark("go"), toy.double(n))[1], checkpoint=False)
        print(sum(work.map(range(10))))
    """)
    own, other = ({"PYTHONPATH": project.root / x / "site-packages"} for x in ("own", "other"))
    project.commander(), project.worker(**other)
    assert "toy" in project.run(status=1, **own).err
    project.worker(**own)
    program = project.start(**own)
    wait_until(lambda: "is passed over" in program.err)
    project.mark("go")
    assert program.finish().out == "90\n"
