"""The life of a standing Commander, which leads or stands by until it is stopped."""

import shlex
import signal
import sys
import threading
from pathlib import Path

from dots._os.own_worker import OwnWorker
from dots_commander.control.dashboard import Dashboard
from dots_commander.control.queries import Queries
from dots_commander.database.connection import Patience
from dots_commander.database.errors import Disconnected
from dots_commander.server import leading
from dots_commander.server.ending import or_exit
from dots_commander.server.loop import Server


class Standing:
    def __init__(
        self, path: Path, listen: str | None, url: str | None, grace_s: float, history_gb: float
    ) -> None:
        self._path, self._listen, self._url = path, listen, url
        self._grace_s, self._history_gb = grace_s, history_gb
        self._server: Server | None = None
        self._worker: OwnWorker | None = None
        self._stopping = False

    def run(self, slots: int, dashboard_port: int, *, standby: bool) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        if standby:
            self._listen = leading.standby_address(self._path, self._url, self._listen)
        server = self._stand_by() if standby else self._start(Patience(takes_over=True))
        if server is None:
            return
        page = Dashboard(server.folder.access_file, dashboard_port)
        threading.Thread(target=page.serve, daemon=True).start()
        self._worker = OwnWorker(server.folder.access_file, slots) if slots else None
        try:
            while server:
                self._announce(server, page.address)
                with or_exit(advice=". The Commander has stopped; start it again"):
                    try:
                        return server.run(self._goes_on)
                    except Disconnected as error:
                        _say(f"Stepping down: {error}")
                self._listen = server.access.listen
                server = self._stand_by()
        finally:
            if self._worker:
                self._worker.stop()

    def _start(self, patience: Patience) -> Server:
        self._server = Server(
            self._path,
            Queries,
            listen=self._listen,
            url=self._url,
            grace_s=self._grace_s,
            history_gb=self._history_gb,
            patience=patience,
        )
        self._server.stopping = self._stopping
        return self._server

    def _stand_by(self) -> Server | None:
        assert self._listen is not None
        self._server = None
        return leading.stand_by(self._path, self._listen, self._start, self._goes_on, _say)

    def _goes_on(self) -> bool:
        if self._worker:
            self._worker.revive(only_if_killed=True)
        return not self._stopping

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._server:
            self._server.stopping = True

    def _announce(self, server: Server, page: str) -> None:
        if server.notice:
            _say(f"Note: {server.notice}")
        access_file = shlex.quote(str(server.folder.access_file))
        print(
            f"Commander listening on {server.access.address}, with state in {self._path}\n"
            f"Dashboard:      {page}\n"
            f"Join a worker:  dots-worker join {access_file}\n"
            f"Run a program:  DOTS_ACCESS={access_file} python app.py",
            flush=True,
        )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
