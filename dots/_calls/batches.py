"""Many quick calls of one function as one thread, which runs them inline and records each alone."""

import itertools
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import forking, inline, joining
from dots._calls.keying import Pattern, pattern_of
from dots._calls.options import Options
from dots._calls.session import Caller, Fork, Origin, OsWaiter
from dots._calls.sites import Site
from dots._calls.stacks import Local, Stack
from dots._frames.waits import AllOf
from dots._keys.data import ATOMS
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values import failures
from dots._values.pickling import pack, unpack

_ARGUMENT_BYTES = limits.MIB
_ATOM_BYTES = 2048
_RESULT_BYTES = 4 * limits.MIB  # What follows that much is forked alone.
_TRUST_S = 0.05  # The parent has found the function quick, so the slot begins with this credit.
_FAULTS = 3
_LOOK_S, _LONGEST_LOOK_S = 0.1, 1.0

Found = bytes | bool | None  # See `LookUp`.
_decode_found = msgspec.msgpack.Decoder(list[Found]).decode


class Tally(NamedTuple):
    ran: int
    replayed: int
    failed: int


class Batch:
    """The parent's end. Each call comes to a pickle, or else to a fork of its own."""

    def __init__(self, parent: Caller, pattern: Pattern, first: Fork) -> None:
        assert first.call is not None
        self.parent, self.pattern = parent, pattern
        self.surroundings = first.call.variables, first.origin.local
        self.keys: list[bytes] = []
        self.formers: list[bytes] = []
        self.arguments: list[bytes] = []
        self.drafts: dict[int, Fork] = {}  # Of those whose arguments are not plain.
        self.size_bytes = 0
        self.seconds_each: float | None = None  # Once it has run.
        self._found: list[Found] = []
        self._alone: dict[int, Fork] = {}
        self._sent: list[int] = []
        self._lenient = False
        self._thread: Fork | None = None
        self._template = first.call
        self.add(first)

    def accepts(self, pattern: Pattern, fork: Fork) -> bool:
        call, ours = fork.call, self._template
        assert call is not None and call.former and ours.former
        same = (call.variables, fork.origin.local) == self.surroundings
        same &= pattern is self.pattern and call.former.sure == ours.former.sure
        return same and self.size_bytes < _ARGUMENT_BYTES

    def add(self, fork: Fork) -> None:
        call = fork.call
        assert call is not None and call.former is not None
        self.drafts[len(self.keys)] = fork
        self.keys.append(call.key)
        self.formers.append(call.former.key)
        self.arguments.append(call.arguments.data)
        self.size_bytes += len(call.arguments.data)

    def add_atoms(self, calls: list[tuple[Any, ...]]) -> bool:
        """The quick way, after one call. False unless their arguments are all small atoms."""
        pattern, values = self.pattern, list(itertools.chain.from_iterable(calls))
        usual = {pattern.count}.issuperset(map(len, calls)) and len(pattern.code.reach.roots) == 1
        sure = self._template.former and self._template.former.sure == pattern.stem.sure
        if not (usual and sure and ATOMS.issuperset(map(type, values))):
            return False
        if max(map(sys.getsizeof, values), default=0) * pattern.count > _ATOM_BYTES:
            return False
        keys, formers = pattern.keys_of_small(calls)
        self.keys += keys
        self.formers += formers
        self.arguments += [pickle.dumps((each, {}), 5) for each in calls]
        return True

    def send(self, *, stop_at_error: bool) -> None:
        self._lenient = not stop_at_error
        self._found = found = self._look_up(0, counts=True)
        self._sent = [index for index, each in enumerate(found) if each is None]
        self._fork_alone([index for index, each in enumerate(found) if each is False])
        if not self._sent:
            return
        pattern, store = self.pattern, self.parent.session.store
        keys = [self.keys[index] for index in self._sent]
        work = pattern.options.version, stop_at_error, keys, [self.arguments[x] for x in self._sent]
        packed = pack(((work,), {}), store)
        call = replace(self._template, code=pattern.code.packed.value, arguments=packed.value)
        call.uid = xxh3_128_digest(b"".join([call.uid, bytes([stop_at_error]), *keys]))
        call.key = call.scope = call.uid
        call.kind, call.former, call.sketch, call.random = m.Kind.BATCH, None, b"", False
        origin = Origin(pattern.function, pattern.options, ((), {}), {}, None)
        self._thread = Fork(self.parent, call, (pattern.code.packed, packed), 0, origin)
        self._thread.in_checkpoints = False
        self._thread.observed = True
        forking.send(self._thread)

    def done(self) -> int:
        """How many of its calls have ended, as far as is known."""
        if self._thread and self._thread.outcome:
            return len(self.keys)
        return len(self._found) - self._found.count(None) - self._found.count(False)

    def cancel(self) -> None:
        joining.cancel([*self._alone.values(), *filter(None, [self._thread])])

    def results(self, tell: Callable[[Tally], None]) -> Iterator[Any]:
        loads = _loader(self.parent, self.pattern)
        found, look_s = self._found, _LOOK_S
        tell(Tally(0, sum(type(each) is bytes for each in found), 0))
        for index in range(len(found)):
            while found[index] is None:
                tell(Tally(self._wait(index, look_s), 0, 0))
                look_s = min(2 * look_s, _LONGEST_LOOK_S)
            if type(data := found[index]) is bytes:
                try:
                    result = loads(data)
                except (Exception, SystemExit):  # Its own join explains that.
                    self._fork_alone([index])
                else:
                    yield result
                    continue
            try:
                result = inline.join_one(fork := self._alone[index])
            except Exception as error:
                tell(Tally(0, 0, 1))
                if not self._lenient:
                    raise
                result = error
            else:
                replayed = bool(fork.outcome and fork.outcome.replayed)
                tell(Tally(not replayed, replayed, 0))
            del self._alone[index]
            yield result
        self.cancel()

    def _wait(self, index: int, timeout_s: float) -> int:
        """Returns how many more have results. A slow call does not hold back those before it."""
        thread, session, found = self._thread, self.parent.session, self._found
        assert thread is not None
        waiter, known = OsWaiter(self.parent), found.count(None) + found.count(False)
        with session.lock:
            self.parent.check()
            join = AllOf([thread], waiter)
        try:
            session.wait(waiter, timeout_s)
        finally:
            with session.lock:
                join.close()
        if thread.outcome is not None:
            self._take(thread)
        elif session.is_connected():
            for at, each in enumerate(self._look_up(index, counts=False), index):
                if found[at] is None and each:
                    found[at] = each
        return known - found.count(None) - found.count(False)

    def _take(self, thread: Fork) -> None:
        found, ends = self._found, []
        assert thread.outcome is not None
        if not thread.outcome.ending:
            ends, self.seconds_each = joining.result(thread)
        for index, end in zip(self._sent, ends, strict=False):
            if found[index] is None and type(end) is m.Outcome:
                found[index], self._alone[index] = False, self._draft(index)
                self._alone[index].outcome = end
            elif found[index] is None:
                found[index] = end
        self._fork_alone([index for index in self._sent if found[index] is None])

    def _look_up(self, start: int, *, counts: bool) -> list[Found]:
        call, keys = self._template, tuple(self.keys[start:])
        formers = tuple(self.formers[start:]) if call.former and call.former.sure else ()
        session, question = (
            self.parent.session,
            (call.calls(), keys, formers, counts, call.variables),
        )
        reply = session.ask(lambda number: m.LookUp(number, *question))
        if reply.imports:
            with session.lock:
                self.parent.absorb(m.Footprint(imports=reply.imports))
        return _decode_found(reply.chunk)

    def _fork_alone(self, indices: list[int]) -> None:
        for index in indices:
            self._found[index], self._alone[index] = False, (fork := self._draft(index))
            fork.in_checkpoints, fork.observed = False, self._lenient
            forking.send(fork)

    def _draft(self, index: int) -> Fork:
        if fork := self.drafts.get(index):
            return fork
        values = pickle.loads(self.arguments[index])[0]
        return forking.draft_plain(self.parent, self.pattern, self.surroundings, values)


