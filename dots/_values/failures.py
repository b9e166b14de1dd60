"""Carries an exception from a thread to its joiner: whole if possible, and as text in any case."""

import contextlib
import io
import re
import reprlib
import traceback
import types
from typing import Any

from dots._blobs.store import Store
from dots._errors import Cancelled, Crashed, DotsError, RemoteError
from dots._footprints.events import muted
from dots._footprints.harmless import is_users_file
from dots._os import secrets
from dots._protocol.messages import NOTHING, PER_CONTEXT, Ending, Fault, Footprint, Outcome
from dots._values import exceptions
from dots._values.pickling import Packed, Pickler, unpack

_FRAMES = 100  # Of a traceback, which grows at each level of nesting.
_BODY_BYTES, _BODY_S = 2**20, 2
_TEXT_CHARACTERS = 30_000
_KINDS: dict[Ending, type[Exception]] = {
    Ending.CANCELLED: Cancelled,
    Ending.TIMED_OUT: TimeoutError,
    Ending.CRASHED: Crashed,
    Ending.RECURSED: RecursionError,
    Ending.REFUSED: DotsError,
    Ending.STRANDED: DotsError,
}
_IN_THE_CALL = "in the thread "


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        """A cut could leave half of a secret, which nothing would then recognise."""
        return super().repr_str(secrets.hidden(x), level)


_brief = _Brief()
_brief.maxstring = _brief.maxother = 200
_brief.maxlevel = 3


