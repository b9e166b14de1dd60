"""One attempt at a thread, as the code that runs in it sees it. execution.py runs it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from dots._calls.keying import generators_in
from dots._calls.session import Caller, CallFrame, Session
from dots._code.loaded import LoadedCode, SavedGlobals
from dots._errors import DotsError, Stop
from dots._footprints.later import Amend
from dots._frames.chunks import RunningChunk
from dots._keys.reach import Reach
from dots._os import processes
from dots._os.variables import Changes
from dots._protocol import messages as m
from dots._protocol import result_keys
from dots._slot.cards import Cards
from dots._slot.inlining import Inliner, Inlining
from dots._slot.process_state import ProcessKeeper, ProcessState, raise_in
from dots._slot.sharing import Sharing
from dots._slot.tracking import Tracking
from dots._values.pickling import IdentityObjects

_MEASURED_S = 0.003  # A shorter turn cannot take much memory, and a look would slow it.


class Equipment(NamedTuple):
    """What a slot's attempts have in common."""

    worker: m.WorkerInfo
    keeper: ProcessKeeper
    cards: Cards
    tracking: Tracking
    inlining: Inlining
    split: Callable[[Attempt], None]
    retire: Callable[[Attempt], None]  # The slot gives it back, and takes no more threads.
    setting_up: set[str]  # The functions whose threads have made set-up calls here.


