"""A worker's GPU cards: finding them without any driver, and showing a slot only its own."""

import contextlib
import enum
import glob
import itertools
import os
import re

from dots._footprints.events import muted
from dots._os import cuda
from dots._os.variables import Changes
from dots._protocol import messages as m
from dots._values import failures

_CARD = re.compile(r"\d+|(GPU|MIG)-.+")  # CUDA ignores all from the first that is no such name.
# For CUDA and HIP, for AMD's OpenCL, and for Intel's drivers.
_MASKS = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_MASKS_IF_SET = ("HIP_VISIBLE_DEVICES",)
# Otherwise JAX and TensorFlow take most of a card at their first use.
_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_SHORTAGE = re.compile(r"(?i)out.?of.?memory|RESOURCE_?EXHAUSTED|ALLOC_FAILED|MemoryAllocation")


class Verdict(enum.Enum):
    SOUND = enum.auto()
    SPOILED = enum.auto()  # All further work on a card would fail in this process.
    CROWDED = enum.auto()  # The thread ran out of memory, of which earlier ones may hold some.


def count_cards() -> int:
    """Device files show a host's cards also to a batch job that was given none."""
    nvidia = len(glob.glob("/dev/nvidia[0-9]*"))
    if nvidia and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = map(str.strip, visible.split(","))
        return min(nvidia, len(list(itertools.takewhile(_CARD.fullmatch, names))))
    found = nvidia or len(glob.glob("/dev/dri/renderD*"))
    if "SLURM_JOB_ID" in os.environ:
        given = os.environ.get("SLURM_GPUS_ON_NODE", "")
        return min(found, int(given)) if given.isdecimal() else 0
    return found


class Cards:
    """A slot's cards. The Commander gives it them before its first thread, and for life."""

    def __init__(self, worker: m.WorkerInfo) -> None:
        self.numbers: tuple[int, ...] = ()  # As its threads see them.
        self.variables: Changes = ()  # Which hide the others, whatever a fork carries.
        self.is_visible = bool(worker.gpus())  # Whether any card is.
        self._was_used = False

    def take(self, share: m.Share) -> None:
        """Call before the user's code is imported."""
        self.numbers, self.is_visible = tuple(range(len(share.cards))), bool(share.cards)
        self.variables = tuple(
            (name.encode(), _narrowed(os.environ.get(name), share.cards).encode())
            for name in (*_MASKS, *filter(os.environ.__contains__, _MASKS_IF_SET))
        )
        os.environ.update({os.fsdecode(name): os.fsdecode(x or b"") for name, x in self.variables})
        for name, value in _ON_DEMAND.items() if share.cards else ():
            os.environ.setdefault(name, value)

    def wait(self) -> None:
        """Lets the cards finish, as they may still be copying into a thread's result."""
        if self.is_visible:
            with muted():
                cuda.context_errors()

    def after(self, outcome: m.Outcome) -> Verdict:
        """Leaves the cards ready for the next thread, and says what the last has shown."""
        was_used, errors = self._was_used, cuda.context_errors()
        self._was_used |= bool(errors)
        if was_used and outcome.ending and _SHORTAGE.search(failures.headline(outcome.text)):
            return Verdict.CROWDED
        if any(errors):
            return Verdict.SPOILED
        for release in cuda.releasers if errors else ():
            with contextlib.suppress(Exception):
                release()
        return Verdict.SOUND


def _narrowed(visible: str | None, cards: tuple[int, ...]) -> str:
    """Picks from the cards that the worker was told to see, which may be fewer than it offers."""
    names = [each.strip() for each in visible.split(",")] if visible else []
    return ",".join(names[card % len(names)] if names else str(card) for card in cards)
