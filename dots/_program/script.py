"""Which script is running, and how it ended."""

import contextlib
import dis
import functools
import itertools
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from dots._calls import options, projects
from dots._calls.checkpoints import Key, Own, Scope
from dots._calls.session import Session
from dots._errors import DotsError
from dots._footprints import stand_ins
from dots._keys import origins, sources
from dots._keys.data import digest, plain
from dots._os import processes, variables
from dots._program.main import Main
from dots._protocol import messages as m
from dots._protocol.parts import Parts
from dots._random.streams import of_program
from dots._values.failures import printable
from dots._wire.connection import PYTHON


def interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _read() -> tuple[str, str, str]:
    """The script's name, folder and package. All are empty in a REPL, a notebook or `python -c`."""
    main = sys.modules["__main__"]
    path, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if not path or path.startswith("<") or interactive() or not sources.script_text():
        return "", "", ""
    name = spec.name if spec else os.path.basename(path).removesuffix(".py")
    folder = os.path.dirname(os.path.abspath(path))
    if spec:
        installed = origins.spec_origin(spec) is origins.CodeOrigin.LIBRARY
        folder = "" if installed else origins.root_of(spec) or folder
    elif os.path.basename(folder) in ("bin", "Scripts") and not path.endswith(".py"):
        folder = ""  # A command belongs to the project that it is run in.
    return printable(name), folder, main.__package__ or ""


# Now, since a script may be edited while it runs, and may change `sys.argv`.
NAME, _FOLDER, _PACKAGE = _read()
COMMAND = digest(plain((NAME, sys.argv[1:] if NAME else [])))
_jobs = itertools.count()  # Each `with` block of a script is a run of its own.


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def new_job(state_folder: Path, *, own_worker: bool) -> m.JobInfo:
    # An access file may be a copy, and then says nothing of where the state folder is.
    real = own_worker or (state_folder / "lock").exists()
    anchor = printable(os.path.realpath(state_folder.parent)) if real else ""
    project = projects.name(_FOLDER or os.getcwd(), anchor)
    return m.JobInfo(
        id=os.urandom(16),
        name=NAME,
        command=digest(COMMAND, plain(number)) if (number := next(_jobs)) and NAME else COMMAND,
        python=PYTHON,
        fresh=is_on("DOTS_FRESH"),
        own_worker=own_worker,
        project=project,
        anchor=anchor,
        at_home=state_folder.name == ".dots" and not os.path.isabs(project),
        source=_source() if NAME else b"",
        verify=_share_to_verify(),
        environment={name: variables.checksum(x) for name, x in variables.INHERITED.items()},
        process=processes.table.identity(os.getpid()),
        dry=is_on("DOTS_DRY_RUN"),
        asks_for_cards=options.has_asked_for_cards or _will_ask_for_cards(),
    )


def _will_ask_for_cards() -> bool:
    text = sources.script_text()
    return b"gpu" in text and bool(re.search(rb"""(?m)^[^#\n]*resources\s*=.*["']gpu["']""", text))


def _share_to_verify() -> float:
    text = os.environ.get("DOTS_VERIFY", "").strip() or "0"
    with contextlib.suppress(ValueError):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= share <= 1:
            return share
    raise DotsError(f"DOTS_VERIFY must be a share from 0 to 1, such as 0.05, not {text!r}")


def _source() -> bytes:
    texts = [found.text for name in origins.users_modules() if (found := sources.source(name))]
    return digest(COMMAND, plain([sources.script_text(), *texts]))


def main_parent(session: Session) -> Main:
    former = m.Former(COMMAND, COMMAND, old_key_valid=True)
    parent = Main(
        session, m.MAIN, m.Address(COMMAND, NAME or "the program", COMMAND, b"", former), of_program
    )
    parent.part(Own).scope = MainScope(parent, parent.address)
    return parent


class MainScope(Scope):
    """An object with a key has a checkpoint to itself, which outlasts any edit to the script."""

    def address(self, key: Key) -> m.Address:
        if isinstance(key, str):
            former = digest(plain(("main", key)))
            scope = digest(former, plain(self.parent.session.job.project))
            name = f"the state {key[:100]!r}"
            return m.Address(scope, name, former, b"", m.Former(former, former, old_key_valid=True))
        if not NAME:
            raise DotsError(
                "there is no script for this state to belong to; name it, as in "
                'dots.state(default, key="my-run")'
            )
        code, _ = _code()
        return m.Address(digest(COMMAND, code), NAME, COMMAND, code)

    def parts(self) -> Parts:
        return _code()[1]

    def check_unused(self, key: Key) -> None:
        if interactive() and key in self.objects:  # Running a cell again is like a rerun.
            del self.objects[key]
            self._stored.pop(self.address(key).scope, None)
        super().check_unused(key)


@functools.cache
def _code() -> tuple[bytes, Parts]:
    """The script and the user's modules that it imports: edited code never loads an old state."""
    summary = sources.summarize(sources.script_text(), _PACKAGE)
    modules, _ = sources.closure(summary.imports)
    named = {"the script": summary.digest} | {f"the module {k}": v for k, v in modules.items()}
    return digest(summary.digest, plain(sorted(modules.items()))), Parts(named, {})


# An exit handler is not told the exit status. The outermost frame shows whether the script ran to
# its end. If it did not, Python takes the status from the `code` of a SystemExit, and is the only
# one to do so with no frame on the stack.

_outermost = sys._current_frames()[threading.main_thread().ident or 0]
while _outermost.f_back:
    _outermost = _outermost.f_back
_exit_codes: list[object] = []
_code_field: Any = vars(SystemExit)["code"]


def _noting_code(error: SystemExit) -> object:
    code = _code_field.__get__(error)
    if sys._getframe().f_back is None:
        _exit_codes[:] = [code]
    return code


def _exit(status: object = None, /) -> NoReturn:
    raise SystemExit(status)


stand_ins.set_on_native_type(SystemExit, "code", property(_noting_code, _code_field.__set__))
if sys.version_info < (3, 12):  # Its own `exit` makes no such object.
    stand_ins.replace(sys, "exit", _exit)


def exit_failed() -> bool:
    return any(each not in (None, 0) for each in _exit_codes)


def ended_cleanly() -> bool:
    """For exit handlers. When in doubt it says no, which keeps the checkpoints."""
    if interactive() or hasattr(sys, "last_value"):
        return False
    last = dis.opname[_outermost.f_code.co_code[_outermost.f_lasti]]
    return last.startswith("RETURN") or _exit_codes in ([None], [0])
