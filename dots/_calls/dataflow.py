"""Calls that have threads among their arguments, and so wait for those.

Such a call waits in its parent's process, as a frame with no OS thread. Its key needs the values,
so it is made only when they are there. The parent makes it if all is small and plain. Otherwise a
*stage* goes to a slot, which loads the values, forks the call, and passes its result on unread.
"""

import functools
import pickle
import threading
import types
from collections.abc import Callable
from operator import is_not
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import context, forking, inline, joining, keying, templates
from dots._calls.graphs import Graphs, Node, Steps
from dots._calls.options import Options
from dots._calls.session import Caller, Fork, Origin
from dots._calls.templates import Gap
from dots._errors import DotsError, ThreadMisuse
from dots._keys import sketches
from dots._keys.data import ATOMS, Encoder, Unkeyable, plain
from dots._keys.origins import MISSING
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.pickling import Packed, Pickler, unpack

_DEEPEST = 100
_WAITING_BYTES = 1024


class Handle:
    """What the user has of a fork."""

    __slots__ = ("_fork",)
    _fork: inline.Child


class Waiting(Node):
    """Its methods run under the session's lock, mostly on the OS thread that receives."""

    __slots__ = ("_inner", "_missing", "_stage")

    def __init__(
        self, stage: Fork, template: Packed, inputs: list[Fork], direct: keying.Pattern | None
    ) -> None:
        assert stage.call is not None
        weight_bytes = _WAITING_BYTES + len(template.value.data)
        super().__init__(stage.parent, stage.call, None, weight_bytes, stage.origin)
        self.call, self._stage, self.template, self.direct = None, stage, template, direct
        self.inputs, self._missing = inputs, 0
        self._inner: Fork | None = None
        self.steps = stage.parent.part(Steps)
        self.surroundings = stage.call.variables, stage.origin.local
        self.dependents, self.taken, self.alone = [], False, False

    def start(self) -> None:
        self.parent.session.client.hold(self)
        self._missing = len(self.inputs)
        for each in self.inputs:
            if each.revive:
                each.revive()
            if type(each) is Waiting and each.outcome is None:
                each.dependents.append(self)
            each.watch(self._arrive)

    def give_back(self) -> None:
        if self.taken:
            self.taken, self.alone = False, True
            if not self._missing:
                self.steps.take(self._launch)

    def finish(self, outcome: m.Outcome, pins: object) -> None:
        super().finish(outcome, pins)
        self.steps.take(self._end)

    def _arrive(self, fork: Fork) -> None:
        self._missing -= 1
        if fork.outcome and fork.outcome.ending:
            self.steps.take(lambda: self._fail(fork))
        elif not self._missing:
            self.steps.take(self._launch)

    def _fail(self, fork: Fork) -> None:
        if self.outcome is None and fork.outcome:
            self.cause = fork.cause or fork
            self.settle(replace(fork.outcome, value=None), None)

    def _launch(self) -> None:
        if self.outcome or self.taken or self._inner:
            return
        found = [each.outcome.value for each in self.inputs if each.outcome and each.outcome.value]
        if len(found) < len(self.inputs) or (
            not self.alone and self.parent.part(Graphs).offer(self)
        ):
            return
        self.alone = True
        size_bytes = sum(
            32 + len(x.data) + 32 * len(x.blobs) for x in (self.template.value, *found)
        )
        if size_bytes <= sketches.LONGEST_BYTES and (fork := self._draft_directly(found)):
            self._send(fork)
        elif size_bytes < limits.INLINE_BYTES // 2:
            self._send(self._draft_stage(found))
        else:  # Storing its arguments takes an answer from the Commander.
            threading.Thread(target=self._send_large, args=(found,), daemon=True).start()

    def _draft_directly(self, values: list[m.Value]) -> Fork | None:
        if self.direct is None or any(each.blobs for each in (self.template.value, *values)):
            return None
        args = templates.fill_plain(self.template.value.data, [each.data for each in values])
        if args is None:
            return None
        try:
            return forking.draft_plain(self.parent, self.direct, self.surroundings, args)
        except RecursionError:
            return None

    def _draft_stage(self, values: list[m.Value]) -> Fork:
        stage, pickler = self._stage, Pickler(self.parent.session.store)
        assert stage.call is not None
        parts = [(each.data, each.blobs) for each in (self.template.value, *values)]
        packed = pickler.pack(((tuple(stage.origin.options), parts), {}))
        blobs = dict.fromkeys([*packed.value.blobs, *(x for _, its in parts for x in its)])
        call = replace(stage.call, arguments=m.Value(packed.value.data, tuple(blobs)))
        call.key = call.scope = xxh3_128_digest(call.code_id + plain(parts))
        call.uid = xxh3_128_digest(call.uid + call.key)
        return Fork(self.parent, call, (stage.pins, packed), len(call.arguments.data), stage.origin)

    def _send_large(self, values: list[m.Value]) -> None:
        session = self.parent.session
        try:
            fork = self._draft_stage(values)
        except DotsError as error:
            with session.lock:
                self.settle(m.Outcome(m.Ending.REFUSED, None, m.PER_CONTEXT, str(error)), None)
        else:
            with session.lock:
                self._send(fork)
                session.client.flush()

    def _send(self, fork: Fork) -> None:
        parent, client = self.parent, self.parent.session.client
        if not (self.outcome or parent.cancelled or parent.ended or client.failure):
            self._inner, fork.observed, fork.in_checkpoints = fork, True, False
            client.fork(fork, soon=True)
            fork.watch(lambda _: self.steps.take(lambda: self._take(fork)))

    def _take(self, fork: Fork) -> None:
        self.parent.forget(fork)
        if self.outcome is None and fork.outcome:
            self.origin = replace(self.origin, shown=fork.origin.shown)
            self.settle(fork.outcome, fork.pins)

    def settle(self, outcome: m.Outcome, pins: object) -> None:
        """The parent has had the facts already."""
        ended = [outcome, *(each.outcome for each in self.inputs if each.outcome)]
        marked = any(each.footprint.marked for each in ended)
        outcome = replace(outcome, footprint=m.PER_CONTEXT if marked else m.NOTHING, slack_s=0.0)
        self.parent.session.client.settle(self, outcome, pins)

    def _end(self) -> None:
        parent, inner, self._inner = self.parent, self._inner, None
        self.taken, self.alone, self.dependents = False, True, []
        for each in self.inputs:
            each.unwatch(self._arrive)
        if not (self.outcome and self.outcome.ending is m.Ending.CANCELLED and not self.cause):
            self.inputs = []
            del self._stage, self.template
        elif not (parent.cancelled or parent.ended):
            unwanted = [x for x in self.inputs if x.outcome is None and not x.is_watched()]
            for each in unwanted:
                each.revive = _Revival(each, self.steps)
            parent.session.client.cancel([*unwanted, *filter(None, [inner])])


