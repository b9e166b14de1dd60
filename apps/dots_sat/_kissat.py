"""Kissat, racing on the whole formula in a process of its own, from which it can be saved.

It is the strongest solver at hand on structured formulas, but cannot solve under assumptions. Its
image is all of its memory, and fits only the very binaries that made it.
"""

import array
import contextlib
import functools
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from dots_sat._formula import Formula, Literals
from dots_sat._libraries import HOOKS, SOLVERS
from dots_sat._proof import Mark, Partial

_SCRIPT = str(Path(__file__).with_name("_kissat_process.py"))
AVAILABLE = bool(HOOKS)
# As it comes, it alternates between two modes. Its best partner stays in the stable one.
VARIANTS = [[], ["stable=2"], ["stable=0"], ["target=2", "restartint=50"], ["phase=0", "stable=2"]]
MESSAGE_LITERALS = 16384  # As in trade.c.
_VERDICTS = {10: True, 20: False}
_NICENESS = 10
_CONTROL_BYTES = 4096
_WANTED, _END, _PROOF_BYTES, _ACTIVE = range(4)  # Words of the control page; see hooks/arena.c.


class Image(NamedTuple):
    """A stored format."""

    checksum: bytes  # Also of the binaries.
    memory: bytes
    proof: Mark = Mark()  # What it had written of its own.

    @classmethod
    def of(cls, memory: bytes) -> "Image":
        return cls(xxhash.xxh3_128_digest(memory) + _binaries(), memory)

    def fits(self) -> bool:
        return self.checksum == Image.of(self.memory).checksum


class Kissat:
    def __init__(
        self, formula: Formula, seed: int, memory: bytes = b"", proof: Partial | None = None
    ) -> None:
        """With the `memory` of an image, it carries on from there."""
        self._model, self._image = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._image.write(bytes(_CONTROL_BYTES))
        self._image.write(memory)
        self._image.flush()
        self._control = memoryview(mmap.mmap(self._image.fileno(), _CONTROL_BYTES)).cast("Q")
        self._control[_END] = len(memory) and _CONTROL_BYTES + len(memory)
        self.is_resumed = bool(memory)
        self._asked = self._paused = False
        self._socket, peer = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        # A proof could not account for others' clauses.
        self.proof, other = proof, proof.file.fileno() if proof else peer.fileno()
        outputs = (-1, other, int(proof.binary)) if proof else (other, -1, 0)
        numbers = self._image.fileno(), formula.variables, *outputs
        options = f"seed={seed}", *VARIANTS[seed % len(VARIANTS)]
        command = _SCRIPT, os.getpid(), HOOKS, SOLVERS, *numbers, *options
        with peer, tempfile.TemporaryFile() as literals:
            literals.write(b"" if memory else formula.literals.data)
            literals.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-IS", *map(str, command)],
                stdin=literals,
                stdout=self._model,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._image.fileno(), other],
                process_group=0,  # Ctrl-C must leave it there to be saved.
            )

    def alive(self) -> bool:
        return self._process.poll() is None

    def wait(self, seconds: float) -> None:
        wait_for_any([self], seconds)

    def give_way(self) -> None:
        """When cores are short, as while a cluster starts, it loses its time before the others."""
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, os.nice(0) + _NICENESS)

    def run_if(self, wanted: bool) -> None:
        """It also runs while it owes an image."""
        if self._paused != (paused := not (wanted or self._control[_WANTED])):
            self._paused = paused
            self._process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def verdict(self) -> bool | None:
        """None while it runs, and also if it has failed: the others then carry on without it."""
        return _VERDICTS.get(self._process.poll() or 0)

    def model(self) -> list[int]:
        self._model.seek(0)
        return array.array("i", self._model.read()).tolist()

    def give(self, clauses: Literals) -> None:
        """At most a message's length. It takes them within some conflicts, unless too many wait."""
        if len(clauses):
            with contextlib.suppress(OSError):
                self._socket.send(clauses.data, socket.MSG_NOSIGNAL)

    def take_clauses(self) -> Literals:
        """The best that it has learned since the last call."""
        rounds = []
        with contextlib.suppress(OSError):
            while data := self._socket.recv(4 * MESSAGE_LITERALS):
                rounds.append(data)
        return np.frombuffer(b"".join(rounds), np.int32)

    def ask_for_image(self) -> None:
        """It is written before the next decision."""
        if not self._asked:
            self._asked, self._control[_WANTED] = True, 1
            self.run_if(True)

    def active_variables(self) -> int:
        """Those that it has neither fixed nor eliminated. 0 until it searches."""
        return self._control[_ACTIVE]

    def owes_image(self) -> bool:
        return bool(self._control[_WANTED]) and self.alive()

    def take_image(self) -> Image | None:
        """None until it is there, and if it could not be written."""
        if not self._asked or self._control[_WANTED]:
            return None
        self._asked, end = False, self._control[_END]
        if not end:
            return None
        with mmap.mmap(self._image.fileno(), end, access=mmap.ACCESS_READ) as file:
            image = Image.of(file[_CONTROL_BYTES:])
        return (
            image._replace(proof=self.proof.sync(self._control[_PROOF_BYTES]))
            if self.proof
            else image
        )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.release()
        self._socket.close()
        self._model.close()
        self._image.close()


def wait_for_any(kissats: list[Kissat], seconds: float) -> None:
    """Or until one ends, which closes its end of the socket."""
    if not kissats:
        return time.sleep(seconds)
    poll = select.poll()
    for kissat in kissats:
        poll.register(kissat._socket, 0)
    return time.sleep(0.001 if poll.poll(1000 * seconds) else 0)


@functools.cache
def _binaries() -> bytes:
    return xxhash.xxh3_128_digest(b"".join(Path(x).read_bytes() for x in [_SCRIPT, HOOKS, SOLVERS]))
