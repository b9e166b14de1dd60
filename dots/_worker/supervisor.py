"""A worker's supervisor. It runs no user code, so it can always report, kill and replace a slot."""

import contextlib
import gc
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dots._calls.options import check_resources
from dots._errors import DotsError
from dots._os import host_limits, preload, processes, system
from dots._os.scratch import Scratch
from dots._protocol import messages as m
from dots._slot import status
from dots._slot.cards import count_cards
from dots._wire.connection import PYTHON, Connection, Unreachable, WrongKey
from dots._worker import shortage
from dots._worker.holder import Holder
from dots._worker.process import SlotProcess
from dots._worker.programs import Programs

DRAIN_S = 25.0  # Kubernetes and Slurm kill 30 s after SIGTERM.
_FIRST_CONTACT_S = 5.0
_NOTICE_S = 2.0
_FAILED_STARTS = 3
_HURRY_S = 0.01
_DESCRIPTORS = 2**16  # Each slot takes two.


class Supervisor:
    def __init__(
        self,
        access_file: Path,
        slots: int,
        resources: Mapping[str, float] | None = None,
        *,
        only_job: bytes | None = None,
        owner_pid: int | None = None,
        tag: str | None = None,
        idle_s: float | None = None,
        drain_s: float = DRAIN_S,
        delay_s: float = 0.0,
    ) -> None:
        self._access_file, own_id = access_file, os.urandom(16)
        self._connection = Connection(own_id, access_file, self)
        name = f"{socket.gethostname()}-{tag or os.getpid()}"
        offered = check_resources({"gpu": count_cards(), **(resources or {})})
        self._memory_bytes, self._look_at = host_limits.memory_bytes(), 0.0
        offered = ((m.MEMORY, float(self._memory_bytes)), *offered)
        self.info = m.WorkerInfo(own_id, name, PYTHON, slots, offered, only_job, idle_s, delay_s)
        self._drain_s, self._leave_at = drain_s, math.inf
        self._draining = self._is_dismissed = self._hurries = False
        self._owner_pid = owner_pid
        self._processes = slots
        self._slots: dict[bytes, SlotProcess] = {}
        self._unreported: list[m.Message] = []
        self._programs = Programs(access_file)
        self._failed_starts = 0
        self._joined = self._said_lost = False
        self._cache = Path()
        self._holder: Holder

    def run(self) -> None:
        """Serves until it is drained or interrupted, or until its owner is gone."""
        preload.hide()
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, self._stop)
        system.on_hang_up(self._stop)
        system.on_warning(self._on_warning)
        self._connection.wakeup.wake_on_signals()
        gc.freeze()
        if (allowed := system.allow_descriptors(_DESCRIPTORS)) < 2 * self.info.slots + 32:
            raise DotsError(
                f"{self.info.slots} slots need more than the {allowed} open files allowed; "
                "raise `ulimit -Hn`, or start more workers with fewer slots"
            )
        with contextlib.closing(Scratch()) as scratch:
            self._cache = scratch.path
            self._holder = Holder(self.info.id, scratch.path, self._connection)
            try:
                self.tick()
                self._connection.serve()
            finally:
                self._programs.close()
                for slot in self._slots.values():
                    slot.dismiss()
                for slot in self._slots.values():
                    while slot.is_leaving():
                        time.sleep(0.002)
                    slot.close()

    def greeting(self) -> list[m.Message]:
        slots = []
        for slot in self._slots.values():
            uid, attempts = slot.status.running()
            is_active = attempts and not processes.table.is_paused(slot.child.pid)
            slots.append((slot.id, uid if is_active else None))
        unreported, self._unreported = self._unreported, []
        return [
            m.WorkerHello(self.info, self._processes, tuple(slots)),
            *unreported,
            *[m.Draining()] * self._draining,
            *(() if self.info.only_job else self._programs.greeting()),
        ]

    def handle(self, batch: Sequence[m.Message]) -> None:
        for message in batch:
            self._programs.handle(message)
            self._holder.handle(message)
            if type(message) is m.Resize:
                self._processes = message.processes
            elif type(message) is m.Kill and (slot := self._slots.get(message.slot)):
                _, running = slot.status.running()
                if not message.if_running:
                    slot.dismiss()
                elif not set(message.if_running).isdisjoint(running):
                    slot.kill()
            elif type(message) is m.Draining:
                self._start_draining()
            elif type(message) is m.Dismissed:
                self._is_dismissed = True
            elif type(message) is m.Welcome:
                if not self._joined or self._said_lost:
                    self._say(
                        f"joined the Commander on {message.host} with {self.info.slots} slots"
                    )
                self._joined, self._said_lost = True, False

    def tick(self) -> float:
        if self._owner_pid is not None and system.has_lost_parent(self._owner_pid):
            self._connection.closed = True
        if self._leave_at < math.inf:
            self._start_draining()
            if time.monotonic() >= self._leave_at and not self._connection.closed:
                self._connection.closed = True
                self._say("is out of time; its threads go on elsewhere from their last checkpoints")
        if self._is_dismissed and not (self._programs or self._connection.closed):
            self._connection.closed = True
            self._say("has no threads, and leaves")
        for slot in [slot for slot in self._slots.values() if slot.child.ended()]:
            self._bury(slot)
        for slot in filter(SlotProcess.is_overdue, self._slots.values()):
            slot.kill()
        while len(self._slots) < self._processes and not self._connection.closed:
            slot = SlotProcess(self._access_file, self._cache, self.info)
            self._slots[slot.id] = slot
        if time.monotonic() >= self._look_at:
            self._hurries = sum(each.limit_output() for each in self._slots.values()) > 0
            self._look_at = time.monotonic() + (_HURRY_S if self._hurries else shortage.LOOK_S) / 2
            if found := shortage.victim(self._slots.values(), self._memory_bytes):
                slot, slot.peak_bytes = found
                slot.kill()
        news: list[m.Message] = [
            message for slot in self._slots.values() if (message := slot.stuck())
        ]
        if news := [*news, *self._programs.poll(connected=self._connection.connected)]:
            with self._connection.lock:
                self._connection.send(news)
        if self._holder.serve() or self._programs.has_more:
            return 0.0
        return _HURRY_S if self._hurries else shortage.LOOK_S

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        if self._owner_pid is not None:
            return
        if not self._joined and for_s > (1.0 if isinstance(error, WrongKey) else _FIRST_CONTACT_S):
            raise error
        idle_s = math.inf if self.info.idle_s is None else self.info.idle_s
        working = bool(self._programs) or any(
            slot.status.running()[1] for slot in self._slots.values()
        )
        self._connection.closed |= not working and (self._draining or for_s > idle_s)
        if self._joined and for_s > _NOTICE_S and not self._said_lost:
            self._said_lost = True
            self._say(f"is waiting: {error}")

    def _stop(self, *_: object) -> None:
        self._connection.closed = True

    def _on_sigterm(self, *_: object) -> None:
        """An owner's ends it at once, and so does a second one."""
        self._connection.closed |= self._owner_pid is not None or self._leave_at < math.inf
        self._leave_at = time.monotonic() + self._drain_s

    def _on_warning(self, *_: object) -> None:
        self._leave_at = min(self._leave_at, time.monotonic() + self._drain_s)

    def _start_draining(self) -> None:
        if not self._draining:
            self._draining = True
            self._say("is draining")
            self._programs.move(f"worker {self.info.name} is drained")
            with self._connection.lock:
                self._connection.send([m.Draining()])

    def _bury(self, slot: SlotProcess) -> None:
        del self._slots[slot.id]
        _, running = slot.status.running()
        by_itself = slot.peak_bytes or not (slot.killed or self._draining)
        # A parent may run beside a slow thread. The last to start or resume is the likeliest.
        blamed = running[0] if running and by_itself else 0
        report = m.SlotExited(slot.id, blamed, slot.cause(), slot.unsent_output())
        report.call = slot.status.call[0]
        report.frame, report.peak_bytes = slot.status.frame_of(blamed), slot.peak_bytes
        failed = slot.child.exit_code == 1 and not slot.status[status.READY]
        slot.close()
        self._failed_starts = self._failed_starts + 1 if failed else 0
        if self._failed_starts >= _FAILED_STARTS:
            text = b"".join(each.data for each in report.output).decode(errors="replace")
            raise DotsError(f"the slots of worker {self.info.name} cannot start:\n{text}")
        with self._connection.lock:
            if self._connection.connected:
                self._connection.send([report])
            else:
                self._unreported = [*self._unreported[-1000:], report]

    def _say(self, text: str) -> None:
        if self._owner_pid is None:
            print(f"worker {self.info.name} {text}", file=sys.stderr, flush=True)


def main() -> None:
    access_file, slots, only_job, owner_pid = sys.argv[1:]
    job = bytes.fromhex(only_job) or None
    try:
        Supervisor(Path(access_file), int(slots), only_job=job, owner_pid=int(owner_pid)).run()
    except DotsError as error:
        sys.exit(f"dots: {error}")
    os._exit(0)


if __name__ == "__main__":
    main()
