"""Keeps a thread's processes, temporary files and locks from outliving it when it is stopped."""

import contextlib
import functools
import logging
import os
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from dots._calls import context
from dots._footprints.events import muted
from dots._os import processes, scratch, starters, system
from dots._slot.attempt import Attempt


class Started(list[subprocess.Popen[Any]]):
    """The processes of a light thread, which its OS thread would not tell from others'."""


def prepare(cache: Path) -> None:
    """Call as a slot starts. Only files that Python itself would have removed are noted."""
    folder, pid = scratch.slot_folder(cache, os.getpid()), os.getpid()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ[processes.MARK] = scratch.slot_mark(cache, pid)

    def note_instances(kind: Any) -> None:
        original = kind.__init__

        @functools.wraps(original)
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if os.getpid() != pid:
                return
            own = vars(self)
            if (
                getattr(own["_closer"], "delete", False)
                if "_closer" in own
                else own.get("_delete", True)
            ):
                with contextlib.suppress(OSError, TypeError):
                    note = folder / f"{os.urandom(8).hex()}{scratch.LEFTOVER}"
                    with muted():
                        note.write_bytes(os.fsencode(os.path.abspath(self.name)))
                    scratch.unlink_with(self, note)

        kind.__init__ = init

    note_instances(tempfile.TemporaryDirectory)
    note_instances(tempfile._TemporaryFileWrapper)
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        starters.note_start(self.pid, processes.table.lives)
        if isinstance(attempt := context.running_thread(), Attempt) and not attempt.template.cores:
            attempt.part(Started).append(self)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign]


def end_processes(attempt: Attempt) -> bool:
    """Call on a cancelled one's OS thread, after its own code. Returns whether there were any."""
    pid, since = os.getpid(), attempt.started_at - processes.table.TICK_S
    helpers = [x.native_id for x in threading.enumerate() if vars(x).get("_dots_parent") is attempt]
    threads = threading.get_native_id(), *helpers
    children = [each for x in threads if x for each in processes.table.children(pid, x)]
    found = [each for each in children if processes.table.started_at(each) >= since]
    if system.may_have_reaped_children():  # One of those may have left others behind.
        strays = set(processes.marked(os.environ.get(processes.MARK, "?")))
        strays.difference_update(processes.with_descendants([pid]))
        # One from before its last join may be that of another thread.
        found += [
            x for x in strays if processes.table.started_at(x) >= max(since, attempt.resumed_at)
        ]
    processes.kill(found)
    return bool(found)


def end_own_processes(attempt: Attempt) -> None:
    """For a light thread that is cancelled."""
    processes.kill(each.pid for each in attempt.part(Started) if each.returncode is None)


def release_logging() -> None:
    """Call there too. A cancel may land just as `logging` has taken one of its locks."""
    own = vars(logging)
    locks: list[Any] = [getattr(each(), "lock", None) for each in own["_handlerList"][:]]
    for lock in (own["_lock"], *locks):
        with contextlib.suppress(AttributeError):  # A handler may have none, or another kind.
            while lock._is_owned():
                lock.release()
