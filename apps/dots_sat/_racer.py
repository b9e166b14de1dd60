"""The coordinator's Kissat, and its image in the state folder."""

import time

import dots
from dots_sat import _kissat
from dots_sat._formula import Formula
from dots_sat._kissat import Image, Kissat

_IMAGE_S = 1.0
_PER_SAVING = 25  # It runs at least this many times as long as an image takes to save.
_LAST_IMAGE_S = 2.0  # Kissat may be in a long simplification.


class Racer:
    def __init__(self, formula: Formula, seed: int, name: str) -> None:
        self._formula, self._seed = formula, seed
        self._store = dots.stored(f"{name} kissat", affects_result=False)
        self._kissat: Kissat | None = None
        self._polled_at = self._unsaved_s = 0.0
        self._interval_s = _IMAGE_S

    def start(self, memory: bytes = b"") -> None:
        if _kissat.AVAILABLE and (memory or not self._kissat):
            self.close()
            self._kissat = Kissat(self._formula, self._seed, memory)
            self._polled_at, self._unsaved_s = time.monotonic(), 0.0

    def resume(self) -> None:
        """From the stored image, if there is one that fits."""
        image = self._store.read() if _kissat.AVAILABLE else None
        self.start(image.memory if isinstance(image, Image) and image.fits() else b"")

    def is_alive(self) -> bool:
        return bool(self._kissat and self._kissat.alive())

    def run_if(self, wanted: bool) -> float:
        """Returns for how long it has run since the last call."""
        if (kissat := self._kissat) is None:
            return 0.0
        if kissat.is_resumed and not kissat.alive() and kissat.verdict() is None:
            self.close()
            self.start()
            return 0.0
        kissat.run_if(wanted)
        before, self._polled_at = self._polled_at, time.monotonic()
        self._unsaved_s += (seconds := wanted * (self._polled_at - before))
        return seconds

    def answer(self) -> tuple[bool | None, list[int] | None]:
        verdict = self._kissat.verdict() if self._kissat else None
        return verdict, self._kissat.model() if self._kissat and verdict else None

    def save_if_due(self) -> None:
        if self._kissat and self._unsaved_s >= self._interval_s:
            self._kissat.ask_for_image()
            self._save(self._kissat)

    def save(self) -> None:
        if self._kissat and self._unsaved_s:
            self._kissat.ask_for_image()
            give_up_at = time.monotonic() + _LAST_IMAGE_S
            while self._kissat.owes_image() and time.monotonic() < give_up_at:
                time.sleep(0.002)
            self._save(self._kissat)

    def delete(self) -> None:
        self._store.delete()

    def close(self) -> None:
        if self._kissat:
            self._kissat.close()
            self._kissat = None

    def _save(self, kissat: Kissat) -> None:
        began_at = time.monotonic()
        if not kissat.owes_image():
            if image := kissat.take_image():
                self._store.save(image, wait=False)
            self._unsaved_s = 0.0
            self._interval_s = max(_IMAGE_S, _PER_SAVING * (time.monotonic() - began_at))
