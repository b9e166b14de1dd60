"""A `History` that a test drives by itself, with no Commander."""

import pytest

from dots._blobs.folder import BlobFolder
from dots._protocol.messages import Footprint, JobInfo, Result, Results
from dots_commander.history import History, browsing
from dots_commander.scheduler.effects import RecordResults

JOBS = [JobInfo(bytes([n]) * 16, "app", bytes([n]) * 16, "", False, False) for n in range(3)]
everywhere = pytest.mark.parametrize(
    "where", ["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)]
)


class Opened:
    def __init__(self, folder, request=None, where="sqlite", limit_bytes=2**62):
        url = request.getfixturevalue("postgres").new_url() if where == "postgres" else None
        (folder / "blobs").mkdir(exist_ok=True)
        self._arguments = folder, BlobFolder(folder / "blobs"), limit_bytes, url
        self._open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.history.close()

    def reopen(self):
        """What was not committed is lost."""
        self.history.close()
        self._open()

    def record(self, function, values, job=JOBS[0], facts=b"", computed=True, recipe=b""):
        rows = [Result(key, value, b"", 0.0) for key, value in values.items()]
        given = Results(function, recipe, (), Footprint(facts=facts), rows)
        self.history.apply([RecordResults(job.id, given, 1.0, computed)])

    def ask(self, request, running=()):
        self.history.commit()
        return self.history.complete(browsing.answer(self.history, request, running))

    def usage(self):
        return self.history.complete(browsing.usage(self.history))

    def listed(self, function):
        after, found = self.history.listed(function, b"")
        while after:
            after, more = self.history.listed(function, after)
            found += more
        return found

    def _open(self):
        self.history = History(*self._arguments)
        self.history.database.pragma("synchronous=OFF")
