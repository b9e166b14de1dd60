"""Files and paths, alike on every system."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import AnyStr

from dots._os import system

BINARY = getattr(os, "O_BINARY", 0)


def slashed(path: AnyStr) -> AnyStr:
    """Puts `/` between a path's parts, as stored paths have it."""
    if os.sep == "/":
        return path
    return path.replace(b"\\", b"/") if isinstance(path, bytes) else path.replace("\\", "/")


def is_of_windows(path: str) -> bool:
    """Whether an absolute path, from any host, has a drive or a server."""
    return path[1:3] in (":\\", ":/") or path.startswith("\\\\")


def working_folder() -> bytes:
    return slashed(os.getcwdb())


def relative(path: AnyStr, folder: AnyStr) -> AnyStr | None:
    """Returns the path from the folder, or None if they are on two drives."""
    with contextlib.suppress(ValueError):
        return slashed(os.path.relpath(path, folder))
    return None


def upwards(path: bytes) -> Iterator[bytes]:
    """Yields the path and the folders above it, without the root."""
    while (above := os.path.dirname(path)) != path:
        yield path
        path = above


def write_private(path: Path, data: bytes) -> None:
    """Writes a file whole or not at all, and for its owner alone."""
    part = path.with_suffix(f".{os.urandom(4).hex()}.part")
    try:
        with system.open_private(part, "wb") as file:
            file.write(data)
            file.flush()
            system.flush(file.fileno())
        system.replace(part, path)
    finally:
        part.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """Removes as much of a folder as it can, even read-only files on Windows."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if os.name == "nt" and folder.exists():
        for path in folder.rglob("*"):
            with contextlib.suppress(OSError):
                path.chmod(stat.S_IWRITE)
        shutil.rmtree(folder, ignore_errors=True)
