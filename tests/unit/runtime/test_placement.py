"""The order in which the scheduler hands out threads."""

from dots._protocol import messages as m
from dots_commander.scheduler import Scheduler

JOB, WORKER, SLOT = (letter * 16 for letter in (b"j", b"w", b"s"))


def test_a_thread_that_a_slot_gives_back_unstarted_keeps_its_place():
    scheduler, worker = Scheduler(epoch=0, now=0.0, grace_s=1.0), m.WorkerInfo(WORKER, "w", "3", 1)
    scheduler.advance(10.0)
    scheduler.receive(WORKER, [m.WorkerHello(worker, 1)])
    scheduler.receive(SLOT, [m.SlotHello(worker)])
    keys = [bytes([n]) * 16 for n in range(3)]
    calls = [m.Call(x, x, x, "f", JOB, m.Value(b""), m.Value(b"")) for x in keys]
    scheduler.receive(JOB, [m.ProgramHello(m.JobInfo(JOB, "app", JOB, "3", False, False))])
    scheduler.receive(JOB, [m.Fork(0, n + 1, call) for n, call in enumerate(calls)])
    scheduler.found(scheduler.lookups(), {})
    for _ in range(2):
        scheduler.plan()
        [(attempt, thread)] = scheduler.state.slots[SLOT].threads.items()
        assert thread.call.key == keys[0]
        scheduler.receive(SLOT, [m.GivenBack((attempt,))])
