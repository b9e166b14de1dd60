"""Sees that a result holds the name of the working directory, which is in no key.

A copy of a project reuses its results. One such as `os.path.abspath("out.csv")` would still point
into the original, so it rests on where the thread was. Code that makes an absolute path only to
open it does not, and is reused in the copy.
"""

import os
from typing import Any

from dots._footprints import events as e
from dots._footprints import stand_ins
from dots._footprints.watcher import FootprintWatcher

# Unheard, for DOTS's own checks around each call. The stand-in replaces only the name `getcwd`.
present = os.getcwd


class _Seen:
    watcher: FootprintWatcher | None = None  # In a slot.
    was_asked = False  # By any thread, which may have left the answer in a cache.


def watch(watcher: FootprintWatcher) -> None:
    """Call once, in a slot. A call that asks ends as a thread, whose result `see_result` gets."""
    _Seen.watcher, observer = watcher, watcher.observer

    def getcwd() -> Any:
        if not observer.set_manner(-1, 0) & e.MUTED:
            _Seen.was_asked = True
            observer.note(e.ASK_FOLDER, b"")
        return present()

    stand_ins.replace(os, "getcwd", getcwd)


def see_result(pickled: bytes) -> None:
    """Looks for the folder's path, and for its name or its parent's, as in a `Path`'s pickle."""
    if (watcher := _Seen.watcher) and (folder := watcher.folder):
        names = filter(None, folder.split(b"/")[-2:]) if _Seen.was_asked else ()
        if any(each in pickled for each in (folder, *names)):
            watcher.observer.note(e.RETURN_FOLDER, b"")
