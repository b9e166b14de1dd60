"""One attempt at a thread: load its code, call it, and pack whatever comes of that."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple, Protocol

from msgspec.structs import replace

from dots._blobs.store import Lost
from dots._calls import batches, context, dataflow, graphs, inline
from dots._calls.joining import join_children
from dots._calls.keying import as_given
from dots._calls.session import Caller, Session
from dots._code.loaded import Loaded, SavedGlobals
from dots._errors import DotsError, Stop
from dots._footprints import facts
from dots._footprints.later import Amend
from dots._keys.reach import Reach, same
from dots._os import processes
from dots._os.variables import Changes, Environment
from dots._protocol import messages as m
from dots._values import failures, foreign
from dots._values.pickling import Individuals, Packed, pack_result, unpack
from dots._worker import cards, habitat
from dots._worker.inlining import Inliner, Inlining
from dots._worker.sharing import Sharing
from dots._worker.tracking import Tracker, Tracking

_MEASURED_S = 0.003  # A shorter turn cannot take much memory, and a look would slow it.


class Equipment(NamedTuple):
    """What a slot's attempts have in common."""

    worker: m.WorkerInfo
    habitat: habitat.Habitat
    cards: cards.Cards
    tracking: Tracking
    inlining: Inlining


class Stage(Protocol):
    """Where attempts run: the slot's process."""

    def start(self, attempt: Attempt) -> Loaded: ...

    def setting_of(self, call: m.Call) -> tuple[bytes, Environment]: ...


