"""Many quick waiting calls of one function as one thread, so that a chain needs no round trips.

That thread is only a short cut. Whatever it gives no result for, because of an error, an unusual
value or its time-out, is then forked alone. So it takes only code that nobody can see run twice.
"""

from __future__ import annotations

import functools
import pickle
import time
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import templates
from dots._calls.forking import Surroundings
from dots._calls.keying import Pattern, pattern_of
from dots._calls.options import Options
from dots._calls.session import Caller, Fork
from dots._keys import inert, sketches
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.pickling import Packed

_FEWEST, _MOST = 16, 512  # Calls in one graph.
_GRAPH_S = 0.01
_TIMEOUT_S = 0.25
_CALL_BYTES = 2048  # Of a template with its inputs, or of a result.

Work = tuple[bytes, list[bytes | int]]  # A template. Each input is a pickle, or an earlier node.


class Steps(deque[Callable[[], None]]):
    """One event may reach a long chain of calls, so its steps queue up instead of nesting."""

    def take(self, step: Callable[[], None]) -> None:
        self.append(step)
        if len(self) == 1:
            try:
                while self:
                    self[0]()
                    self.popleft()
            finally:
                self.clear()


class Node(Fork):
    """What a graph needs of a waiting call."""

    __slots__ = (
        "alone", "dependents", "direct", "inputs", "steps", "surroundings", "taken", "template",
    )  # fmt: skip
    alone: bool  # No graph may take it.
    dependents: list[Node]
    direct: Pattern | None  # If plain values are all that its key still needs.
    inputs: list[Fork]
    steps: Steps
    surroundings: Surroundings
    taken: bool
    template: Packed

    def give_back(self) -> None:
        raise NotImplementedError

    def settle(self, outcome: m.Outcome, pins: object) -> None:
        raise NotImplementedError


class Graphs:
    """A parent's. It is used under the session's lock."""

    def __init__(self) -> None:
        self._ready: deque[Node] = deque()
        self._seconds_each = limits.QUICK_S

    def offer(self, call: Node) -> bool:
        """For one whose inputs have finished. It waits for others that the same news made ready."""
        pattern, session = call.direct, call.parent.session
        if not (pattern and session.client.grains.is_quick(call.function)) or session.job.verify:
            return False
        if pattern.silent is None:
            allowed = pattern.call.shared and pattern.options.allow_inline()
            pattern.silent = allowed and inert.is_silent(pattern.function)
        # What follows a reused result is probably recorded too.
        if not pattern.silent or any(x.outcome and x.outcome.replayed for x in call.inputs):
            return False
        if not self._ready:
            session.client.deferred.append(self._send_all)
        self._ready.append(call)
        call.taken = True
        return True

    def _send_all(self) -> None:
        """Calls leave the queue last, so that Ctrl-C in a notebook strands none."""
        most = max(_FEWEST, min(_MOST, int(_GRAPH_S / self._seconds_each)))
        if ready := self._ready:
            (first := ready[0]).parent.session.client.deferred.append(self._send_all)
            calls = list(takewhile(functools.partial(_alike, first), islice(ready, most)))
            places, nodes = _gather(first, calls, most)
            worth = len(nodes) >= _FEWEST and self._send(first, list(places), nodes)
            for call in calls:
                if not (worth and call in places):
                    call.give_back()
                ready.popleft()

    def _send(self, first: Node, calls: list[Node], nodes: list[Work]) -> bool:
        parent, pattern, client = first.parent, first.direct, first.parent.session.client
        assert pattern is not None
        work = pickle.dumps((((pattern.options.version, nodes),), {}), 5)
        if parent.cancelled or parent.ended or client.failure:
            return False
        call = replace(pattern.call, kind=m.Kind.GRAPH, code=pattern.code.packed.value)
        call.arguments, call.timeout_s, call.random = m.Value(work), _TIMEOUT_S, False
        call.variables, _ = first.surroundings
        call.uid = call.key = call.scope = xxh3_128_digest(
            call.code_id + pattern.call.recipe + work
        )
        fork = Fork(parent, call, pattern.code.packed, len(work), first.origin)
        fork.observed, fork.in_checkpoints = True, False
        for each in calls:
            each.taken = True
        client.fork(fork, soon=True)
        fork.watch(lambda _: first.steps.take(functools.partial(self._take, fork, calls)))
        return True

    def _take(self, fork: Fork, calls: list[Node]) -> None:
        fork.parent.forget(fork)
        outcome, ends = fork.outcome, [None] * len(calls)
        if outcome and outcome.value and not outcome.ending and outcome.footprint.is_blank():
            ends, self._seconds_each = pickle.loads(outcome.value.data)
        for call, data in zip(calls, ends, strict=True):
            if call.outcome or not call.taken:  # It was cancelled, and may have begun again.
                continue
            if data is None or not all(x.outcome and not x.outcome.ending for x in call.inputs):
                call.give_back()
            else:
                call.settle(m.Outcome(m.Ending.RETURNED, m.Value(data)), None)


