"""Which script is running, and how it ended."""

import dis
import functools
import os
import sys
import threading
from typing import NoReturn

from dots._errors import DotsError
from dots._keys import sources
from dots._keys.data import digest, plain
from dots._threads.checkpoints import Key, Scope
from dots._values.failures import printable


def interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _read() -> tuple[str, bytes, str]:
    """The script's name, text and package. All are empty in a REPL, a notebook or `python -c`."""
    main = sys.modules["__main__"]
    path, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if not path or path.startswith("<") or interactive():
        return "", b"", ""
    try:
        text = main.__loader__.get_data(path)  # type: ignore[union-attr]
    except (AttributeError, OSError):
        return "", b"", ""
    name = spec.name if spec else os.path.basename(path).removesuffix(".py")
    return printable(name), text, main.__package__ or ""


# Now, since a script may be edited while it runs, and may change `sys.argv`.
NAME, _TEXT, _PACKAGE = _read()
COMMAND = digest(plain((NAME, sys.argv[1:] if NAME else [])))


class MainScope(Scope):
    """An object with a key has a checkpoint to itself, which outlasts any edit to the script."""

    def address(self, key: Key) -> tuple[bytes, str]:
        if isinstance(key, str):
            return digest(plain(("main", key))), f"the state {key[:100]!r}"
        if not NAME:
            raise DotsError(
                "there is no script for this state to belong to; name it, as in "
                'dots.state(default, key="my-run")'
            )
        return digest(self.identity, _code()), self.function

    def check_unused(self, key: Key) -> None:
        if interactive() and key in self.objects:  # Running a cell again is like a rerun.
            del self.objects[key], self._stored[self.address(key)[0]]
        super().check_unused(key)


@functools.cache
def _code() -> bytes:
    """The script and the user's modules that it imports: edited code never loads an old state."""
    summary = sources.summarize(_TEXT, _PACKAGE)
    modules, _ = sources.closure(summary.imports)
    return digest(summary.digest, plain(sorted(modules.items())))


# An exit handler is not told the exit status. The outermost frame shows whether the script ran to
# its end, and wrapping `sys.exit` shows an early exit's code. That must happen at import, since
# `sys.exit(main())` looks the name up before `main` runs.

_outermost = sys._current_frames()[threading.main_thread().ident or 0]
while _outermost.f_back:
    _outermost = _outermost.f_back
_exit_codes: list[object] = []
_exit = sys.exit


@functools.wraps(_exit)
def _noting_exit(status: str | int | None = None, /) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        _exit_codes[:] = [status]
    _exit(status)


sys.exit = _noting_exit


def ended_cleanly() -> bool:
    """For exit handlers. When in doubt it says no, which keeps the checkpoints."""
    if interactive() or hasattr(sys, "last_value"):
        return False
    last = dis.opname[_outermost.f_code.co_code[_outermost.f_lasti]]
    return last.startswith("RETURN") or _exit_codes in ([None], [0])
