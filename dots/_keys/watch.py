"""Tells quickly whether anything that a walk read has changed, so that few forks need a walk."""

import types
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from operator import call, is_
from typing import Any

from dots._keys.data import Encoder, Leniency, Unkeyable
from dots._keys.origins import MISSING
from dots._keys.snapshots import Snapshot


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except ValueError:  # An empty closure cell.
        return MISSING


@dataclass(eq=False, slots=True)
class Contents:
    """A value that can change in place, as it was once encoded."""

    value: object
    encoded: bytes
    code: list[Any]
    leniency: Leniency
    shares_files: bool
    files: Sequence[str] = ()
    snapshot: Snapshot | None = None
    ordinary: bool = True  # It may have a snapshot.

    def unchanged(self) -> bool:
        try:
            if self.snapshot and self.snapshot.holds():
                return True
            snapshot = Snapshot.of(self.value) if self.ordinary else None
        except RuntimeError:  # Another OS thread is changing it right now.
            return False
        if same := self._encodes_as_before():
            self.snapshot, self.ordinary = snapshot, snapshot is not None
        return same

    def _encodes_as_before(self) -> bool:
        encoder = Encoder(self.leniency, shares_files=self.shares_files)
        try:
            same = encoder.encode(self.value) == self.encoded
        except (Unkeyable, RuntimeError):  # Another OS thread may be changing it right now.
            return False
        same &= [name for name, _ in encoder.files] == list(self.files)
        return same and all(map(is_, encoder.code, self.code))


class Watch:
    """Checking follows every fork, so it is lists of calls that run without any Python code."""

    def __init__(self) -> None:
        self.contents: list[Contents] = []
        self._getters: list[Callable[[], object]] = []
        self._objects: list[object] = []
        self._asks: list[Callable[[], object]] = []
        self._answers: list[object] = []
        self._kept: list[object] = []

    def item(self, namespace: Mapping[str, Any], name: str) -> Any:
        return self._object(partial(namespace.get, name, MISSING))

    def attributes(self, owner: object, *names: str) -> None:
        for name in names:
            may_be_empty = type(owner) is types.CellType
            self._object(partial(_attribute if may_be_empty else getattr, owner, name))

    def size(self, namespace: Sized) -> None:
        self.answer(partial(len, namespace))

    def answer(self, ask: Callable[[], Any]) -> Any:
        """Watches for an unequal answer."""
        self._answers.append(answer := ask())
        self._asks.append(ask)
        return answer

    def objects(self, ask: Callable[[], list[Any]]) -> None:
        """Watches for other objects, even equal ones. Only atoms go by their value."""
        self.keep(ask())
        self.answer(lambda: [x if type(x) in (int, float, str) else [id(x)] for x in ask()])

    def keep(self, thing: object) -> None:
        """Keeps an object's id from being reused."""
        self._kept.append(thing)

    def unchanged(self) -> bool:
        return (
            all(map(is_, map(call, self._getters), self._objects))
            and list(map(call, self._asks)) == self._answers
            and (not self.contents or all(map(Contents.unchanged, self.contents)))
        )

    def _object(self, get: Callable[[], Any]) -> Any:
        self._objects.append(found := get())
        self._getters.append(get)
        return found
