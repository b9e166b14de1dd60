"""The process's *hidden* generators, behind `random.random`, `numpy.random` and their like.

Stand-ins tell the `listener` whenever one is seeded, set or read, in a program and in a slot. If a
library was there before DOTS, its generator's state shows whether it has been seeded.
"""

import _random
import enum
import functools
import itertools
import marshal
import random
import threading
from collections.abc import Callable
from typing import Any, Protocol

from dots._footprints import stand_ins
from dots._random import entropy, kinds
from dots._random.kinds import Generator

Cards = tuple[tuple[int, int], ...]

# These are also the names of their generators.
MODULES = ("random", "numpy.random", "torch", "faker.generator", "tensorflow")
_python_names: dict[int, str] = {}  # Of those that are a `random.Random`, by id.

generators: dict[str, Generator] = {}  # Of the libraries that are imported.
seedings = 0  # How often one has been seeded or set.


class Seeding(enum.Enum):
    SEED = enum.auto()
    STATE = enum.auto()
    ENTROPY = enum.auto()  # As by `seed()` with no argument.


class Listener(Protocol):
    def imported(self, name: str, *, is_seeded: bool) -> None: ...

    def before_seeding(self) -> None: ...

    def after_seeding(self, name: str, how: Seeding) -> None: ...

    def reseeded(self, target: object) -> None:
        """For a `random.Random` other than the hidden one."""

    def reading(self, name: str) -> None: ...

    def has_seeded(self, name: str) -> bool: ...

    def has_received_unseeded(self, target: object) -> bool: ...


listeners: list[Listener] = []  # One, to whom the generators belong at present.


class _Quiet(threading.local):
    depth = 0


_quiet = _Quiet()


class quiet:
    """Within the block, the listener hears nothing from this OS thread."""

    def __enter__(self) -> None:
        _quiet.depth += 1

    def __exit__(self, *_: object) -> None:
        _quiet.depth -= 1


def is_quiet() -> bool:
    return bool(_quiet.depth)


def note_copy(target: object) -> None:
    """For any generator but a hidden one."""
    if not (_quiet.depth or entropy.is_unheard()):
        entropy.note_read(target, is_unseeded=listeners[0].has_received_unseeded(target))


def _seed(name: str, how: Seeding, original: Callable[..., Any], *args: object) -> Any:
    global seedings
    if _quiet.depth:
        return original(*args)
    seedings += 1
    with quiet():
        listeners[0].before_seeding()
        result = original(*args)
        listeners[0].after_seeding(name, how)
    return result


def _by(seed: object) -> Seeding:
    return Seeding.ENTROPY if seed is None else Seeding.SEED


def _reading(name: str) -> None:
    if not _quiet.depth:
        with quiet():
            listeners[0].reading(name)


def _add(name: str, generator: Generator, *, is_seeded: bool) -> None:
    generators[name] = generator
    with quiet():
        listeners[0].imported(name, is_seeded=is_seeded)


def install(listener: Listener) -> None:
    listeners[:] = [listener]
    _watch_random()
    stand_ins.after_import("numpy.random", _watch_numpy)
    stand_ins.after_import("uuid", entropy.remember_ids)
    stand_ins.after_import("torch", _watch_torch)


def _watch_random() -> None:
    kind: Any = random.Random
    hidden, seed, set_state, get_state = random._inst, kind.seed, kind.setstate, kind.getstate

    def seed_and_tell(self: Any, a: object = None, version: int = 2) -> None:
        if name := _python_names.get(id(self)):
            _seed(name, _by(a), seed, self, a, version)
        else:
            entropy.forget(self)
            listeners[0].reseeded(self)
            seed(self, a, version)
            if a is None:
                entropy.note_made(self)
            else:
                entropy.note_seeded(self, kinds.PythonGenerator)

    def set_and_tell(self: Any, state: object) -> None:
        if name := _python_names.get(id(self)):
            _seed(name, Seeding.STATE, set_state, self, state)
        else:
            entropy.forget(self)
            set_state(self, state)

    def get_and_tell(self: Any) -> Any:
        _reading(name) if (name := _python_names.get(id(self))) else note_copy(self)
        return get_state(self)

    pairs: Any = (seed, seed_and_tell), (set_state, set_and_tell), (get_state, get_and_tell)
    for old, new in pairs:
        setattr(kind, name := old.__name__, functools.update_wrapper(new, old))
        stand_ins.rebind(name, getattr(random, name), getattr(hidden, name))
    add_python("random", hidden)


def add_python(name: str, hidden: random.Random) -> None:
    _python_names[id(hidden)] = name
    entropy.stop_watching(hidden, entropy.seen.own)
    _add(name, kinds.PythonGenerator(hidden), is_seeded=not _is_from_entropy(hidden))


