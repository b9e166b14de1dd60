"""An app works alone at first, so that an easy input needs no cluster, and while one starts.

Only a cluster can save a checkpoint. So a run that is told to stop starts one at once, and gives it
a last chance to come up. That wait has a bound, since a standing Commander may never answer.
"""

import os
import threading
import time
from concurrent.futures import Future

import dots

ALONE_S = 1.0  # The most work that is done without checkpoints, before a cluster is started.
LAST_CHANCE_S = 3.0  # How long a run that must stop waits for a cluster that is still starting.


def has_state() -> bool:
    """Whether an earlier run may have left a checkpoint."""
    return "DOTS_ACCESS" in os.environ or os.path.isdir(os.environ.get("DOTS_DIR") or ".dots")


class HeadStart:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._cluster: Future[int] | None = None
        self._stopped_after_s: float | None = None

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def start_cluster_if_due(self, patience: float = 1) -> None:
        """Starts it on an OS thread that nothing waits for, since a Commander may be slow."""
        is_due = self._stopped_after_s is not None or self.seconds() >= ALONE_S * patience
        if is_due and not self._cluster:
            self._cluster = Future()
            threading.Thread(target=_start, args=[self._cluster], daemon=True).start()

    def note_stop(self) -> float:
        """Makes the cluster due, and gives the run's age when it was first told to stop."""
        if self._stopped_after_s is None:
            self._stopped_after_s = self.seconds()
        return self._stopped_after_s

    def is_too_late(self, patience: float = 1) -> bool:
        """Whether a run that must stop has waited long enough for its cluster."""
        stopped_s = self._stopped_after_s
        return stopped_s is not None and self.seconds() >= stopped_s + LAST_CHANCE_S * patience

    def is_over(self) -> bool:
        return self._cluster is not None and self._cluster.done()

    def check_cluster(self) -> None:
        """Raises whatever kept it from starting."""
        if self._cluster:
            self._cluster.result()


def _start(started: Future[int]) -> None:
    try:
        started.set_result(dots.idle_slots())
    except Exception as error:
        started.set_exception(error)
