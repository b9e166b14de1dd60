"""The key under which a result is recorded, which depends on what its call turned out to do.

Nobody knows beforehand whether two forks of `sample(100)` are one call or two. So they have one
key, and each also carries what would tell it apart: its seeds, and its place in the tree of forks.
The result's footprint then decides which of those count. That choice is the *form* of its key:

    0         It rests on its key alone, and any equal fork may have it.
    SEEDED    It drew from seeded generators, so their states count.
    OF_RUN    It is live, and belongs to one place among the forks of one command.
    KEPT      It is live, drew nothing unseeded, and has `max_age`. Only its place among its
              siblings counts, so that parents share it.

SEEDED combines with the other two. A lookup tries each form that the function's results have had.
Two forks share a running thread for as long as its footprint gives them one key. The keys are part
of the stored format.
"""

from xxhash import xxh3_128_digest

from dots._protocol.messages import Address, Call, Footprint, JobInfo, Template

SEEDED, KEPT, OF_RUN = 1, 2, 4
_KEPT_BYTES = 6  # At the end of the call's own key, by which `dots.history` knows the result.


def form_of(template: Template, call: Call, footprint: Footprint) -> int:
    form = SEEDED if footprint.drew and call.seeded else 0
    if footprint.is_sample or (footprint.live and template.live_for_s() is None):
        return form | OF_RUN
    return form | KEPT if footprint.live else form


def in_form(form: int, call: Call, job: JobInfo) -> bytes:
    if not form:
        return call.key
    parts = call.seeded if form & SEEDED else b""
    if form & KEPT:
        parts += call.place
    elif form & OF_RUN:
        parts += call.path() + job.command + job.project.encode()
    return extended(call.key, bytes([form]) + parts)


def key_for(footprint: Footprint, template: Template, call: Call, job: JobInfo) -> bytes:
    return in_form(form_of(template, call, footprint), call, job)


def extended(key: bytes, more: bytes) -> bytes:
    return xxh3_128_digest(key + more)[:-_KEPT_BYTES] + key[-_KEPT_BYTES:]


def is_of_call(result_key: bytes, call_key: bytes) -> bool:
    return result_key[-_KEPT_BYTES:] == call_key[-_KEPT_BYTES:]


def personal_address(address: Address, call: Call) -> Address:
    """Where an explicit checkpoint within the call is, once an equal fork could not use it."""
    scope = xxh3_128_digest(address.scope + call.path() + call.seeded)
    lineage = xxh3_128_digest(address.lineage + call.path())
    return Address(scope, address.function, lineage, address.recipe)
