"""Generated programs give their oracle's numbers on any slots, in any placement, after any kill."""

import json
import random

import pytest

from support import INLINE, LONG, wait_until
from system.runs.programs import generate


def seeds(count):
    last = 200 if LONG else 10
    return [pytest.param(n, marks=[pytest.mark.full] * (n >= count)) for n in range(last)]


def run_with_a_kill(project, pick, steps):
    project.set_limits(**INLINE[pick.choice(sorted(INLINE))])
    for _ in range(len(project.marks("steps")) + pick.randint(1, steps)):
        project.mark("kill at")
    project.mark("kill all") if pick.randrange(2) else None
    first = project.run(status=None, DOTS_SLOTS=pick.randint(1, 3))
    project.mark("killed")
    return project.run(DOTS_SLOTS=pick.randint(1, 3)) if first.popen.returncode else first


@pytest.mark.sample(1)
@pytest.mark.parametrize("seed", seeds(2))
def test_forks_that_are_joined_one_by_one_equal_plain_calls(project, seed):
    project.script(generate(seed, orderly=True, plain=True))
    expected = project.run().out
    project.script(generate(seed, orderly=True))
    assert project.run(DOTS_SERIAL=1).out == expected
    steps = max(1, len(project.marks("steps")) // 2)
    assert run_with_a_kill(project, random.Random(seed), steps).out == expected


@pytest.mark.sample(1)
@pytest.mark.parametrize("seed", seeds(3))
def test_any_seeded_program_equals_its_serial_run_and_is_then_reused(project, seed):
    project.script(generate(seed, orderly=False))
    expected = project.run(DOTS_SERIAL=1).out
    steps = max(1, len(project.marks("steps")))
    assert run_with_a_kill(project, random.Random(seed), steps).out == expected
    before = len(project.marks("steps"))
    assert (again := project.run()).out == expected
    assert len(project.marks("steps")) == before and "live" not in again.err


@pytest.mark.sample(1)
@pytest.mark.parametrize("seed", seeds(2))
def test_live_calls_are_separate_and_are_kept_for_their_own_run(project, server, seed):
    pick = random.Random(seed)
    widths, slots = [pick.randint(2, 4) for _ in range(3)], pick.randint(1, 3)
    count = widths[0] * widths[1] * widths[2]
    project.set_limits(**INLINE[pick.choice(["off", "chosen"])])
    project.script(f"""
        import json, random, numpy, service

        @dots.fork
        def leaf(kind):
            mark("leaves")
            if marks("leaves") > {pick.randint(2, count - slots)} and not marks("resumed"):
                mark("stuck"), await_mark("never")
            return [service.ask, random.random, numpy.random.default_rng().random][kind % 3]()

        @dots.fork
        def tree(widths):
            if len(widths) == 1:
                return list(leaf.map(range(widths[0])))
            return sum(dots.join([tree(widths[1:]) for _ in range(widths[0])]), [])

        print(json.dumps(dots.join(tree({widths}))))
    """)
    killed = project.start(DOTS_SLOTS=slots)
    project.await_mark("stuck", slots)
    finished = len(project.marks("leaves")) - slots
    wait_until(lambda: results_of(project, "app.leaf") >= finished)
    killed.kill()
    wait_until(lambda: not project.slots())
    project.mark("resumed")
    runs = [json.loads(project.run().out) for _ in range(2)]
    assert len({*runs[0], *runs[1]}) == 2 * count
    assert len(project.marks("leaves")) == 2 * count + slots
    assert sorted(x for each in runs for x in each if x >= 1) == [*range(1, len(server.asked) + 1)]


def results_of(project, function):
    return sum(
        x["results"] for x in project.report("history", "stats") if x["function"] == function
    )
