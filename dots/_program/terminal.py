"""Shows what threads print and log, and what the Commander has to say, in the program."""

import codecs
import contextlib
import json
import logging
import sys
import warnings

from dots._errors import ReuseWarning
from dots._protocol.messages import Output, Stream

_decoders = {
    stream: codecs.getincrementaldecoder("utf-8")("replace")
    for stream in (Stream.STDOUT, Stream.STDERR)
}


def say(text: str) -> None:
    with contextlib.suppress(Exception):
        print(f"dots: {text}", file=sys.stderr, flush=True)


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
        elif output.stream is Stream.LOG:
            _log(*json.loads(output.data))
        else:
            file = sys.stdout if output.stream is Stream.STDOUT else sys.stderr
            file.write(_decoders[output.stream].decode(output.data))
            file.flush()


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
