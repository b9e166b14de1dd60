"""Sees unseeded numbers that do not come from the process's hidden generators.

Making a generator without a seed is no draw yet: `RandomState(7)` and every unpickling do so, and
then overwrite it. So a slot keeps each such generator for as long as anything else does, and looks
after each call whether it has moved. That also finds a library's own, made at its import.

A seeded generator is the *own* one of the call that has made it. If it outlasts that call, as in a
cache, it is *left over*: its state depends on what the slot has run, so it is watched likewise.

A call of `os.urandom` is a draw, also through `secrets` or `uuid`, unless its caller is known to
make only ids. A program only notes which generators are unseeded.
"""

import collections
import contextlib
import functools
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from dots._footprints import events as e
from dots._footprints import harmless, stand_ins
from dots._random import kinds
from dots._random.kinds import Generator

_MESSENGERS = frozenset({"random", "secrets", "uuid", __name__, "dots._random.process"})
_MOST = 256  # Generators that are watched at once. One that is let go counts as a draw.
_MOST_LEFT_OVER = 32  # Each costs all later calls a look.

# How the last ids began, in hexadecimal, so that one can be told within a key.
recent_ids: collections.deque[str] = collections.deque(maxlen=1024)
_temporary_names: collections.deque[bytes] = collections.deque(maxlen=64)


class _Seen:
    draws = 0  # It only grows. Each thread that was running meanwhile has drawn.
    is_watching = False

    def __init__(self) -> None:
        self.own: dict[int, Generator] = {}  # Of the running call, by the ids of their targets.


seen = _Seen()
made: dict[int, Generator] = {}  # By the id of its target.
_unheard = threading.local()


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    before, _unheard.on = is_unheard(), True
    try:
        yield
    finally:
        _unheard.on = before


def is_unheard() -> bool:
    return getattr(_unheard, "on", False)


def _caller(messenger: str = "") -> tuple[str, bool]:
    """Returns the module that wants the numbers, and whether it is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in {*_MESSENGERS, messenger}:
        frame = frame.f_back
    name = str(frame.f_globals.get("__name__"))
    return name, harmless.is_users_file(frame.f_code.co_filename) and not name.startswith("dots")


def _is_for_ids(module: str, is_users: bool) -> bool:
    top = module.partition(".")[0]
    return not is_users and (top in sys.stdlib_module_names or harmless.makes_ids(top))


def _note_draw() -> None:
    if e.observers and not e.observers[0].set_manner(-1, 0) & (e.MUTED | e.IMPORTING):
        seen.draws += 1


def note_made(target: Any) -> None:
    """For a generator that has just taken its state from the system."""
    if isinstance(target, random.Random):
        kinds.unseeded_objects[id(target)] = target
    if seen.is_watching and (kind := kinds.kind_of(type(target))):
        module, is_users = _caller()
        if is_users or module.partition(".")[0] not in sys.stdlib_module_names:
            if len(made) >= _MOST:
                look()
            if len(made) >= _MOST:
                del made[next(iter(made))]
                _note_draw()
            (generator := kind(target)).mark()
            made[id(target)] = generator
            for each in on_made:
                each()


on_made: list[Callable[[], None]] = []


def note_seeded(target: Any, kind: type[Generator]) -> None:
    if seen.is_watching:
        if len(own := seen.own) >= _MOST:
            for which in [x for x, each in own.copy().items() if each.is_abandoned()] or [*own][:1]:
                own.pop(which, None)
        own[id(target)] = kind(target)


def leave_over(own: dict[int, Generator]) -> None:
    """Takes the generators of a call or an import that has ended."""
    while own:
        which, generator = own.popitem()
        if len(made) < _MOST_LEFT_OVER and not generator.is_abandoned():
            generator.is_left_over = True
            generator.mark()
            made[which] = generator


def stop_watching(target: object, own: dict[int, Generator]) -> None:
    """For one that travels with forks."""
    for which in id(target), id(getattr(target, "_bit_generator", target)):
        made.pop(which, None)
        own.pop(which, None)


def note_read(target: object, *, is_unseeded: bool) -> None:
    """A copy of its state is as good as a draw."""
    watched = made.get(id(getattr(target, "_bit_generator", target)))
    if is_unseeded or (watched and _counts(watched)):
        _note_draw()


def forget(target: object) -> None:
    """Call before it is seeded."""
    kinds.unseeded_objects.pop(id(target), None)
    seen.own.pop(id(target), None)
    if (generator := made.pop(id(target), None)) and generator.moved():
        _note_draw()


def look(*, counting: bool = True) -> None:
    """Notes the draws since the last look, and lets go of what nothing else uses."""
    for which, generator in list(made.items()):
        if generator.moved():
            seen.draws += counting and _counts(generator)
            generator.mark()
        if generator.is_abandoned():
            made.pop(which, None)
        elif not _counts(generator):
            seen.own[which] = made.pop(which, generator)


def _counts(generator: Generator) -> bool:
    return generator.is_left_over or not generator.is_seeded()


def has_moved() -> bool:
    return any(each.moved() and _counts(each) for each in list(made.values()))


def spare_private() -> None:
    """Call after an import."""
    for module, name in harmless.PRIVATE_GENERATORS:
        with contextlib.suppress(KeyError, AttributeError):
            made.pop(id(functools.reduce(getattr, name.split("."), sys.modules[module])), None)


def holds_temporary_name(pickled: bytes) -> bool:
    """Whether a result has the random name of a file that the user's code has made."""
    return bool(_temporary_names) and any(name in pickled for name in _temporary_names.copy())


