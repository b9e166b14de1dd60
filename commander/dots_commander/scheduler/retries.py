"""A thread that has failed rests here, on no slot and with no place at its gate, until it retries.

The wait doubles with each failure. Up to a quarter more is added, by a lot that the attempt's
number decides, so that calls which have failed together do not all come back together.
"""

import heapq

from xxhash import xxh3_64_intdigest

from dots._protocol.messages import NO_POLICY
from dots_commander.scheduler.state import Phase, State, Thread

_JITTER = 0.25
_LONG_S = 10.0  # The user is told of a longer wait.


def schedule(state: State, thread: Thread, asked_s: float) -> None:
    """`asked_s` is the least wait that its error has asked for."""
    template, gate = thread.template, thread.gate
    wait_s = max((template.policy or NO_POLICY).delay_s(thread.failures), asked_s)
    if gate:
        gate.retries += 1
    if not wait_s:
        return state.enqueue(thread)
    lot = xxh3_64_intdigest(thread.uid + thread.attempt.to_bytes(8)) / 2**64
    until = state.now + wait_s + lot * _JITTER * (min(wait_s, 1.0) if wait_s == asked_s else wait_s)
    thread.phase = Phase.RESTING
    heapq.heappush(state.resting, (until, thread.attempt, thread))
    if gate:
        gate.resting += 1
    if wait_s > _LONG_S:
        why = "as its service has asked" if wait_s == asked_s else "by its retry_delay"
        state.tell(thread.job, f"a call of {template.function} waits a while to retry, {why}")


def wake(state: State) -> None:
    while state.resting and state.resting[0][0] <= state.now:
        thread = heapq.heappop(state.resting)[2]
        if thread.phase is Phase.RESTING:
            end_rest(thread)
            state.enqueue(thread)


def end_rest(thread: Thread) -> None:
    if thread.gate:
        thread.gate.resting -= 1