class Attempt(Caller):
    def __init__(
        self,
        slot: Session,
        equipment: Equipment,
        assignment: m.Assignment,
        chunk: RunningChunk | None,
    ) -> None:
        self.template, self.call = assignment.template, assignment.calls[0]
        super().__init__(slot, assignment.attempt, self.call.address(self.template))
        self.assignment, self.chunk, self.equipment = assignment, chunk, equipment
        self.copy: LoadedCode | None = None  # Of its code and globals.
        self.loaded: LoadedCode | None = None  # The same, once it has its arguments too.
        self.globals: SavedGlobals | None = None  # As they were when it blocked.
        self.process_state: ProcessState | None = None  # Likewise.
        self.sharings: list[Sharing[Attempt]] = []
        self.tracker = equipment.tracking.track(self.template, self.ledger.generators)
        self.age_above_s = self.template.live_for_s()
        self.inliner = Inliner(equipment.inlining, self, self.tracker, assignment)
        self.only_computes = True  # Its code has asked nothing of DOTS so far.
        self.os_thread = self._peak_bytes = 0
        self.interruptible: int | None = None  # The OS thread, while it is in the user's code.
        self.started_at = self.resumed_at = 0.0
        self.outcome_pins: object = None

    def check(self) -> None:
        if self.cancelled or self.ended:
            raise Stop
        if self.loaded is None:
            raise DotsError(
                f"a module that {self.address.function} needs forks or joins while it is being "
                'imported; move that code under `if __name__ == "__main__":`'
            )
        if self.only_computes:
            self.leave_chunk()

    def leave_chunk(self) -> None:
        """From now on the call that is running has the attempt to itself."""
        self.only_computes = False
        if self.chunk and self.chunk.is_open:
            self.equipment.split(self)

    def close(self) -> None:
        self._parts.clear()
        self.ledger.generators.end()
        self.inliner.close()

    def note_peak(self, now: float) -> int:
        """Call as its turn ends. Returns the most memory that its slot has held in its turns."""
        if now - max(self.started_at, self.resumed_at) > _MEASURED_S:
            self._peak_bytes = max(self._peak_bytes, processes.table.take_peak_bytes())
        return self._peak_bytes

    def absorb(self, footprint: m.Footprint) -> None:
        if not self.ended:
            self.tracker.absorb(footprint)

    def receive_generators(self, loaded: LoadedCode, call: m.Call, args: Any, kwargs: Any) -> None:
        generators, objects = self.ledger.generators, loaded.reach.generators
        is_next = self.chunk and self.chunk.results and not (call.generators or loaded.draws_unseen)
        if is_next and len(objects) <= len(call.seeds) and generators.receive_again(call.seeds):
            return
        if call.generators:
            wanted = [each.name for each in call.generators]
            objects = objects | generators_in(loaded.function, args, kwargs, wanted)
        generators.receive(self.template.generators + call.generators, call.seeds, objects)
        # It may read an unseeded argument without moving it, or return it.
        if loaded.draws_unseen or not all(each.is_seeded for each in call.generators):
            generators.note_sample()

    def path(self) -> bytes:
        return ((self.chunk and self.chunk.running) or self.call).path()

    def personal_address(self, address: m.Address) -> m.Address | None:
        return result_keys.personal_address(address, self.call)

    def has_parted(self) -> bool:
        return self.template.recordable and bool(self.call.name)

    def be_itself(self) -> None:
        self.leave_chunk()
        self.inliner.be_itself()

    def adopt(self, frame: CallFrame) -> None:
        if stack := self.inliner.stack_in_frame():
            stack.adopt(frame, stack.top)

    def present_address(self) -> m.Address:
        stack = self.inliner.stack_in_frame()
        return stack.address_of(stack.top) if stack else self.address

    def own_children(self) -> Iterable[CallFrame]:
        if self.inliner.stack:
            self.inliner.stack.promote_all()
        if stack := self.inliner.stack_in_frame():
            return [each for each in stack.top.noted().forks if each in self.children]
        return self.children

    def reach(self) -> Reach | None:
        if stack := self.inliner.stack_in_frame():
            return stack.top.site.callee.code.reach
        return self.loaded.reach if self.loaded else None

    def variables(self) -> Changes:
        return self.tracker.changes()

    def imports(self) -> tuple[bytes, ...]:
        return self.tracker.imports()

    def guard(self, scope: bytes, footprint: m.Footprint, amend: Amend | None) -> None:
        self.tracker.guard(scope, footprint, amend)

    def slot_cache(self) -> dict[Any, Any]:
        return self.tracker.use_slot_cache()

    def saves_footprint(self) -> bool:
        return self.stateful or self.template.for_checkpoint

    def footprint(self) -> m.Footprint:
        in_frame = bool(self.inliner.stack_in_frame())
        found = self.tracker.footprint(
            per_context=self.per_context, final=False, ignoring=not in_frame
        )
        max_age_s = None if in_frame else self.template.max_age_s
        own = math.inf if max_age_s is None else time.time() + max_age_s
        return replace(found, expires_at=min(found.expires_at, own), left=())

    def resume_from(self, footprint: m.Footprint) -> str:
        if footprint.expires_at <= time.time():
            return "its checkpoint is older than max_age"
        changed = self.tracker.resume_from(footprint) if footprint != m.NOTHING else ""
        return changed and f"{changed} changed"

    def identity_objects(self, *, even_changed: bool = False) -> IdentityObjects:
        """An object that the thread has changed must travel with that change."""
        loaded = self.loaded
        if loaded is None or not loaded.identity_objects:
            return {}
        unchanged = even_changed or all(each.unchanged() for each in loaded.reach.watch.contents)
        return loaded.identity_objects if unchanged else {}

    def initialize(
        self, token: bytes, function: Callable[..., object], args: tuple[Any, ...]
    ) -> None:
        """Each thread starts from its fork's globals, so what the call left is put back for it."""
        slot, loaded, generators = self.session, self.loaded, self.ledger.generators
        assert loaded is not None
        if token not in slot.initialized:
            with self.equipment.tracking.watcher.filling(token):
                left, seeded = generators.initialize(
                    lambda: loaded.left_by(function, lambda: function(*args))
                )
            slot.initialized[token] = left, self.equipment.keeper.state(), seeded
        self.tracker.use(token)
        bindings, state, seeded = slot.initialized[token]
        generators.go_on_from(seeded, self.path())
        for each in bindings:
            each.set(each.value)
        self.equipment.keeper.resume(state)

    def gpus(self) -> tuple[int, ...]:
        if self.inliner.stack_in_frame():
            return ()
        return self.equipment.cards.numbers

    def interrupt(self, blocked_os_threads: list[int]) -> None:
        """Raises Stop in the user's code at its next Python instruction. Call under the lock."""
        if stack := self.inliner.stack:
            stack.close()
        if self.interruptible is not None and self.interruptible not in blocked_os_threads:
            raise_in(self.interruptible, Stop)
