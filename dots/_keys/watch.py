"""Tells quickly whether anything that a walk read has changed, so that few forks need a walk."""

import operator
from collections.abc import Mapping
from typing import Any

from dots._keys.data import Encoder, Leniency, Unkeyable
from dots._keys.origins import MISSING


def _attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except ValueError:  # An empty closure cell.
        return MISSING


class Watch:
    def __init__(self) -> None:
        self._items: list[tuple[Mapping[str, Any], str, object]] = []
        self._attributes: list[tuple[object, str, object]] = []
        self._sizes: list[tuple[Mapping[str, Any], int]] = []
        self._contents: list[tuple[object, bytes, list[Any], Leniency]] = []
        self._kept: list[object] = []

    def item(self, namespace: Mapping[str, Any], name: str) -> Any:
        value = namespace.get(name, MISSING)
        self._items.append((namespace, name, value))
        return value

    def attributes(self, owner: object, *names: str) -> None:
        self._attributes += [(owner, name, _attribute(owner, name)) for name in names]

    def size(self, namespace: Mapping[str, Any]) -> None:
        self._sizes.append((namespace, len(namespace)))

    def contents(self, value: object, encoded: bytes, code: list[Any], leniency: Leniency) -> None:
        self._contents.append((value, encoded, code, leniency))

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
        for namespace, size in self._sizes:
            if len(namespace) != size:
                return False
        for value, encoded, code, leniency in self._contents:
            encoder = Encoder(leniency)
            try:
                if encoder.encode(value) != encoded or any(
                    map(operator.is_not, encoder.code, code)
                ):
                    return False
            except Unkeyable:
                return False
        return True
