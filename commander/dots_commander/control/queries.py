"""Answers the controlling interface: in a running Commander, or on a folder that has none."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from dots._blobs.folder import BlobFolder
from dots._errors import DotsError
from dots._protocol.control import JobReport, Request, Status
from dots_commander.control import traces, views
from dots_commander.control.traces import Traces
from dots_commander.history import History, browsing
from dots_commander.history.database import has_history
from dots_commander.scheduler import draining, membership
from dots_commander.scheduler.state import State
from dots_commander.server.folder import StateFolder

T = TypeVar("T")


class Queries:
    """Call it between transactions."""

    def __init__(
        self, folder: Path, history: History, state: State, address: str, *, embedded: bool
    ) -> None:
        self.stop_asked, self._embedded = False, embedded
        self._traces, self._history = Traces(folder), history
        self._state, self._address = state, address

    def answer(self, request: Request) -> object:
        state = self._state
        match request.action:
            case "status":
                return views.status(state, self._address)
            case "view":
                return views.view(state, self._address)
            case "stop" if self._embedded:
                raise DotsError(
                    "this Commander ends with its programs, which would start another; use "
                    "`dots-commander cancel JOB`"
                )
            case "stop":
                self.stop_asked = True
                return None
            case "cancel":
                jobs = state.jobs.values()
                job = _pick(
                    "running job", request.name, jobs, lambda x: _names(views.job_report(x))
                )
                membership.cancel_job(state, job)
                return views.job_report(job)
            case "drain":
                workers = state.workers.values()
                worker = _pick("worker", request.name, workers, lambda each: [each.info.name])
                draining.drain(state, worker)
                return views.worker_report(state, worker)
            case "trace":
                live = {views.short_id(job.info.id): job for job in reversed(state.jobs.values())}
                reports = [*map(views.job_report, live.values()), *self._traces.jobs()]
                if (chosen := _latest(request.name, reports)) in live:
                    return traces.of_job(state, live[chosen])
                return self._traces.load(chosen)
        return browsing.answer(self._history, request, list(state.jobs))

    def keep_traces(self, *, of_all: bool = False) -> None:
        """Of the jobs that have just ended, or of all if the Commander is stopping."""
        state = self._state
        while state.just_ended:
            self._traces.save(traces.of_job(state, job := state.just_ended.popleft()))
            job.activity.spans.clear()
        for job in state.jobs.values() if of_all else ():
            job.ending = "unfinished", state.wall_time()
            self._traces.save(traces.of_job(state, job))


def answer_alone(path: Path, request: Request) -> bytes:
    """For a folder on which no Commander runs."""
    if not has_history(path):
        raise DotsError(f"{path} is not a state folder; give --dir, or set DOTS_DIR")
    folder = StateFolder(path, wait_s=1.5)
    try:
        return msgspec.json.encode(_answer_alone(folder, request))
    finally:
        folder.release()


def _answer_alone(folder: StateFolder, request: Request) -> object:
    kept = Traces(folder.path)
    if request.action == "status":
        return Status(None, [], kept.jobs())
    if request.action == "trace":
        return kept.load(_latest(request.name, kept.jobs()))
    if request.action in ("view", "stop", "cancel", "drain"):
        raise DotsError(f"no Commander is running on {folder.path}")
    blobs = BlobFolder(folder.blobs)
    history = History(folder.path, blobs)
    try:
        answer = browsing.answer(history, request, [])
        for blob in history.unreferenced(history.unused_blobs):
            blobs.delete(blob)
        if request.action in ("forget", "prune"):
            history.shrink()
        return answer
    finally:
        history.close()


def _names(job: JobReport) -> list[str]:
    return [job.id, job.name, f"{job.name}.py"]


def _latest(wanted: str, jobs: list[JobReport]) -> str:
    """A script's name means its latest job."""
    named = [job for job in jobs if wanted in _names(job)]
    return (named[0] if named else _pick("job", wanted, jobs, _names)).id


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
