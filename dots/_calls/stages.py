"""A stage is a thread that loads the inputs of a waiting call, and then forks that call.

It passes the result on unread. So large values, and those that only the user's code can unpickle,
never go through the parent.
"""

import functools
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import forking, gaps, identifying, joining
from dots._calls.callees import Callee
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame
from dots._keys.data import plain
from dots._protocol import messages as m
from dots._values.pickling import Packed, Pickler, unpack


def template_of(callee: Callee, given: m.Template) -> m.Template:
    """The options are those of the call that the stage forks, so the stage has none."""
    stage = m.Template(given.function, b"", callee.code.id, callee.code.packed.value, given.variant)
    carried = "recordable", "variables", "for_checkpoint", "age_above_s"
    rest = {name: getattr(given, name) for name in carried}
    return replace(stage, is_stage=True, **rest)


def call_of(
    frame: CallFrame, callee: Callee, values: list[m.Value], shares_inputs: bool
) -> tuple[m.Call, Packed]:
    """`values` are the arguments with their gaps, and then the inputs."""
    parts = [(each.data, each.blobs) for each in values]
    packed = Pickler(frame.parent.session.store).pack(
        ((tuple(callee.options), parts, shares_inputs), {})
    )
    blobs = dict.fromkeys([*packed.value.blobs, *(x for each in values for x in each.blobs)])
    key = xxh3_128_digest(callee.code.id + plain(parts))
    assert frame.ticket is not None
    name = xxh3_128_digest(
        key + plain((tuple(callee.options), frame.ticket.above, frame.ticket.place))
    )
    return m.Call(0, key, packed.value.data, name=name, blobs=tuple(blobs)), packed


def run(
    parent: Caller, function: Any, stage: m.Assignment, options: Any,
    parts: list[tuple[bytes, Any]], shares_inputs: bool,
) -> CallFrame:  # fmt: skip
    """Runs in a slot. Returns the call's frame, once that has finished."""
    store, identity_objects = parent.session.store, parent.identity_objects(even_changed=True)
    gapped, *values = (m.Value(*each) for each in parts)
    load = functools.partial(unpack, store=store, again=True, identity_objects=identity_objects)
    args, kwargs = gaps.fill(load, gapped, values)
    template, name = stage.template, stage.template.function
    with identifying.repeating(parent, template, stage.calls[0], shares_inputs=shares_inputs):
        inner = forking.fork_call(parent, function, Options(*options), args, kwargs, name=name)
    del args, kwargs
    joining.wait_for_all([inner], None)
    return inner
