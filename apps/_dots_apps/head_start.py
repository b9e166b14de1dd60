"""An app works alone at first, so that an easy input needs no cluster, and while one starts."""

import threading
import time
from concurrent.futures import Future

import dots

ALONE_S = 1.0  # The most work that is done without checkpoints, before a cluster is started.


class HeadStart:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._cluster: Future[int] | None = None

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def start_cluster_if_due(self, patience: float = 1) -> None:
        """On an OS thread that nothing waits for, since a Commander may be slow to answer."""
        if not self._cluster and self.seconds() >= ALONE_S * patience:
            self._cluster = Future()
            threading.Thread(target=_start, args=[self._cluster], daemon=True).start()

    def is_ending(self) -> bool:
        return self._cluster is not None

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
