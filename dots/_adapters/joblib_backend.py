"""The joblib backend. Each call of a batch is a thread, so keys do not depend on the batching."""

import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import ParallelBackendBase

from dots._adapters.executor import Executor
from dots._threads.context import current_session
from dots._threads.options import Choices

Batch = list[Future[Any]]


class Backend(ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        own = {name: options.pop(name) for name in Choices.__annotations__ if name in options}
        super().__init__(nesting_level=nesting_level, **options)
        self._options = own
        self._executor = Executor(**own)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """This only sets how many calls are in flight. With 1, joblib makes them itself."""
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        return n_jobs if n_jobs and n_jobs > 0 else max(2, current_session().slot_count())

    def submit(self, func: Any, callback: Callable[[Batch], None]) -> Batch:
        batch = [self._submit(*item) for item in func.items]
        last = threading.Semaphore(len(batch) - 1)

        def on_done(_: Future[Any]) -> None:
            if not last.acquire(blocking=False):
                callback(batch)

        for future in batch:
            future.add_done_callback(on_done)
        return batch

    def retrieve_result_callback(self, out: Batch) -> list[Any]:
        return [future.result() for future in out]

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._executor = self._executor, Executor(**self._options)
        executor.shutdown(wait=False, cancel_futures=True)
        # joblib keeps the batches that it had not sent, and would mix them into its next call.
        if parallel := getattr(self, "parallel", None):
            parallel._ready_batches = queue.Queue()

    def _submit(self, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        memmap = getattr(sys.modules.get("numpy"), "memmap", ())
        values: list[Any] = [*args, *kwargs.values()]
        if not any(isinstance(x, memmap) and x.mode in ("r+", "w+") for x in values):
            return self._executor.submit(call, *args, **_needed(call, kwargs))
        refused: Future[Any] = Future()
        refused.set_exception(
            TypeError(
                "a call gets a copy of a memmap, so its writes would be lost; return the values "
                "instead, or open it with mode='r'"
            )
        )
        return refused


def _needed(call: object, kwargs: dict[str, Any]) -> dict[str, Any]:
    """scikit-learn gives each fit a random id, the time and its place in the grid.

    Those would make every key new. They serve only callbacks and printing, so without either they
    are left out.
    """
    name = getattr(call, "__module__", None), getattr(call, "__name__", None)
    if name != ("sklearn.model_selection._validation", "_fit_and_score"):
        return kwargs
    unused = [] if kwargs.get("verbose") else ["split_progress", "candidate_progress"]
    if not getattr(kwargs.get("callback_ctx"), "_callbacks", True):
        unused += ["caller", "callback_ctx"]
    return {key: value for key, value in kwargs.items() if key not in unused}
