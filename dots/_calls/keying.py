"""The key of a call: a digest of its function's recipe and of its encoded arguments.

`key_call` takes any function and arguments. It finds the callee, which depends on the classes and
functions among the arguments too, and has that callee's `Keyer` make the `Call`.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from dots._calls.callees import Callee, callee_of, function_name
from dots._calls.keyers import NAMED, Argument, are_small, encode_arguments
from dots._calls.options import Options
from dots._calls.session import Caller
from dots._calls.signatures import _apply, normalize
from dots._keys import plain_data, views
from dots._keys.data import Encoder, plain
from dots._protocol.messages import Call

_GENERATORS = 1024  # Remembered, to tell when two forks get one.


class KeyedCall(Struct):
    callee: Callee
    call: Call  # Its arguments are yet to be pickled.
    parameters: tuple[str, ...]
    arguments: list[Argument] | None = None  # None if plain pickle will do for them.
    per_context: bool = False
    has_files: bool = False
    copies_files: bool = False  # Packing the arguments would.


def key_call(
    parent: Caller,
    name: str | None,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> KeyedCall:
    """The function must be a plain one; see `as_plain`."""
    shape, names, values = normalize(function, args, kwargs)
    owner = args[0] if function is _apply else None
    if are_small(values):
        callee = callee_of(parent, (function,), options, name, owner)
        keyed = KeyedCall(callee, callee.keyer.small_call(values, shape), names[:NAMED])
    else:
        encoder = Encoder(shares_files=not options.checkpoint)
        arguments = encode_arguments(name or function_name(function, parent), values, encoder)
        roots = {id(function): function} | {id(c): c for each in arguments for c in each.code}
        callee = callee_of(parent, tuple(roots.values()), options, name, owner)
        keyed = _key_objects(parent, callee, encoder, arguments, shape, list(roots))
        keyed.parameters = names[:NAMED]
        if len(values) == callee.count and not any(each.large for each in arguments):
            keyed.call.arguments_hash = plain_data.hash_of(values)
    call = keyed.call
    if len(values) != callee.count or not call.arguments_hash:
        call.arguments_hash = call.key
    if keyed.parameters != callee.template.parameters:
        call.parameters = keyed.parameters
    return keyed


def _key_objects(
    parent: Caller,
    callee: Callee,
    encoder: Encoder,
    arguments: list[Argument],
    shape: tuple[str, ...],
    root_ids: list[int],
) -> KeyedCall:
    """Beside the arguments' contents, their files count, and the objects that they share."""
    reach, more, old_key_valid = callee.code.reach, b"", True
    if encoder.files:
        more, old_key_valid = plain([name for name, _ in encoder.files]), not reach.reads_names
    known = reach.references if encoder.identity_objects else {}
    in_globals = [
        (n, known[id(x)]) for n, x in enumerate(encoder.identity_objects) if id(x) in known
    ]
    for identities in (in_globals, views.layout(encoder.arrays)):
        if identities:
            more, old_key_valid = more + plain(identities), False
            arguments = [each._replace(large=False) for each in arguments]
    call = callee.keyer.encoded_call(arguments, shape, root_ids, more, old_key_valid=old_key_valid)
    keyed = KeyedCall(callee, call, (), arguments, encoder.per_context, bool(encoder.files))
    if encoder.files:
        keyed.copies_files = any(copies for _, copies in encoder.files)
        values = [each.value for each in arguments[:NAMED]]
        call.files = tuple(getattr(type(x), "_dots_name", lambda _: "")(x) for x in values)
    generators = encoder.generators + encoder.inner_generators * reach.draws
    if generators := generators + encoder.seed_sequences * ("spawn" in reach.attributes):
        _warn_of_one_generator(parent, callee.template.function, generators, call.lineage)
    return keyed


class _Generators(dict[int, tuple[Any, bytes, bytes]]):
    """Those that a parent has given to forks, by id, each with its state and the call."""


def _warn_of_one_generator(parent: Caller, name: str, generators: list[Any], call: bytes) -> None:
    """A plain call would have moved it on, so that the next one drew other numbers."""
    given = parent.part(_Generators)
    for generator in generators:
        state = Encoder().encode(generator)
        _, before, to_call = given.pop(id(generator), (None, None, None))
        given[id(generator)] = generator, state, call
        if before == state and to_call != call:
            text = (
                f"forks of {name} get copies of one {type(generator).__name__} in one state, and "
                "would draw the same numbers; give each its own seed, or a generator from `spawn`"
            )
            parent.session.warn(text)
    while len(given) > _GENERATORS:
        del given[next(iter(given))]
