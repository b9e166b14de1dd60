"""Which cluster a program uses: the default one, or the one that a `with` block chooses."""

import atexit
import contextlib
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from dots._calls.context import exited, running_thread, sessions
from dots._calls.session import Caller, Session
from dots._errors import DotsError, NoCluster
from dots._footprints import stand_ins
from dots._os import system
from dots._os.locks import new_lock
from dots._os.own_worker import check_slots, default_slots
from dots._program import script, terminal
from dots._program.program import Program
from dots._program.serial import Serial
from dots._wire.access import FILE_NAME, find_access, read_access, state_folder

_starting = new_lock()
_exiting: list[bool] = []
_default: list[Program | Serial] = []


def _is_serial() -> bool:
    """A dry run must compute nothing, whatever else is set."""
    return script.is_on("DOTS_SERIAL") and not script.is_on("DOTS_DRY_RUN")


def current_parent() -> Caller:
    (parent := forking_parent()).be_itself()
    return parent


def forking_parent() -> Caller:
    """For an inline frame, this is the thread in which it runs."""
    return running_thread() or current_session().main()


def current_session() -> Session:
    """Starts the program's cluster, if it has none yet."""
    if _exiting and (own := threading.current_thread()).daemon and own.name != "dots":
        threading.Event().wait()  # Python is about to stop it anyway, and the exit must not wait.
    if sessions and not sessions[-1].closed:
        return sessions[-1]
    with _starting:
        if sessions and sessions[-1].closed and sessions[-1] in _default:  # Try again.
            sessions.pop()
            _default.pop().leave(clean=False)
        if not sessions:
            if _is_serial():
                _default.append(Serial())
            elif access := os.environ.get("DOTS_ACCESS"):
                _default.append(_connect(access, is_default=True))
            else:
                _default.append(Program(state_folder() / FILE_NAME, embed=True, is_default=True))
            sessions.append(_default[-1])
            _watch_abrupt_exit()
        return sessions[-1]


def slot_count() -> int:
    """How many slots the job's cluster has, as last heard, or how many it would start with.

    Unlike `idle_slots`, it never starts a cluster or connects to one.
    """
    if not sessions and _is_serial():
        return 1
    return (sessions[-1].slot_count() if sessions else 0) or default_slots()


def own_slot_count() -> int:
    """How many of those the program itself brings on this machine, or would.

    That is none in a thread, or on a standing Commander. It starts no cluster either.
    """
    if sessions:
        return sessions[-1].own_slot_count() if isinstance(sessions[-1], Program) else 0
    if _is_serial() or os.environ.get("DOTS_ACCESS"):
        return 0
    try:
        return default_slots() if read_access(find_access()).embedded else 0
    except DotsError:
        return default_slots()


def local(
    slots: int | None = None, dir: str | os.PathLike[str] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Run the block's forks on `slots` processes of this machine, with the state folder `dir`.

    The block is one job, and ends as a program does. The defaults are `$DOTS_SLOTS` or one for each
    core, and `$DOTS_DIR` or `./.dots`.
    """
    count = default_slots() if slots is None else check_slots(slots, "slots")
    return _using(lambda: Program(state_folder(dir) / FILE_NAME, embed=True, slots=count))


def connect(access: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """Run the block's forks on the Commander that this access file, or state folder, names."""
    return _using(lambda: _connect(access))


def _connect(access: str | os.PathLike[str], *, is_default: bool = False) -> Program:
    path = find_access(access)
    try:
        read_access(path)
        return Program(path, embed=False, is_default=is_default)
    except DotsError as error:
        advice = ". Or unset DOTS_ACCESS, to run on this machine" * is_default
        raise NoCluster(f"{error}{advice}") from None


@contextlib.contextmanager
def _using(start: Callable[[], Program]) -> Iterator[None]:
    if sessions and not isinstance(sessions[-1], Program | Serial):
        raise DotsError("a thread cannot choose another cluster; fork from it directly")
    program = Serial() if _is_serial() else start()
    sessions.append(program)
    _watch_abrupt_exit()
    clean = False
    try:
        yield
        clean = True
    except SystemExit as error:
        clean = error.code in (None, 0)
        raise
    finally:
        if program.pid == os.getpid():
            try:
                program.leave(clean=clean)
            finally:
                sessions.remove(program)


@atexit.register
def _leave() -> None:
    _exiting.append(True)
    while sessions and isinstance(program := sessions[-1], Program | Serial):
        try:
            program.leave(clean=program in _default and script.ended_cleanly())
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                print("dots: a thread that the program never joined failed:", file=sys.stderr)
                traceback.print_exception(error)
            system.set_exit_status(130 if isinstance(error, KeyboardInterrupt) else 1)
        sessions.pop()
    exited.set()


@functools.cache
def _watch_abrupt_exit() -> None:
    """`os._exit(0)` ends a run too."""
    original = os._exit

    def leave(status: int) -> NoReturn:
        try:
            for each in sessions[:] if status == 0 else ():
                each.leave_at_once() if isinstance(each, Program) else None
        finally:
            original(status)

    stand_ins.replace(os, "_exit", leave)


def _forget_after_fork() -> None:
    """A forked child has no receiving thread, so it becomes a program of its own."""
    global _starting
    _starting = new_lock()
    _inherited.extend(sessions)  # Freeing them would close the parent's sockets.
    sessions.clear()
    _default.clear()


_inherited: list[Session] = []
if script.NAME:
    terminal.spare_tracebacks()
system.after_fork(_forget_after_fork)
