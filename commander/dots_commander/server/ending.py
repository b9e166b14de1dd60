"""Ends a Commander that cannot go on."""

import contextlib
import os
import traceback
from collections.abc import Iterator

from dots_commander.database.errors import Displaced

_NO_MEMORY = (
    b"Error: the Commander has run out of memory; allow it more, or have fewer forks unfinished at "
    b"a time, as `map` does\n"
)


@contextlib.contextmanager
def or_exit(*, displaced_status: int = 1, advice: str = "") -> Iterator[None]:
    """At once: finalizing would wait for ZeroMQ, and might write to a history that is another's."""
    status = 1
    try:
        yield
        return
    except MemoryError:
        text = _NO_MEMORY
    except Displaced as error:
        text, status = os.fsencode(f"Error: {error}{advice}\n"), displaced_status
    except Exception:
        text = _NO_MEMORY
        with contextlib.suppress(MemoryError):
            text = traceback.format_exc().encode(errors="replace")
    try:
        os.write(2, text)
    finally:
        os._exit(status)