def remember_ids(uuid: Any) -> None:
    def uuid4() -> Any:
        recent_ids.append((made := uuid4.__wrapped__()).hex[:8])  # type: ignore[attr-defined]
        return made

    stand_ins.replace(uuid, "uuid4", uuid4)


def watch_system() -> None:
    """Call once, in a slot."""
    seen.is_watching = True

    def asking(original: Callable[..., Any]) -> Callable[..., Any]:
        def ask(*args: Any, **kwargs: Any) -> Any:
            if not (is_unheard() or _is_for_ids(*_caller())):
                _note_draw()
            return original(*args, **kwargs)

        return ask

    def watch_ids(uuid: Any) -> None:
        stand_ins.replace(uuid, "uuid1", asking(uuid.uuid1))

    def watch_names(tempfile: Any) -> None:
        following = tempfile._RandomNameSequence.__next__

        def next_name(names: object) -> str:
            name = following(names)
            if _caller("tempfile")[1]:
                _temporary_names.append(os.fsencode(name))
            return name  # type: ignore[no-any-return]

        tempfile._RandomNameSequence.__next__ = next_name

    stand_ins.after_import("tempfile", watch_names)
    for name in vars(os).keys() & {"urandom", "getrandom"}:
        stand_ins.replace(os, name, asking(getattr(os, name)))
    vars(random)["_urandom"] = os.urandom
    stand_ins.after_import("uuid", watch_ids)


def watch_numpy(numpy: Any) -> None:
    """Its Cython code looks these three names up in its modules each time."""
    fetch = numpy.bit_generator.randbits

    def randbits(count: int) -> int:
        is_heard = seen.is_watching and not is_unheard()
        with unheard():
            kinds.note_entropy(entropy := fetch(count))
        if is_heard and _caller()[0] != "numpy.random._pickle":
            _note_draw()
        return entropy  # type: ignore[no-any-return]

    numpy.bit_generator.randbits = randbits
    numpy.mtrand._MT19937 = _maker(numpy.MT19937)
    numpy._generator.PCG64 = _maker(numpy.PCG64)


def _maker(kind: type) -> type:
    """Stands for a class of bit generators, and notes those that it makes."""

    class Maker(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, kind)

        def __call__(cls, seed: object = None) -> Any:
            if seed is not None:
                note_seeded(bits := kind(seed), kinds.NumPyGenerator)
                return bits
            with unheard():
                bits = kind()
            note_made(bits)
            return bits

    return Maker(kind.__name__, (), {})
