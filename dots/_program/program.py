"""The main program's connection: one job, from its first fork to its goodbye.

An OS thread of its own receives results and output, and reconnects when the Commander is lost. If
the program found none running, that thread also starts an embedded one and a worker, and starts
them again if they die. The goodbye says how the program ended, which decides what a rerun keeps.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from dots._calls.checkpoints import Own
from dots._calls.joining import join_children
from dots._calls.session import Caller, OsWaiter, Session
from dots._code.package import Packer
from dots._errors import DotsError, DryRunEnd
from dots._footprints.events import MUTED, muted
from dots._frames.client import Client
from dots._os import submitted
from dots._os.embedded import Embedding
from dots._os.own_worker import OwnWorker, default_slots
from dots._program import dry_runs, main, script, terminal
from dots._protocol import limits, parts
from dots._protocol import messages as m
from dots._slot.cards import count_cards
from dots._values import failures
from dots._wire.access import read_access, state_folder
from dots._wire.connection import Connection, Unreachable, WrongKey

_FIRST_CONTACT_S = 2.0
_FOLDER_BUSY_S = 10.0
_NOTICE_S = 2.0
_GOODBYE_S = 1.0
_MUTE_S = 15.0


class Program(Session):
    reuses_first = True

    def __init__(
        self, access_file: Path, *, embed: bool, slots: int | None = None, is_default: bool = False
    ) -> None:
        """With `embed`, starts a Commander if none is running beside the access file.

        The program brings a worker of its own if given `slots`, or if its Commander is embedded.
        That worker has this environment, serves only this job, and ends with this process.
        A submitted program's job is the one on its default cluster.
        """
        self._own_slots = slots or (default_slots() if embed else 0)
        with muted():
            job = script.new_job(access_file.parent, own_worker=embed)
        job.id, life = (submitted.take() if is_default else None) or (job.id, 0)
        job.is_submitted = bool(life)
        self._connection = connection = Connection(job.id, access_file, self, life)
        super().__init__(job.id, Client(connection.send), connection.lock, access_file, None)
        self.job = job
        self.pid = os.getpid()
        self._main = script.main_parent(self)
        self._main.hide_own_files()
        self._embed, self._is_default = embed, is_default
        self._insists_on_worker = slots is not None
        self._worker: OwnWorker | None = None
        self._embedding = Embedding(access_file.parent)
        self._shown_bytes = 0
        self._mute_s, self._ticked_at = 0.0, time.monotonic()
        self._welcomed = threading.Event()
        self._leaving = False
        self._said_lost = False
        self._said: set[str] = set()
        self._reused_earlier = self._reused_within = self._verified = 0
        self._live: dict[str, str] = {}
        self._stopped_at = ""  # Of a dry run.
        self._receiver = threading.Thread(target=self._run, name="dots", daemon=True)
        self._receiver.start()
        try:
            self._welcomed.wait()
            if self.client.failure:
                raise self.client.failure
        except BaseException:
            self._disconnect()
            raise

    def main(self) -> Caller:
        return self._main

    def is_connected(self) -> bool:
        return self._connection.connected

    def slot_count(self) -> int:
        return self.client.cluster.slots + (self._own_slots if self._worker else 0)

    def own_slot_count(self) -> int:
        return self._own_slots if self._embed or self._insists_on_worker else 0

    def gpu_count(self) -> int:
        return self.client.cluster.gpus + (count_cards() if self._worker else 0)

    def files_folder(self) -> Path:
        beside = self.access_file.parent  # An access file may be a copy, in any folder.
        return (beside if self.job.anchor else state_folder()) / "files"

    def own_folders(self) -> list[Path]:
        folder = self.access_file.parent.absolute()
        return [folder / "blobs", folder.resolve() / "blobs", self.files_folder().absolute()]

    def notify(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            terminal.say(text)

    def end_dry_run(self, function: str) -> DryRunEnd:
        self._stopped_at = self._stopped_at or dry_runs.where(function)
        if script.interactive():
            dry_runs.report(self._main, self._stopped_at)
            self._stopped_at = ""
        elif "asyncio" in sys.modules:  # It would report the exit as a task's error.
            sys.modules["asyncio"].log.logger.disabled = True
        return DryRunEnd(0)

    def leave_at_once(self) -> None:
        """For an exit with status 0 that runs no handlers."""
        if self.is_connected() and self.pid == os.getpid():
            with contextlib.suppress(DotsError):
                self.ask(lambda request: m.Bye(request, False, None, True), _GOODBYE_S)

    def wait(self, waiter: OsWaiter, timeout_s: float | None) -> bool:
        opened = super().wait(waiter, timeout_s)
        if (self._reused_earlier or self._live) and not self.job.name and script.interactive():
            self._report_reuse()  # Nobody sees the end of a notebook.
        return opened

    def leave(self, *, clean: bool) -> None:
        """A clean end waits for unjoined threads, raises their errors, and deletes the state."""
        finished = False
        try:
            if self.job.dry and (clean or self._stopped_at) and not self.client.failure:
                dry_runs.report(self._main, self._stopped_at)
            elif clean and not self.client.failure:
                join_children(self._main)
                if scope := self._main.part(Own).scope:
                    scope.discard()
                finished = True
        finally:
            self._leaving = True
            if self._worker:
                self._worker.signal_stop()
            error = None if finished else sys.exception() or getattr(sys, "last_value", None)
            # Live results outlast only a run that is known to have failed.
            ended = finished or script.interactive() or not (error or script.exit_failed())
            if self.is_connected() and not self.client.is_refused:
                for each in main.observed:
                    each.catch_up(last=True)
                fault = None if error is None else failures.fault_of(error)
                with contextlib.suppress(DotsError):
                    timeout_s = 10 * _GOODBYE_S if finished else _GOODBYE_S
                    self.ask(lambda request: m.Bye(request, finished, fault, ended), timeout_s)
            self._disconnect()
            self._live = self._live if ended else {}
            self._report_reuse()
            if isinstance(error, KeyboardInterrupt) and self._is_default and self.job.name:
                terminal.say_interrupted()

    def greeting(self) -> list[m.Message]:
        return [m.ProgramHello(self.job), *self.client.declarations()]

    def handle(self, batch: Sequence[m.Message]) -> None:
        self._mute_s = 0.0
        for message in batch:  # Before the results that follow them, and without the lock.
            if type(message) is m.Finished:
                self._embedding.kills = 0
            elif type(message) is m.Output:
                terminal.show(message)
                self._shown_bytes += message.weight_bytes()
            elif type(message) is m.Reused:
                self._reused_earlier += message.earlier
                self._reused_within += message.within
                self._verified += message.verified
                self._live |= message.live
            elif type(message) is m.Aborted and message.is_refusal:
                terminal.say(message.text)
        with self.lock:
            for message in batch:
                self.client.receive(message)
                if type(message) is m.Welcome:
                    self._welcome(message)
                elif type(message) is m.Ping:
                    self.report_failures()
                elif type(message) is m.WhichCall:
                    self.name_call(message)
            if self._shown_bytes >= limits.OUTPUT_BYTES // 8:
                self.client.send([m.Shown(self._shown_bytes)])
                self._shown_bytes = 0
            self.client.flush()  # Calls that were waiting for these results.

    def tick(self) -> float:
        for each in main.observed:
            each.watcher.observer.set_manner(0, MUTED)  # It may have begun after this OS thread.
            each.catch_up()
        if self._worker and not self._leaving:
            self._worker.revive()
        before, self._ticked_at = self._ticked_at, time.monotonic()
        if self._connection.connected and self._mute_s < _MUTE_S:
            self._mute_s += min(self._ticked_at - before, 0.5)  # It may have been frozen itself.
            if self._mute_s >= _MUTE_S:
                terminal.say(
                    f"the Commander has said nothing for {_MUTE_S:g} s, as when its disk or its "
                    "database is stuck. Waiting for it"
                )
        if self._connection.connected and (news := self.awaited.news()):
            with self.lock:
                self.client.send([*news])
        with self.lock:
            self.client.flush()
        return 0.5

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        first = not self._welcomed.is_set()
        if self._leaving:
            raise error
        if self._embed:
            self._start_commander(error, for_s)
        elif first and (isinstance(error, WrongKey) or for_s > _FIRST_CONTACT_S):
            raise error
        elif not first and for_s > _NOTICE_S and not self._said_lost:
            self._said_lost = True
            terminal.say(f"{error}. Waiting for the Commander to come back")

    def _run(self) -> None:
        try:
            for each in main.observed:
                each.watcher.observer.set_manner(0, MUTED)
            self._connection.serve()
        except Exception as error:
            known = isinstance(error, DotsError)
            self._fail(DotsError(str(error) if known else f"lost the Commander: {error!r}"))
        finally:
            self.closed = True
            self._welcomed.set()

    def _fail(self, error: DotsError) -> None:
        with self.lock:
            self.client.fail(error)

    def _welcome(self, message: m.Welcome) -> None:
        self.store.welcome(message)
        self.wants_former_keys = message.wants_former_keys
        self.has_old_entries = message.has_old_entries
        if self._connection.has_new_history:
            self.store.forget()
            self.packer = Packer(self.store)
            for each in (self.callees, self.puts, self.described):
                each.clear()
        # A standing Commander that stops is waited for: one started here would lock it out.
        self._embed &= message.embedded
        if self._embed or self._insists_on_worker:
            self._start_worker()
        elif self.job.own_worker:
            self.job.own_worker = False
            self.client.send([m.ProgramHello(self.job), *self.client.declarations()])
            if self._worker:
                self._worker.stop()
                self._worker = None
        if self._said_lost:
            self._said_lost = False
            terminal.say("the Commander is back")
        self._welcomed.set()

    def _start_worker(self) -> None:
        if self._worker is None and not self._leaving:
            self._worker = OwnWorker(self.access_file, self._own_slots, self.job.id)
            self.client.own_slots = self._own_slots

    def _start_commander(self, error: Unreachable, for_s: float) -> None:
        if self._welcomed.is_set() and not self.access_file.parent.parent.is_dir():
            raise DotsError(f"the folder {self.access_file.parent.parent} has been removed")
        self._embedding.start()
        self._start_worker()
        busy = self._embedding.wait_until_ready()
        if self._welcomed.is_set():
            if busy and for_s > _FOLDER_BUSY_S and not self._said_lost:
                self._said_lost = True
                terminal.say(f"{error}. Waiting for the Commander to come back")
        elif for_s > _FOLDER_BUSY_S:
            raise DotsError(f"{busy}. It cannot be used, because {error}") if busy else error
        elif busy and for_s > _FIRST_CONTACT_S and self._on_another_host():
            raise DotsError(f"{busy}. It cannot be reached from this host")

    def _on_another_host(self) -> bool:
        with contextlib.suppress(DotsError):
            return read_access(self.access_file).host != socket.gethostname()
        return False

    def _disconnect(self) -> None:
        self._leaving = self.closed = self._connection.closed = True
        self._connection.wake()
        self._receiver.join(_GOODBYE_S / 2)
        if self._worker:
            self._worker.stop()
        self._fail(DotsError("the program has left this cluster"))
        self.store.close()
        self._embedding.leave()
        if not self._receiver.is_alive():
            self._connection.release()

    def _report_reuse(self) -> None:
        earlier, within = self._reused_earlier, self._reused_within
        self._reused_earlier = self._reused_within = 0
        if self._verified:
            terminal.say(f"computed {_results(self._verified)} again, to compare with the history")
            self._verified = 0
        if earlier:
            also = f", and {within} within this one" if within else ""
            terminal.say(
                f"reused {_results(earlier)} from earlier runs{also}; DOTS_FRESH=1 recomputes"
            )
        elif within:
            terminal.say(f"reused {_results(within)} within this run")
        if self._live and not self.job.dry:
            terminal.say(_about_live(self._live))
            self._live = {}


def _about_live(causes: dict[str, str]) -> str:
    functions: dict[str, list[str]] = {}
    for function, cause in sorted(causes.items()):
        functions.setdefault(cause, []).append(function)
    told = "; ".join(f"{parts.in_words(its)} ({cause})" for cause, its in functions.items())
    seed = "a seed or " * (m.RANDOM in functions)
    return f"live, and so computed again in the next run: {told}. To keep them, use {seed}max_age="


def _results(count: int) -> str:
    return f"{count} result" + "s" * (count != 1)
