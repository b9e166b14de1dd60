"""Equal forks are one thread, until that draws or turns out live. Then each is a call of its own.

Say ten forks of `sample(100)` arrive. The first makes a thread, and nine share it. When its slot
reports the first draw, the nine no longer have the key that its result will have (see
result_keys.py), so each is forked again under a name made from its own. The job remembers that
footprint, and later forks of `sample(100)` get their names at once.
"""

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._protocol import result_keys
from dots._protocol.messages import Call, Footprint, Fork, Template
from dots_commander.scheduler.state import Claim, Job, Thread

_REMEMBERED = 100_000
_ALL = Footprint(is_sample=True, drew=True)


def may_share(thread: Thread, template: Template, call: Call, footprint: Footprint) -> bool:
    """Whether the call would record a result with that footprint where the thread would."""
    if not footprint.is_personal():
        return True
    info = thread.job.info
    theirs = result_keys.key_for(footprint, thread.template, thread.call, info)
    return result_keys.key_for(footprint, template, call, info) == theirs


def is_same_call(thread: Thread, template: Template, call: Call) -> bool:
    return may_share(thread, template, call, _ALL)


def must_leave(claim: Claim) -> bool:
    thread, message = claim.thread, claim.message
    if message is None or claim.peer is None:
        return False
    return not may_share(thread, message.template, message.calls[0], thread.footprint)


def remember(thread: Thread) -> None:
    if len(thread.job.parted) >= _REMEMBERED:
        thread.job.parted.clear()
    seen = thread.footprint
    thread.job.parted[thread.call.key] = Footprint(
        live=seen.live, is_sample=seen.is_sample, drew=seen.drew
    )


def named(job: Job, template: Template, call: Call) -> Call:
    """Gives the call a name of its own, if equal forks are known to be separate."""
    if call.name:
        return call
    thread = job.threads.get(call.key + template.variant)
    if thread and thread.footprint.is_personal():
        if may_share(thread, template, call, thread.footprint):
            return call
        remember(thread)
    if (footprint := job.parted.get(call.key)) is None:
        return call
    if thread and not thread.is_chunk and is_same_call(thread, template, call):
        return call
    own = result_keys.key_for(footprint, template, call, job.info)
    return replace(call, name=xxh3_128_digest(own))


def make_first_a_sharer(thread: Thread) -> None:
    """Lets the fork that made the thread leave it too."""
    for claim in thread.owners:
        if claim.message is None and claim.peer is not None:
            calls = [replace(thread.call, number=claim.fork)]
            claim.message = Fork(thread.parent, thread.template, calls, thread.again)
            claim.takes_over = True
