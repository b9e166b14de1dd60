"""Sends what a slot's threads print and log to the program."""

import io
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dots._code.package import Place
from dots._os import system
from dots._protocol import sizes
from dots._protocol.limits import CARRIED_BYTES, MIB, NATIVE_OUTPUT_BYTES
from dots._protocol.messages import Output, Stream
from dots._slot import figures
from dots._slot.outlet import Outlet
from dots._slot.status import SlotStatus

if TYPE_CHECKING:
    from dots._slot.displays import Displays

_KEPT_BYTES = 16 * MIB  # Of native output that has been sent.
_PIECE_BYTES = 64 * 1024
_STREAMS = (Stream.STDOUT, Stream.STDERR)


class _Sender(io.RawIOBase):
    def __init__(self, stream: Stream, emit: Callable[[Output], None]) -> None:
        self._stream = stream
        self._emit = emit
        self.name = f"<{stream.name.lower()}>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._stream)

    def close(self) -> None:
        """Later threads need it."""

    def write(self, data: Any) -> int:
        data = bytes(data)
        for start in range(0, len(data), CARRIED_BYTES):
            self._emit(Output(self._stream, data[start : start + CARRIED_BYTES]))
        return len(data)


class _LogHandler(logging.Handler):
    def __init__(self, emit: Callable[[Output], None]) -> None:
        super().__init__()
        self._emit = emit

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields: dict[str, Any] = {
                **vars(record),
                "msg": record.getMessage(),
                "args": None,
                "exc_info": None,
            }
            if record.exc_info:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            for name in ("msg", "exc_text"):
                fields[name] = fields[name] and fields[name][:CARRIED_BYTES]
            handled_by = []
            logger: logging.Logger | None = logging.getLogger(record.name)
            while logger:
                if any(
                    not isinstance(x, logging.NullHandler | _LogHandler) for x in logger.handlers
                ):
                    handled_by.append(logger.name)
                logger = logger.parent
            self._emit(Output(Stream.LOG, json.dumps([fields, handled_by], default=repr).encode()))
        except Exception:
            self.handleError(record)


class _RootHandlers(list[logging.Handler]):
    """`logging.basicConfig` acts only if there are none, so ours counts as the program's do."""

    program_has_some = True

    def __len__(self) -> int:
        return sum(self.program_has_some or not isinstance(each, _LogHandler) for each in self)


class Capture:
    """Python's streams send at each line's end. Native code and subprocesses write to files."""

    def __init__(
        self, slot_id: bytes, status: SlotStatus, emit: Callable[[Output], None], outlet: Outlet
    ) -> None:
        self.displays: Displays | None = None  # Only for a notebook.
        self._slot_id = slot_id
        self.is_behind = False  # With native output.
        self._status, self._outlet = status, outlet
        self._discarded = dict.fromkeys(_STREAMS, 0)
        self._emit = emit
        self._flush_c_stdout = system.c_stdout_flusher()
        self._streams = [self._open(stream) for stream in _STREAMS]
        self.reinstall()
        figures.install()
        logging.root.handlers = self._root_handlers = _RootHandlers([_LogHandler(emit)])

    def adopt(self, place: Place) -> None:
        self._root_handlers.program_has_some = place.logs
        if logging.root.level != place.log_levels[""]:
            logging.root.setLevel(place.log_levels[""])
        if place.display:
            from dots._slot.displays import Displays

            self.displays = self.displays or Displays(self._emit, self._slot_id, place.display)
            self.displays.adopt(place.display)

    def reinstall(self) -> None:
        """For a new thread, whatever an earlier one did to `sys.stdout`."""
        for index, file in enumerate(self._streams):
            if getattr(file, "buffer", None) is None:  # Detached.
                self._streams[index] = self._open(_STREAMS[index])
        sys.stdout, sys.stderr = self._streams

    def _open(self, stream: Stream) -> io.TextIOWrapper:
        sender: Any = _Sender(stream, self._emit)
        return io.TextIOWrapper(sender, "utf-8", "backslashreplace", "\n", line_buffering=True)

    def flush(self, *, native: bool = True) -> None:
        """Call under the slot's lock."""
        if self._outlet.waiters:  # One of them may hold a stream's own lock.
            self.is_behind = True
            return
        present = [sys.stdout, sys.stderr]
        for file in present if present == self._streams else self._streams + present:
            try:  # noqa: SIM105 - `suppress` is slower, and this follows every thread.
                file.flush()
            except Exception:
                pass
        if native:
            self._flush_c_stdout()
            self.send_native()

    def send_native(self) -> None:
        """As much as there is room for. Call under the slot's lock."""
        self.is_behind = False
        for stream in _STREAMS:
            while system.read_at(stream, 1, self._status[stream]):
                if not self._outlet.has_room():
                    self.is_behind = True
                    break
                self._send_piece(stream)

    def catch_up(self, lock: threading.RLock) -> None:
        """Sends the native output that there is now. Call without the lock."""
        for stream, end in [(each, os.fstat(each).st_size) for each in _STREAMS]:
            while self._status[stream] < min(end, os.fstat(stream).st_size):
                self._outlet.wait()
                with lock:
                    self._send_piece(stream)

    def _send_piece(self, stream: Stream) -> None:
        size_bytes, start = os.fstat(stream).st_size, self._status[stream]
        if size_bytes - start > NATIVE_OUTPUT_BYTES:  # The supervisor may have freed that part.
            start = size_bytes - NATIVE_OUTPUT_BYTES // 2
            text = (
                "native code prints faster than the program shows it, so what is over "
                f"{sizes.shown(NATIVE_OUTPUT_BYTES)} behind is dropped; write it to a file"
            )
            self._emit(Output(Stream.NOTICE, text.encode()))
        if data := system.read_at(stream, _PIECE_BYTES, start):
            self._emit(Output(stream, data.replace(os.linesep.encode(), b"\n")))
        self._status[stream] = sent_bytes = start + len(data)
        if sent_bytes - self._discarded[stream] > _KEPT_BYTES:
            if system.discard_start(stream, sent_bytes):
                self._discarded[stream] = sent_bytes
            elif sent_bytes >= size_bytes:
                system.truncate(stream, 0)
                self._status[stream] = self._discarded[stream] = 0


def write_natively(output: Output) -> None:
    if output.stream is Stream.LOG:
        fields, _ = json.loads(output.data)
        os.write(Stream.STDERR, f"{fields['msg']}\n".encode(errors="replace"))
    elif output.stream is not Stream.DISPLAY:
        os.write(output.stream, output.data)
