"""Takes an attempt from one call of its chunk to the next.

The calls share the work of starting a thread: loading its code, binding its globals, and setting up
its process and its tracker. That is right only while each call *leaves no trace*: it has forked
nothing, touched no file, and changed neither a global nor its process. The first that does is the
last of the chunk, and ends as any thread would, with all of that put down to it alone.

A linked call gets its arguments and its key here. The history is asked about the first one, and
about each next for as long as it knows them. After that, it is asked only about those that took
long enough to be worth a lookup, as for inline forks.
"""

import pickle
import sys
import time
from collections.abc import Callable
from time import perf_counter
from weakref import WeakKeyDictionary

import msgspec

from dots._calls import gaps
from dots._calls.keyers import Keyer
from dots._code.loaded import LoadedCode
from dots._frames.chunks import RunningChunk
from dots._keys import plain_data
from dots._keys.data import ATOMS
from dots._keys.inert import is_inert
from dots._protocol import limits
from dots._protocol import messages as m
from dots._slot.attempt import Attempt
from dots._values.pickling import pack

_RESULTS_BYTES = 4 * limits.MIB  # With their arguments, in one chunk.
_inert: WeakKeyDictionary[LoadedCode, bool] = WeakKeyDictionary()
_decode_pickles = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


def trace_check(attempt: Attempt, loaded: LoadedCode) -> Callable[[], bool]:
    """Returns what says whether the call that has just returned has left no trace."""
    reach, tracker, keeper = loaded.reach, attempt.tracker, attempt.equipment.keeper
    changes_process = reach.assigned or reach.unpatched
    if changes_process or not attempt.template.chunkable or tracker.is_blind():
        return lambda: False
    if attempt.chunk and len(reach.roots) == 1 and _is_inert(loaded):
        return lambda: attempt.only_computes and tracker.trail is None
    started_in, is_blank, unchanged = (
        attempt.inliner.started_in,
        tracker.is_blank,
        reach.watch.unchanged,
    )

    def left_no_trace() -> bool:
        if attempt.only_computes and is_blank() and keeper.is_in(started_in) and unchanged():
            keeper.leave(started_in)
            return True
        return False

    return left_no_trace


def _is_inert(loaded: LoadedCode) -> bool:
    if loaded not in _inert:
        _inert[loaded] = is_inert(loaded.function)
    return _inert[loaded]


class ChunkRunner:
    def __init__(self, attempt: Attempt, chunk: RunningChunk) -> None:
        self._attempt, self._chunk, self._lock = attempt, chunk, attempt.session.lock
        self._shown = attempt.equipment.inlining.status.call
        self._links = _Links(attempt, chunk) if attempt.call.inputs else None
        self._room_bytes, self._stop_at = _RESULTS_BYTES, perf_counter() + limits.SPLIT_S
        chunk.started_at = time.monotonic()

    def begin_next(self) -> m.Call | None:
        chunk = self._chunk
        if self._room_bytes < 0 or perf_counter() > self._stop_at:
            return None
        call = self._links and self._links.next_to_run()
        with self._lock:
            if chunk.is_open and (call := call if self._links else chunk.take()):
                chunk.running, self._shown[0] = call, call.number
                return call
        return None

    def end(
        self, result: object, began_at: float, left_no_trace: Callable[[], bool], *, may_draw: bool
    ) -> bool:
        """Keeps the result of the running call. Returns False if that must end as a thread."""
        seconds, chunk = perf_counter() - began_at, self._chunk
        if type(result) in ATOMS and sys.getsizeof(result) < plain_data.LONGEST_BYTES:
            data = pickle.dumps(result, 5)
        elif not (chunk.is_open and (data := self._pickle(result))):
            return False
        if not (left_no_trace() and (call := chunk.running)):
            return False
        if may_draw and not self._has_drawn_alike():
            return False
        if len(arguments := call.arguments) > limits.KEPT_ARGUMENT_BYTES:
            arguments = call.outline[: limits.KEPT_ARGUMENT_BYTES]
        worth = call.arguments_hash if seconds > limits.WORTH_S else b""
        row = m.Result(call.key, data, arguments, seconds, call.number, worth, (), call.checksums)
        self._room_bytes -= len(data) + len(arguments)
        with self._lock:
            if not chunk.is_open:
                return False
            chunk.running = None
            chunk.results.append(row)
            chunk.ended.append(call)
        if self._links:
            self._links.values[call.number] = data
            if not any(chunk.drawn):
                self._links.known[call.key] = data
        return True

    def _has_drawn_alike(self) -> bool:
        """The results of a chunk have one footprint, so all have drawn in one way or none has."""
        (generators := self._attempt.ledger.generators).look()
        drawn = generators.is_sample, generators.drew
        if not self._chunk.results:
            self._chunk.drawn = drawn
        return drawn == self._chunk.drawn and not (any(drawn) and generators.left())

    def _pickle(self, result: object) -> bytes:
        """Empty if it needs a blob, or cannot be pickled."""
        try:
            if plain_data.is_fixed((result,)) is not None:
                return data if len(data := pickle.dumps(result, 5)) < limits.CARRIED_BYTES else b""
            self._attempt.equipment.cards.wait()
            value = pack(result, self._attempt.session.store, self._attempt.identity_objects).value
        except Exception:
            return b""
        return b"" if value.blobs else value.data


class _Links:
    def __init__(self, attempt: Attempt, chunk: RunningChunk) -> None:
        self.values: dict[int, bytes] = {}  # Results, by the call's number.
        self.known: dict[bytes, bytes] = {}  # And by key.
        self._attempt, self._chunk, former = attempt, chunk, attempt.call.former
        self._keyer = Keyer(
            attempt.template, former_is_sure=former.old_key_valid if former else None
        )
        sites = attempt.equipment.inlining.heartbeat.sites
        with attempt.session.lock:
            sites.note_losses(attempt.assignment.losses)
        self._worth_asking = sites.recorded_hashes(attempt.template)
        self._has_missed = False

    def next_to_run(self) -> m.Call | None:
        """Passes over the calls that are recorded, and those whose inputs cannot be had here."""
        chunk, values, lock = self._chunk, self.values, self._attempt.session.lock
        while True:
            with lock:
                if (linked := chunk.take()) is None:
                    return None
            inputs = [x if isinstance(x, bytes) else values.get(x, b"") for x in linked.inputs]
            if not all(inputs) or (args := gaps.fill_plain(linked.arguments, inputs)) is None:
                continue
            try:
                call = self._keyer.plain_call(args)
            except RecursionError:
                continue
            call.number, call.above, call.place = linked.number, linked.above, linked.place
            if call.key not in self.known and not self._is_recorded(call):
                return call
            values[call.number] = self.known.get(call.key, b"")
            with lock:
                chunk.found += [call] * chunk.is_open

    def _is_recorded(self, call: m.Call) -> bool:
        if self._has_missed and call.arguments_hash not in self._worth_asking:
            return False
        attempt, former = (
            self._attempt,
            call.former.key if call.former and call.former.old_key_valid else b"",
        )
        reply = attempt.session.ask(lambda n: m.LookUp(n, attempt.attempt, call.key, former))
        self.known |= _decode_pickles(reply.data)
        self._has_missed = not reply.yes
        return reply.yes
