"""Files that hold secrets."""

import os
from pathlib import Path


def write_private(path: Path, data: bytes) -> None:
    """Whole or not at all, and for its owner alone."""
    part = path.with_suffix(".part")
    with open(part, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    part.replace(path)
