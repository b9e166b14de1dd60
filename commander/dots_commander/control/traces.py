"""What is kept of each recent job in the state folder, and its attempts written for Perfetto."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from dots._errors import DotsError
from dots._os import processes, system
from dots._protocol.control import JobReport
from dots_commander.control import reports
from dots_commander.scheduler import capacity
from dots_commander.scheduler.activity import Account, Span
from dots_commander.scheduler.state import Job, State

_KEPT_JOBS = 20
_LIVE_S = 60  # A job that has not ended, and was saved this recently, still runs.


class JobRecord(msgspec.Struct):
    job: JobReport
    account: Account = msgspec.field(default_factory=Account)
    saved_at: float = 0.0
    process: str = ""  # Its program's, if that was still connected.

    def is_waiting(self) -> bool:
        """Whether that program is seen to be alive."""
        pid = self.process.split(" ")[1] if " " in self.process else ""
        return pid.isdecimal() and processes.table.identity(int(pid)) == self.process


class Trace(JobRecord, kw_only=True):
    spans: list[Span]


class Totals(msgspec.Struct):
    finished: int = 0
    reused: int = 0
    saved_s: float = 0.0

    def plus(self, jobs: list[JobReport]) -> "Totals":
        fields = self.__struct_fields__
        return Totals(*(sum(getattr(each, name) for each in (self, *jobs)) for name in fields))


def of_job(state: State, job: Job, *, with_spans: bool = True) -> Trace:
    live = [
        capacity.span(
            thread, slot, thread.placed_at + state.wall_offset, state.wall_time(), "running"
        )
        for slot in job.slots
        for attempt, thread in slot.threads.items()
        if with_spans and capacity.started(slot, attempt)
    ]
    spans = [*job.activity.spans, *live] if with_spans else []
    process = job.info.process if job.info.id in state.jobs and job.expires_at is None else ""
    report, account = reports.of_job(state, job), reports.account(state, job)
    return Trace(report, account, state.wall_time(), process, spans=spans)


def carry_on(job: Job, before: JobRecord) -> None:
    """For a job that an earlier Commander has known."""
    activity, account, report = job.activity, job.activity.account, before.job
    activity.started_at = report.started_at
    activity.finished += report.finished
    activity.failed += report.failed
    activity.reused += report.reused
    activity.saved_s += report.saved_s
    account.costs.add(before.account.costs)
    account.failures[:0], account.notes[:0] = before.account.failures, before.account.notes
    account.unshown_failures += before.account.unshown_failures
    account.cured += before.account.cured
    account.taken_over += before.account.taken_over


class Traces:
    """They are no part of the history: one that cannot be written or read is simply missing."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._totals = folder / "traces", folder / "totals.json"
        self._read: dict[Path, tuple[int, JobRecord | None]] = {}  # With when each was written.

    def save(self, trace: Trace) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            self._write(self._folder / trace.job.id, msgspec.msgpack.encode(trace))
            live_since = trace.saved_at - _LIVE_S
            for path, _ in self._paths()[_KEPT_JOBS:] if trace.job.ended_at else ():
                record = self.record(path.name)
                if record and not record.job.ended_at and record.saved_at > live_since:
                    continue
                path.unlink()
                totals = self.earlier().plus([record.job] if record else [])
                self._write(self._totals, msgspec.json.encode(totals))

    def earlier(self) -> Totals:
        """Of the jobs that are no longer kept."""
        with contextlib.suppress(OSError, ValueError):
            return msgspec.json.decode(self._totals.read_bytes(), type=Totals)
        return Totals()

    def record(self, job: str) -> JobRecord | None:
        with contextlib.suppress(OSError, ValueError):
            return msgspec.msgpack.decode((self._folder / job).read_bytes(), type=JobRecord)
        return None

    def records(self) -> dict[str, JobRecord]:
        """The latest first. One that was still running has ended when it was last heard of."""
        known, self._read = self._read, {}
        for path, written in self._paths():
            fresh = path in known and known[path][0] == written
            self._read[path] = known[path] if fresh else (written, _ended(self.record(path.name)))
        return {each.job.id: each for _, each in self._read.values() if each}

    def jobs(self) -> list[JobReport]:
        return [each.job for each in self.records().values()]

    def load(self, job: str) -> Trace:
        try:
            return msgspec.msgpack.decode((self._folder / job).read_bytes(), type=Trace)
        except (OSError, ValueError):
            raise DotsError(f"the trace of job {job} was not kept") from None

    def _write(self, path: Path, data: bytes) -> None:
        (part := self._totals.with_name("trace.part")).write_bytes(data)
        system.replace(part, path)

    def _paths(self) -> list[tuple[Path, int]]:
        found = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                found.append((path, path.stat().st_mtime_ns))
        return sorted(found, key=lambda pair: -pair[1])


def _ended(record: JobRecord | None) -> JobRecord | None:
    if record and not record.job.ended_at:
        ending = record.job.ending or "killed"
        record.job = replace(
            record.job, state="unfinished", ended_at=record.saved_at, ending=ending
        )
    if record:
        record.job.running = record.job.waiting = 0
    return record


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
