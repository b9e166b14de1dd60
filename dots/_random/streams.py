"""What one parent, the program or a thread, has done with its generators.

A slot's threads take turns with the process's generators and with those in their globals. One
`Generators` is *active*. The others have saved their states, and give those to their forks.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from xxhash import xxh3_128_digest

from dots._protocol.messages import GeneratorState, Left
from dots._random import entropy, kinds, process
from dots._random.counts import Counts
from dots._random.kinds import Generator

T = TypeVar("T")
_SWEPT = 64


class Source:
    """One generator, as one parent has it. The process's have one only while they are seeded."""

    name = ""  # Under which the thread received it.
    received: bytes | None = None  # Its state then, if that was not derived.
    saved: bytes | None = None  # Its state, while another thread has the generator.
    is_hidden = False  # It is one of the process's.
    given: GeneratorState | None = None  # As it was at the last fork.
    holder: object = None
    seedings = 0
    was_drawn_from = False  # Before any seeding.

    def __init__(self, generator: Generator, salt: bytes = b"", *, is_seeded: bool = True) -> None:
        self.generator, self.salt, self.is_seeded = generator, salt, is_seeded
        self.counts = Counts()  # Of the forks that have had a state derived from `given`.
        self.pinned: dict[Batch, tuple[GeneratorState, Counts, int]] = {}

    def is_shared(self) -> bool:
        """Whether other threads of the slot have the same generator."""
        return self.is_hidden or not (self.name == "" or is_in_arguments(self.name))

    def begin_anew(self) -> None:
        """It has been seeded."""
        self.was_drawn_from |= self.holder is not None and not self.seedings
        self.salt, self.given, self.holder = b"", None, None
        self.seedings += 1


class Batch:
    """The forks of one map, which derive their seeds from the states at its start.

    How far it forks ahead then makes no difference. If its items come from the user's code, which
    may draw, it is `lazy`: then no join moves a generator before the map ends.
    """

    def __init__(self, *, lazy: bool) -> None:
        self.lazy, self.is_open = lazy, True


class Initialized(NamedTuple):
    seeded: list[tuple[object, Generator, bytes]]  # As in `Generators.sources`, with the states.
    is_sample: bool


