"""Shows what threads print and log, and what the Commander has to say, in the program."""

import codecs
import contextlib
import json
import logging
import sys
import warnings

from dots._errors import ReuseWarning
from dots._wire.messages import Channel, Output

_decoders = {
    channel: codecs.getincrementaldecoder("utf-8")("replace")
    for channel in (Channel.STDOUT, Channel.STDERR)
}


def say(text: str) -> None:
    with contextlib.suppress(Exception):
        print(f"dots: {text}", file=sys.stderr, flush=True)


def show(output: Output) -> None:
    """A closed pipe or a failing handler must not stop the thread that receives results."""
    with contextlib.suppress(Exception):
        if output.channel is Channel.NOTICE:
            say(output.data.decode())
        elif output.channel is Channel.WARNING:
            try:
                warnings.warn_explicit(output.data.decode(), ReuseWarning, "dots", 0)
            except ReuseWarning as warning:
                say(str(warning))
        elif output.channel is Channel.LOG:
            _log(*json.loads(output.data))
        else:
            stream = sys.stdout if output.channel is Channel.STDOUT else sys.stderr
            stream.write(_decoders[output.channel].decode(output.data))
            stream.flush()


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
