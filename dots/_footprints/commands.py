"""The programs that one thread has started, and which of them could not be observed."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator

from dots._footprints.events import EXEC, START, Event
from dots._os import processes
from dots._os.files import slashed

_VARIABLES = re.compile(rb"(?:\$\{?|%(?=\w+%))([A-Za-z_]\w*)")


class Commands:
    def __init__(self) -> None:
        self._observed: set[int] = set()  # Processes.
        self._unobserved: dict[int, bytes] = {}

    def see(self, event: Event) -> list[bytes]:
        """Returns the variables that the command names."""
        if event.op == START:
            self._observed.add(event.number)
            self._unobserved.pop(event.number, None)
        elif event.op == EXEC or event.number not in self._observed:
            self._unobserved[event.number] = event.path
        return _VARIABLES.findall(event.path)

    def some_live(self) -> bool:
        return any(map(processes.table.lives, self._observed))

    def take_unobserved(self, folder: bytes) -> Iterator[tuple[str, bool, list[str]]]:
        """Each one's name, whether it has ended, and the paths that its words may be."""
        while self._unobserved:
            process, text = self._unobserved.popitem()
            start, *given = [os.fsdecode(each) for each in text.split(b"\n")]
            words = [*given, *filter(None, map(shutil.which, given[:1]))]
            for each in given:  # It may be a command for a shell.
                with contextlib.suppress(ValueError):
                    words += [x.strip('"') for x in shlex.split(each, posix=os.name == "posix")]
            words += [each.partition("=")[2] for each in words]
            if slashed(os.fsencode(start)) != folder:
                words = [os.path.join(start, each) for each in words if each]
            yield (
                os.path.basename(given[0]) if given else "a program",
                not processes.table.lives(process),
                words,
            )
