"""Sends a thread to where its large inputs are."""

from collections import Counter

from dots._blobs.folder import blob_size
from dots._protocol import limits
from dots_commander.scheduler.state import Phase, State, Thread, Worker

_WORTH_A_WAIT_BYTES = 32 * limits.MIB
_WAIT_S = 0.02  # A parent frees its core just after it has forked.


def holders(state: State, thread: Thread) -> list[tuple[int, Worker]]:
    """With the bytes that each has, the most first."""
    held: Counter[bytes] = Counter()
    for blob in thread.blobs():
        for worker in state.copies.get(blob, ()):
            held[worker] += blob_size(blob)
    found = [(held[each], state.workers[each]) for each in sorted(held) if each in state.workers]
    return sorted(found, key=lambda pair: -pair[0])


def hold_back(state: State, thread: Thread, size_bytes: int) -> bool:
    """For a busy worker that has that much more of them. It does so once at most."""
    if thread.held_until or size_bytes < _WORTH_A_WAIT_BYTES:
        return False
    thread.phase, thread.held_until = Phase.HELD, state.now + _WAIT_S
    state.held.append(thread)
    return True
