"""A value that is packed once, for any number of forks."""

from collections.abc import Sequence
from typing import Any

from dots._blobs.store import Store
from dots._errors import DotsError
from dots._protocol.messages import Value
from dots._values.pickling import Packed, Pickler, unpack_inner


class Put:
    """A value as it was when it was put. It unpickles as the value itself."""

    _dots_immutable = True
    _dots_shared = False  # It holds a way to something that others can change.
    _dots_generators: Sequence[Any] = ()

    def __init__(
        self,
        packed: Packed,
        encoded: bytes,
        code: list[Any],
        store: Store,
        files: Sequence[str] = (),
        generators: Sequence[Any] = (),
    ) -> None:
        self.packed = packed
        self.encoded = encoded
        self.code = code
        self.store = store
        self._files = files
        self._dots_generators = generators  # The value's own, whose states travel with each fork.

    def __repr__(self) -> str:
        return "<a value given to dots.put; pass it to a fork, whose thread receives the value>"

    def _dots_key(self) -> tuple[object, ...]:
        return self.encoded, *self.code

    def _dots_files(self) -> list[tuple[str, bool]]:
        return [(name, False) for name in self._files]

    def _dots_reduce(self, pickler: Pickler) -> tuple[Any, ...]:
        if pickler.store is not self.store:
            raise DotsError("this dots.put value belongs to a cluster that was left; put it again")
        pickler.referred += self.packed.pins
        return _unpack_put, (self.packed.value.data, self.packed.value.blobs)


def _unpack_put(data: bytes, blobs: tuple[bytes, ...]) -> Any:
    return unpack_inner(Value(data, blobs))
