"""Finds a checkpoint of state folder format 2, which belonged to a call and not to a name."""

from typing import Any

import dots


class _Key:
    def __init__(self, name: str, store: Any) -> None:
        self.name, self.store = name, store

    def __reduce__(self) -> tuple[Any, ...]:
        """As that call's argument was keyed."""
        return str, (self.name,)


def _shelved(key: _Key) -> bytes | None:
    """Returning deletes the old checkpoint."""
    saved: dict[str, bytes] = dots.state({})
    if saved:
        key.store.save(saved["data"])
    return saved.get("data")


_shelved.__module__ = "dots_mining._ranks.gang"


def move(name: str, store: Any) -> bytes | None:
    """Saves it under the name, and returns it. None if there is none."""
    return dots.fork(version=1)(_shelved).local(_Key(name, store))
