"""Runs one attempt: checks a recorded result, or else loads the code and makes the calls.

`_prepare` ends the attempt at once if a recorded result still holds. Otherwise it loads the code
and the arguments, and `_call` calls the function: once, or for each call of a chunk in turn. It
waits for the children that were not joined, and packs the last result. However the attempt ends,
`run` returns one outcome for the slot to send, and `report` has what else the Commander is told.
"""

import contextlib
import contextvars
import itertools
import pickle
import sys
import threading
import time
import traceback
from typing import Any, NoReturn, Protocol

from msgspec.structs import replace

from dots._blobs.store import BlobLost
from dots._calls import context, joining, stages
from dots._calls.inline import forking as inline
from dots._calls.joining import join_children
from dots._calls.session import CallFrame
from dots._calls.signatures import as_given
from dots._code.loaded import LoadedCode
from dots._code.loading import Unsuited
from dots._code.set_up_calls import Unfit
from dots._errors import DotsError, DryRunEnd, Stop
from dots._footprints import facts, mounted
from dots._keys.reach import same
from dots._os import recursion, secrets
from dots._os.variables import Environment
from dots._protocol import messages as m
from dots._random import entropy
from dots._slot import retry_after
from dots._slot.attempt import Attempt
from dots._slot.chunking import ChunkRunner, trace_check
from dots._values import failures
from dots._values.details import details_of
from dots._values.pickling import Packed, pack_result, unpack

_NO_CALL_LEFT = m.Outcome(m.Ending.MISSED)  # Its chunk's `Split` says all that there is to say.
_UNPICKLING = "unpickle the arguments of"
_DETAILED = 100  # Failures of one slot. Taking large arguments apart is too slow to do for all.
_failure_numbers = itertools.count()


class Surroundings(Protocol):
    """The slot's process, in which attempts run."""

    def start(self, attempt: Attempt) -> LoadedCode: ...

    def setting_of(self, template: m.Template) -> tuple[bytes, Environment]: ...


class _Unreadable(Exception):
    """A later call of a chunk has arguments that cannot be unpickled."""


