"""What a thread may do to its process and the next must not find: variables, handlers and such.

A thread also gets what only a main OS thread has, wherever it runs: signals and an event loop.
"""

import _signal
import contextlib
import ctypes
import gc
import logging
import os
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dots._code.loading import Surroundings, surroundings
from dots._errors import DotsError
from dots._footprints import folder_name
from dots._os import system
from dots._os.variables import Changes, changed

_hooks: Any = warnings


class ProcessState(Struct):
    """Cheap to take and to compare, since that follows every thread."""

    variables: dict[bytes, bytes]
    streams: tuple[Any, ...]
    warning_hooks: tuple[Any, ...]
    log_handlers: list[logging.Handler]
    log_levels: tuple[int, int]
    signal_handlers: dict[int, Any]
    collects: bool
    surroundings: Surroundings


class ProcessKeeper:
    """Takes, compares and restores the state of the slot's process."""

    def __init__(self) -> None:
        self._main = threading.current_thread()
        self._handlers: dict[int, Any] = {}
        self._variables = system.environment.copy()
        self._changed: tuple[Any, ...] = (None,)
        self._errands: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = (
            queue.SimpleQueue()
        )
        self._set_handler, self._set_wakeup = _signal.signal, _signal.set_wakeup_fd
        self._originals: dict[int, Any] = {}
        system.on_nudge(self._run_errands)
        _signal.signal, signal.set_wakeup_fd = self._signal, self._wakeup
        sys.breakpointhook = _refuse_breakpoint

    def state(self) -> ProcessState:
        if self._variables != system.environment:
            self._variables = system.environment.copy()
        return ProcessState(
            self._variables,
            (sys.stdin, sys.stdout, sys.stderr),
            (_hooks.showwarning, _hooks._showwarnmsg_impl),
            logging.root.handlers[:],
            (logging.root.level, logging.root.manager.disable),
            self._handlers.copy(),
            gc.isenabled(),
            surroundings(),
        )

    def is_in(self, state: ProcessState) -> bool:
        root, (folder, path, arguments, limit) = logging.root, state.surroundings
        try:
            return (
                system.environment == state.variables
                and (sys.stdin, sys.stdout, sys.stderr) == state.streams
                and (_hooks.showwarning, _hooks._showwarnmsg_impl) == state.warning_hooks
                and root.handlers == state.log_handlers
                and (root.level, root.manager.disable) == state.log_levels
                and self._handlers == state.signal_handlers
                and gc.isenabled() == state.collects
                and (sys.path, sys.argv, sys.getrecursionlimit()) == (path, arguments, limit)
                and folder_name.present() == folder
            )
        except OSError:
            return False

    def restore(self, state: ProcessState) -> None:
        sys.stdin, sys.stdout, sys.stderr = state.streams
        _hooks.showwarning, _hooks._showwarnmsg_impl = state.warning_hooks
        if system.environment != state.variables:
            system.restore_environment(state.variables)
        root = logging.root
        root.handlers[:] = state.log_handlers
        if (root.level, root.manager.disable) != state.log_levels:
            logging.root.setLevel(state.log_levels[0])
            logging.disable(state.log_levels[1])
        if self._handlers != state.signal_handlers:
            for number in {*self._handlers, *state.signal_handlers}:
                handler = state.signal_handlers.get(number, self._originals[number])
                self._install(number, handler)
            self._handlers = state.signal_handlers.copy()
        if gc.isenabled() != state.collects:
            (gc.enable if state.collects else gc.disable)()

    def with_variables(self, state: ProcessState, changes: Changes) -> ProcessState:
        if self._changed[0] is not state or self._changed[1] != changes:
            variables = changed(state.variables, changes)
            self._changed = state, changes, replace(state, variables=variables)
        return self._changed[2]  # type: ignore[no-any-return]

    def resume(self, state: ProcessState) -> None:
        """A new thread gets these last ones from its place."""
        self.restore(state)
        if surroundings() != state.surroundings:
            folder, sys.path[:], sys.argv[:], limit = state.surroundings
            sys.setrecursionlimit(limit)
            with contextlib.suppress(OSError):
                os.chdir(folder)

    def conflict(self, state: ProcessState | None) -> str | None:
        """What keeps a thread that left this state from resuming in the present one."""
        if state and state.surroundings[0] != surroundings()[0]:
            return "the working directory"
        return None

    def detach(self) -> None:
        """In a process that a thread has forked, where that thread is the main one."""
        self._main = threading.current_thread()

    def enter(self) -> None:
        """Call on the OS thread that is about to run the user's code."""
        threading._main_thread = threading.current_thread()  # type: ignore[attr-defined]

    def leave(self, usual: ProcessState) -> None:
        """Call on that OS thread when the user's code has ended."""
        if self._handlers != usual.signal_handlers:
            system.stop_timers()
        if events := sys.modules.get("asyncio.events"):
            local = getattr(getattr(events, "_event_loop_policy", None), "_local", None)
            if local is not None and (loop := vars(local).pop("_loop", None)):
                with contextlib.suppress(RuntimeError):
                    loop.close()
            getattr(local, "__dict__", {}).clear()
        if sys.gettrace() or sys.getprofile():
            sys.settrace(None)
            sys.setprofile(None)

    def _signal(self, number: int, handler: Any) -> Any:
        """Python runs handlers on the main OS thread, so what one raises is passed on."""
        if threading.current_thread() is not self._main and callable(handler):
            handler = _PassingOn(handler, threading.get_ident())
        before = self._install(number, handler)
        self._originals.setdefault(number, before)
        self._handlers[number] = handler
        return before.handler if isinstance(before, _PassingOn) else before

    def _install(self, number: int, handler: Any) -> Any:
        return self._on_main(lambda: self._set_handler(number, handler))

    def _wakeup(self, *args: Any, **kwargs: Any) -> Any:
        return self._on_main(lambda: self._set_wakeup(*args, **kwargs))

    def _on_main(self, errand: Callable[[], Any]) -> Any:
        if threading.current_thread() is self._main:
            return errand()
        done: Future[Any] = Future()
        self._errands.put((done, errand))
        while True:
            system.nudge(self._main)
            with contextlib.suppress(TimeoutError):  # It may land just before a wait begins.
                return done.result(0.01)

    def _run_errands(self, *_: object) -> None:
        while not self._errands.empty():
            done, errand = self._errands.get()
            try:
                done.set_result(errand())
            except Exception as error:
                done.set_exception(error)


class _PassingOn(NamedTuple):
    handler: Callable[..., object]
    os_thread: int

    def __call__(self, *args: object) -> None:
        try:
            self.handler(*args)
        except BaseException as error:
            # Only a class can be sent. This one's instance is the error itself.
            caught = error
            carrier = type(type(error).__name__, (type(error),), {"__new__": lambda *_: caught})
            raise_in(self.os_thread, carrier)


def raise_in(os_thread: int, kind: type[BaseException] | None) -> None:
    """At that OS thread's next Python instruction. None takes back one that has not landed."""
    raised = ctypes.py_object(kind) if kind else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(os_thread), raised)


def _refuse_breakpoint(*_args: object, **_kwargs: object) -> None:
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        raise DotsError(
            "breakpoint() needs the terminal, and this thread runs in another process; run the "
            "program with DOTS_SERIAL=1, which makes every fork a plain call"
        )
