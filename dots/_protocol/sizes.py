"""Numbers of bytes, as people write them. A GB is 2**30 bytes, as it is to Slurm and `free`."""

import re

UNITS = {
    f"{prefix}{ending}": 1024**power
    for power, prefix in enumerate(["", "k", "m", "g", "t"])
    for ending in ("", "b", "ib")
    if prefix or ending == "b"
}


def parse(text: str) -> int | None:
    match = re.fullmatch(r"(\d{1,14}(?:\.\d*)?|\.\d+) *([a-z]+)", text.strip().lower())
    return int(float(match[1]) * UNITS[match[2]]) if match and match[2] in UNITS else None


def shown(size_bytes: float) -> str:
    for power, unit in reversed(list(enumerate(["KB", "MB", "GB", "TB"], 1))):
        if size_bytes >= 1024**power:
            return f"{size_bytes / 1024**power:.1f} {unit}"
    return f"{size_bytes:.0f} B"
