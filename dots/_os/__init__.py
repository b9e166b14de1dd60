"""Processes, signals, locks and wake-ups. All calls that differ by system are in `system`."""

import sys

if sys.platform == "win32":
    from dots._os import windows as system
else:
    from dots._os import posix as system

__all__ = ["system"]