def note_call(
    error: BaseException, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Adds a note that shows the failed call. The ancestors that it passes add nothing."""
    if not has_call(error):
        add_note(error, _IN_THE_CALL + show_call(function, args, kwargs))


def add_note(error: BaseException, note: str) -> None:
    """Its class may be frozen, or answer anything."""
    if type(notes := vars(error).get("__notes__", [])) is list:
        vars(error)["__notes__"] = [*notes, note]


def has_call(error: BaseException) -> bool:
    notes = vars(error).get("__notes__")
    return type(notes) is list and any(str(each).startswith(_IN_THE_CALL) for each in notes)


def show_call(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    shown = [*map(brief, args[:21]), *(f"{name}={brief(each)}" for name, each in kwargs.items())]
    shown[20:] = ["..."] * (len(shown) > 20)
    return f"{function}({', '.join(shown)})"


def brief(value: object) -> str:
    try:
        text = _brief.repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return " ".join(line.strip() for line in text.splitlines())


def _is_the_machines(error: BaseException | None) -> bool:
    """Whether another host, or a later try, might well not raise the error."""
    seen, stack = set(), [error]
    while stack:
        if (each := stack.pop()) is not None and id(each) not in seen:
            if isinstance(each, MemoryError | OSError | ImportError | DotsError):
                return True
            seen.add(id(each))
            stack += each.__cause__, each.__context__
            stack += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return False


class _ExceptionPickler(Pickler):
    def __init__(self, store: Store, *, bare: bool, lossy: bool) -> None:
        super().__init__(store)
        self._bare, self._lossy = bare, lossy

    def reducer_override(self, value: Any) -> Any:
        from tblib import pickling_support  # Only a failing thread pays for the import.

        if isinstance(value, types.TracebackType):
            return pickling_support.pickle_traceback(_trimmed(value))
        if isinstance(value, BaseException):
            return exceptions.reduce(value, with_links=True, bare=self._bare)
        if (body := _body_of(value)) is not None:
            return io.BytesIO, (body,)
        reduced = super().reducer_override(value)
        if self._lossy and reduced is NotImplemented and not callable(value):
            try:
                value.__reduce_ex__(5)
            except Exception:
                return str, (object.__repr__(value),)
        return reduced


def _body_of(response: Any) -> bytes | None:
    """Of the response in an error of urllib's, unless it is long or slow to come."""
    if (type(response).__module__, type(response).__name__) != ("http.client", "HTTPResponse"):
        return None
    if "_dots_body" not in vars(response):  # It is asked again if the error does not pickle.
        with contextlib.suppress(Exception):
            response.fp.raw._sock.settimeout(_BODY_S)
            if len(body := response.read(_BODY_BYTES)) < _BODY_BYTES:
                response._dots_body = body
    return getattr(response, "_dots_body", None)


def _trimmed(first: types.TracebackType) -> types.TracebackType:
    entries = [first]
    while entries[-1].tb_next:
        entries.append(entries[-1].tb_next)
    return entries[-_FRAMES:][0]


def skip_frames(error: BaseException, package: str) -> None:
    """Drops the traceback's first frames, which are in the package that called the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_next and _module_of(frames).startswith(package):
        frames = frames.tb_next
    BaseException.with_traceback(error, frames)


def _module_of(entry: types.TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def describe(error: BaseException) -> str:
    try:
        text = "".join(traceback.format_exception(error, limit=-_FRAMES)).rstrip()
    except Exception:  # Its class may answer anything.
        frames = "".join(traceback.format_tb(error.__traceback__, -_FRAMES))
        text = f"{frames}{type(error).__qualname__}: {exceptions.text_of(error) or ''}"
    return printable(_cut(text, _TEXT_CHARACTERS))


def fault_of(error: BaseException, details: dict[str, str] | None = None) -> Fault:
    call, line = "", type(error).__qualname__
    with contextlib.suppress(Exception):  # Its class may answer anything.
        line = f"{line}: {error}".removesuffix(": ")
    with contextlib.suppress(Exception):
        call = next(x for x in error.__notes__ if x.startswith(_IN_THE_CALL))[len(_IN_THE_CALL) :]
    with muted():
        stack = traceback.extract_tb(error.__traceback__, -_FRAMES)
        frames = traceback.format_list([each for each in stack if is_users_file(each.filename)])
        parts = _cut(line, 600), _cut(call, 2000), "".join(frames[-10:]).rstrip(), describe(error)
    line, call, own_frames, text = (printable(_cut(each, 8000)) for each in parts)
    return Fault(line, call, own_frames, text, details or {})


def _cut(text: str, most: int) -> str:
    text = secrets.hidden(text)
    return text if len(text) <= most else f"{text[: most // 2]}\n...\n{text[-most // 2 :]}"


def headline(text: str) -> str:
    """Takes the error and its call from the end of what `describe` gives."""
    after = re.split(r"(?m)^  .*\n", text)[-1]
    return "; ".join(after.splitlines())[:500]


def printable(text: str) -> str:
    """Escapes lone surrogates, which msgpack refuses and file names can put into any message."""
    return text.encode(errors="backslashreplace").decode()


def _pack(error: BaseException, store: Store) -> Packed | None:
    """Pickles an error, if it can. An exit goes only as text, or it would end the joiner."""
    if not isinstance(error, Exception):
        return None
    # Its class's own way may fail or lose its message. The last try turns some parts into text.
    for bare, lossy in ((False, False), (True, False), (False, True), (True, True)):
        with contextlib.suppress(Exception, SystemExit):
            packed = _ExceptionPickler(store, bare=bare, lossy=lossy).pack(error)
            if bare or exceptions.has_own_way(type(error)) or lossy:
                copy = unpack(packed.value, store, again=True)
                if type(copy) is not type(error) or not exceptions.say_the_same(copy, error):
                    if not (bare and lossy):
                        continue
                    worded = exceptions.Worded(error)
                    packed = _ExceptionPickler(store, bare=bare, lossy=lossy).pack(worded)
            store.keep(packed.value.blobs)
            return packed
    return None


def outcome_of(error: BaseException, store: Store) -> tuple[Outcome, object]:
    """Returns the outcome, with only the footprint that the error shows, and its blobs' pins."""
    text = describe(error)
    value, pins = _pack(error, store) or (None, None)
    return Outcome(Ending.RAISED, value, footprint_of(error), text), pins


def footprint_of(error: BaseException) -> Footprint:
    return PER_CONTEXT if _is_the_machines(error) else NOTHING


def rebuild(outcome: Outcome, function: str, store: Store) -> BaseException:
    if outcome.ending is not Ending.RAISED:
        return _KINDS[outcome.ending](outcome.text)
    if outcome.value is not None:
        try:
            if isinstance(error := unpack(outcome.value, store), BaseException):
                return error
        except (Exception, SystemExit):
            pass
    return RemoteError(f"{function} raised something that cannot be raised here:\n{outcome.text}")