class Generators:
    def __init__(self) -> None:
        self.drew = False  # From a seeded one that it has received, itself or through a child.
        self.sources: dict[object, Source] = {}  # By the name of a process's, or else by id.
        self.own: dict[int, Generator] = {}  # Seeded ones that it has made; see entropy.py.
        self._has_ended = False
        self._is_sample = False
        self._copies: dict[str, bytes] = {}  # Unseeded states of the process's that it has read.
        self._draws = entropy.seen.draws
        self._sweep_at = _SWEPT

    # Taking turns.

    def activate(self) -> None:
        if (before := process.listeners[0]) is not self:
            assert isinstance(before, Generators)
            before.look()
            for source in () if before._has_ended else before.sources.values():
                if source.is_shared():
                    source.saved = before.refresh(source).state
            process.listeners[0], entropy.seen.own = self, self.own
            if before.sources or self.sources:
                self._take_over(before)

    def _take_over(self, before: Generators) -> None:
        with process.quiet():
            for name in before.sources.keys() & process.generators.keys() - self.sources.keys():
                _scramble(process.generators[name])  # type: ignore[index]
            for source in self.sources.values():
                if source.saved is not None:
                    source.generator.write(source.saved)
                    source.generator.mark()
                    source.saved = None

    def end(self) -> None:
        self._has_ended = True
        if self.own:
            self.let_go()

    def let_go(self) -> None:
        """Call after a call, for the seeded generators that it has made."""
        for source in self.sources.values():
            if source.name:
                entropy.stop_watching(source.generator.target, self.own)
        entropy.leave_over(self.own)

    def resume_counting(self) -> None:
        """Unseeded draws since it last looked were another thread's."""
        self._draws = entropy.seen.draws

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """An import happens once in a slot, so it must neither draw nor seed for any thread."""
        (its := Generators()).activate()
        try:
            yield
        finally:
            entropy.look(counting=False)
            entropy.leave_over(its.own)
            entropy.spare_private()
            for each in process.generators.values():
                each.mark()
            self.activate()
            self._draws = entropy.seen.draws

    def initialize(self, call: Callable[[], T]) -> tuple[T, Initialized]:
        """Makes a call that prepares the slot for many threads, and adds what it has seeded."""
        (its := Generators()).activate()
        try:
            result = call()
            its.look()
        finally:
            found: dict[object, Generator] = {
                name: each.generator for name, each in its.sources.items() if each.is_hidden
            }
            found |= {x: each for x, each in its.own.items() if not each.is_abandoned()}
            with process.quiet():
                seeded = [(which, each, each.read()) for which, each in found.items()]
            self.activate()
        return result, Initialized(seeded, its.is_sample)

    def go_on_from(self, initialized: Initialized, path: bytes) -> None:
        """Each thread gets streams of its own, or every slot would draw the same numbers.

        These do not count in its key, so to draw from one is to be a sample.
        """
        self._is_sample |= initialized.is_sample
        for number, (which, generator, state) in enumerate(initialized.seeded):
            with process.quiet():
                generator.derive(seed := xxh3_128_digest(state + path))
            generator.mark()
            entropy.stop_watching(generator.target, self.own)
            source = self.sources[which] = Source(generator, seed, is_seeded=False)
            source.is_hidden = isinstance(which, str)
            source.name = str(which) if source.is_hidden else f"initializer#{number}"

    # A thread's own.

    def receive(
        self, states: Sequence[GeneratorState], seeds: Sequence[bytes], objects: Mapping[str, Any]
    ) -> None:
        """Starts a call, for which it must be active. `objects` are the generators by name."""
        known, self.sources = self.sources, {}
        self.drew = self._is_sample = False
        self._copies.clear()
        with process.quiet():
            for given, seed in zip(states, seeds, strict=True):
                if (found := _find(given.name, objects, known)) is None:
                    continue
                which, generator = found
                generator.derive(seed) if seed else generator.write(given.state)
                generator.mark()
                source = Source(generator, seed or given.id, is_seeded=given.is_seeded)
                source.name, source.received = given.name, None if seed else given.state
                self.sources[which], source.is_hidden = source, which == given.name
                if not given.is_seeded:
                    generator.note_unseeded()
            for name in known.keys() & process.generators.keys() - self.sources.keys():
                _scramble(process.generators[name])  # type: ignore[index]
            for name, target in objects.items():
                if (
                    id(target) not in self.sources
                    and (generator := kinds.generator_for(target)).advances
                ):
                    _scramble(generator)  # Its copy may be stale.
                    self.sources[id(target)] = source = Source(generator, is_seeded=False)
                    source.name = name
                entropy.stop_watching(target, self.own)
        self._draws = entropy.seen.draws

    def receive_again(self, seeds: Sequence[bytes]) -> bool:
        """Does the same quickly for the next call of a chunk, if only the seeds are new."""
        sources = self.sources.values()
        if len(seeds) != len(sources) or not all(seeds) or self._copies:
            return False
        if not all(x.name and x.is_seeded and not x.seedings for x in sources):
            return False
        for source, seed in zip(sources, seeds, strict=True):
            source.generator.derive(seed)
            source.generator.mark()
            source.salt, source.received, source.given = seed, None, None
        self.drew = self._is_sample = False
        self._draws = entropy.seen.draws
        return True

    def look(self) -> None:
        """Notes the draws so far."""
        if process.listeners[0] is self:
            sources = self.sources
            for name, generator in process.generators.items():
                if generator.moved() and name not in sources:
                    entropy.seen.draws += 1
                    generator.mark()
        for source in list(self.sources.values()) if self.sources else ():
            if source.name and source.saved is None and source.generator.moved():
                self.note_use(source)
        if entropy.made:
            entropy.look()
        self._is_sample |= self._draws != entropy.seen.draws

    def glance(self) -> tuple[bool, bool]:
        """Returns `is_sample` and `drew` as they would be after a look. Any OS thread may ask."""
        is_sample, drew = self.is_sample, self.drew
        if process.listeners[0] is self:
            sources = self.sources.copy()
            hidden = [x for name, x in process.generators.copy().items() if name not in sources]
            moved = [x.is_seeded for x in sources.values() if x.name and x.generator.moved()]
            is_sample |= any(each.moved() for each in hidden) or not all(moved)
            is_sample |= self._draws != entropy.seen.draws or entropy.has_moved()
            drew |= any(moved)
        return is_sample, drew

    @property
    def is_sample(self) -> bool:
        return self._is_sample or bool(self._copies)

    def is_used(self) -> bool:
        """Whether the next call in a chunk would find a trace of the last one."""
        return self.drew or self._is_sample or bool(self.sources or self._copies)

    def has_drawn_from_outside(self) -> bool:
        """Whether it has drawn numbers that it has not seeded itself."""
        self.look()
        return self.is_sample or (
            self.drew and any(x.name and not x.seedings for x in self.sources.values())
        )

    def note_sample(self) -> None:
        self._is_sample = True

    def left(self) -> tuple[Left, ...]:
        """Returns the states of those that it has received unchanged, and has moved."""
        if not (moved := [x for x in self.sources.values() if x.received is not None]):
            return ()
        pairs = [(x, self.refresh(x).state) for x in moved] if self.drew or self._is_sample else []
        return tuple(
            Left(each.name, state, bool(each.seedings) and not each.was_drawn_from)
            for each, state in pairs
            if state != each.received
        )

    def needs_turn(self) -> bool:
        """Whether it has states that are saved while another thread is active."""
        return any(each.is_shared() for each in self.sources.values())

    def forget_seeds(self, names: Iterable[str]) -> None:
        for name in self.sources.keys() & names:
            del self.sources[name]
            _scramble(process.generators[name])  # type: ignore[index]

    def note_use(self, source: Source) -> None:
        source.was_drawn_from |= not source.seedings
        self.drew |= source.is_seeded
        self._is_sample |= not source.is_seeded

    # As the process's listener.

    def imported(self, name: str, *, is_seeded: bool) -> None:
        process.generators[name].mark()
        if is_seeded:
            self._hidden(name)

    def before_seeding(self) -> None:
        self.look()

    def after_seeding(self, name: str, how: process.Seeding) -> None:
        generator, source, self.drew = process.generators[name], self._hidden(name), True
        source.begin_anew()
        copy = self._copies.get(name) if how is process.Seeding.STATE else None
        if copy and copy == generator.read():
            del self.sources[name], self._copies[name]
        elif how is process.Seeding.ENTROPY and not source.name:
            del self.sources[name]
        elif how is process.Seeding.ENTROPY:  # Its parent goes on from the state that it leaves.
            self._is_sample = True
        generator.mark()

    def reseeded(self, target: object) -> None:
        if source := self.sources.get(id(target)):
            source.was_drawn_from |= not source.seedings and source.generator.moved()
            source.begin_anew()

    def reading(self, name: str) -> None:
        """A copy of an unseeded state is as good as a draw, unless it is put back."""
        if name in self.sources:
            self.drew = True
        else:
            self._copies[name] = process.generators[name].read()

    def has_seeded(self, name: str) -> bool:
        return name in self.sources and self.sources[name].is_seeded

    def has_received_unseeded(self, target: object) -> bool:
        source = self.sources.get(id(target))
        return bool(source and source.name and not source.is_seeded)

    def _hidden(self, name: str) -> Source:
        if (source := self.sources.get(name)) is None:
            source = self.sources[name] = Source(process.generators[name])
            source.is_hidden = True
        return source

    # For its forks.

    def source_of(self, target: Any) -> Source:
        if (source := self.sources.get(id(target))) is None:
            if len(self.sources) >= self._sweep_at:
                self._sweep()
            generator = kinds.generator_for(target)
            source = self.sources[id(target)] = Source(generator, is_seeded=generator.is_seeded())
        return source

    def _sweep(self) -> None:
        for which, source in list(self.sources.items()):
            if not source.name and source.generator.is_abandoned():
                del self.sources[which]
        self._sweep_at = _SWEPT + 2 * len(self.sources)

    def refresh(self, source: Source) -> GeneratorState:
        """Returns its present state."""
        generator, given, saved = source.generator, source.given, source.saved
        has_moved = saved is None and generator.moved()
        if given and not has_moved and (saved is None or saved is given.state):
            return given
        if has_moved and source.name:
            self.note_use(source)
        with process.quiet():
            state = saved or generator.read()
            if has_moved and (source.name or source.is_hidden or given):
                generator.mark()
            if given and state == given.state:
                return given
            if given and not source.is_hidden and generator.is_fresh():
                source.begin_anew()
        source.is_seeded |= not (source.name or source.salt) and generator.is_seeded()
        which, name = xxh3_128_digest(state + source.salt), given.name if given else source.name
        source.given, source.counts = GeneratorState(name, state, which, source.is_seeded), Counts()
        return source.given

    # For checkpoints.

    def saved(self, others: Mapping[str, Any]) -> dict[str, Any]:
        """Returns plain data for the seeded ones, those it has received, and the named `others`."""
        sources = {name: self.source_of(each) for name, each in others.items()}
        sources |= {
            each.name or str(which): each
            for which, each in self.sources.items()
            if each.name or which in process.MODULES
        }
        return {
            name: (self.refresh(source).state, source.salt, source.counts.saved())
            for name, source in sources.items()
        }

    def restore(self, saved: Mapping[str, Any], others: Mapping[str, Any]) -> None:
        received = {each.name: each for each in self.sources.values() if each.name}
        for name, (state, salt, counts) in saved.items():
            source = received.get(name) or self.sources.get(name)
            if source is None and name in others:
                source = self.source_of(others[name])
            elif source is None and name in process.MODULES:
                importlib.import_module(name)
                source = self._hidden(name)
            elif source is None:
                continue
            with process.quiet():
                source.generator.write(state)
            source.salt, source.given, source.saved = salt, None, None
            self.refresh(source)
            source.counts.restore(counts)

    def received_objects(self) -> dict[str, Any]:
        named = [(which, x) for which, x in self.sources.items() if x.name]
        return {x.name: x.generator.target for which, x in named if which not in process.MODULES}


