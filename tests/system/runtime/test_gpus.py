"""Threads see only the cards that they were given. The cards here are made up."""

import os
import signal

import pytest

from dots._slot import cards


@pytest.mark.parametrize(
    ("nodes", "visible", "count"),
    [
        ({}, None, 0),
        ({}, "0,1", 0),
        ({"nvidia": 4, "dri": 5}, None, 4),
        ({"nvidia": 4}, "2, 3", 2),
        ({"nvidia": 4}, "GPU-ab,-1,3", 1),
        ({"nvidia": 4, "dri": 4}, "", 0),
        ({"nvidia": 4}, "NoDevFiles", 0),
        ({"dri": 2}, None, 2),
    ],
)
def test_a_worker_counts_the_cards_that_it_may_use(monkeypatch, nodes, visible, count):
    def found(pattern):
        return [pattern] * nodes.get("dri" if "dri" in pattern else "nvidia", 0)

    monkeypatch.setattr(cards.glob, "glob", found)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert cards.count_cards() == count
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert cards.count_cards() == (0 if visible is None else count)


SEEING = """
    import subprocess

    @dots.fork(checkpoint=False)
    def hold(name):
        mark(name)
        await_mark("go")
        seen = subprocess.check_output("echo $CUDA_VISIBLE_DEVICES", shell=True, text=True).strip()
        assert seen == os.environ["CUDA_VISIBLE_DEVICES"]
        cards = seen.split(",") if seen else []
        assert dots.gpus() == tuple(range(len(cards)))
        return cards

    def on(gpu):
        return hold.options(resources={"gpu": gpu})
"""
# A driver with one card, whose context a thread can spoil.
DRIVER = """
    class Driver:
        error = 0

        def __getattr__(self, name):
            return lambda *_: 0

        def cuDeviceGetCount(self, count):
            count._obj.value = 1

        def cuDevicePrimaryCtxGetState(self, card, flags, active):
            active._obj.value = 1

        def cuCtxSynchronize(self):
            return self.error

    def driver():
        from dots._os import cuda
        cuda._found[:] = cuda._found or [Driver()]
        return cuda._found[0]
"""


def start_worker(project, cards, slots):
    project.commander()
    names = ",".join("abc"[:cards])
    project.worker("--resource", f"gpu={cards}", slots=slots, CUDA_VISIBLE_DEVICES=names)


def test_threads_side_by_side_see_different_cards_even_after_a_kill(project):
    start_worker(project, cards=3, slots=3)
    project.script(f"""{SEEING}
    os.environ["CUDA_VISIBLE_DEVICES"] = "the program's"
    one, two, none = dots.join([on(1)("one"), on(2)("two"), hold("none")])
    print(dots.gpu_count(), sorted(one + two), len(two), none, dots.gpus())
    print(dots.join(on(3)("all")))
    """)
    run = project.start()
    project.await_mark("one")
    os.kill(project.await_mark("two")[0], signal.SIGKILL)
    project.await_mark("two", 2)
    project.mark("go")
    assert run.finish().out == "3 ['a', 'b', 'c'] 2 [] ()\n['a', 'b', 'c']\n"


def test_shares_fill_one_card_and_their_slots_end_before_it_is_given_whole(project):
    start_worker(project, cards=2, slots=5)
    project.script(f"""{SEEING}
    import psutil

    @dots.fork(resources={{"gpu": 2}})
    def survivors(pids):
        return [each for each in pids if psutil.pid_exists(each)]

    threads = [on(0.25)("share") for _ in range(4)] + [on(1)("whole")]
    await_mark("share", 4)
    await_mark("whole")
    mark("go")
    print(dots.join(threads))
    with open(os.path.join(os.environ["MARKS"], "share")) as file:
        print(dots.join(survivors([int(line) for line in file])))
    """)
    assert project.run().out == "[['a'], ['a'], ['a'], ['a'], ['b']]\n[]\n"


def test_a_model_is_loaded_once_for_each_card(project):
    start_worker(project, cards=2, slots=4)
    project.script("""
        @dots.fork(resources={"gpu": 1})
        def infer(n):
            if "model" not in dots.slot_cache():
                mark("load")
                await_mark("load", 2)
                dots.slot_cache()["model"] = os.environ["CUDA_VISIBLE_DEVICES"]
            return dots.slot_cache()["model"]

        decode = dots.fork(lambda n: n)
        print(sorted(set(dots.join([infer(decode(n)) for n in range(30)]))), marks("load"))
    """)
    assert project.run().out == "['a', 'b'] 2\n"


def test_a_program_that_asks_for_no_card_sees_all(project):
    start_worker(project, cards=2, slots=1)
    project.script('print(dots.join(dots.fork(lambda: os.environ["CUDA_VISIBLE_DEVICES"])()))')
    assert project.run().out == "a,b\n"


def test_the_members_of_a_gang_get_a_card_each(project):
    start_worker(project, cards=2, slots=2)
    project.script("""
        @dots.fork(resources={"gpu": 0.5})
        def earlier(): ...

        @dots.fork(resources={"gpu": 1})
        def member(me):
            return os.environ["CUDA_VISIBLE_DEVICES"]

        dots.join(earlier())
        print(sorted(dots.join(dots.gang(member, 2))))
    """)
    assert project.run().out == "['a', 'b']\n"


def test_a_spoiled_or_crowded_card_gets_a_new_slot(project):
    start_worker(project, cards=1, slots=1)
    project.script(f"""{DRIVER}
    @dots.fork(resources={{"gpu": 1}}, checkpoint=False)
    def use(spoil=False, gigabytes=0):
        assert not driver().error
        driver().error = 700 * spoil
        held = dots.slot_cache()["held"] = dots.slot_cache().get("held", 0) + gigabytes
        if held > 10:
            mark("short")
            raise RuntimeError("CUDA out of memory")
        return os.getpid()

    steps = [{{}}, {{"spoil": True}}, {{"gigabytes": 8}}, {{"gigabytes": 8}}]
    pids = [dots.join(use(**each)) for each in steps]
    assert pids[0] == pids[1] and len(set(pids)) == 3 and marks("short") == 1
    print(dots.join(use(gigabytes=11), return_exceptions=True), marks("short"))
    """)
    assert project.run().out == "CUDA out of memory 3\n"


def test_each_result_of_a_map_is_read_after_the_card_has_written_it(project):
    start_worker(project, cards=1, slots=1)
    library = f"""{DRIVER}
    unfinished = []

    def finish():
        while unfinished:
            target, value = unfinished.pop()
            target[0] = value

    def start_copy(value):
        driver().cuCtxSynchronize = finish
        unfinished.append((target := bytearray(1), value))
        return target
    """
    project.write("site-packages/copying.py", library)
    project.script("""
        import copying

        print([each[0] for each in dots.fork(lambda x: copying.start_copy(x)).map(range(250))])
    """)
    run = project.run(PYTHONPATH=project.folder / "site-packages")
    assert run.out == f"{list(range(250))}\n"
