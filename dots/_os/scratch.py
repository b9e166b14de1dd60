"""A temporary folder that ends with its process, even if that is killed.

A worker's has a folder for each slot, which names what the slot's threads must not leave behind.
`python -m dots._os.scratch FOLDER` does the clearing up after a kill.
"""

import contextlib
import os
import sys
import weakref
from pathlib import Path

from dots._os import processes, system
from dots._os.files import remove_tree

LEFTOVER = ".leftover"  # Ends the name of a file that holds the path of a temporary one.


class Scratch:
    def __init__(self) -> None:
        import tempfile

        self.path = Path(tempfile.mkdtemp(".scratch", "dots-"))
        command = [sys.executable, "-P", "-m", __name__, str(self.path)]
        self._call_off = system.start_after_death(command)

    def close(self) -> None:
        remove_tree(self.path)
        self._call_off()


def slot_folder(scratch: Path, pid: int) -> Path:
    return scratch / f"slot-{pid}"


def slot_mark(scratch: Path, pid: int) -> str:
    return f"{scratch.name} {pid} "


def unlink_with(owner: object, link: Path) -> None:
    """Removes the link when its owner is collected."""
    weakref.finalize(owner, _unlink, link, os.getpid()).atexit = False


def _unlink(link: Path, pid: int) -> None:
    if pid == os.getpid():  # And not in a process that a thread has forked.
        system.remove(link)


def clear_slot(scratch: Path, pid: int, *, was_working: bool) -> None:
    """Clears up after a slot. What an idle one has left, outside its group, was meant to stay."""
    folder = slot_folder(scratch, pid)
    if was_working:
        processes.kill(processes.marked(slot_mark(scratch, pid)))
    for note in folder.glob(f"*{LEFTOVER}") if was_working else ():
        with contextlib.suppress(OSError):
            path = Path(os.fsdecode(note.read_bytes()))
            remove_tree(path) if path.is_absolute() and path.is_dir() else os.unlink(path)
    remove_tree(folder)


def _clear(scratch: Path) -> None:
    for folder in scratch.glob("slot-*"):
        system.end_group(pid := int(folder.name.partition("-")[2]), at_once=True)
        clear_slot(scratch, pid, was_working=True)
    remove_tree(scratch)


if __name__ == "__main__":
    _clear(Path(sys.argv[1]))