class _Revival:
    """Forks an input again that was cancelled with its callee, when it is wanted after all."""

    def __init__(self, fork: Fork, steps: Steps) -> None:
        self._fork, self._steps = fork, steps

    def __call__(self) -> None:
        fork = self._fork
        client = fork.parent.session.client
        with fork.parent.session.lock:
            fork.parent.check()
            if fork.revive and not client.failure:
                fork.revive = fork.outcome = None
                self._steps.take(fork.start if type(fork) is Waiting else lambda: client.fork(fork))
                client.flush()


def fork(
    parent: Caller,
    function: inline.Forkable,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    misuse: ThreadMisuse,
) -> inline.Child:
    """For arguments that have raised that error. It stands unless a thread is where one may be."""
    inputs: dict[Fork, Gap] = {}

    def stand_in(child: inline.Child) -> Any:
        (each := inline.as_fork(child)).passed_on = True
        succeeded = each.outcome and not each.outcome.ending
        if each.parent is not parent or (succeeded and each.result is not MISSING):
            return inline.join_one(each)
        each.observed = True
        return inputs.setdefault(each, Gap(len(inputs)))

    parent.be_itself()
    if (given := substitute(before := (args, kwargs), stand_in)) is before:
        raise misuse
    args, kwargs = given
    if not inputs:
        return fork_any(parent, function, args, kwargs)
    forking.get_ready(parent)
    waiting = _prepare(parent, function.__wrapped__, function._options, args, kwargs, list(inputs))
    with parent.session.lock:
        waiting.start()
        if not parent.session.client.is_busy(parent):
            parent.session.client.flush()
    return waiting


