"""One face for the generators of `random`, NumPy and PyTorch.

A state is bytes that are equal on all hosts. Reading one takes up to 20 µs, which is too long to do
around each call. So a *mark* is a copy of the generator's own memory, which any draw changes, and
which takes 0.1 µs to compare.
"""

import _random
import array
import ctypes
import marshal
import random
import sys
import weakref
from collections import OrderedDict
from typing import Any

from xxhash import xxh3_128_intdigest

_WORDS = 624  # Of a Mersenne Twister.
_TOP_BIT = 0x80000000
_REMEMBERED = 2**16
_TORCH_BYTES, _TORCH_WORDS_AT = 5056, 24

# What this process has made without a seed: by id, and NumPy's by the entropy that they keep.
unseeded_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_entropies: OrderedDict[int, None] = OrderedDict()


def note_entropy(entropy: int) -> None:
    _entropies[entropy] = None
    if len(_entropies) > _REMEMBERED:
        _entropies.popitem(last=False)


def forget_entropy(entropy: int) -> None:
    _entropies.pop(entropy, None)


class Generator:
    """Reads, writes and watches the `target`."""

    advances = True  # If not, equal uses of it give equal numbers, as with a seed.
    is_left_over = False  # See entropy.py.

    def __init__(self, target: Any) -> None:
        self.target = target
        self._windows: list[Any] = []
        self._marks: list[bytes] = []

    def read(self) -> bytes:
        raise NotImplementedError

    def write(self, state: bytes) -> None:
        raise NotImplementedError

    def derive(self, seed: bytes) -> None:
        """Gives it a state that these 16 bytes decide, and that no usual seeding gives."""
        raise NotImplementedError

    def is_seeded(self) -> bool:
        return True

    def note_unseeded(self) -> None:
        """Its present state is not a seed's."""

    def is_abandoned(self) -> bool:
        """Whether nothing else holds the target."""
        return sys.getrefcount(self.target) <= 2

    def is_fresh(self) -> bool:
        """Whether it is known to have drawn nothing since it was seeded."""
        return False

    def mark(self) -> None:
        self._windows = self._windows or self._find_memory()
        self._marks = list(map(bytes, self._windows))

    def moved(self) -> bool:
        """Whether it may have changed since the mark, if there is one."""
        return not (self._marks and all(map(bytes.startswith, self._marks, self._windows)))

    def _find_memory(self) -> list[Any]:
        raise NotImplementedError


def _memory_of(value: object, kind: type) -> Any:
    """The part of an object that its class `kind` has in C."""
    start = object.__basicsize__
    return (ctypes.c_char * (kind.__basicsize__ - start)).from_address(id(value) + start)


def _encode(state: Any) -> bytes:
    return marshal.dumps(state, 2)


class PythonGenerator(Generator):
    _gauss: object = None  # The second number of a pair, at the mark.

    def read(self) -> bytes:
        words = array.array("I", _random.Random.getstate(self.target))
        return _encode((words.tobytes(), self.target.gauss_next))

    def write(self, state: bytes) -> None:
        words, self.target.gauss_next = marshal.loads(state)
        _random.Random.setstate(self.target, tuple(array.array("I", words)))

    def derive(self, seed: bytes) -> None:
        _random.Random.seed(self.target, int.from_bytes(b"\1" + seed))
        self.target.gauss_next = None

    def is_seeded(self) -> bool:
        return id(self.target) not in unseeded_objects

    def is_fresh(self) -> bool:
        words = _random.Random.getstate(self.target)
        return (words[0], words[-1]) == (_TOP_BIT, _WORDS)

    def mark(self) -> None:
        self._windows = self._windows or self._find_memory()
        self._marks, self._gauss = [self._windows[0].raw], self.target.gauss_next

    def moved(self) -> bool:
        marks = self._marks
        same = marks and marks[0].startswith(self._windows[0])
        return not same or self.target.gauss_next is not self._gauss

    def _find_memory(self) -> list[Any]:
        return [_memory_of(self.target, _random.Random)]


class SeedSequence(Generator):
    """NumPy's. Only `spawn` moves it."""

    advances = False

    def read(self) -> bytes:
        return _encode(_plain(self.target.state))

    def write(self, state: bytes) -> None:
        self.target.__init__(**marshal.loads(state))

    def derive(self, seed: bytes) -> None:
        self.target.__init__(int.from_bytes(seed))

    def is_seeded(self) -> bool:
        return not (type(entropy := self.target.entropy) is int and entropy in _entropies)

    def note_unseeded(self) -> None:
        if type(self.target.entropy) is int:
            note_entropy(self.target.entropy)

    def _find_memory(self) -> list[Any]:
        return [_memory_of(self.target, _numpy().SeedSequence)]


