"""Chooses the thread to stop when memory runs short, before the kernel chooses for itself."""

from collections.abc import Collection

from dots._os import host_limits
from dots._protocol.limits import MIB
from dots._slot import status
from dots._worker.process import SlotProcess

LOOK_S = 0.1
_MARGIN = 0.05  # Of the worker's memory, within the next two.
_LEAST_MARGIN_BYTES, _MOST_MARGIN_BYTES = 32 * MIB, 1024 * MIB


def victim(slots: Collection[SlotProcess], offered_bytes: int) -> tuple[SlotProcess, int] | None:
    """The running slot that is most over its thread's need, and what it uses."""
    running = [each for each in slots if each.status.running()[1]]
    if not running or any(each.killed for each in slots):
        return None
    margin_bytes = min(max(_MARGIN * offered_bytes, _LEAST_MARGIN_BYTES), _MOST_MARGIN_BYTES)
    ours_bytes = sum(host_limits.used_bytes(each.child.pid) for each in slots)
    spare_bytes = min(host_limits.spare_bytes(), offered_bytes - ours_bytes)
    if spare_bytes >= (margin_bytes if len(running) > 1 else margin_bytes / 4):
        return None
    used = {each: host_limits.used_bytes(each.child.pid, with_descendants=True) for each in running}
    worst = max(running, key=lambda each: used[each] - each.status[status.NEED])
    # If even that one is small, the shortage is another program's doing.
    return (worst, used[worst]) if used[worst] > max(margin_bytes, 64 * MIB) else None
