"""Answers the controlling interface: in a running Commander, or on a folder that has none."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from dots._blobs.folder import BlobFolder
from dots._errors import DotsError
from dots._protocol.control import JobReport, Log, Request, Status, Usage
from dots_commander.blobs import pins
from dots_commander.control import reports, traces, views
from dots_commander.control.traces import Traces
from dots_commander.database.errors import Displaced
from dots_commander.history import History, StorageError, browsing, reserve
from dots_commander.history.opening import has_history
from dots_commander.history.upkeep import Steps
from dots_commander.scheduler import draining, membership
from dots_commander.scheduler.costs import Cost, Costs
from dots_commander.scheduler.state import State
from dots_commander.server.folder import StateFolder
from dots_commander.server.restarts import Restarts
from dots_commander.server.submitted import CANCELLED_STATUS, SubmittedJobs

T = TypeVar("T")

_KEEP_S = 2.0


class Queries:
    """Call it between transactions."""

    def __init__(
        self, folder: Path, history: History, state: State, address: str, restarts: Restarts
    ) -> None:
        self.stop_asked, self._restarts = False, restarts
        self._traces, self._history = Traces(folder), history
        self._state, self._address = state, address
        self._keep_at = state.now + _KEEP_S

    def answer(self, request: Request) -> object:
        """Returns the answer, or a generator that gives it in steps; see `History.start`."""
        state, submitted = self._state, self._restarts.jobs
        match request.action:
            case "status":
                return self._status()
            case "submit" if request.submission:
                added = submitted.add(request.submission, embedded=state.embedded)
                return reports.of_submitted(added, None, running=False)
            case "log":
                return _log(submitted, self._status().jobs, request, attended=True)
            case "view":
                return views.view(state, self._status(), self._traces, submitted.all, request.name)
            case "stats":
                running = [traces.of_job(state, x, with_spans=False) for x in state.jobs.values()]
                records = self._traces.records() | {each.job.id: each for each in running}
                return _usage(self._history, records, request.name)
            case "stop" if state.embedded:
                raise DotsError(
                    "this Commander ends with its programs, which would start another; use "
                    "`dots-commander cancel JOB`"
                )
            case "stop":
                self.stop_asked = True
                return None
            case "cancel":
                return self._cancel(request.name)
            case "drain":
                workers = state.workers.values()
                worker = _pick("worker", request.name, workers, lambda each: [each.info.name])
                draining.drain(state, worker)
                return reports.of_worker(state, worker)
            case "trace":
                live = {reports.short_id(job.info.id): job for job in reversed(state.jobs.values())}
                listed = [*(reports.of_job(state, x) for x in live.values()), *self._traces.jobs()]
                if (chosen := _latest(request.name, listed)) in live:
                    return traces.of_job(state, live[chosen])
                return self._traces.load(chosen)
        return browsing.answer(self._history, request, state.jobs)

    def _status(self) -> Status:
        status = reports.status(self._state, self._address)
        status.jobs = self._reports([*status.jobs, *self._traces.jobs()])
        return status

    def _reports(self, known: list[JobReport]) -> list[JobReport]:
        restarts = self._restarts
        return reports.with_submitted(known, restarts.jobs.all.values(), restarts.is_running)

    def _cancel(self, wanted: str) -> JobReport:
        state = self._state
        live = {reports.short_id(each): job for each, job in state.jobs.items()}
        waiting = {reports.short_id(x.submission.id): x for x in self._restarts.jobs.unfinished()}
        listed = self._reports([reports.of_job(state, each) for each in live.values()])
        chosen = [each for each in listed if each.id in live or each.id in waiting]
        report = _pick("running job", wanted, chosen, _names)
        if report.id in waiting:
            self._restarts.cancel(waiting[report.id])
        else:
            membership.cancel_job(state, live[report.id])
        return replace(report, state="cancelled", ending="cancelled", ended_at=state.wall_time())

    def keep_traces(self, *, of_all: bool = False) -> None:
        """Of each job as it ends, now and then as it runs, and of all if the Commander stops."""
        state, kept = self._state, self._traces
        while state.just_begun:
            if before := kept.record(reports.short_id((job := state.just_begun.popleft()).info.id)):
                traces.carry_on(job, before)
        while state.just_ended:
            kept.save(traces.of_job(state, state.just_ended.popleft()))
        real = [each for each in state.jobs.values() if not each.info.dry]
        for job in real if of_all else ():
            job.ending = "unfinished", state.wall_time()
            kept.save(traces.of_job(state, job))
        if state.now >= self._keep_at and not of_all:
            self._keep_at = state.now + _KEEP_S * max(1, len(state.jobs) / 10)
            for job in real:
                kept.save(traces.of_job(state, job, with_spans=False))


def view_alone(path: Path, request: Request) -> bytes:
    """It takes no lock, so a program may start at any moment."""
    kept, submitted = Traces(path), SubmittedJobs(path)
    status = Status(None, [], _listed(kept, submitted))
    if request.action == "log":
        return msgspec.json.encode(_log(submitted, status.jobs, request, attended=False))
    return msgspec.json.encode(views.view(None, status, kept, submitted.all, request.name))


def _listed(kept: Traces, submitted: SubmittedJobs) -> list[JobReport]:
    return reports.with_submitted(kept.jobs(), submitted.all.values(), lambda _: False)


def _usage(history: History, records: dict[str, traces.JobRecord], job: str) -> Steps[list[Usage]]:
    """Sums up the history's functions, or those of one job."""
    found = {each.function: each for each in (yield from browsing.usage(history))}
    latest = sorted((each.job for each in records.values()), key=lambda each: -each.started_at)
    costs = Costs()
    for each in [_latest(job, latest)] if job else records:
        costs.add(records[each].account.costs)
    names = sorted(costs.functions, key=lambda x: -costs.functions[x].own_s) if job else found
    return [
        replace(found.get(name, Usage(name)), **asdict(costs.functions.get(name, Cost())))
        for name in names
    ]


