"""A call that waits for its inputs stays with its parent, as a frame with no OS thread.

Its key needs the inputs' values. When they are there, the call leaves in one of three ways:

- The parent keys it, if all the values are small and plain. It is then a fork like any other.
- Otherwise a stage loads the values in a slot, and forks it there.
- If its function is quick, it is *linked*: it leaves in one chunk with the calls of that function
  that wait for nothing else. In `c = f(f(f(a)))`, all three go when `a` arrives, and the slot
  keys each with the result of the one before. What the slot leaves undone comes back here.

All of this runs under the session's lock, mostly on the OS thread that receives.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from dots._calls import gaps, identifying, stages
from dots._calls.callees import Callee
from dots._calls.session import CallFrame
from dots._errors import DotsError
from dots._keys import plain_data
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.pickling import Packed

_LINKED_CALLS = 512  # In one chunk.
_LINKED_BYTES = 2048  # Of the arguments of one, with its inputs.
_FEWEST_LINKS = 2  # With fewer, the slot's own lookup would cost more than they save.


class WaitingFrame(CallFrame, kw_only=True):
    given: m.Template  # As it was forked. A stage has another.
    direct: Callee | None  # If plain values are all that its key still needs.
    stager: Callee
    gapped: Packed
    inputs: list[CallFrame]
    waiters: Waiters
    above: m.Address | None = None  # Of the call that has forked it, if it is not recordable.
    shares_inputs: bool = False  # With an earlier call.
    dependents: list[WaitingFrame] = []  # noqa: RUF012
    missing: int = 0  # Of its inputs.
    is_leaving: bool = False  # It is sent, or is about to be.
    alone: bool = False  # It may not be linked.

    def wait(self) -> None:
        self.missing = len(self.inputs)
        for each in self.inputs:
            if each.revive:
                each.revive()
            if type(each) is WaitingFrame and each.outcome is None:
                each.dependents.append(self)
            each.watch(self._arrive)

    def take_back(self, *, alone: bool) -> None:
        self.is_leaving, self.alone = False, alone or bool(self.ticket and self.ticket.gifts)
        if not self.missing:
            self.waiters.take(self._launch)

    def tell_watchers(self) -> None:
        assert self.outcome is not None
        for each in self.inputs:
            each.unwatch(self._arrive)
            if each.outcome and each.outcome.footprint.per_context:
                self.outcome.footprint = m.PER_CONTEXT
        self.call, self.is_leaving, self.dependents = None, False, []
        super().tell_watchers()
        if self.outcome.ending is m.Ending.CANCELLED and not self.cause:
            self.waiters.take(self._cancel_inputs)
        else:
            self.inputs = []
            del self.gapped

    def _arrive(self, frame: CallFrame) -> None:
        self.missing -= 1
        if frame.outcome and frame.outcome.ending:
            self.waiters.take(lambda: self._fail(frame))
        elif not (self.missing or self.is_leaving):
            self.waiters.take(self._launch)

    def _fail(self, frame: CallFrame) -> None:
        if self.outcome is None and frame.outcome:
            self.cause = frame.cause or frame
            if frame.outcome.ending is m.Ending.SKIPPED:
                self.parent.session.unreached[self.function] += 1
            # The parent has had the facts already.
            footprint = m.PER_CONTEXT if frame.outcome.footprint.per_context else m.NOTHING
            failure = replace(frame.outcome, value=None, footprint=footprint, slack_s=0.0)
            self.parent.session.client.settle(self, failure, None)

    def _launch(self) -> None:
        if self.outcome or self.is_leaving:
            return
        found = [each.outcome.value for each in self.inputs if each.outcome and each.outcome.value]
        if len(found) < len(self.inputs):
            return
        self.is_leaving, values = True, [self.gapped.value, *found]
        if not self.alone and self.waiters.offer(self):
            return
        self.alone = True
        size_bytes = sum(32 + len(x.data) + 32 * len(x.blobs) for x in values)
        if size_bytes <= plain_data.LONGEST_BYTES and (call := self._key_directly(values)):
            self._submit(self.given, call)
        elif size_bytes < limits.CARRIED_BYTES // 2:
            self._submit_stage(values)
        else:  # Storing its arguments takes an answer from the Commander.
            threading.Thread(target=self._submit_large, args=(values,), daemon=True).start()

    def _key_directly(self, values: list[m.Value]) -> m.Call | None:
        if self.direct is None or any(each.blobs for each in values):
            return None
        if (args := gaps.fill_plain(values[0].data, [x.data for x in values[1:]])) is None:
            return None
        try:
            call, self.shown = self.direct.keyer.plain_call(args), (args, {})
        except RecursionError:
            return None
        return call

    def _submit_stage(self, values: list[m.Value]) -> None:
        call, packed = stages.call_of(self, self.stager, values, self.shares_inputs)
        with self.parent.session.lock:
            if self.outcome is None:
                self.pins = self.stager.code.packed, packed
                self._submit(stages.template_of(self.stager, self.given), call)

    def _submit_large(self, values: list[m.Value]) -> None:
        session = self.parent.session
        try:
            self._submit_stage(values)
        except DotsError as error:
            refusal = m.Outcome(m.Ending.REFUSED, None, m.PER_CONTEXT, str(error))
            with session.lock:
                session.client.settle(self, refusal, None)
        with session.lock:
            session.client.flush()

    def _submit(self, template: m.Template, call: m.Call) -> None:
        if self.may_leave() and self.call is None:
            assert self.ticket is not None
            self.template, self.call = identifying.stamp_waiting(self.ticket, template, call), call
            if self.above:
                self.parent.name_unrecorded(self, self.above)
            self.parent.session.client.submit(self, soon=True)

    def may_leave(self) -> bool:
        parent = self.parent
        return not (parent.cancelled or parent.ended or parent.session.client.failure)

    def _cancel_inputs(self) -> None:
        """Those that nothing else waits for. They are forked again if they are wanted after all."""
        if self.may_leave():
            unwanted = [x for x in self.inputs if x.outcome is None and not x.watchers]
            for each in unwanted:
                each.revive = _Revival(each, self.waiters)
            self.parent.session.client.cancel(unwanted)


class _Revival:
    def __init__(self, frame: CallFrame, waiters: Waiters) -> None:
        self._frame, self._waiters = frame, waiters

    def __call__(self) -> None:
        frame, parent = self._frame, self._frame.parent
        with parent.session.lock:
            parent.check()
            if frame.revive and not parent.session.client.failure:
                frame.revive = frame.outcome = None
                parent.session.client.hold(frame)
                self._waiters.take(frame.wait if type(frame) is WaitingFrame else self._submit)
                parent.session.client.flush()

    def _submit(self) -> None:
        frame, parent = self._frame, self._frame.parent
        if not frame.template.recordable:
            parent.name_unrecorded(frame, parent.address)
        parent.session.client.submit(frame)


class Waiters:
    """What one parent's waiting frames share."""

    def __init__(self) -> None:
        self._steps: deque[Callable[[], None]] = deque()
        self._ready: deque[WaitingFrame] = deque()  # To be linked at the next flush.
        self._prefix = os.urandom(8)  # With its number, this stands in for a linked call's key.

    def take(self, step: Callable[[], None]) -> None:
        """One event may reach a long chain of calls, so its steps queue up instead of nesting."""
        steps = self._steps
        steps.append(step)
        if len(steps) == 1:
            try:
                while steps:
                    steps[0]()
                    steps.popleft()
            finally:
                steps.clear()

    def offer(self, frame: WaitingFrame) -> bool:
        """Returns whether the frame waits for others that the same news makes ready."""
        template, session = frame.given, frame.parent.session
        fits = frame.direct and template.chunkable and template.recordable
        fits = fits and not (session.job.verify or session.job.dry or template.is_limited())
        if not (fits and session.client.slack.may_go_unkeyed(template.function)):
            return False
        if not self._ready:
            session.client.deferred.append(self._link)
        self._ready.append(frame)
        return True

    def are_many_ready(self) -> bool:
        return len(self._ready) >= _LINKED_CALLS // 2

    def _link(self) -> None:
        """Frames leave the queue last, so that Ctrl-C in a notebook strands none."""
        if not (ready := self._ready):
            return
        first, heads = ready[0], list[WaitingFrame]()
        client = first.parent.session.client
        client.deferred.append(self._link)
        for each in ready:
            if len(heads) >= _LINKED_CALLS // 2 or not _are_alike(first, each):
                break
            heads.append(each)
        calls = self._gather(heads) if first.may_leave() else {}
        if len(calls) < len(heads) + _FEWEST_LINKS and len(heads) < _LINKED_CALLS // 8:
            calls = {}
        for frame, call in calls.items():
            frame.template, frame.call, frame.is_leaving = frame.given, call, True
        if calls:
            fork = m.Fork(first.parent.attempt, first.given, [*calls.values()], False, first.levels)
            client.send_soon([fork])
        for frame in heads:
            if frame.call is None:
                frame.take_back(alone=True)
            ready.popleft()

    def _gather(self, heads: list[WaitingFrame]) -> dict[WaitingFrame, m.Call]:
        """Links the frames that are ready, and then those that need nothing more than them."""
        calls: dict[WaitingFrame, m.Call] = {}
        queue, first = deque(heads), heads[0]
        former = None
        if first.direct and (old_key_valid := first.direct.keyer.former_is_sure) is not None:
            former = m.Former(bytes(16), bytes(16), old_key_valid)
        while queue and len(calls) < min(_LINKED_CALLS, limits.CHUNK_CALLS):
            frame = queue.popleft()
            if frame.outcome or frame.alone or frame.call or frame in calls:
                continue
            inputs: list[bytes | int] = []
            size_bytes = len((gapped := frame.gapped.value).data)
            for each in frame.inputs:
                if each in calls:
                    inputs.append(each.number)
                elif data := _plain_result(each):
                    inputs.append(data)
                    size_bytes += len(data)
                else:
                    break
            if (
                len(inputs) == len(frame.inputs)
                and size_bytes <= _LINKED_BYTES
                and not gapped.blobs
            ):
                key = self._prefix + frame.number.to_bytes(8)
                assert frame.ticket is not None
                own = former, frame.ticket.above, frame.ticket.place
                calls[frame] = m.Call(
                    frame.number, key, gapped.data, b"", b"", (*inputs,), (), *own
                )
                queue += [x for x in frame.dependents if not x.is_leaving and _are_alike(first, x)]
        return calls


def _are_alike(first: WaitingFrame, other: WaitingFrame) -> bool:
    same = other.given is first.given or other.given == first.given
    return same and other.direct is first.direct and other.levels == first.levels


def _plain_result(frame: CallFrame) -> bytes | None:
    outcome = frame.outcome
    if (
        outcome is None
        or outcome.ending
        or outcome.footprint.per_context
        or not (value := outcome.value)
    ):
        return None
    return value.data if not value.blobs and gaps.is_plain(value.data) else None
