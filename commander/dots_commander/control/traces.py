"""A job's latest attempts: kept in the state folder when it ends, and written out for Perfetto."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from dots._errors import DotsError
from dots._protocol.control import JobReport
from dots_commander.control.views import job_report
from dots_commander.scheduler import capacity
from dots_commander.scheduler.activity import Span
from dots_commander.scheduler.state import Job, State

_KEPT_JOBS = 20


class Trace(msgspec.Struct):
    job: JobReport
    spans: list[Span]


class _Head(msgspec.Struct):
    job: JobReport


def of_job(state: State, job: Job) -> Trace:
    live = [
        capacity.span(
            thread, slot, thread.placed_at + state.wall_offset, state.wall_time(), "running"
        )
        for slot in job.slots
        for attempt, thread in slot.threads.items()
        if capacity.started(slot, attempt)
    ]
    return Trace(job_report(job), [*job.activity.spans, *live])


class Traces:
    """They are no part of the history: one that cannot be written or read is simply missing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "traces"

    def save(self, trace: Trace) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / trace.job.id).write_bytes(msgspec.msgpack.encode(trace))
            for path in self._paths()[_KEPT_JOBS:]:
                path.unlink()

    def jobs(self) -> list[JobReport]:
        reports = []
        for path in self._paths():
            with contextlib.suppress(OSError, ValueError):
                reports.append(msgspec.msgpack.decode(path.read_bytes(), type=_Head).job)
        return reports

    def load(self, job: str) -> Trace:
        try:
            return msgspec.msgpack.decode((self._folder / job).read_bytes(), type=Trace)
        except (OSError, ValueError):
            raise DotsError(f"the trace of job {job} was not kept") from None

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("*"), key=lambda path: -path.stat().st_mtime_ns)


def for_perfetto(trace: Trace) -> bytes:
    """Chrome's JSON format. A worker is a process, and a slot is one or more threads.

    Slices of a track must nest, and a slot's blocked parents need not, so those get further tracks.
    """
    events: list[dict[str, Any]] = []
    workers: dict[str, int] = {}
    tracks: dict[tuple[str, int], list[tuple[int, list[int]]]] = {}  # Each with its open ends.
    origin = min((span.start for span in trace.spans), default=0.0)

    def name(kind: str, pid: int, tid: int, text: str) -> None:
        events.append({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": text}})

    for span in sorted(trace.spans, key=lambda span: (span.start, -span.end)):
        if span.worker not in workers:
            workers[span.worker] = len(events) + 1
            name("process_name", workers[span.worker], 0, span.worker)
        pid, own = workers[span.worker], tracks.setdefault((span.worker, span.slot), [])
        start, end = (round(1e6 * (at - origin)) for at in (span.start, max(span.start, span.end)))
        for tid, ends in own:  # noqa: B007
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or end <= ends[-1]:
                break
        else:
            tid, ends = len(events) + 1, []
            name("thread_name", pid, tid, f"slot {span.slot}{', also' * bool(own)}")
            own.append((tid, ends))
        ends.append(end)
        facts = {"attempt": span.attempt, "parent": span.parent, "ending": span.ending}
        where = {"pid": pid, "tid": tid, "ts": start, "dur": end - start}
        events.append({"ph": "X", "name": span.function, **where, "args": facts})
    return msgspec.json.encode({"traceEvents": events})
