"""Keeps workers on an engine while work is waiting. They leave by themselves when idle."""

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dots._errors import DotsError
from dots._protocol.control import Request, Status
from dots._wire.asking import ask
from dots._wire.connection import Unreachable

_POLL_S = 1.0
_RETRY_S = 30.0
_FAILED_STARTS = 3


class Engine(Protocol):
    def start(self, tag: str) -> str:
        """Asks for one worker, whose name is to end with `tag`. Returns the engine's name."""

    def living(self) -> set[str]:
        """The tags of those that are queued or running."""

    def explain(self, tag: str) -> str:
        """Where to learn why this one ended."""

    def stop(self) -> None:
        """Drains those that run, and withdraws the rest."""


def join_command(access_file: object, options: Sequence[str], tag: str) -> list[str]:
    return [
        sys.executable,
        "-P",
        "-m",
        "dots._worker",
        "join",
        f"{access_file}",
        *options,
        "--tag",
        tag,
    ]


def tag_of(worker: str) -> str:
    return worker.rpartition("-")[2]


def maintain(engine: Engine, access_file: Path, workers: int) -> None:
    """Runs until SIGINT or SIGTERM."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    tags: dict[str, bool] = {}  # With whether it has joined.
    draining: set[str] = set()
    failures, wanted, accepted, retry_at = 0, True, False, 0.0
    try:
        while not stopping.is_set():
            while wanted and len(tags.keys() - draining) < workers and time.monotonic() >= retry_at:
                tag = os.urandom(3).hex()
                try:
                    _say(f"asked for worker {tag} as {engine.start(tag)}")
                    tags[tag], accepted = False, True
                except DotsError as error:  # A quota or a busy controller must not end the rest.
                    if not accepted:
                        raise
                    _say(f"{error}; trying again in {_RETRY_S:g} s")
                    retry_at = time.monotonic() + _RETRY_S
            if stopping.wait(_POLL_S):
                break
            try:
                status = ask(access_file, Request("status"), Status)
            except Unreachable:  # It may be restarting.
                wanted = False
                continue
            states = {tag_of(each.name): each.state for each in status.workers}
            draining = {tag for tag, state in states.items() if state == "draining"}
            for tag in tags.keys() & states:
                tags[tag], failures = True, 0
            for tag in tags.keys() - engine.living():
                failures += not (joined := tags.pop(tag))
                _say(f"worker {tag} " + ("has left" if joined else "ended without joining"))
                if failures >= _FAILED_STARTS:
                    raise DotsError(f"workers keep ending before they join; {engine.explain(tag)}")
            wanted = status.wants_workers
    finally:
        engine.stop()


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
