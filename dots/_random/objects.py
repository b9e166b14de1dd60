"""Hears NumPy's generator objects being copied, set and seeded, which their states do not show.

A copy of an unseeded one is as good as a draw, whether it is a `deepcopy` or a thread's result.
One that is made without a seed and then given a state is no longer unseeded.
"""

import functools
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_128_digest

from dots._footprints import stand_ins
from dots._random import entropy, kinds, process


def install() -> None:
    stand_ins.after_import("numpy.random", _watch)


def _watch(numpy: Any) -> None:
    for kind in numpy.BitGenerator, numpy.Generator, numpy.RandomState:
        _wrap(kind, "__reduce__", _reading)
    _wrap(numpy.RandomState, "get_state", _reading)
    _wrap(numpy.RandomState, "set_state", _setting)
    _wrap(numpy.RandomState, "seed", _setting)
    for kind in numpy.PCG64, numpy.PCG64DXSM, numpy.MT19937, numpy.Philox:
        _wrap(kind, "jumped", _jumping)


def _wrap(kind: type, name: str, around: Callable[..., Any]) -> None:
    original = vars(kind)[name]

    def stand_in(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(original, self, *args, **kwargs)
        return call() if process.is_quiet() else around(self, call)

    stand_ins.replace_method(kind, name, stand_in)


def _reading(target: Any, call: Callable[[], Any]) -> Any:
    process.note_copy(target)
    return call()


def _setting(target: Any, call: "functools.partial[Any]") -> Any:
    if target is process.generators["numpy.random"].target:
        return call()
    if all(each is None for each in (*call.args[1:], *call.keywords.values())):
        return call()  # A bare `seed()` takes the system's randomness, and that is heard.
    entropy.forget(bits := target._bit_generator)
    result = call()
    entropy.note_seeded(bits, kinds.NumPyGenerator)
    if not kinds.NumPyGenerator(target).is_seeded() and _copies_seeded_hidden(target):
        kinds.forget_entropy(bits._seed_seq.entropy)
    return result


def _copies_seeded_hidden(target: Any) -> bool:
    """As after `own.set_state(numpy.random.get_state())`. Another state may be of any origin."""
    if not process.listeners[0].has_seeded("numpy.random"):
        return False
    with process.quiet():
        return kinds.NumPyGenerator(target).read() == process.generators["numpy.random"].read()


def _jumping(target: Any, call: Callable[[], Any]) -> Any:
    """NumPy gives the new one an unseeded `SeedSequence`, which only `spawn` would use."""
    if not (origin := kinds.NumPyGenerator(target)).is_seeded():
        return call()
    with entropy.unheard():
        jumped = call()
    seed = xxh3_128_digest(origin.read() + repr(jumped.state).encode())
    kinds.SeedSequence(jumped._seed_seq).derive(seed)
    return jumped
