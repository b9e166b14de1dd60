"""Each worker is a Ray task, which holds its cores and cards and so drives Ray's autoscaler."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray

from dots._errors import DotsError
from dots._os import system
from dots._worker.launch.fleet import join_command


def _work(access: bytes, options: Sequence[str], tag: str, slots: int) -> None:
    if os.environ.get("OMP_NUM_THREADS") == str(slots):  # Ray's, which is for all slots together.
        del os.environ["OMP_NUM_THREADS"]
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        file.write(access)
        file.flush()
        with system.start_dependent(join_command(file.name, options, tag)) as worker:
            try:
                worker.wait()
            except KeyboardInterrupt:  # How Ray cancels a task.
                worker.terminate()
                worker.wait()


class Ray:
    def __init__(
        self,
        access_file: Path,
        options: Sequence[str],
        drain_s: float,
        address: str,
        slots: int,
        gpus: int,
    ) -> None:
        try:
            ray.init(address=address, logging_level="error")
        except (ConnectionError, ValueError) as error:
            raise DotsError(f"cannot reach Ray at {address!r}; give --address ({error})") from None
        self._task = ray.remote(num_cpus=slots, num_gpus=gpus, max_retries=0)(_work)
        self._access_file, self._options, self._drain_s = access_file, options, drain_s
        self._slots = slots
        self._tasks: dict[str, Any] = {}

    def start(self, tag: str) -> str:
        access = self._access_file.read_bytes()
        self._tasks[tag] = self._task.remote(access, self._options, tag, self._slots)
        return "a Ray task"

    def living(self) -> set[str]:
        ended = self._wait(0)
        self._tasks = {tag: task for tag, task in self._tasks.items() if task not in ended}
        return set(self._tasks)

    def explain(self, tag: str) -> str:
        return "their output is above. Each Ray node needs DOTS, and a route to the Commander"

    def stop(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            for task in self._tasks.values():
                ray.cancel(task)
            self._wait(self._drain_s + 5)
        ray.shutdown()

    def _wait(self, timeout_s: float) -> list[Any]:
        tasks = list(self._tasks.values())
        return ray.wait(tasks, num_returns=len(tasks), timeout=timeout_s)[0] if tasks else []