def _is_from_entropy(generator: random.Random) -> bool:
    """Undoes the Mersenne Twister's seeding, whose key repeats unless the system supplied it."""
    if not kinds.PythonGenerator(generator).is_fresh():
        return False
    words, usual = _random.Random.getstate(generator), 19650218
    mixed = [
        (word + n) % 2**32 ^ _spread(before, 1566083941)
        for n, (before, word) in enumerate(itertools.pairwise(words[:200]), 1)
    ]
    key = []
    for n, (before, word) in enumerate(itertools.pairwise([0, *mixed]), 1):
        usual = (_spread(usual, 1812433253) + n) % 2**32
        key.append((word - (usual ^ _spread(before, 1664525))) % 2**32)
    return len(set(key[4:])) > len(key) - 8


def _spread(word: int, factor: int) -> int:
    return (word ^ word >> 30) * factor % 2**32


def _watch_numpy(numpy: Any) -> None:
    """Every way to seed the hidden generator goes through its bit generator."""
    hidden, plain = numpy.mtrand._rand, numpy.MT19937

    class MT19937(plain):  # type: ignore[misc, valid-type]
        __slots__ = ()

        def _legacy_seeding(self, seed: object) -> None:
            with entropy.unheard():
                _seed("numpy.random", _by(seed), plain._legacy_seeding, self, seed)

        @property
        def state(self) -> Any:
            _reading("numpy.random")
            return plain.state.__get__(self)

        @state.setter
        def state(self, value: object) -> None:
            _seed("numpy.random", Seeding.STATE, plain.state.__set__, self, value)

        def __reduce__(self) -> Any:
            (copy := plain(0)).state = self.state
            return copy.__reduce__()

    is_seeded = True
    if type(before := hidden._bit_generator) is plain:
        is_seeded, state = before._seed_seq is None, hidden.get_state(legacy=False)
        with quiet():
            hidden.__init__(MT19937(0))
            hidden.set_state(state)
    set_bits = _telling("numpy.random", Seeding.SEED, numpy.set_bit_generator)
    stand_ins.replace(numpy, "set_bit_generator", set_bits)
    entropy.watch_numpy(numpy)
    _add("numpy.random", kinds.NumPyGenerator(hidden), is_seeded=is_seeded)


def _telling(name: str, how: Seeding, original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: _seed(name, how, functools.partial(original, *args, **kwargs))


def _watch_torch(torch: Any) -> None:
    def get_state() -> Any:
        _reading("torch")
        return get_state.__wrapped__()  # type: ignore[attr-defined]

    for name, how in zip(("manual_seed", "set_rng_state", "seed"), Seeding, strict=True):
        stand_ins.replace(torch, name, _telling("torch", how, getattr(torch, name)))
    stand_ins.replace(torch, "get_rng_state", get_state)
    # Its own seed has at least 53 bits.
    _add("torch", _TorchDefault(torch), is_seeded=torch.initial_seed() < 2**32)


class _TorchDefault(kinds.TorchGenerator):
    """The CPU's generator together with the cards'.

    A card's state is a seed and an offset. The cards are in a state only if they differ from what
    `torch.manual_seed` leaves, so that it is equal on hosts with and without any.
    """

    def __init__(self, torch: Any) -> None:
        super().__init__(torch.default_generator)
        self._cuda = torch.cuda
        self._written: tuple[object, Cards] = None, ()  # For when CUDA starts.
        self._mark: object = None

    def read(self) -> bytes:
        cards = self._on_cards()
        return super().read() + (marshal.dumps(cards, 2) if cards else b"")

    def write(self, state: bytes) -> None:
        super().write(state[: (size := len(super().read()))])
        cards: Cards = marshal.loads(state[size:]) if state[size:] else ()
        seed = self.target.initial_seed()

        def write_cards() -> None:
            for number, each in enumerate(self._cuda.default_generators):
                its_seed, offset = cards[number] if number < len(cards) else (seed, 0)
                each.manual_seed(its_seed).set_offset(offset)

        if self._cuda.is_initialized():
            write_cards()
        else:
            self._cuda._lazy_seed_tracker.queue_seed_all(write_cards, [])
        self._written = write_cards, cards

    def derive(self, seed: bytes) -> None:
        (own := kinds.TorchGenerator(self.target)).derive(seed)
        self.write(own.read())

    def mark(self) -> None:
        self._mark = self._position()

    def moved(self) -> bool:
        return self._position() != self._mark

    def _position(self) -> object:
        """To start CUDA is not to draw."""
        started = self._cuda.is_initialized()
        cards = self._on_cards() if started or self._written[1] else ()
        return super().read(), [offset for _, offset in cards if offset]

    def _on_cards(self) -> Cards:
        if not self._cuda.is_initialized():  # It will seed them by the last order that it has had.
            order, _ = [None, *self._cuda._lazy_seed_tracker.get_calls()][-1] or (None, None)
            if order is self._written[0] or order is None:
                return self._written[1]
            cells = dict(zip(order.__code__.co_freevars, order.__closure__ or (), strict=True))
            seed = cells["seed"].cell_contents if "seed" in cells else self.target.initial_seed()
            return () if seed == self.target.initial_seed() else ((seed, 0),)
        cards = [(x.initial_seed(), x.get_offset()) for x in self._cuda.default_generators]
        while cards and cards[-1] == (self.target.initial_seed(), 0):
            cards.pop()
        return tuple(cards)
