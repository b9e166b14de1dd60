"""Tells quickly whether anything that a walk read has changed, so that few forks need a walk."""

import operator
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple

from dots._keys.data import Encoder, Leniency, Unkeyable
from dots._keys.origins import MISSING


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except ValueError:  # An empty closure cell.
        return MISSING


class Contents(NamedTuple):
    """A value that can change in place, as it was once encoded."""

    value: object
    encoded: bytes
    code: list[Any]
    leniency: Leniency
    shares_files: bool

    def unchanged(self) -> bool:
        encoder = Encoder(self.leniency, shares_files=self.shares_files)
        try:
            same = encoder.encode(self.value) == self.encoded
        except (Unkeyable, RuntimeError):  # Another OS thread may be changing it right now.
            return False
        return same and all(map(operator.is_, encoder.code, self.code))


class Watch:
    def __init__(self) -> None:
        self.contents: list[Contents] = []
        self._items: list[tuple[Mapping[str, Any], str, object]] = []
        self._attributes: list[tuple[object, str, object]] = []
        self._sizes: list[tuple[Sized, int]] = []
        self._answers: list[tuple[Callable[[], object], object]] = []
        self._kept: list[object] = []

    def item(self, namespace: Mapping[str, Any], name: str) -> Any:
        value = namespace.get(name, MISSING)
        self._items.append((namespace, name, value))
        return value

    def attributes(self, owner: object, *names: str) -> None:
        self._attributes += [(owner, name, _attribute(owner, name)) for name in names]

    def size(self, namespace: Sized) -> None:
        self._sizes.append((namespace, len(namespace)))

    def answer(self, ask: Callable[[], Any]) -> Any:
        """Watches for an unequal answer."""
        self._answers.append((ask, answer := ask()))
        return answer

    def objects(self, ask: Callable[[], list[Any]]) -> None:
        """Watches for other objects, even equal ones. Only atoms go by their value."""
        self.keep(ask())
        self.answer(lambda: [x if type(x) in (int, float, str) else [id(x)] for x in ask()])

    def keep(self, thing: object) -> None:
        """Keeps an object's id from being reused."""
        self._kept.append(thing)

    def unchanged(self) -> bool:
        for namespace, name, value in self._items:
            if namespace.get(name, MISSING) is not value:
                return False
        for owner, name, value in self._attributes:
            if _attribute(owner, name) is not value:
                return False
        for sized, size in self._sizes:
            if len(sized) != size:
                return False
        for ask, answer in self._answers:
            if (now := ask()) is not answer and now != answer:
                return False
        return not self.contents or all(map(Contents.unchanged, self.contents))
