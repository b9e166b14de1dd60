"""Which OS thread has started each subprocess.

Most systems do not tell, and on Linux the answer may be a helper of the observer's.
"""

import threading
from collections.abc import Callable

_MOST = 1000

starters: dict[int, int] = {}  # OS threads, by the processes that they have started.


def note_start(pid: int, lives: Callable[[int], bool]) -> None:
    for ended in [each for each in starters if not lives(each)] if len(starters) > _MOST else ():
        del starters[ended]
    starters[pid] = threading.get_native_id()
