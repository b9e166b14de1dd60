"""Counts each call and each failure once, for the job whose work it is. This decides nothing.

A call is counted when it ends, however many attempts it took and wherever it ran: as a thread, in a
chunk, or inline. A failure belongs to the call that had it, and not to the ancestors that it passes
through. Time is booked in capacity.py.

A thread's *payer* is its own job, until a rerun takes it over from a killed one.
"""

from dots._protocol import messages as m
from dots_commander.scheduler import capacity
from dots_commander.scheduler.state import Job, State, Thread

_SHOWN_CHARACTERS = 8000


def count_returned(thread: Thread, calls: int = 1) -> None:
    thread.spend(0.0, calls)
    thread.payer.activity.finished += calls
    if thread.failure:
        thread.failure.fate = "cured"
        thread.payer.activity.account.cured += 1


def count_inline(state: State, thread: Thread, tally: m.Tally) -> None:
    """The time of those calls is part of the attempt's, so it is moved and not added."""
    activity, branch, function = thread.payer.activity, thread.branch, tally.function
    costs = activity.account.costs
    if function != thread.template.function:
        branch = costs.branch(branch, function, thread.depth + 1)
    costs.spend(function, branch, tally.calls, tally.own_s).failed += len(tally.faults)
    thread.spend(-tally.own_s)
    activity.finished += tally.calls - tally.raised
    activity.failed += len(tally.faults)
    for fault in tally.faults:
        if fault:
            activity.fail(function, "raised", state.wall_time(), fault)
        else:
            activity.account.unshown_failures += 1


def note_failure(state: State, thread: Thread, outcome: m.Outcome, fault: m.Fault | None) -> None:
    """For each attempt that fails. A `fault` comes with an error that the call itself raised."""
    if outcome.ending is not m.Ending.RAISED:
        text = outcome.text[:_SHOWN_CHARACTERS]
        fault = m.Fault(text.partition("\n")[0][:600], "", "", text)
    if fault is None:
        return
    ending, known = outcome.ending.name.lower().replace("_", " "), thread.failure
    if known:
        known.ending, known.at, known.tries = ending, state.wall_time(), known.tries + 1
        known.text, known.error, known.frames = fault.text, fault.error, fault.frames
        return
    activity = thread.payer.activity
    thread.failure = activity.fail(thread.template.function, ending, state.wall_time(), fault)
    thread.failure.fate = "retried"
    claim = next((each for each in thread.owners if each.peer and each.fork >= 0), None)
    if claim and claim.peer and not fault.call:  # Only a parent can read the arguments.
        state.send(claim.peer, m.WhichCall(claim.fork, thread.failure.number))


def count_failed(thread: Thread) -> None:
    """For a call that has ended with an error, its own or a child's."""
    cost = thread.spend(0.0, 1)
    if thread.failure:
        thread.failure.fate = "final"
        cost.failed += 1
        thread.payer.activity.failed += 1


def name_call(state: State, job: Job, message: m.ThatCall) -> None:
    """The failure is the job's, or its heir's."""
    for each in filter(None, (job, state.jobs.get(job.heir or b""))):
        for failure in each.activity.account.failures:
            if failure.number == message.failure:
                failure.call = message.call
                each.activity.tell_apart(failure, message.details)


def take_over(state: State, follower: Thread, twin: Thread) -> None:
    """From now on, what the twin and all below it do is the work of the follower's job."""
    job, found, follower.inherited_s = follower.job, {twin: follower.branch}, 0.0
    activity, queue = job.activity, [twin]
    for thread in queue:
        if thread.slot and capacity.running(thread.slot) is thread:
            capacity.end_turn(state, thread.slot)
        thread.payer, thread.branch = job, found[thread]
        follower.inherited_s += thread.work_s + thread.booked_s
        activity.account.taken_over += thread.slot is not None
        for claim in (*thread.forks.values(), *(thread.lapsed or ())):
            if (child := claim.thread) not in found:
                function, costs = child.template.function, activity.account.costs
                found[child] = costs.branch(thread.branch, function, child.depth)
                queue.append(child)
