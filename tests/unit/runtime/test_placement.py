"""The order in which the scheduler hands out threads, and when it takes them back."""

import itertools

import pytest

from dots._protocol import messages as m
from dots_commander.scheduler import Scheduler

JOB, WORKER, SLOT, IDLE_SLOT = (letter * 16 for letter in (b"j", b"w", b"s", b"i"))
KEYS = [bytes([n]) * 16 for n in range(3)]


def one_slot(keys=KEYS):
    scheduler, worker = Scheduler(epoch=0, now=0.0, grace_s=1.0), m.WorkerInfo(WORKER, "w", "3", 1)
    scheduler.advance(10.0)
    scheduler.receive(WORKER, [m.WorkerHello(worker, 1)])
    scheduler.receive(SLOT, [m.SlotHello(worker)])
    template, calls = (
        m.Template("f", b"", JOB, m.Value(b"")),
        [m.Call(n + 1, x, b"") for n, x in enumerate(keys)],
    )
    scheduler.receive(JOB, [m.ProgramHello(m.JobInfo(JOB, "app", JOB, "3", False, False))])
    scheduler.receive(JOB, [m.Fork(0, template, calls)])
    scheduler.found(scheduler.lookups(), {})
    return scheduler


def place(scheduler):
    scheduler.plan()
    [(attempt, thread)] = scheduler.state.slots[SLOT].threads.items()
    return attempt, thread.call.key


def test_a_thread_that_a_slot_gives_back_unstarted_keeps_its_place():
    scheduler = one_slot()
    for _ in range(2):
        attempt, key = place(scheduler)
        assert key == KEYS[0]
        scheduler.receive(SLOT, [m.GivenBack((attempt,))])


def test_a_slot_whose_answers_come_late_gets_longer_to_start_a_thread():
    scheduler = one_slot()

    def survives_silence(attempt, seconds):
        scheduler.receive(SLOT, [m.Started(attempt - 1)])  # Late news of the one before.
        for _ in range(seconds):
            scheduler.advance(scheduler.state.now + 1)
            scheduler.run_timers()
        if kept := attempt in scheduler.state.slots[SLOT].threads:
            done = m.Done(attempt, m.Outcome(m.Ending.RETURNED, m.Value(b"")), 1.0)
            scheduler.receive(SLOT, [m.Started(attempt), done, m.Active(False)])
        else:
            scheduler.receive(SLOT, [m.Stopped(attempt), m.Active(False)])
        return kept

    survived = [survives_silence(place(scheduler)[0], 3) for _ in range(4)]
    assert survived == [False, False, True, False]


def wait(scheduler, tenths):
    """Returns what it has sent in that time."""
    sent = []
    for _ in range(tenths):
        scheduler.advance(scheduler.state.now + 0.1)
        scheduler.run_timers()
        scheduler.found(scheduler.lookups(), {})
        sent += itertools.chain(*scheduler.plan().at_once.values())
    return sent


@pytest.mark.parametrize("lost", list(itertools.permutations([WORKER, SLOT])))
@pytest.mark.parametrize("back", list(itertools.permutations([WORKER, SLOT, IDLE_SLOT])))
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "ended or blocked"])
def test_a_thread_outlives_a_lost_link_in_any_order_of_losses_and_returns(lost, back, is_running):
    for between_losses, away, between_returns in itertools.product([1, 2, 7], repeat=3):
        scheduler = one_slot(KEYS[:1])
        [given] = [x.assignment for x in wait(scheduler, 1) if type(x) is m.Run]
        scheduler.receive(SLOT, [m.Started(given.attempt)])
        worker, job = scheduler.state.workers[WORKER].info, scheduler.state.jobs[JOB].info
        uid = given.calls[0].uid(given.template) if is_running else None
        greetings = {
            WORKER: [m.WorkerHello(worker, 2, ((SLOT, uid),))],
            SLOT: [m.SlotHello(worker, job), m.Active(True), m.Resume(given)],
        }
        for peer, tenths in zip(lost, (between_losses, away), strict=True):
            scheduler.lost(peer), wait(scheduler, tenths)
        for peer in back:
            scheduler.receive(peer, greetings.get(peer, [m.SlotHello(worker)]))
            assert not {m.Kill, m.Cancel, m.Run} & set(map(type, wait(scheduler, between_returns)))
        assert list(scheduler.state.slots[SLOT].threads) == [given.attempt]
