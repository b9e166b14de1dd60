"""Each thread that asks for cards has its own."""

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


def test_threads_side_by_side_have_different_cards_even_after_a_kill(project):
    project.commander()
    project.worker("--resource", "gpu=3", slots=3)
    project.script("""
        @dots.fork
        def hold(name):
            mine = dots.gpus()
            mark(name)
            await_mark("go")
            assert dots.gpus() == mine
            return mine

        asked = {"one": 1, "two": 2, "none": 0}
        threads = [hold.options(resources={"gpu": count})(name) for name, count in asked.items()]
        one, two, none = dots.join(threads)
        print(dots.gpu_count(), sorted(one + two), len(two), none, dots.gpus())
        print(dots.join(hold.options(resources={"gpu": 3})("all")))
    """)
    run = project.start()
    project.await_mark("one")
    os.kill(project.await_mark("two")[0], signal.SIGKILL)
    project.await_mark("two", 2)
    project.mark("go")
    assert run.finish().out == "3 [0, 1, 2] 2 () ()\n(0, 1, 2)\n"
