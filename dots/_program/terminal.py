"""Shows what threads print and log, and what the Commander has to say, in the program."""

import codecs
import contextlib
import functools
import json
import logging
import pickle
import sys
import warnings
from types import TracebackType

from dots._code import notebook
from dots._errors import NoCluster, ReuseWarning
from dots._protocol.messages import DISPLAY_HEADER, Output, Stream

_decoders = {
    stream: codecs.getincrementaldecoder("utf-8")("replace")
    for stream in (Stream.STDOUT, Stream.STDERR)
}
_UNFINISHED = 1024
_pieces: dict[bytes, bytearray] = {}  # Of the display that each slot is sending.


def say(text: str) -> None:
    with contextlib.suppress(Exception):
        print(f"dots: {text}", file=sys.stderr, flush=True)


@functools.cache
def say_interrupted() -> None:
    say("interrupted; what has finished is kept for the next run")


def spare_tracebacks() -> None:
    """Has a script that ends by Ctrl-C, or for want of its Commander, say so in one line."""
    if sys.excepthook is sys.__excepthook__ and not sys.flags.dev_mode:
        sys.excepthook = _show_ending


def _show_ending(
    kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    if kind is KeyboardInterrupt:
        say_interrupted()
    elif kind is NoCluster:
        say(str(error))
    else:
        sys.__excepthook__(kind, error, frames)


def show(output: Output) -> None:
    """A closed pipe or a failing handler must not stop the thread that receives results."""
    with contextlib.suppress(Exception):
        if output.stream is Stream.NOTICE:
            say(output.data.decode())
        elif output.stream is Stream.WARNING:
            try:
                warnings.warn_explicit(output.data.decode(), ReuseWarning, "dots", 0)
            except ReuseWarning as warning:
                say(str(warning))
        elif output.stream is Stream.DISPLAY:
            _display(output.data)
        elif output.stream is Stream.LOG:
            _log(*json.loads(output.data))
        else:
            file = sys.stdout if output.stream is Stream.STDOUT else sys.stderr
            file.write(_decoders[output.stream].decode(output.data))
            file.flush()


def _display(piece: bytes) -> None:
    """A display that has lost a piece, with a connection or a slot, is dropped."""
    slot, start, size_bytes = DISPLAY_HEADER.unpack_from(piece)
    data = _pieces.pop(slot, bytearray())
    del data[start:]
    if len(data) == start:
        data += piece[DISPLAY_HEADER.size :]
        if len(data) == size_bytes:
            method, arguments = pickle.loads(data)
            getattr(notebook.shell().display_pub, method)(**arguments)
        else:
            _pieces[slot] = data
            if len(_pieces) > _UNFINISHED:
                del _pieces[next(iter(_pieces))]


def _log(fields: dict[str, object], handled_by: list[str]) -> None:
    """A module that adds a handler when imported has added it in the slot too; skip those."""
    record = logging.makeLogRecord(fields)
    logger: logging.Logger | None = logging.getLogger(record.name)
    if not handled_by and logger and logger.isEnabledFor(record.levelno):
        logger.handle(record)
    while handled_by and logger:
        for handler in logger.handlers if logger.name not in handled_by else ():
            if record.levelno >= handler.level:
                handler.handle(record)
        logger = logger.parent if logger.propagate else None
