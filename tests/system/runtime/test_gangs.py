"""Gangs: members start together, agree on who is left, and never run twice."""

import os
import re
import signal

import pytest

import dots
from support import alive, wait_until


def introduce(member, word):
    return member.exchange((os.getpid(), member.secret, member.host(), word))


def test_members_run_at_once_on_slots_of_their_own_and_share_a_secret(cluster):
    first, second = dots.join(dots.gang(introduce, 2, word="hello"))
    assert first == second and list(first) == [0, 1]
    assert first[0][0] != first[1][0] and first[0][1:] == first[1][1:]
    assert len(first[0][1]) == 32 and first[0][2:] == ("127.0.0.1", "hello")
    assert dots.join(dots.gang(introduce, 2, "hello"))[0][0][1] != first[0][1]
    assert dots.slot_count() == 2


def test_own_slots_are_none_on_a_standing_commander(project):
    project.script("print(dots.own_slot_count(), dots.join(dots.fork(dots.own_slot_count)()))")
    for _ in range(2):  # The second run finds the first one's access file.
        assert re.fullmatch(r"[1-9]\d* 0\n", project.run().out)
    project.commander(), project.worker()
    assert project.run().out == "0 0\n"


@pytest.mark.parametrize("fate", ["killed", "raises", "returns"])
def test_the_others_carry_on_without_a_member_and_it_never_runs_again(cluster, tally, fate):
    @dots.fork(retries=3)
    def work(member):
        tally.add(member.rank)
        member.exchange(None)
        if member.rank == 1:
            return list(member.exchange(None)), member.lost()
        if fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / (fate == "returns")

    leaver, survivor = dots.gang(work, 2)
    assert dots.join(survivor) == ([1], set() if fate == "returns" else {0})
    if fate == "killed":
        with pytest.raises(dots.Crashed, match=r"member 0 of the gang.*SIGKILL"):
            dots.join(leaver)
    elif fate == "raises":
        with pytest.raises(ZeroDivisionError):
            dots.join(leaver)
    assert tally.count(0) == tally.count(1) == 1


def test_too_large_a_gang_is_an_error_and_holds_up_nothing(cluster):
    members = dots.gang(introduce, 3, "")
    assert dots.join(dots.fork(abs)(-4)) == 4
    with pytest.raises(dots.DotsError, match=r"gang of 3 .* 2"):
        dots.join(members)


@pytest.mark.parametrize("size", [0, -1, 1.5, True, 10**9])
def test_a_size_that_makes_no_sense_is_refused(size):
    with pytest.raises(ValueError, match="size"):
        dots.gang(introduce, size, "")


def test_a_thread_can_fork_a_gang_and_is_then_not_recorded(cluster, tally):
    @dots.fork
    def parent(tally):
        tally.add()
        return len(dots.join(dots.gang(introduce, 2, ""))[0])

    assert [dots.join(parent(tally)) for _ in range(2)] == [2, 2] and tally.count() == 2


def test_a_large_value_is_not_exchanged(cluster):
    with pytest.raises(dots.DotsError, match="KiB"):
        dots.join(dots.gang(introduce, 2, "x" * 10**6))


WAITING = """
def work(member):
    mark("in")
    mark(f"worker{os.getppid()}")
    await_mark("go")
    return list(member.exchange(None))

for thread in dots.gang(work, 2):
    try:
        print(dots.join(thread))
    except dots.Crashed:
        print("lost")
"""


@pytest.mark.slow
def test_members_spread_over_workers_and_outlive_each_other_s(project):
    project.script(WAITING), project.commander()
    workers = project.worker(slots=2), project.worker(slots=2)
    program = project.start()
    for worker in workers:
        project.await_mark(f"worker{worker.pid}")
    workers[0].kill()
    wait_until(lambda: sum(map(alive, project.marks("in"))) == 1)
    project.mark("go")
    assert program.finish().out.split() in (["lost", "[1]"], ["[0]", "lost"])
    assert len(project.marks("in")) == 2


@pytest.mark.slow
def test_a_gang_is_lost_with_its_commander(project):
    project.script(WAITING)
    commander, _ = project.commander(), project.worker(slots=2)
    program = project.start()
    project.await_mark("in", 2)
    commander.kill(), project.commander()
    assert program.finish().out.split() == ["lost", "lost"] and len(project.marks("in")) == 2
