"""One Kissat of a search, and its image in the state folder. Number 0 is the coordinator's own."""

import time

import dots
from dots_sat import _kissat
from dots_sat._formula import Formula, Literals, flatten, rename, shortest
from dots_sat._kissat import Image, Kissat
from dots_sat._paths import Closed
from dots_sat._problem import Problem
from dots_sat._proof import Partial, Proof

_IMAGE_S = 1.0
_PER_SAVING = 25  # It runs at least this many times as long as an image takes to save.
_LAST_IMAGE_S = 2.0  # Kissat may be in a long simplification.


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
        self._store = self._stores[0]
        self.refutation: Partial | None = None
        self._kissat: Kissat | None = None
        self._polled_at = self._unsaved_s = 0.0
        self._interval_s = _IMAGE_S

    def start(self) -> None:
        if _kissat.AVAILABLE and not self._kissat:
            self._begin(b"", self._proof.for_kissat() if self._proof else None)

    def resume(self, learned: Literals) -> None:
        """From a stored image, if there is one that fits, or else with the others' clauses."""
        images = (store.read() for store in self._stores if _kissat.AVAILABLE)
        if image := next((x for x in images if isinstance(x, Image) and x.fits()), None):
            partial = self._proof.for_kissat(image.proof) if self._proof else None
            if partial or not self._proof:
                self._begin(image.memory, partial)
        self.start()
        if self._kissat and not self._kissat.is_resumed:
            self.give(shortest(learned, len(learned), _kissat.MESSAGE_LITERALS))

    def give(self, clauses: Literals) -> None:
        if self._kissat:
            self._kissat.give(clauses)

    def take_clauses(self) -> Literals:
        return self._kissat.take_clauses() if self._kissat else flatten([])

    def wait(self, seconds: float) -> None:
        (self._kissat.wait if self._kissat and self._kissat.alive() else time.sleep)(seconds)

    def active_variables(self) -> int:
        return self._kissat.active_variables() if self._kissat else 0

    def is_resumed(self) -> bool:
        return bool(self._kissat and self._kissat.is_resumed)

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

    def answer(self) -> tuple[list[Closed], list[int] | None]:
        """The whole space as a closed path, or a model, or neither."""
        if self._kissat is None or (verdict := self._kissat.verdict()) is None:
            return [], None
        if not verdict:
            self.refutation = self._kissat.proof
            return [Closed((), ())], None
        model = self._kissat.model()
        if self._proof:
            used = enumerate(self._originals[1:].tolist(), 1)
            model = [new if model[old - 1] > 0 else -new for new, old in used]
        return [], model

    def save_if_due(self) -> bool:
        """Returns whether nothing is unsaved."""
        if self._kissat and self._unsaved_s >= self._interval_s:
            self._kissat.ask_for_image()
            self._save(self._kissat)
        return not self._unsaved_s

    def save(self, patience_s: float = _LAST_IMAGE_S) -> None:
        if self._kissat and self._unsaved_s:
            self._kissat.ask_for_image()
            give_up_at = time.monotonic() + patience_s
            while self._kissat.owes_image() and time.monotonic() < give_up_at:
                time.sleep(0.002)
            self._save(self._kissat)

    def delete(self) -> None:
        self._store.delete()

    def close(self) -> None:
        if self._kissat:
            self._kissat.close()
            self._kissat = None

    def _begin(self, memory: bytes, partial: Partial | None) -> None:
        self.close()
        self._kissat = Kissat(self._formula, self._seed, memory, partial)
        self._polled_at, self._unsaved_s = time.monotonic(), 0.0

    def _save(self, kissat: Kissat) -> None:
        began_at = time.monotonic()
        if not kissat.owes_image():
            if image := kissat.take_image():
                if self._proof and kissat.proof:
                    self._proof.keep_for_kissat(kissat.proof)
                self._store.save(image, wait=False)
            self._unsaved_s = 0.0
            self._interval_s = max(_IMAGE_S, _PER_SAVING * (time.monotonic() - began_at))
