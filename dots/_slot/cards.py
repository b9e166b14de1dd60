"""A worker's GPU cards: finding them without any driver, and which thread has which."""

import glob
import itertools
import os
import re
import time
from pathlib import Path
from typing import IO

from dots._os import system

_CARD = re.compile(r"\d+|(GPU|MIG)-.+")  # CUDA ignores all from the first that is no such name.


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
    """One slot's view. A card is taken by locking its file, so a killed slot gives it back."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        self._order = list(range(count))  # The last used come first, as they may hold its data.

    def take(self, count: int) -> dict[int, IO[bytes]]:
        """The scheduler places no more threads than there are cards, so any wait is short."""
        while True:
            taken: dict[int, IO[bytes]] = {}
            for card in self._order:
                file = (self._folder / f"card-{card}").open("ab")
                if system.try_lock(file):
                    taken[card] = file
                else:
                    file.close()
                if len(taken) == count:
                    self._order = [*taken, *(each for each in self._order if each not in taken)]
                    return taken
            give_back(taken)
            time.sleep(0.01)


def give_back(taken: dict[int, IO[bytes]]) -> None:
    while taken:
        with taken.popitem()[1] as file:
            system.unlock(file)
