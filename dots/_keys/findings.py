"""What a walk over the user's code has found, and how each thing is named and described."""

import types
from collections import deque
from typing import Any

from dots._keys import origins, sources
from dots._keys.bindings import Binding
from dots._keys.data import Encoder, Leniency, plain
from dots._keys.watch import Watch

_RANDOM = ("random", "_random", "numpy.random")


class Findings:
    def __init__(self) -> None:
        self.watch = Watch()
        self.bindings: dict[tuple[int, str | int], Binding] = {}
        self.definitions: dict[str, bytes] = {}  # What does not travel, for a slot to compare.
        self.libraries: dict[str, str | None] = {}  # Versions; None if not installed.
        self.submodules: set[str] = set()  # Of libraries, used without being imported by name.
        self.modules: set[str] = set()  # The user's, reached but perhaps not imported.
        self.assigned: set[str] = set()
        self.mutated: set[str] = set()
        self.caches: list[Any] = []  # The user's `functools.lru_cache` functions.
        self.attributes: set[str] = set()  # Every name that the code looks up on anything.
        self.texts: dict[str, None] = {}  # The code's string constants.
        self.random = False
        self.global_generator = False  # It uses the hidden one of `random` or `numpy.random`.
        self.size_bytes = 0
        self._code: dict[str, bytes] = {}
        self._data: dict[str, bytes] = {}
        self._labels: dict[int, str] = {}
        self._queue: deque[tuple[Any, str]] = deque()

    def _bind(self, owner: Any, name: str | int, value: Any, *, optional: bool = False) -> None:
        self.bindings[id(owner), name] = Binding(owner, name, value, optional)

    def _label(self, thing: Any, path: str) -> str:
        """A name for code that is the same in every process: its own, or the way to it."""
        if id(thing) not in self._labels:
            label = name_of(thing)
            if "<" in label or label in self._code:
                label = path
            self._labels[id(thing)] = label
            self._code[label] = b""
            self.watch.keep(thing)
            self._queue.append((thing, label))
        return self._labels[id(thing)]

    def _describe(
        self, path: str, value: object, leniency: Leniency = Leniency.ALL, *, watch: bool = True
    ) -> bytes:
        """Starts with a digest of the data alone. Raises Unkeyable, unless fully lenient."""
        encoder = Encoder(leniency)
        encoded = encoder.encode(value)
        self.size_bytes += encoder.size_bytes
        if watch and encoder.mutable:
            self.watch.contents(value, encoded, encoder.code, leniency)
        labels = [self._label(each, f"{path}#{index}") for index, each in enumerate(encoder.code)]
        return encoded + plain(labels)

    def _whole_source(self, names: list[str]) -> None:
        if names := [name for name in names if f"{name} source" not in self._code]:
            digests, libraries = sources.closure(names)
            self.modules.update(digests)
            self._code.update({f"{name} source": each for name, each in digests.items()})
            for library in libraries:
                self._library(library, used=False)

    def _library_chain(self, module: types.ModuleType, attributes: tuple[str, ...]) -> None:
        self._library(".".join((module.__name__, *attributes[:1])))
        for name in attributes:
            if not isinstance(module := vars(module).get(name), types.ModuleType):  # type: ignore[assignment]
                self._note_draw(module)
                return
            self.submodules.add(module.__name__)

    def _note_draw(self, thing: object) -> None:
        self.global_generator |= is_generator(getattr(thing, "__self__", None))

    def _library(self, name: str, *, used: bool = True) -> None:
        self.random |= used and any(f"{name}.".startswith(f"{each}.") for each in _RANDOM)
        top = name.partition(".")[0]
        if top not in self.libraries:
            spec = origins.find_spec(top) if top != "__main__" else None
            self.libraries[top] = origins.version_of(spec) if spec else None


def is_generator(value: object) -> bool:
    kind = type(value)
    named = kind.__name__ in ("Random", "RandomState", "Generator")
    return named and kind.__module__.startswith(_RANDOM)


def name_of(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__
    if isinstance(thing, types.CodeType):
        return "<code>"
    if own := origins.process_object(thing):
        return ":".join(own)
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    module = getattr(thing, "__module__", None) or type(thing).__module__
    return f"{module}:{name or thing.__reduce_ex__(5)}"
