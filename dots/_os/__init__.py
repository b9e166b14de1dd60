"""Processes, signals, locks and wake-ups. All other code makes POSIX calls through `system`."""

from dots._os import posix as system

__all__ = ["system"]