class _Function:
    _name: str | None

    def __init__(self, function: Callable[..., Any], options: Options, name: str) -> None:
        self.__wrapped__, self._options, self._name = function, options, name


def run(
    parent: Caller, stack: Stack | None, roots: tuple[Any, ...], name: str, work: Any
) -> tuple[tuple[list[bytes | m.Outcome | None], float], tuple[m.Keep, ...], tuple[m.Fault, ...]]:
    """The slot's end. Returns the batch's result, what to record with it, and its first errors."""
    version, stop_at_error, keys, arguments = work
    function, started_at = _Function(roots[0], Options(version=version), name), time.perf_counter()
    pattern = pattern_of(parent, roots, function._options, name)
    site = stack and _prepare(stack, function, pattern)
    store, individuals = parent.session.store, pattern.code.reach.individuals
    children: list[Any] = [
        inline.fork(function, *each) for each in map(_loader(parent, pattern), arguments)
    ]
    ends: list[bytes | m.Outcome | None] = []
    faults: list[m.Fault] = []
    kept, size_bytes, last_at = [], 0, time.perf_counter()
    for child, key, given in zip(children, keys, arguments, strict=True):
        try:
            result = inline.join_one(child)
        except Exception as error:
            faults += [failures.fault_of(error)] if len(faults) < _FAULTS else []
            outcome, pins = failures.outcome_of(error, store)
            ends.append(None if pins else outcome)
            if stop_at_error:
                break
            continue
        small = type(result) in ATOMS and len(data := pickle.dumps(result, 5)) < limits.INLINE_BYTES
        value = m.Value(data) if small else pack(result, store, lambda: individuals).value
        ends.append(None if value.blobs else value.data)
        seconds, last_at = (now := time.perf_counter()) - last_at, now
        ran_inline = type(child) is Local and child.fork is None and not child.stack.closed
        if stack and ran_inline and not value.blobs:
            sketch = child.sketch if seconds > limits.WORTH_S else b""
            given = given if len(given) <= limits.KEPT_ARGUMENT_BYTES else b""
            kept.append(one := m.Kept(key, sketch, given, value, seconds))
            stack.unsent.append((child.site, one))
        size_bytes += _RESULT_BYTES if value.blobs else len(value.data)
        if size_bytes >= _RESULT_BYTES:
            break
    inline.cancel(children[len(ends) :])
    news = [m.Keep(parent.attempt, pattern.call.calls(), tuple(kept), 0, parent.imports())]
    if stack:
        with stack.lock:
            stack.unsent.clear()
            if site:
                site.results.clear()
            news += stack.sites.settle(parent.attempt)
            if site:
                stack.sites.drop(site)
    return (ends, (time.perf_counter() - started_at) / len(ends)), tuple(news), tuple(faults)


def _prepare(stack: Stack, function: _Function, pattern: Pattern) -> Site | None:
    """The items get a memo of their own, which ends with the batch."""
    parent = stack.parent
    with stack.lock:
        parent.session.client.grains.add(pattern.call.function, _TRUST_S)
        quick = parent.session.client.grains.is_quick(pattern.call.function)
    if not (quick and (usual := stack.sites.of(parent, pattern)) and stack.allows(usual)):
        return None
    site = usual.with_own_memo()
    with stack.lock:
        stack.sites.adopt(site)
    stack.root.site.inert = True  # No code of the user's runs between its forks and joins.
    if len(pattern.code.reach.roots) == 1:
        stack.root.site.callees[function] = site
    return site


def _loader(parent: Caller, pattern: Pattern) -> Callable[[bytes], Any]:
    if individuals := pattern.code.reach.individuals:
        return lambda data: unpack(m.Value(data), parent.session.store, individuals=individuals)
    return pickle.loads
