"""Sends what a notebook's threads display to the notebook. No other program's slot loads this.

`display`, `plt.show()` and most libraries' `show` end in the publisher of IPython's shell. So once
a thread imports IPython, the slot gets a shell that runs no cells, and whose publisher sends each
bundle of MIME types to the program. `_program/terminal.py` publishes it there.
"""

import builtins
import contextlib
import functools
import importlib.util
import json
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any

from dots._calls import context
from dots._code import notebook
from dots._footprints.events import muted
from dots._footprints.stand_ins import after_import
from dots._os.locks import new_lock
from dots._protocol.limits import CARRIED_BYTES
from dots._protocol.messages import DISPLAY_HEADER, Output, Stream
from dots._slot.attempt import Attempt
from dots._slot.figures import OpenFigures
from dots._values.pickling import pack_result

_WIDGET = "application/vnd.jupyter.widget-view+json"  # Its model is in this process.
# The steps of a shell's start that would write files, or change the process.
_LEFT_OUT = (
    "init_ipython_dir init_profile_dir init_virtualenv init_sys_modules init_history init_user_ns "
    "init_builtins init_prompts init_logstart atexit_operations enable_gui"
).split()


class _Returned(set[int]):
    """The ids of the figures in a thread's result. Its joiner opens those again, and shows them."""


class Displays:
    def __init__(self, emit: Callable[[Output], None], sender: bytes, described: str) -> None:
        self._emit, self._sender, self._sending = emit, sender, new_lock()
        with muted():
            self._has_inline = all(map(importlib.util.find_spec, ("IPython", "matplotlib_inline")))
        self._described, self._display = described, notebook.Display(*json.loads(described))
        vars(builtins).setdefault("display", _display)
        after_import("IPython", self._start_shell)
        after_import("matplotlib", lambda _: self._choose_backend())
        after_import("matplotlib.figure", _note_returned_figures)
        after_import("matplotlib_inline.backend_inline", self._set_up_inline)

    def adopt(self, described: str) -> None:
        """Call as each thread starts, since an earlier one may have chosen another backend."""
        is_new, self._described = described != self._described, described
        if is_new:
            self._display = notebook.Display(*json.loads(described))
        if "matplotlib" in sys.modules:
            self._choose_backend()
        if inline := sys.modules.get("matplotlib_inline.backend_inline"):
            self._set_up_inline(inline)

    def show_open_figures(self, attempt: Attempt) -> None:
        """As the end of a cell does. Call on the thread's OS thread, once its code has ended."""
        managers, returned = attempt.part(OpenFigures).values(), attempt.part(_Returned)
        figures = [x.canvas.figure for x in managers if id(x.canvas.figure) not in returned]
        inline = sys.modules.get("matplotlib_inline.backend_inline")
        if figures and inline and _is_inline() and sys.modules["matplotlib"].is_interactive():
            for figure in figures:
                try:
                    with muted():
                        inline.display(figure, metadata=inline._fetch_figure_metadata(figure))
                except Exception:
                    traceback.print_exc()
        if inline:
            inline.show._to_draw = []

    def _choose_backend(self) -> None:
        matplotlib, wanted = sys.modules["matplotlib"], self._display.backend
        if wanted == notebook.INLINE and not self._has_inline:
            wanted = "agg"
        if wanted and dict.get(matplotlib.rcParams, "backend") != wanted:
            with muted():
                matplotlib.use(wanted)

    def _set_up_inline(self, inline: Any) -> None:
        display, shell = self._display, notebook.shell()
        sys.modules["matplotlib"].interactive(display.shows_open_figures)
        if shell:
            options = display.figure_options or {"bbox_inches": "tight"}
            inline.select_figure_formats(shell, display.figure_formats or ["png"], **options)

    def _start_shell(self, _package: object) -> None:
        base: Any = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
        if base.initialized():
            return
        module, _, name = self._display.shell_class.rpartition(".")
        left_out = dict.fromkeys(_LEFT_OUT, lambda *_, **__: None)
        kind: Any = type(name, (base,), {"__module__": module, **left_out})
        with muted():
            shell = kind.instance()
        shell.display_formatter.active_types = [
            each for each in self._display.types if each in shell.display_formatter.format_types
        ]
        shell.display_pub.publish, shell.display_pub.clear_output = self._publish, self._clear

    def _publish(self, data: dict[str, Any], metadata: Any = None, *_: Any, **more: Any) -> None:
        data = {name: each for name, each in data.items() if name != _WIDGET}
        options: dict[str, Any] = {
            name: more[name] for name in ("transient", "update") if name in more
        }
        self._send("publish", {"data": data, "metadata": metadata, **options})

    def _clear(self, wait: bool = False) -> None:
        self._send("clear_output", {"wait": wait})

    def _send(self, method: str, arguments: dict[str, Any]) -> None:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        data = pickle.dumps((method, arguments), 5)
        with self._sending:
            for start in range(0, len(data), CARRIED_BYTES):
                header = DISPLAY_HEADER.pack(self._sender, start, len(data))
                self._emit(Output(Stream.DISPLAY, header + data[start : start + CARRIED_BYTES]))


def _display(*objects: object, **options: Any) -> Any:
    """The notebook's built-in `display`. A worker without IPython prints."""
    try:
        module = importlib.import_module("IPython.display")
    except ImportError:
        return print(*objects)
    return module.display(*objects, **options)


def _is_inline() -> bool:
    return "inline" in str(dict.get(sys.modules["matplotlib"].rcParams, "backend"))


def _note_returned_figures(module: Any) -> None:
    get_state = module.Figure.__getstate__

    @functools.wraps(get_state)
    def note_and_get_state(figure: Any) -> Any:
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        if (thread := context.running_thread()) and pack_result.__code__ in callers:
            thread.part(_Returned).add(id(figure))
        return get_state(figure)

    module.Figure.__getstate__ = note_and_get_state