def answer_alone(path: Path, request: Request) -> bytes:
    """For a folder on which no Commander runs."""
    if not has_history(path):
        raise DotsError(
            f"{path} is not a state folder, where a program keeps its results; run this in the "
            "folder where the program ran, give --dir, or set DOTS_DIR"
        )
    folder = StateFolder(path, wait_s=1.5)
    try:
        with contextlib.ExitStack() as stack:
            if request.action == "cancel" and folder.is_on_server():  # That makes it the owner.
                stack.callback(History(path, BlobFolder(folder.blobs)).close)
            return msgspec.json.encode(_answer_alone(folder, request))
    except Displaced as error:
        raise DotsError(str(error)) from None
    finally:
        folder.release()


def _answer_alone(folder: StateFolder, request: Request) -> object:
    kept, submitted = Traces(folder.path), SubmittedJobs(folder.path)
    if request.action in ("status", "log", "cancel"):
        listed = _listed(kept, submitted)
        waiting = {reports.short_id(each.submission.id): each for each in submitted.unfinished()}
        if request.action == "status":
            return Status(None, [], listed)
        if request.action == "log":
            return _log(submitted, listed, request, attended=False)
        if waiting:
            report = _pick(
                "running job", request.name, [x for x in listed if x.id in waiting], _names
            )
            submitted.end(waiting[report.id], "cancelled", CANCELLED_STATUS)
            return report
    if request.action == "trace":
        return kept.load(_latest(request.name, kept.jobs()))
    if request.action in ("view", "stop", "cancel", "drain", "submit"):
        raise DotsError(f"no Commander is running on {folder.path}")
    blobs, deletes = BlobFolder(folder.blobs), request.action in ("forget", "prune")
    if deletes:
        reserve.release(folder.path)  # Even opening the history writes to it.
    with contextlib.closing(History(folder.path, blobs)) as history:
        if request.action == "stats":
            return history.complete(_usage(history, kept.records(), request.name))
        answer = history.complete(browsing.answer(history, request, (), is_alone=True))
        if not pins.are_possible(folder.path):
            for blob in history.unreferenced(history.database.unused_blobs):
                blobs.delete(blob)
        if deletes:
            with contextlib.suppress(StorageError):
                history.complete(history.upkeep.keep_to_limit(()))  # For the key index.
        return answer


def _log(
    submitted: SubmittedJobs, listed: list[JobReport], request: Request, *, attended: bool
) -> Log:
    jobs = {reports.short_id(each): job for each, job in submitted.all.items()}
    ours = {each.id: each for each in listed if each.id in jobs}
    job = jobs[chosen := _latest(request.name, list(ours.values()), "submitted job")]
    offset, data = (0, b"") if request.count is None else submitted.read(job, request.count)
    unattended = job.embedded and not (attended or job.ending)
    return Log(ours[chosen], offset, data, unattended, submitted.length(job))


def _names(job: JobReport) -> list[str]:
    return [job.id, job.name, f"{job.name}.py"]


def _latest(wanted: str, jobs: list[JobReport], kind: str = "job") -> str:
    """A script's name means its latest job."""
    named = [job for job in jobs if wanted in _names(job)]
    return (named[0] if named else _pick(kind, wanted, jobs, _names)).id


def _pick(kind: str, wanted: str, among: Iterable[T], names: Callable[[T], list[str]]) -> T:
    """By a name, or else by the start of its first name."""
    named = [(each, names(each)) for each in among]
    found = [pair for pair in named if wanted and wanted in pair[1]]
    found = found or [pair for pair in named if wanted and pair[1][0].startswith(wanted)]
    if len(found) == 1:
        return found[0][0]
    if found:
        choices = ", ".join(its[0] for _, its in found[:10])
        raise DotsError(f"{wanted!r} could be any of {choices}; give one of those")
    raise DotsError(f"there is no {kind} {wanted!r}; `dots-commander status` lists them")
