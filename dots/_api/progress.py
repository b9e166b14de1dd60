"""A progress bar over threads, for a terminal or a notebook."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from dots._calls.session import CallFrame
from dots._protocol.messages import Flow

_REFRESH_S = 0.2
_WIDTH = 30


class Progress:
    def __init__(self, total: int | None) -> None:
        self.total = total
        self._name = "threads"
        self._flow: Callable[[], Flow | None] = lambda: None
        self._ran = self._replayed = self._failed = 0
        self._started_at = time.monotonic()
        self._is_over = False

    def watch(self, fork: CallFrame) -> None:
        function, client = fork.function, fork.parent.session.client
        self._name, self._flow = function.rpartition(".")[2], lambda: client.flows.get(function)
        with fork.parent.session.lock:
            fork.watch(self._count)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        stop = threading.Event()
        with self._in_notebook() if "ipykernel" in sys.modules else self._in_terminal() as draw:

            def keep_drawing() -> None:
                while not stop.wait(_REFRESH_S):
                    draw()

            drawer = threading.Thread(target=keep_drawing, daemon=True)
            drawer.start()
            try:
                yield
            finally:
                self._is_over = True
                stop.set()
                drawer.join()
                draw()

    def _count(self, fork: CallFrame) -> None:
        assert fork.outcome is not None
        if fork.outcome.ending:
            self._failed += 1
        elif fork.outcome.replayed:
            self._replayed += 1
        else:
            self._ran += 1

    def _line(self) -> list[tuple[str, str]]:
        """Pieces of text with their colours."""
        ran, replayed, failed = self._ran, self._replayed, self._failed
        done, seconds = ran + replayed + failed, time.monotonic() - self._started_at
        text = f"{done:,}" + (f"/{self.total:,}" if self.total is not None else "")
        text += f", {replayed:,} reused" * bool(replayed)
        text += f", {failed:,} failed" * bool(failed)
        text += f", {timedelta(seconds=int(seconds))}"
        flow = _in_words(self._flow(), is_over=done == self.total or self._is_over)
        if self.total is None:
            return [(f"{self._name} {text}{flow}", "")]
        if ran and done < self.total:  # Replayed results took no time.
            text += f", {timedelta(seconds=int(seconds / ran * (self.total - done)))} left"
        replayed, filled = (_WIDTH * x // max(self.total, done, 1) for x in (replayed, done))
        return [
            (f"{self._name} ", ""),
            ("▒" * replayed, "magenta"),
            ("█" * (filled - replayed), "green"),
            ("·" * (_WIDTH - filled), ""),
            (f" {text}{flow}", ""),
        ]

    @contextlib.contextmanager
    def _in_terminal(self) -> Iterator[Callable[[], None]]:
        """A log gets only the last line."""
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(stderr=True, force_jupyter=False)
        try:
            with Live(
                console=console,
                get_renderable=lambda: Text.assemble(*self._line()),
                auto_refresh=False,
                redirect_stdout=sys.stdout.isatty(),
            ) as live:
                yield live.refresh
        finally:
            if not console.is_terminal:
                console.line()

    @contextlib.contextmanager
    def _in_notebook(self) -> Iterator[Callable[[], None]]:
        def bundle() -> dict[str, str]:
            return {"text/plain": "".join(text for text, _ in self._line())}

        handle = sys.modules["IPython.display"].display(bundle(), raw=True, display_id=True)
        yield lambda: handle.update(bundle(), raw=True)


def _in_words(flow: Flow | None, *, is_over: bool) -> str:
    """Gives a second line, for a function that has a gate."""
    if flow is None:
        return ""
    retries = f"{flow.retries:,} {'retry' if flow.retries == 1 else 'retries'}"
    if is_over:
        return f"\n{retries}" * bool(flow.retries)
    resting = f" ({flow.resting:,} to come)" * bool(flow.resting)
    held = f", held back by {flow.held_by}" * bool(flow.held_by)
    return f"\n{flow.in_flight:,} in flight, {flow.rate}, {retries}{resting}{held}"