def fork_any(
    parent: Caller,
    function: inline.Forkable,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> inline.Child:
    """Inline, as a thread, or as a call that waits."""
    try:
        return inline.fork(function, args, kwargs) or forking.fork_call(
            parent, function.__wrapped__, function._options, args, kwargs
        )
    except ThreadMisuse as error:
        return fork(parent, function, args, kwargs, error)


def substitute(value: Any, replacement: Callable[[inline.Child], Any]) -> Any:
    """Copies only the lists, tuples and dicts that hold a thread."""
    copies: dict[int, Any] = {}

    def visit(value: Any, depth: int) -> Any:
        if isinstance(value, Handle):
            return replacement(value._fork)
        kind = type(value)
        named = issubclass(kind, tuple) and hasattr(kind, "_make")
        if not (kind in (list, tuple, dict) or named) or depth > _DEEPEST:
            return value
        items = value.values() if kind is dict else value
        if id(value) not in copies:
            copies[id(value)] = value
            new = [] if ATOMS.issuperset(map(type, items)) else [visit(x, depth + 1) for x in items]
            if any(map(is_not, new, items)):
                make: Any = kind._make if named else kind
                copies[id(value)] = make(zip(value, new, strict=True) if kind is dict else new)
        return copies[id(value)]

    return visit(value, 0)


def finish_waiting(parent: Caller) -> bool:
    """For a checkpoint, which cannot hold such a call. False if one has failed unseen."""
    with parent.session.lock:
        waiting = [x for x in parent.children if type(x) is Waiting and x.in_checkpoints]
    for each in waiting:
        joining.wait_for_all([each], None)
    return not any(x.outcome and x.outcome.ending and not x.observed for x in waiting)


def run(
    parent: Caller, function: Any, name: str, options: Any, parts: list[tuple[bytes, Any]]
) -> tuple[Packed, bool]:
    """The slot's end of a stage. Also says whether the result was reused."""
    store, individuals = parent.session.store, parent.individuals(even_changed=True)
    template, *values = (m.Value(*each) for each in parts)
    load = functools.partial(unpack, store=store, again=True, individuals=individuals)
    args, kwargs = templates.fill(load, template, values)
    inner = forking.fork_call(parent, function, Options(*options), args, kwargs, name=name)
    del args, kwargs
    joining.wait_for_all([inner], None)
    assert inner.outcome is not None
    if inner.outcome.ending:
        joining.result(inner)
    with parent.session.lock:
        parent.observe(inner)
    return Packed(inner.outcome.value, inner.pins), inner.outcome.replayed  # type: ignore[arg-type]


def _prepare(
    parent: Caller,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inputs: list[Fork],
) -> Waiting:
    """Takes the arguments and the globals as they are now."""
    name = keying.function_name(function, parent)
    function, args = keying.as_plain(function, args)
    shape, _, values = keying.normalize(function, args, kwargs)
    encoder = Encoder(shares_files=not options.checkpoint)
    try:
        if not {*ATOMS, Gap}.issuperset(map(type, values)):
            encoder.encode(values)
    except Unkeyable as error:
        raise keying.unpicklable(name, error) from None
    direct = None
    if not (shape or encoder.code) and isinstance(function, types.FunctionType):
        direct = keying.pattern_of(parent, (function,), options, name)
        if direct.count == len(values):
            args, kwargs = values, {}
            forking.announce(parent, direct)
        else:
            direct = None
    # The slot needs the definitions of whatever the inputs' functions can return.
    reaches = {id(each.origin.reach): each.origin.reach for each in inputs}.values()
    defined = [each for reach in reaches if reach for each in reach.named_definitions]
    roots = {id(each): each for each in (function, *encoder.code, *defined)}
    pattern = keying.pattern_of(parent, tuple(roots.values()), options, name)
    code, reach = pattern.code, pattern.code.reach
    call = replace(pattern.call, kind=m.Kind.STAGE, code=code.packed.value, random=False)
    call.retries, call.timeout_s, call.max_age_s, call.ignored = 0, None, None, ()
    call.cores, call.resources, call.recipe = 1, (), b""
    call.shared &= not encoder.per_context
    call.variables, call.ignored_variables = parent.variables(), ()
    call.for_checkpoint = not call.shared and parent.saves_footprint()
    call.uid = xxh3_128_digest(plain((call.variables, tuple(options))))
    origin = Origin(function, options, ((), {}), reach.individuals, context.local_call.get(), reach)
    if encoder.changeable or encoder.size_bytes or not direct:
        template = forking.pack_arguments(parent, pattern, args, kwargs)
    else:
        template = Packed(m.Value(pickle.dumps((args, kwargs), 5)))
    return Waiting(Fork(parent, call, code.packed, 0, origin), template, inputs, direct)