def _alike(first: Node, other: Node) -> bool:
    return other.direct is first.direct and other.surroundings == first.surroundings


def _gather(first: Node, ready: list[Node], most: int) -> tuple[dict[Node, int], list[Work]]:
    """Those that are ready, and then those that need nothing more than them."""
    places: dict[Any, int] = {}
    nodes: list[Work] = []
    queue, room_bytes = deque(ready), limits.INLINE_BYTES
    while queue and len(nodes) < most and room_bytes > 0:
        call = queue.popleft()
        if call.outcome or call.alone or call in places or call.template.value.blobs:
            continue
        inputs: list[bytes | int] = []
        size_bytes = len(call.template.value.data)
        for each in call.inputs:
            if each in places:
                inputs.append(places[each])
            elif (end := each.outcome) and end.value and not (end.ending or end.value.blobs):
                inputs.append(end.value.data)
                size_bytes += len(end.value.data)
            else:
                break
        if len(inputs) == len(call.inputs) and size_bytes <= _CALL_BYTES:
            places[call], room_bytes = len(nodes), room_bytes - size_bytes
            nodes.append((call.template.value.data, inputs))
            queue += [x for x in call.dependents if not x.taken and _alike(first, x)]
    return places, nodes


def run(
    parent: Caller, function: Callable[..., Any], name: str, work: tuple[Any, list[Work]]
) -> tuple[m.Value, tuple[m.Keep, ...]]:
    """The slot's end. Returns the graph's result, and what to record with it."""
    started_at, (version, nodes) = time.perf_counter(), work
    pattern = pattern_of(parent, (function,), Options(version=version), name)
    ends: list[Any] = []
    kept = []
    for template, inputs in nodes:
        values = [ends[each] if isinstance(each, int) else each for each in inputs]
        args = None if None in values else templates.fill_plain(template, values)
        if result := args is not None and _call(pattern, args):
            kept.append(result)
        ends.append(result.value.data if result else None)
    data = pickle.dumps((ends, (time.perf_counter() - started_at) / len(ends)), 5)
    keep = m.Keep(parent.attempt, pattern.call.calls(), tuple(kept), 0, parent.imports())
    return m.Value(data), (keep,)


def _call(pattern: Pattern, args: tuple[Any, ...]) -> m.Kept | None:
    keyed, given = pattern.key_plain(args), pickle.dumps((args, {}), 5)
    started_at = time.perf_counter()
    try:
        result = pattern.function(*args)
        seconds = time.perf_counter() - started_at
        data = pickle.dumps(result, 5) if sketches.is_fixed((result,)) is not None else b""
    except Exception:
        return None
    if not 0 < len(data) <= _CALL_BYTES:
        return None
    given = given if len(given) <= limits.KEPT_ARGUMENT_BYTES else b""
    sketch = keyed.sketch if seconds > limits.WORTH_S else b""
    return m.Kept(keyed.key, sketch, given, m.Value(data), seconds)
