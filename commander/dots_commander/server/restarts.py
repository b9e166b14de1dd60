"""Keeps each submitted program running on some worker, until it ends by itself.

This is the paper's restart manager. Only the submissions are stored: after a restart, workers say
which programs they still run.
"""

import contextlib
import signal
import subprocess
import typing
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from dots._errors import DotsError
from dots._os import system
from dots._protocol import messages as m
from dots_commander.scheduler import membership
from dots_commander.scheduler.state import State
from dots_commander.server.submitted import CANCELLED_STATUS, Submitted, SubmittedJobs

MESSAGES = frozenset(typing.get_args(m.FromHost))

_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP")
_SIGNALS = {1: "SIGHUP", 9: "SIGKILL"} | {each.value: each.name for each in signal.Signals}
_KILLS = 20
_RETURN_S = 2.0  # For a worker to reconnect, before its programs are started elsewhere.
_KEEP_S = 0.5
_LAUNCHER_S = 10.0


class Restarts:
    def __init__(
        self,
        jobs: SubmittedJobs,
        state: State,
        access_file: Path,
        send: Callable[[bytes, Sequence[m.Message]], None],
    ) -> None:
        self.jobs, self._state, self._access_file, self._send = jobs, state, access_file, send
        self._hosts: dict[bytes, str] = {}  # Peers that run programs, and the names of their hosts.
        self._running: dict[bytes, bytes] = {}  # Job to peer.
        self._refused: set[tuple[bytes, bytes]] = set()
        self._logged: dict[m.Launched, int] = {}  # How much of each run's output has come.
        self._unkept: dict[m.Launched, bytes] = {}  # With the peer that has yet to hear of that.
        self._keep_at = 0.0
        self._told: set[bytes] = set()
        started = [each.submission.id for each in jobs.unfinished() if each.launches]
        self._not_before = dict.fromkeys(started, state.now + _RETURN_S)
        self._launcher: subprocess.Popen[bytes] | None = None
        self._launcher_at = 0.0

    def ours(self) -> list[Submitted]:
        """An embedded Commander leaves alone the jobs of a standing one that is away."""
        return [x for x in self.jobs.unfinished() if x.embedded or not self._state.embedded]

    def is_running(self, job: Submitted) -> bool:
        return job.submission.id in self._running

    def receive(self, peer: bytes, message: m.Message) -> None:
        if type(message) is m.Hosting:
            self._hosts[peer] = message.host
            self.lost(peer, host_too=False)
            for which in message.programs:
                if self._current(which):
                    self._running[which.job] = peer
                else:
                    job = self.jobs.all.get(which.job)
                    self._send(
                        peer, [m.StopProgram(which, bool(job and job.ending == "cancelled"))]
                    )
        elif type(message) is m.ProgramOutput:
            self._log(peer, message)
        elif type(message) is m.ProgramEnded:
            with contextlib.suppress(DotsError):  # It is not on disk, so the worker must keep it.
                self._keep_output()
                if job := self._current(message.which):
                    self._ended(peer, job, message)
                self._send(peer, [m.StopProgram(message.which)])

    def lost(self, peer: bytes, *, host_too: bool = True) -> None:
        if host_too:
            self._hosts.pop(peer, None)
        for job in [job for job, its in self._running.items() if its == peer]:
            del self._running[job]
            self._not_before[job] = self._state.now + _RETURN_S

    def cancel(self, job: Submitted) -> None:
        own_id = job.submission.id
        self.jobs.end(job, "cancelled", CANCELLED_STATUS)
        if live := self._state.jobs.get(own_id):
            membership.cancel_job(self._state, live)
        if peer := self._running.pop(own_id, None):
            self._send(peer, [m.StopProgram(m.Launched(own_id, job.launches), is_cancelled=True)])

    def tick(self) -> None:
        state = self._state
        if self._unkept and state.now >= self._keep_at:
            self._keep_output()
        for peer in self._running.values():
            if worker := state.workers.get(peer):
                worker.idle_since = state.now
        for job in self.ours():
            own_id = job.submission.id
            if own_id not in self._running and state.now >= self._not_before.get(own_id, 0.0):
                with contextlib.suppress(DotsError):
                    self._launch(job)

    def _log(self, peer: bytes, output: m.ProgramOutput) -> None:
        which, end = output.which, output.offset + len(output.data)
        if (job := self.jobs.all.get(which.job)) and job.launches == which.number:
            self.jobs.add_output(job, output.offset, output.data)
        elif job and (seen := self._logged.get(which, 0)) < end:
            self.jobs.add_other(job, output.data[max(seen - output.offset, 0) :])
        self._unkept[which], self._logged[which] = peer, max(end, self._logged.get(which, 0))

    def _keep_output(self) -> None:
        """A worker holds on to output until it hears that it is on disk."""
        self._keep_at = self._state.now + _KEEP_S
        while self._unkept:
            which, peer = self._unkept.popitem()
            if job := self.jobs.all.get(which.job):
                self.jobs.sync(job)
            self._send(peer, [m.OutputKept(which, self._logged[which])])

    def _current(self, which: m.Launched) -> Submitted | None:
        job = self.jobs.all.get(which.job)
        return job if job and job.ending is None and job.launches == which.number else None

    def _launch(self, job: Submitted) -> None:
        state, submission, load = self._state, job.submission, Counter(self._running.values())
        peers = [
            peer
            for peer in self._hosts
            if (submission.id, peer) not in self._refused
            and state.workers.get(peer) not in state.draining
        ]
        if not peers:
            return self._start_launcher() if state.embedded else self._tell_waiting(job)
        peer = min(peers, key=lambda each: (self._hosts[each] != submission.host, load[each]))
        self.jobs.begin_run(job)
        self._told.discard(submission.id)
        if job.launches > 1:
            self._say(job, f"the program starts again, on {self._hosts[peer]}")
        self._running[submission.id] = peer
        self._send(peer, [m.Launch(submission, job.launches, state.embedded)])

    def _ended(self, peer: bytes, job: Submitted, report: m.ProgramEnded) -> None:
        own_id, status = job.submission.id, report.status
        self._running.pop(own_id, None)
        name = _SIGNALS.get(-status, "a signal")
        if report.was_stopped:
            return
        if report.refusal:
            self._say(job, f"cannot start the program on {self._hosts.get(peer)}: {report.refusal}")
            self._refused.add((own_id, peer))
            if self._hosts.get(peer) == job.submission.host:
                self.jobs.end(job, "failed", 127)
        elif status >= 0:
            self.jobs.end(job, "failed" if status else "finished", status)
        elif name in _FROM_OUTSIDE and job.kills < _KILLS:
            job.kills += 1
            self._say(job, f"the program was killed by {name}")
        else:
            self._say(job, f"the program was ended by {name}, and is not run again")
            self.jobs.end(job, "failed", 128 - status)
        if job.ending and (live := self._state.jobs.get(own_id)):
            membership.end_job(self._state, live)

    def _start_launcher(self) -> None:
        gone = self._launcher is None or self._launcher.poll() is not None
        if gone or self._state.now > self._launcher_at + _LAUNCHER_S:
            arguments = ["-P", "-m", "dots._worker.launcher", str(self._access_file)]
            self._launcher_at = self._state.now
            self._launcher = system.start_python(arguments, stdin=subprocess.DEVNULL)

    def _tell_waiting(self, job: Submitted) -> None:
        if job.submission.id not in self._told:
            self._told.add(job.submission.id)
            self._say(job, "waiting for a worker that can run the program; run `dots-worker join`")

    def _say(self, job: Submitted, text: str) -> None:
        self.jobs.add_other(job, f"dots: {text}\n".encode())