class Attempt(Caller):
    def __init__(self, slot: Session, equipment: Equipment, assignment: m.Assignment) -> None:
        super().__init__(slot, assignment.attempt, assignment.call.address())
        self.assignment = assignment
        self.copy: Loaded | None = None  # Of its code and globals.
        self.loaded: Loaded | None = None  # The same, once it has its arguments too.
        self.globals: SavedGlobals | None = None  # As they were when it blocked.
        self.habitat: habitat.State | None = None  # Likewise.
        self.sharings: list[Sharing[Attempt]] = []
        self.tracker = Tracker(equipment.tracking, assignment.call)
        self.inliner = Inliner(equipment.inlining, self, self.tracker, assignment)
        self.kept: tuple[m.Keep, ...] = ()  # What a batch has to record.
        self.changed = ""  # Since its recorded result was made.
        self.faults: tuple[m.Fault, ...] = ()
        self.os_thread = self._peak_bytes = 0
        self.started_at = self.resumed_at = 0.0
        self._equipment = equipment
        self._pins: object = None  # Of its outcome.
        self._replayed = False  # As a stage.
        self._cards: dict[int, IO[bytes]] = {}
        self._interruptible: int | None = None  # The OS thread, while it is in the user's code.

    def check(self) -> None:
        if self.cancelled or self.ended:
            raise Stop
        if self.loaded is None:
            raise DotsError(
                f"a module that {self.address.function} needs forks or joins while it is being "
                'imported; move that code under `if __name__ == "__main__":`'
            )

    def close(self) -> None:
        self._parts.clear()
        self.inliner.close()
        if self._cards:
            cards.give_back(self._cards)

    def note_peak(self, now: float) -> int:
        """Call as its turn ends. Returns the most memory that its slot has held in its turns."""
        if now - max(self.started_at, self.resumed_at) > _MEASURED_S:
            self._peak_bytes = max(self._peak_bytes, processes.table.take_peak_bytes())
        return self._peak_bytes

    def absorb(self, footprint: m.Footprint) -> None:
        if not self.ended:
            self.tracker.absorb(footprint)

    def promote_all(self) -> None:
        if stack := self.inliner.stack:
            stack.promote_all()

    def be_itself(self) -> None:
        self.inliner.be_itself()

    def variables(self) -> Changes:
        return self.tracker.changes()

    def imports(self) -> tuple[bytes, ...]:
        return self.tracker.imports()

    def guard(self, scope: bytes, footprint: m.Footprint, amend: Amend | None) -> None:
        self.tracker.guard(scope, footprint, amend)

    def slot_cache(self) -> dict[Any, Any]:
        return self.tracker.use_slot_cache()

    def saves_footprint(self) -> bool:
        return self.stateful or self.assignment.call.for_checkpoint

    def footprint(self) -> m.Footprint:
        found = self.tracker.footprint(marked=self.marked, final=False)
        max_age_s = self.assignment.call.max_age_s
        own = math.inf if max_age_s is None else time.time() + max_age_s
        return replace(found, expires_at=min(found.expires_at, own))

    def resume_from(self, footprint: m.Footprint) -> str:
        if footprint.expires_at <= time.time():
            return "its checkpoint is older than max_age"
        changed = self.tracker.resume_from(footprint) if footprint != m.NOTHING else ""
        return changed and f"{changed} changed"

    def reach(self) -> Reach | None:
        return self.loaded.reach if self.loaded else None

    def individuals(self, *, even_changed: bool = False) -> Individuals:
        """An object that the thread has changed must travel with that change."""
        loaded = self.loaded
        if loaded is None or not loaded.individuals:
            return {}
        unchanged = even_changed or all(each.unchanged() for each in loaded.reach.watch.contents)
        return loaded.individuals if unchanged else {}

    def initialize(
        self, token: bytes, function: Callable[..., object], args: tuple[Any, ...]
    ) -> None:
        """Each thread starts from its fork's globals, so what the call left is put back for it."""
        slot = self.session
        assert self.loaded is not None
        if token not in slot.initialized:
            with self._equipment.tracking.watcher.filling(token):
                left = self.loaded.left_by(function, lambda: function(*args))
            slot.initialized[token] = left, self._equipment.habitat.state()
        self.tracker.use(token)
        bindings, state = slot.initialized[token]
        for each in bindings:
            each.set(each.value)
        self._equipment.habitat.resume(state)

    def gpus(self) -> tuple[int, ...]:
        count = dict(self.assignment.call.resources).get("gpu", 0.0)
        if not count.is_integer():
            raise DotsError(f"dots.gpus() gives whole cards, but this thread asked for {count:g}")
        if count and not self._cards:
            self._cards = self._equipment.cards.take(int(count))
        return tuple(sorted(self._cards))

    def interrupt(self, blocked_os_threads: list[int]) -> None:
        """Raises Stop in the user's code at its next Python instruction. Call under the lock."""
        if stack := self.inliner.stack:
            stack.close()
        if self._interruptible is not None and self._interruptible not in blocked_os_threads:
            habitat.raise_in(self._interruptible, Stop)

    def stop_interrupts(self) -> None:
        self._interruptible = None

    def execute(self, stage: Stage) -> m.Outcome:
        context.running.set(self)
        self.started_at, self.os_thread = time.time(), threading.get_ident()
        try:
            try:
                return self._run(stage)
            finally:
                with self.session.lock:
                    self.stop_interrupts()
                    if self.cancelled:
                        self.check()  # An interrupt that is on its way lands here at the latest.
        except BaseException as error:
            # A cancelled attempt's outcome is discarded.
            return m.Outcome(m.Ending.CANCELLED) if self.cancelled else self._failure(error)

    def _run(self, stage: Stage) -> m.Outcome:
        slot, call = self.session, self.assignment.call
        step = "load the code of"
        self._equipment.tracking.modules.reset()
        try:
            if self.assignment.recorded and (
                reused := self._reuse(self.assignment.recorded, stage)
            ):
                return reused
            loaded = stage.start(self)
            step = "unpickle the arguments of"
            args, kwargs = self.tracker.arguments = self._arguments(loaded)
        except (Exception, SystemExit) as error:
            return self._refusal(step, error)
        if not self._equipment.tracking.watcher.observer.native:
            self.tracker.may_read()
        with slot.lock:
            self.loaded, self.place = loaded, loaded.place
            self.check()
            self._interruptible = threading.get_ident()
            if call.timeout_s is not None:
                slot.client.send([m.Timing(self.attempt)])
        self.inliner.begin(loaded)
        try:
            value, self._pins = self._call(loaded, args, kwargs)
        except Exception as error:
            self._check_programs()
            if call.kind is m.Kind.STAGE and isinstance(error, Lost):
                return self._refusal(step, error)
            if call.kind:
                raise
            if not call.arguments.blobs:  # As they were, since the call may have changed them.
                with contextlib.suppress(Exception):
                    args, kwargs = self._arguments(loaded)
            failures.note_call(error, call.function, as_given(loaded.function, args), kwargs)
            raise
        footprint = self._final_footprint(marked=self.marked)
        if self.tracker.lingers:
            self._check_programs()
        if self.assignment.recorded and self.assignment.verify and not self.changed:
            self._compare(value, self.assignment.recorded.value, loaded)
        slack_s = self.inliner.slack_s(footprint)
        return m.Outcome(m.Ending.RETURNED, value, footprint, "", self._replayed, slack_s)

    def _check_programs(self) -> None:
        """A script may have gone on without the one that was refused."""
        with self.session.lock:
            self._equipment.tracking.watcher.drain()
        if program := self.tracker.refused:
            raise DotsError(
                f"{self.address.function} cannot run {program}, which is setuid and would not get "
                "its rights while DOTS observes what starts it; start it directly from Python, or "
                'fork with ignore_files="*", which leaves all subprocesses unobserved'
            )

    def _call(self, loaded: Loaded, args: Any, kwargs: Any) -> Packed:
        call = self.assignment.call
        if call.kind is m.Kind.STAGE:
            packed, self._replayed = dataflow.run(self, loaded.function, call.function, *args)
            return packed
        if call.kind is m.Kind.GRAPH:
            value, self.kept = graphs.run(self, loaded.function, call.function, *args)
            return Packed(value)
        if call.kind is m.Kind.BATCH:
            stack, roots = self.inliner.open_stack(), loaded.reach.roots
            result, self.kept, self.faults = batches.run(self, stack, roots, call.function, *args)
        else:
            result = loaded.function(*args, **kwargs)
        if stack := self.inliner.stack:
            inline.join_unjoined(stack.root)
        if self.children or self.owed:
            join_children(self)
        return pack_result(result, call.function, self.session.store, self.individuals)

    def _reuse(self, recorded: m.Recorded, stage: Stage) -> m.Outcome | None:
        footprint, call = recorded.footprint, self.assignment.call
        found, imports = facts.decode(footprint.facts), footprint.imports
        if ignored := call.ignored_variables:  # The option may be new.
            found, imports = facts.without_variables(found + facts.decode(*imports), ignored), ()
        folder, environment = stage.setting_of(call)
        self.changed, renewed = facts.check(found, folder, environment, ignored)
        if imports and not self.changed:
            self.changed, _ = facts.check(facts.decode(*imports), folder, environment)
        runs, earlier = bool(self.changed), recorded.job != self.session.job.id
        gone = self._equipment.tracking.appends.missing(found, folder, earlier=earlier, runs=runs)
        self.changed = self.changed or gone
        if self.changed or self.assignment.verify:
            return m.Outcome(m.Ending.MISSED) if call.reuse_only else None
        if renewed or ignored:
            footprint = replace(
                footprint, facts=facts.encode(found) if found else b"", imports=imports
            )
        return m.Outcome(m.Ending.RETURNED, recorded.value, footprint, replayed=True)

    def _final_footprint(self, *, marked: bool) -> m.Footprint:
        call = self.assignment.call
        if not (call.shared or call.for_checkpoint):
            return m.PER_CONTEXT
        return self.tracker.footprint(marked=marked or not call.shared, final=True)

    def _arguments(self, loaded: Loaded) -> Any:
        arguments, store = self.assignment.call.arguments, self.session.store
        return unpack(arguments, store, again=True, individuals=loaded.individuals)

    def _compare(self, new: m.Value, old: m.Value, loaded: Loaded) -> None:
        """Pickles of equal values may differ, so their keys decide."""
        if new == old:
            return
        store = self.session.store
        try:
            values = [
                unpack(x, store, again=True, individuals=loaded.individuals) for x in (old, new)
            ]
            if same(*values):
                return
            shown = f"{failures.brief(values[1])}, not {failures.brief(values[0])}"
        except Exception as error:
            shown = f"a result, but the recorded one cannot be read ({error!r})"
        args, kwargs = self._arguments(loaded)
        call = failures.show_call(self.address.function, as_given(loaded.function, args), kwargs)
        text = (
            f"{call} now gives {shown}, so it rests on something that DOTS does not see, such as "
            "the clock or the network; the new result is used"
        )
        self.session.warn(text)

    def _refusal(self, step: str, error: BaseException) -> m.Outcome:
        if isinstance(error, DotsError):
            text = str(error)
        elif isinstance(error, MemoryError):
            worker, name = self._equipment.worker.name, self.address.function
            text = f"worker {worker} has too little memory to {step} {name}"
        elif isinstance(error, ModuleNotFoundError):
            text = self._missing_module(error)
        else:
            worker, name = self._equipment.worker.name, self.address.function
            text = f"worker {worker} cannot {step} {name}:\n{failures.describe(error)}"
        ending = m.Ending.STRANDED if isinstance(error, Lost) else m.Ending.REFUSED
        return m.Outcome(ending, footprint=m.PER_CONTEXT, text=failures.printable(text))

    def _failure(self, error: BaseException) -> m.Outcome:
        if isinstance(error, ModuleNotFoundError) and len(getattr(error, "__notes__", ())) < 2:
            error.add_note(self._missing_module(error))
        if isinstance(error, ValueError) and "read-only" in str(error) and foreign.copied_memmaps:
            error.add_note(
                "a recorded thread gets a read-only copy of a memmap, as a reused result would "
                "write nothing; fork with checkpoint=False, or return the values"
            )
        self.tracker.send_later_writes()
        failures.skip_frames(error, globals())
        self.faults = (failures.fault_of(error),)
        outcome, self._pins = failures.outcome_of(error, self.session.store)
        outcome.footprint = self._final_footprint(marked=self.marked or outcome.footprint.marked)
        return outcome

    def _missing_module(self, error: ModuleNotFoundError) -> str:
        return (
            f"worker {self._equipment.worker.name} has no module named {error.name!r}; install its "
            "package there, or start the worker from the job's environment"
        )
