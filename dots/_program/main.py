"""The main program as a parent. It is not observed, so its footprint is only its children's."""

import os

from dots._calls.session import Caller
from dots._footprints import facts
from dots._footprints.trail import Trail
from dots._os import system
from dots._os.files import working_folder
from dots._protocol import limits
from dots._protocol.messages import Footprint


class Main(Caller):
    _trail: Trail | None = None

    def absorb(self, footprint: Footprint) -> None:
        if self.stateful:
            self._trail = self._trail or Trail(working_folder(), {})
            self._trail.absorb(footprint)

    def footprint(self) -> Footprint:
        with self.session.lock:
            found = self._trail.settle((), final=False) if self._trail else []
        inputs = [each for each in found if each.state and each.kind is not facts.Kind.OUTPUT]
        encoded = facts.encode(inputs) if inputs else b""
        return Footprint(self.marked, encoded if len(encoded) <= limits.FACTS_BYTES else b"")

    def resume_from(self, footprint: Footprint) -> str:
        """It only warns, since the program may have changed or consumed those files itself."""
        found, folder = facts.decode(footprint.facts), working_folder()
        if not self.session.job.own_worker:  # Its host may have none of them.
            found = [each for each in found if os.path.exists(each.name)]
        if changed := facts.check(found, folder, system.environment)[0]:
            self.session.warn(
                f"{self.address.function} resumes from its checkpoint although {changed} has "
                "changed since one of its threads read it; DOTS_FRESH=1 starts over"
            )
        with self.session.lock:
            self.absorb(footprint)
        return ""
