"""The submitted jobs in a state folder: `submitted/ID.json` for each, and its log beside that."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from dots._errors import DotsError
from dots._os import system
from dots._os.files import write_private
from dots._protocol import limits
from dots._protocol.control import JobState
from dots._protocol.messages import Submission
from dots_commander.database.errors import explain

_ENDED = 100  # That are kept.
_UNFINISHED = 1000
_READ_BYTES = limits.MIB
CANCELLED_STATUS = 130


class Submitted(msgspec.Struct):
    submission: Submission
    embedded: bool  # Any embedded Commander of the folder runs it. Otherwise only a standing one.
    submitted_at: float
    launches: int = 0
    kills: int = 0
    ending: JobState | None = None
    exit_status: int | None = None
    ended_at: float | None = None
    dropped_bytes: int = 0  # From the start of its log.
    # Its log's length, less the present run's output. So a worker may send that again.
    other_bytes: int = 0


class SubmittedJobs:
    """Only the folder's owner may make one."""

    def __init__(self, state_folder: Path, confirm: Callable[[], object] = bool) -> None:
        """`confirm` raises if the folder has another owner by now."""
        self._folder, self._confirm = state_folder / "submitted", confirm
        found = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError, msgspec.MsgspecError):  # It is left as it is.
                found.append(msgspec.json.decode(path.read_bytes(), type=Submitted))
        found.sort(key=lambda each: each.submitted_at)
        self.all = {each.submission.id: each for each in found}

    def unfinished(self) -> list[Submitted]:
        return [each for each in self.all.values() if each.ending is None]

    def add(self, submission: Submission, *, embedded: bool) -> Submitted:
        if submission.id not in self.all:
            if len(self.unfinished()) >= _UNFINISHED:
                raise DotsError(f"{_UNFINISHED} submitted jobs have not ended; wait for some")
            self.save(job := Submitted(submission, embedded, time.time()))
            self.all[submission.id] = job
        return self.all[submission.id]

    def end(self, job: Submitted, ending: JobState, exit_status: int) -> None:
        job.ending, job.exit_status, job.ended_at = ending, exit_status, time.time()
        job.submission.environment = ()  # It may hold secrets.
        self.save(job)
        ended = [each for each in self.all.values() if each.ending]
        for old in sorted(ended, key=lambda each: each.ended_at or 0.0)[:-_ENDED]:
            del self.all[old.submission.id]
            for suffix in (".json", ".log"):
                self._path(old, suffix).unlink(missing_ok=True)

    def save(self, job: Submitted) -> None:
        self._confirm()
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            write_private(self._path(job, ".json"), msgspec.json.encode(job))
            system.sync(self._folder)
        except OSError as error:
            raise explain(error, self._folder.parent) from None

    def begin_run(self, job: Submitted) -> None:
        self.sync(job)
        job.launches, job.other_bytes = job.launches + 1, self.length(job)
        self.save(job)

    def add_output(self, job: Submitted, offset: int, data: bytes) -> None:
        """Adds what is new of the present run's output."""
        if (lost_bytes := offset - (self.length(job) - job.other_bytes)) > 0:
            job.other_bytes -= lost_bytes
            self.add_other(job, f"\ndots: {lost_bytes} bytes of output are missing here\n".encode())
        self._append(job, data[max(-lost_bytes, 0) :])

    def add_other(self, job: Submitted, data: bytes) -> None:
        """Adds a notice, or the late output of an earlier run."""
        before = self.length(job)
        self._append(job, data)
        job.other_bytes += self.length(job) - before
        with contextlib.suppress(DotsError):
            self.sync(job)
            self.save(job)

    def sync(self, job: Submitted) -> None:
        with contextlib.suppress(OSError):
            system.sync(self._path(job, ".log"))

    def length(self, job: Submitted) -> int:
        """With what it has dropped."""
        with contextlib.suppress(OSError):
            return job.dropped_bytes + system.fresh_status(bytes(self._path(job, ".log")))[2]
        return job.dropped_bytes

    def _append(self, job: Submitted, data: bytes) -> None:
        """A full log loses its older half. On a full disk, the job matters more than its log."""
        self._confirm()
        path = self._path(job, ".log")
        with contextlib.suppress(OSError, DotsError):
            with open(path, "ab") as file:
                file.write(data)
                size_bytes = file.tell()
            if size_bytes > limits.LOG_BYTES:
                write_private(path, kept := path.read_bytes()[-limits.LOG_BYTES // 2 :])
                job.dropped_bytes += size_bytes - len(kept)
                self.save(job)

    def read(self, job: Submitted, offset: int) -> tuple[int, bytes]:
        """Returns where the data begins, which is later than asked if the log has lost that."""
        offset = max(offset, job.dropped_bytes)
        with contextlib.suppress(FileNotFoundError), open(self._path(job, ".log"), "rb") as file:
            file.seek(offset - job.dropped_bytes)
            return offset, file.read(_READ_BYTES)
        return offset, b""

    def _path(self, job: Submitted, suffix: str) -> Path:
        return self._folder / f"{job.submission.id.hex()}{suffix}"