class NumPyGenerator(Generator):
    """A `Generator`, a `RandomState`, or the bit generator within one."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._is_legacy = isinstance(target, _numpy().RandomState)
        self._parts: tuple[object, ...] = ()  # Those that have windows, which they keep valid.

    @property
    def _bits(self) -> Any:
        return getattr(self.target, "_bit_generator", self.target)

    def _sequence(self) -> SeedSequence | None:
        """That from which it spawns."""
        found = None if self._is_legacy else self._bits._seed_seq
        return SeedSequence(found) if isinstance(found, _numpy().SeedSequence) else None

    def read(self) -> bytes:
        state = self.target.get_state(legacy=False) if self._is_legacy else self._bits.state
        return _encode((_plain(state), (sequence := self._sequence()) and sequence.read()))

    def write(self, state: bytes) -> None:
        own, spawning = marshal.loads(state)
        if not self._is_legacy:
            self._bits.state = own
        else:
            if own["bit_generator"] != type(self._bits).__name__:
                self.target.__init__(getattr(_numpy(), own["bit_generator"])(0))
            self.target.set_state(own)
        if spawning and (sequence := self._sequence()):
            sequence.write(spawning)

    def derive(self, seed: bytes) -> None:
        bits, numpy = self._bits, _numpy()
        if isinstance(bits, numpy.MT19937):  # Its own ways take ten times as long.
            _random.Random.seed(_scratch, int.from_bytes(b"\2" + seed))
            ctypes.memmove(address := bits.ctypes.state_address, _scratch_words, 4 * _WORDS)
            ctypes.c_int.from_address(address + 4 * _WORDS).value = _WORDS
        elif isinstance(bits, (numpy.PCG64, numpy.PCG64DXSM)):
            state, step = xxh3_128_intdigest(seed, 1), xxh3_128_intdigest(seed, 2)
            bits.state = {
                "bit_generator": type(bits).__name__,
                "state": {"state": state, "inc": step | 1},
                "has_uint32": 0,
                "uinteger": 0,
            }
        else:
            bits.state = type(bits)(int.from_bytes(b"\3" + seed)).state
        if self._is_legacy:
            self.target.__init__(bits)  # That drops the second number of a pair.
        elif sequence := self._sequence():
            sequence.derive(seed)

    def is_seeded(self) -> bool:
        sequence = self._bits._seed_seq
        return not isinstance(sequence, _numpy().SeedSequence) or SeedSequence(sequence).is_seeded()

    def note_unseeded(self) -> None:
        if sequence := self._sequence():
            sequence.note_unseeded()

    def is_fresh(self) -> bool:
        if not isinstance(self._bits, _numpy().MT19937):
            return False
        first, second = (state := self._bits.state["state"])["key"][:2].tolist()
        is_seeds = first == _TOP_BIT or second == (1812433253 * (first ^ first >> 30) + 1) % 2**32
        return bool(is_seeds and state["pos"] == _WORDS)

    def mark(self) -> None:
        bits = self._bits
        if self._parts != (parts := (None if bits is self.target else bits, bits._seed_seq)):
            self._parts, self._windows = parts, []
        Generator.mark(self)

    def _find_memory(self) -> list[Any]:
        sequence = self._sequence()
        parts = {self.target, self._bits, *([sequence.target] if sequence else ())}
        native = [next(x for x in type(each).__mro__ if _is_numpys(x)) for each in parts]
        return list(map(_memory_of, parts, native))


_scratch = _random.Random(0)
_scratch_words = id(_scratch) + object.__basicsize__ + ctypes.sizeof(ctypes.c_int)


def _numpy() -> Any:
    return sys.modules["numpy.random"]


def _is_numpys(kind: type) -> bool:
    return str(kind.__module__).startswith("numpy.random") and "__slots__" not in vars(kind)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


class TorchGenerator(Generator):
    """Its memory is out of reach, but its state is quick to read."""

    _marked = b""

    def read(self) -> bytes:
        state = self.target.get_state()
        return ctypes.string_at(state.data_ptr(), state.numel())

    def write(self, state: bytes) -> None:
        torch = sys.modules["torch"]
        self.target.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    def derive(self, seed: bytes) -> None:
        self.target.manual_seed(int.from_bytes(seed[:7]))
        if len(state := self.read()) == _TORCH_BYTES:  # On the CPU it has used only 32 bits.
            _random.Random.seed(_scratch, int.from_bytes(b"\4" + seed))
            wide = array.array("Q", _random.Random.getstate(_scratch)[:_WORDS]).tobytes()
            self.write(state[:_TORCH_WORDS_AT] + wide + state[_TORCH_WORDS_AT + len(wide) :])

    def is_fresh(self) -> bool:
        other = sys.modules["torch"].Generator(self.target.device)
        return self.read() == TorchGenerator(other.manual_seed(self.target.initial_seed())).read()

    def mark(self) -> None:
        self._marked = self.read()

    def moved(self) -> bool:
        return self.read() != self._marked


_NUMPY_KINDS = {
    **dict.fromkeys(("Generator", "RandomState", "BitGenerator"), NumPyGenerator),
    "SeedSequence": SeedSequence,
}


def kind_of(cls: type) -> type[Generator] | None:
    """Returns what handles the objects of that class, if they are generators."""
    if issubclass(cls, random.Random):
        own = all(getattr(cls, x) is getattr(random.Random, x) for x in ("random", "getstate"))
        return PythonGenerator if own else None
    for base in cls.__mro__:
        if _is_numpys(base) and base.__name__ in _NUMPY_KINDS:
            return _NUMPY_KINDS[base.__name__]
        if (base.__module__, base.__name__) == ("torch._C", "Generator"):
            return TorchGenerator
    return None


def generator_for(target: object) -> Generator:
    kind = kind_of(type(target))
    assert kind is not None
    return kind(target)


def description(target: Any) -> tuple[object, ...]:
    """Returns all of a generator that counts in a key, which leaves out its state."""
    attributes = {k: v for k, v in getattr(target, "__dict__", {}).items() if k != "gauss_next"}
    bits = type(getattr(target, "_bit_generator", None)).__name__
    return type(target), bits, str(getattr(target, "device", "")), attributes


def is_bare(target: object) -> bool:
    """Whether its description can never change."""
    kind = kind_of(cls := type(target))
    return bool(kind and kind.advances) and (cls is random.Random or not cls.__dictoffset__)


def loses_its_sequence(cls: type) -> bool:
    """Whether its pickle lacks the `SeedSequence` that it spawns from, as before NumPy 2."""
    spawns = _is_numpys(cls) and cls.__name__ not in ("RandomState", "SeedSequence")
    return spawns and bool(sys.modules["numpy"].__version__.startswith("1."))
