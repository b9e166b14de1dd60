"""The fork/join history table and the explicit checkpoints: all that DOTS keeps for good."""

from dots_commander.database.errors import StorageError
from dots_commander.history.store import History

__all__ = ["History", "StorageError"]
