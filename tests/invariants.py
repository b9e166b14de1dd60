"""What must hold of the scheduler's state at the end of every turn."""

from collections import Counter

from dots_commander.scheduler import needs, placement
from dots_commander.scheduler.state import Phase


def check(state):
    for job in state.jobs.values():
        _check_job(state, job)
    for worker in state.workers.values():
        _check_worker(state, worker)
    assert all(slot in state.workers[slot.worker.info.id].slots for slot in state.slots.values())
    assert all(state.jobs[job.info.id] is job for job in (*state.abandoned, *state.hungry))
    assert all(
        claim in claim.thread.owners and claim in claim.owner.lapsed for claim in state.lapsed
    )
    assert all(
        scope in holder.scopes and _live(state, holder) for scope, holder in state.holders.items()
    )


def _live(state, owner):
    if hasattr(owner, "call"):
        listed = owner.whole or owner.job.threads.get(owner.uid) is owner
        return listed and owner.phase is not Phase.GONE and _live(state, owner.job)
    return state.jobs.get(owner.info.id) is owner


def _check_job(state, job):
    assert (job.expires_at is not None) == (job in state.abandoned)
    assert job.busy == sum(slot.busy for slot in job.slots)
    on_slots = Counter(each.gate for slot in job.slots for each in slot.threads.values())
    on_slots += Counter(each.gate for slot in job.slots for each in slot.dying.values())
    resting = Counter(x.gate for x in job.threads.values() if x.phase is Phase.RESTING)
    for gate in job.gates.values():
        assert len(gate.places) == on_slots[gate] and gate.joining <= gate.places
        assert gate.resting == resting[gate]
    queued = {thread for queue in job.queues.values() for _, _, thread in queue}
    for owner in (job, *job.threads.values()):
        for claim in owner.forks.values():
            assert claim in claim.thread.owners and _live(state, claim.thread)
            assert claim.thread.phase is not Phase.DONE
            assert owner is job or claim.thread.depth > owner.depth, "a cycle is possible"
    for uid, thread in job.threads.items():
        assert uid in [each.uid(thread.template) for each in thread.calls()]
        if whole := thread.whole:
            assert all(whole.owner.forks[number] is whole for number in thread.rows)
            assert thread.slot or list(thread.owners) == [whole]
        assert thread.owners, "nobody wants a live thread"
        assert all(_live(state, claim.owner) for claim in thread.owners)
        assert thread.phase is not Phase.GONE
        assert (thread.phase is Phase.PLACED) == (thread.slot is not None)
        assert thread.slot is None or thread.slot.threads[thread.attempt] is thread
        assert thread.slot is None or thread.slot.job is job
        assert thread.phase is not Phase.READY or (thread in queued and job in state.hungry)
        assert thread.phase is not Phase.RESTING or any(x[2] is thread for x in state.resting)
        assert thread.phase is not Phase.HELD or thread in state.held
        assert thread.phase is not Phase.FOLLOWING or len(thread.forks) == 1
        assert thread.phase in (Phase.PLACED, Phase.FOLLOWING) or not thread.forks


def _check_worker(state, worker):
    assert worker.busy == sum(slot.busy for slot in worker.slots)
    is_open = worker.connected and worker.busy < worker.info.slots and worker not in state.draining
    assert is_open == (worker in state.open_workers.get(worker.load, ()))
    used = Counter()
    for slot in worker.slots:
        assert state.slots[slot.id] is slot
        assert slot.busy == slot.kept * (slot.active or bool(slot.unstarted))
        assert all(each.template.cores == slot.cores for each in slot.threads.values())
        assert slot.unstarted.keys() <= slot.threads.keys()
        assert slot.threads.keys().isdisjoint(slot.dying)
        assert all(each.slot is slot and _live(state, each) for each in slot.threads.values())
        for each in [thread.template for thread in slot.threads.values()] + list(
            slot.dying.values()
        ):
            for name, amount in each.resources:
                used[name] += amount
        spare = is_open and not slot.busy and not slot.threads and slot.lost_at is None
        spare &= not (slot.retired or any(each.evicted for each in worker.slots))
        spare &= len(worker.slots) >= worker.processes  # A wide thread may wait for a new process.
        for job in state.hungry if spare and not (state.waiting_gangs or state.reserved) else ():
            if slot.job in (job, None) and worker.serves(job):
                waiting = filter(None, map(placement.front, job.queues.values()))
                suited = [each for each in waiting if placement._suits(slot, each)]
                suited = [each for each in suited if each.cores and state.is_open(each)]
                assert not any(needs.fits(worker, each) for each in suited), "a slot idles"
    total = dict(worker.info.resources)
    shares = [each.share for each in worker.slots if each.share]
    for card in range(worker.info.gpus()):
        assert sum(min(1, each.amount) for each in shares if card in each.cards) <= 1 + 1e-6
    for slot in worker.slots:
        assert len(slot.threads) <= 1 or not (slot.share and slot.share.cards)
    for name, free in worker.free.items():
        assert abs(total.get(name, 0) - used[name] - free) <= 1e-6 * max(
            1, used[name], abs(free), total.get(name, 0)
        )
