"""The joblib backend. Each call of a batch is a thread, so keys do not depend on the batching."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, parallel_config

from dots._adapters.executor import Executor
from dots._calls import identifying
from dots._calls.options import Choices
from dots._calls.session import Caller
from dots._program.clusters import current_parent, current_session
from dots._random import gifts, streams

Batch = list[Future[Any]]


class DotsBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        own = {name: options.pop(name) for name in Choices.__annotations__ if name in options}
        super().__init__(nesting_level=nesting_level, **options)
        self._options = own
        self._start: dict[str, Any] = {}
        self._batch = streams.Batch(lazy=True)
        self._parent: Caller | None = None
        self._executor = self._new_executor()

    def configure(self, n_jobs: int = 1, parallel: object = None, **options: Any) -> int:
        given = self.backend_kwargs | options
        self._start = {name: given[name] for name in ("initializer", "initargs") if name in given}
        self.parallel, self._executor = parallel, self._new_executor()
        return self.effective_n_jobs(n_jobs)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """This only sets how many calls are in flight. With 1, joblib makes them itself."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return n_jobs if n_jobs and n_jobs > 0 else max(2, current_session().slot_count())

    def start_call(self) -> None:
        """joblib forks ahead on OS threads of its own, so each of its calls is a lazy map."""
        self._batch, self._parent = streams.Batch(lazy=True), current_parent()
        with self._parent.session.lock:
            gifts.pin_hidden(self._parent.ledger.generators, self._batch)

    def stop_call(self) -> None:
        if parent := self._parent:
            identifying.close_batch(parent, self._batch)

    def submit(self, func: Any, callback: Callable[[Batch], None]) -> Batch:
        # The calls inherit this, so that a `Parallel` in one does not start processes of its own.
        nested = parallel_config(backend=func._backend, n_jobs=func._n_jobs)
        with nested, identifying.forking_in(self._batch):
            batch = [
                self._executor.submit(call, *args, **_needed(call, kwargs))
                for call, args, kwargs in func.items
            ]
        last = threading.Semaphore(len(batch) - 1)

        def on_done(_: Future[Any]) -> None:
            if not last.acquire(blocking=False):
                callback(batch)

        for future in batch:
            future.add_done_callback(on_done)
        return batch

    def retrieve_result_callback(self, out: Batch) -> list[Any]:
        return [future.result() for future in out]

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._executor = self._executor, self._new_executor()
        executor.terminate_workers()
        # joblib keeps the batches that it had not sent, and would mix them into its next call.
        if parallel := getattr(self, "parallel", None):
            parallel._ready_batches = queue.Queue()

    def _new_executor(self) -> Executor:
        return Executor(**self._options, **self._start)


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
