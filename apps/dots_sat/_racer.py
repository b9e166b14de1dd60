"""One Kissat of a search, and its image in the state folder. The first are the coordinator's.

An image has a checksum, and any host with the same binaries can go on from it. There is none until
Kissat has first simplified the formula. A Kissat with no image of its own starts from the first
one's, and if none fits, it starts afresh with the checkpoint's clauses.
"""

import time

import dots
from dots_sat import _kissat
from dots_sat._formula import Formula, Literals, flatten, rename, shortest
from dots_sat._kissat import Image, Kissat
from dots_sat._paths import Closed
from dots_sat._problem import Problem
from dots_sat._proof import Partial, Proof

_IMAGE_S, _RAREST_IMAGE_S = 1.0, 10.0  # Between them, a tenth of the time so far.
_PER_SAVING = 25  # It runs at least this many times as long as an image takes to save.


class Racer:
    def __init__(self, problem: Problem, number: int, proof: Proof | None = None) -> None:
        self._formula, self._originals, self._proof = problem.formula, problem.originals, proof
        if proof:  # That must have the input's numbers.
            literals = rename(problem.formula.literals, problem.originals)
            self._formula = Formula(int(problem.originals[-1]), literals)
        self._seed = (len(_kissat.VARIANTS) * problem.seed + number) % 2**31
        self._stores = [  # Its own, and that of the one that has run longest.
            dots.stored(f"{problem.name} kissat {each}", affects_result=False)
            for each in dict.fromkeys([number, 0])
        ]
        self._store, self._number = self._stores[0], number
        self._has_images = not (proof and number)  # Only one Kissat's proof is kept between runs.
        self.refutation: Partial | None = None
        self.kissat: Kissat | None = None
        self._polled_at = self._unsaved_s = 0.0
        self._interval_s, self._made_at = _IMAGE_S, time.monotonic()

    def start(self) -> None:
        if _kissat.AVAILABLE and not self.kissat:
            if (proof := self._proof) is None:
                self._begin(b"", None)
            else:
                self._begin(b"", proof.for_another_kissat() if self._number else proof.for_kissat())

    def resume(self, learned: Literals) -> None:
        """From a stored image, if there is one that fits, or else with the others' clauses."""
        images = (store.read() for store in self._stores if _kissat.AVAILABLE and self._has_images)
        if image := next((x for x in images if isinstance(x, Image) and x.fits()), None):
            partial = self._proof.for_kissat(image.proof) if self._proof else None
            if partial or not self._proof:
                self._begin(image.memory, partial)
        self.start()
        if self.kissat and not self.kissat.is_resumed:
            self.give(shortest(learned, len(learned), _kissat.MESSAGE_LITERALS))

    def give(self, clauses: Literals) -> None:
        if self.kissat:
            self.kissat.give(clauses)

    def take_clauses(self) -> Literals:
        return self.kissat.take_clauses() if self.kissat else flatten([])

    def wait(self, seconds: float) -> None:
        (self.kissat.wait if self.kissat and self.kissat.alive() else time.sleep)(seconds)

    def active_variables(self) -> int:
        return self.kissat.active_variables() if self.kissat else 0

    def is_resumed(self) -> bool:
        return bool(self.kissat and self.kissat.is_resumed)

    def is_alive(self) -> bool:
        return bool(self.kissat and self.kissat.alive())

    def run_if(self, wanted: bool) -> float:
        """Returns for how long it has run since the last call."""
        if (kissat := self.kissat) is None:
            return 0.0
        if kissat.is_resumed and not kissat.alive() and kissat.verdict() is None:
            self.close()
            self.start()
            return 0.0
        kissat.run_if(wanted)
        before, self._polled_at = self._polled_at, time.monotonic()
        seconds = wanted * (self._polled_at - before)
        self._unsaved_s += seconds * self._has_images
        return seconds

    def answer(self) -> tuple[list[Closed], list[int] | None]:
        """The whole space as a closed path, or a model, or neither."""
        if self.kissat is None or (verdict := self.kissat.verdict()) is None:
            return [], None
        if not verdict:
            self.refutation = self.kissat.proof
            return [Closed((), ())], None
        model = self.kissat.model()
        if self._proof:
            used = enumerate(self._originals[1:].tolist(), 1)
            model = [new if model[old - 1] > 0 else -new for new, old in used]
        return [], model

    def save_if_due(self) -> bool:
        """Returns whether nothing is unsaved."""
        if self.kissat and self._unsaved_s >= self._interval_s:
            self.kissat.ask_for_image()
            self._save(self.kissat)
        return not self._unsaved_s

    def ask_for_image(self) -> None:
        if self.kissat and self._unsaved_s:
            self.kissat.ask_for_image()

    def save(self, give_up_at: float) -> None:
        """The image that was asked for."""
        if self.kissat and self._unsaved_s:
            while self.kissat.owes_image() and time.monotonic() < give_up_at:
                time.sleep(0.002)
            self._save(self.kissat)

    def delete(self) -> None:
        self._store.delete()

    def close(self) -> None:
        if self.kissat:
            self.kissat.close()
            self.kissat = None

    def _begin(self, memory: bytes, partial: Partial | None) -> None:
        self.close()
        self.kissat = Kissat(self._formula, self._seed, memory, partial)
        self._polled_at, self._unsaved_s = time.monotonic(), 0.0
        if self._number:
            self.kissat.give_way()

    def _save(self, kissat: Kissat) -> None:
        began_at = time.monotonic()
        if not kissat.owes_image():
            if image := kissat.take_image():
                if self._proof and kissat.proof:
                    self._proof.keep_for_kissat(kissat.proof)
                self._store.save(image, wait=False)
            self._unsaved_s = 0.0
            least_s = min(_RAREST_IMAGE_S, max(_IMAGE_S, (began_at - self._made_at) / 10))
            self._interval_s = max(least_s, _PER_SAVING * (time.monotonic() - began_at))