def is_in_arguments(name: str) -> bool:
    """A generator there is named like `(rng)0`, and one in a global like `model:rng=#0`."""
    return name.startswith("(")


def _find(
    name: str, objects: Mapping[str, Any], known: Mapping[object, Source]
) -> tuple[object, Generator] | None:
    if name in process.MODULES:
        return (name, process.generators[name]) if name in process.generators else None
    if (target := objects.get(name)) is None:
        return None
    source = known.get(id(target))
    return id(target), source.generator if source else kinds.generator_for(target)


def _scramble(generator: Generator) -> None:
    with process.quiet(), entropy.unheard():
        generator.derive(os.urandom(16))
    generator.mark()


def import_for(states: Iterable[GeneratorState]) -> None:
    """Imports the libraries whose generators a thread is to receive, if the worker has them."""
    for each in states:
        if each.name in process.MODULES and each.name not in process.generators:
            with contextlib.suppress(ImportError):
                importlib.import_module(each.name)


def active() -> Generators:
    found = process.listeners[0]
    assert isinstance(found, Generators)
    return found


def begin_slot() -> None:
    """A slot may be a copy of a process whose generators others have too."""
    process.listeners[0] = Generators()
    for each in process.generators.values():
        _scramble(each)
    entropy.watch_system()


of_program = Generators()
