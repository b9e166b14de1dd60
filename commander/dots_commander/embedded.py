"""The Commander that a program starts for itself: `python -m dots_commander.embedded FOLDER`.

It writes one line to stdout for the program: `ready` with the size of its log, or `busy` or
`error` with the reason.
"""

import gc
import os
import sys
from pathlib import Path

from dots._errors import DotsError
from dots._os.embedded import LOG_FILE
from dots._protocol.limits import HISTORY_GB


def main() -> None:
    gc.disable()  # The program is waiting, and collections take a tenth of these imports.
    from dots_commander.control.queries import Queries
    from dots_commander.database.errors import Busy
    from dots_commander.server.ending import or_exit
    from dots_commander.server.loop import Server

    try:
        server = Server(
            Path(sys.argv[1]), Queries, embedded=True, history_gb=_history_gb(HISTORY_GB)
        )
    except DotsError as error:
        print("busy" if isinstance(error, Busy) else "error", error, flush=True)
        return
    # It may outlive the program, so it must not keep the program's pipes open.
    log = os.open(server.folder.path / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    print("ready", os.fstat(log).st_size, flush=True)
    os.dup2(log, 1)
    os.dup2(log, 2)
    with or_exit(displaced_status=0):  # Its programs start another.
        server.run()
    os._exit(0)


def _history_gb(default: float) -> float:
    text = os.environ.get("DOTS_HISTORY_GB") or str(default)
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise DotsError(f"DOTS_HISTORY_GB must be a positive number, such as 50, not {text!r}")


if __name__ == "__main__":
    main()