class Execution:
    def __init__(self, attempt: Attempt, process: Surroundings) -> None:
        self.report: dict[str, Any] = {}  # More fields for its `Done`.
        self._attempt, self._process = attempt, process
        self._left: tuple[m.Left, ...] = ()  # By the call of a stage.
        self._details: dict[str, str] | None = None  # Of its arguments, if the error is its own.
        self._template, self._tracking = attempt.template, attempt.equipment.tracking

    def run(self) -> m.Outcome:
        self._enter()
        try:
            try:
                return self._run()
            finally:
                self._leave()
        except BaseException as error:
            outcome = self._ended_by(error)
            # Or its sockets would be closed by a collection, and count for whichever thread ran.
            traceback.clear_frames(error.__traceback__)
            return outcome

    def _enter(self) -> None:
        context.running.set(attempt := self._attempt)
        attempt.started_at, attempt.os_thread = time.time(), threading.get_ident()
        if ignored := self._template.ignored_variables:
            secrets.patterns.update(ignored)

    def _leave(self) -> None:
        with self._attempt.session.lock:
            self._attempt.interruptible = None
            if self._attempt.cancelled:
                raise Stop  # An interrupt that is on its way lands here at the latest.

    def _ended_by(self, error: BaseException) -> m.Outcome:
        if isinstance(error, DryRunEnd):
            return m.Outcome(m.Ending.SKIPPED)
        # A cancelled attempt's outcome is discarded.
        return m.Outcome(m.Ending.CANCELLED) if self._attempt.cancelled else self._failure(error)

    def _run(self) -> m.Outcome:
        self._tracking.modules.reset()
        if isinstance(ready := self._prepare(), m.Outcome):
            return ready
        loaded, runner, args, kwargs = ready
        self._begin(loaded, threading.get_ident())
        self._attempt.inliner.begin(loaded)
        try:
            if (packed := self._call(loaded, runner, args, kwargs)) is None:
                return _NO_CALL_LEFT
        except _Unreadable as error:
            return self._refusal(_UNPICKLING, error.args[0])
        except Exception as error:
            self._attempt.leave_chunk()
            self._check_causes()
            if self._template.is_stage and isinstance(error, BlobLost):
                return self._refusal(_UNPICKLING, error)
            if not self._template.is_stage:
                self._note_call(error, loaded)
            raise
        return self._returned(loaded, packed)

    def _prepare(self) -> m.Outcome | tuple[LoadedCode, ChunkRunner | None, Any, Any]:
        """Returns the code and the arguments, or else the outcome if there is no call to make."""
        attempt, recorded = self._attempt, self._attempt.assignment.recorded
        step, runner = "load the code of", None
        try:
            if recorded and (reused := self._reuse(recorded)):
                return reused
            loaded = self._process.start(attempt)
            step = _UNPICKLING
            if attempt.chunk:
                runner = ChunkRunner(attempt, attempt.chunk)
            if (call := runner.begin_next() if runner else attempt.call) is None:
                return _NO_CALL_LEFT
            args, kwargs = attempt.tracker.arguments = self._arguments(loaded, call)
            if not self._template.is_stage:
                attempt.receive_generators(loaded, call, args, kwargs)
        except Unfit as cause:
            self._move_on(str(cause))
        except (Exception, SystemExit) as error:
            return self._refusal(step, error)
        return loaded, runner, args, kwargs

    def _move_on(self, call: str) -> NoReturn:
        """Gives the thread back, since the slot's libraries are set up in another way."""
        if call and (name := self._template.function) in self._attempt.equipment.setting_up:
            self._attempt.session.notify(
                f"each thread of {name} needs a new process, as its call of {call}() cannot be "
                "taken back; make it once in the program, or see dots.register_setting"
            )
        self._attempt.equipment.retire(self._attempt)
        raise Stop

    def _begin(self, loaded: LoadedCode, interruptible: int | None) -> None:
        attempt, slot, policy = self._attempt, self._attempt.session, self._template.policy
        attempt.tracker.may_read()
        with slot.lock:
            attempt.loaded, attempt.place = loaded, loaded.place
            if attempt.cancelled or attempt.ended:
                raise Stop
            attempt.interruptible = interruptible
            if self._template.timeout_s is not None or (policy and policy.starts):
                slot.client.send([m.Timing(attempt.attempt)])

    def _call(
        self, loaded: LoadedCode, runner: ChunkRunner | None, args: Any, kwargs: Any
    ) -> Packed | None:
        """Calls the function, and again for as long as its chunk goes on. Packs the last result."""
        attempt, function, name = self._attempt, loaded.function, self._template.function
        if self._template.is_stage:
            return self._pass_on(stages.run(attempt, function, attempt.assignment, *args))
        left_no_trace, inliner, tracker = (
            trace_check(attempt, loaded),
            attempt.inliner,
            attempt.tracker,
        )
        store, known = attempt.session.store, loaded.identity_objects
        load = (
            (lambda x: unpack(m.Value(x), store, identity_objects=known)) if known else pickle.loads
        )
        reach, generators = loaded.reach, attempt.ledger.generators
        may_draw = bool(reach.hidden_generators or reach.generators or attempt.call.seeds)
        counters, limit = recursion.counters(), sys.getrecursionlimit()
        counters[0], counters[1] = limit - 1 + recursion.CONTEXT_LEVELS, limit
        while True:
            inliner.began_at = time.perf_counter()
            result = contextvars.copy_context().run(function, *args, **kwargs)
            if not (
                runner and runner.end(result, inliner.began_at, left_no_trace, may_draw=may_draw)
            ):
                break
            if (call := runner.begin_next()) is None:
                return None
            if generators.own:
                generators.let_go()
            try:
                args, kwargs = tracker.arguments = load(call.arguments)
                if call.seeds or (may_draw and generators.is_used()):
                    attempt.receive_generators(loaded, call, args, kwargs)
                    may_draw = True
            except (Exception, SystemExit) as error:
                raise _Unreadable(error) from None
        if stack := inliner.stack:
            inline.join_unjoined(stack.root)
        if attempt.children or attempt.owed:
            join_children(attempt)
        attempt.equipment.cards.wait()
        packed = pack_result(result, name, store, attempt.identity_objects)
        if runner is None and inliner.is_short() and not packed.pins:
            self.report["left_no_trace"] = left_no_trace()
        return packed

    def _pass_on(self, inner: CallFrame) -> Packed:
        """For a stage, whose outcome is that of the call that it has forked."""
        outcome = inner.outcome
        assert outcome is not None
        self._left, self.report["replayed"] = outcome.footprint.left, outcome.replayed
        if outcome.ending:
            del self.report["replayed"]
            joining.result(inner)
        with self._attempt.session.lock:
            self._attempt.observe(inner)
        return Packed(outcome.value, inner.pins)  # type: ignore[arg-type]

    def _returned(self, loaded: LoadedCode, packed: Packed) -> m.Outcome:
        attempt, assignment = self._attempt, self._attempt.assignment
        if attempt.chunk:
            attempt.leave_chunk()
        if mounted.project:
            self._check_project(mounted.project)
        if attempt.ledger.generators.own and (name := loaded.lazy_generator()):
            raise DotsError(
                f"each thread of {self._template.function} would seed `{name}` anew, since its "
                "parent's is still None, and so repeat the others; make it before the first fork"
            )
        if entropy.holds_temporary_name(packed.value.data):
            attempt.ledger.generators.note_sample()
        attempt.outcome_pins, footprint = (
            packed.pins,
            self._final_footprint(per_context=attempt.per_context),
        )
        if attempt.tracker.lingers:
            self._check_programs()
        if assignment.recorded and assignment.verify and not self.report.get("changed"):
            self._compare(packed.value, assignment.recorded.value, loaded)
        if self._template.ignored_variables:
            given = attempt.call.arguments + attempt.call.outline
            self.report["has_secret"] = bool(secrets.named_in(given))
        slack_s = attempt.inliner.slack_s(footprint, self.report.get("left_no_trace", False))
        replayed = self.report.pop("replayed", False)
        return m.Outcome(m.Ending.RETURNED, packed.value, footprint, "", replayed, slack_s)

    def _arguments(self, loaded: LoadedCode, call: m.Call) -> Any:
        value, store = m.Value(call.arguments, call.blobs), self._attempt.session.store
        return unpack(value, store, again=True, identity_objects=loaded.identity_objects)

    def _note_call(self, error: Exception, loaded: LoadedCode) -> None:
        if failures.has_call(error):
            return
        args, kwargs = self._attempt.tracker.arguments
        if not self._attempt.call.blobs:  # As they were, since the call may have changed them.
            with contextlib.suppress(Exception):
                args, kwargs = self._arguments(loaded, self._attempt.call)
        given = as_given(loaded.function, tuple(args))
        failures.note_call(error, self._template.function, given, dict(kwargs))
        is_early = next(_failure_numbers) < _DETAILED
        self._details = details_of(loaded.function, tuple(args), dict(kwargs)) if is_early else {}

    def _check_causes(self) -> None:
        """Call when the call has raised, to raise what has led to that."""
        self._check_programs()
        if mounted.project:
            self._check_project(mounted.project)

    def _check_project(self, project: mounted.Project) -> None:
        """Raises if a file was not written, or was looked for where the project is not."""
        with self._attempt.session.lock:
            self._tracking.watcher.drain()
        project.require_written()
        if (strays := self._attempt.tracker.strays) and (cause := project.cause_among(strays)):
            raise DotsError(f"{self._template.function} {cause}")

    def _check_programs(self) -> None:
        """A script may have gone on without the one that was refused."""
        with self._attempt.session.lock:
            self._tracking.watcher.drain()
        if program := self._attempt.tracker.refused:
            raise DotsError(
                f"{self._template.function} cannot run {program}, which is setuid and would not "
                "get its rights while DOTS observes what starts it; start it directly from Python, "
                'or fork with ignore_files="*", which leaves all subprocesses unobserved'
            )

    def _reuse(self, newest: m.Recorded) -> m.Outcome | None:
        """Takes the first of the recorded results whose facts hold on this host."""
        attempt, ignored = self._attempt, self._template.ignored_variables
        folder, environment = self._process.setting_of(self._template)
        for number, recorded in enumerate((newest, *newest.others)):
            footprint = recorded.footprint
            found, imports = facts.decode(footprint.facts), footprint.imports
            found = found or facts.of_format_2(footprint.stamp, folder)
            if ignored:  # The option may be new.
                found, imports = (
                    facts.without_variables(found + facts.decode(*imports), ignored),
                    (),
                )
            changed, renewed = facts.check(found, folder, environment, ignored)
            if imports and not changed:
                changed, _ = facts.check(facts.decode(*imports), folder, environment)
            earlier, appends = recorded.job != attempt.session.job.id, self._tracking.appends
            gone = appends.missing(found, folder, earlier=earlier, runs=bool(changed))
            if changed or gone:
                self.report.setdefault("changed", changed or gone)
            elif not attempt.assignment.verify:
                if renewed or ignored:
                    encoded = facts.encode(found) if found else b""
                    footprint = replace(footprint, facts=encoded, imports=imports)
                self.report = {"reused": number}
                return m.Outcome(m.Ending.RETURNED, recorded.value, footprint, replayed=True)
        if attempt.call.reuse_only:
            return m.Outcome(m.Ending.MISSED)
        if attempt.session.job.dry:
            return m.Outcome(m.Ending.SKIPPED)
        if attempt.assignment.only_checks():
            return m.Outcome(m.Ending.MISSED)
        if changed := self.report.get("changed", ""):
            with attempt.session.lock:
                attempt.session.client.send_soon([m.Outdated(attempt.attempt, changed)])
        return None

    def _final_footprint(self, *, per_context: bool) -> m.Footprint:
        attempt, recordable = self._attempt, self._template.recordable
        if attempt.ledger.generators.sources:
            with attempt.session.lock:
                attempt.ledger.close()
        if recordable or self._template.for_checkpoint:
            found = attempt.tracker.footprint(per_context=per_context or not recordable, final=True)
        else:
            found = attempt.tracker.with_draws(m.PER_CONTEXT)
        return replace(found, left=self._left) if self._left else found

    def _compare(self, new: m.Value, old: m.Value, loaded: LoadedCode) -> None:
        """Pickles of equal values may differ, so their keys decide."""
        if new == old:
            return
        slot = self._attempt.session
        try:
            known = loaded.identity_objects
            values = [unpack(x, slot.store, again=True, identity_objects=known) for x in (old, new)]
            if same(*values):
                return
            shown = f"{failures.brief(values[1])}, not {failures.brief(values[0])}"
        except Exception as error:
            shown = f"a result, but the recorded one cannot be read ({error!r})"
        args, kwargs = self._arguments(loaded, self._attempt.call)
        call = failures.show_call(self._template.function, as_given(loaded.function, args), kwargs)
        slot.warn(
            f"{call} now gives {shown}, so it rests on something that DOTS does not see, such as "
            "a subprocess's random numbers; the new result is used"
        )

    def _refusal(self, step: str, error: BaseException) -> m.Outcome:
        worker, name = self._attempt.equipment.worker.name, self._template.function
        if isinstance(error, DotsError):
            text = str(error)
        elif isinstance(error, MemoryError):
            text = f"worker {worker} has too little memory to {step} {name}"
        elif isinstance(error, ModuleNotFoundError) and error.name:
            text = self._missing_module(error)
        else:
            text = f"worker {worker} cannot {step} {name}:\n{failures.describe(error)}"
        self.report["is_unsuited"] = isinstance(error, Unsuited | ModuleNotFoundError)
        ending = m.Ending.STRANDED if isinstance(error, BlobLost) else m.Ending.REFUSED
        return m.Outcome(ending, footprint=m.PER_CONTEXT, text=failures.printable(text))

    def _failure(self, error: BaseException) -> m.Outcome:
        attempt = self._attempt
        notes = getattr(error, "__notes__", ())
        if isinstance(error, ModuleNotFoundError) and error.name and len(notes) < 2:
            failures.add_note(error, self._missing_module(error))
        attempt.tracker.send_later_writes()
        failures.skip_frames(error, __package__)
        if self._template.retries:
            is_covered = (self._template.policy or m.NO_POLICY).covers(type(error))
            self.report["retry_after_s"] = retry_after.seconds_of(error) if is_covered else None
        if self._details is not None or not failures.has_call(error):
            self.report["fault"] = failures.fault_of(error, self._details)
        outcome, attempt.outcome_pins = failures.outcome_of(error, attempt.session.store)
        outcome.footprint = self._final_footprint(
            per_context=attempt.per_context or outcome.footprint.per_context
        )
        return outcome

    def _missing_module(self, error: ModuleNotFoundError) -> str:
        return (
            f"worker {self._attempt.equipment.worker.name} has no module named {error.name!r}; "
            "install its package there, or start the worker from the job's environment"
        )
