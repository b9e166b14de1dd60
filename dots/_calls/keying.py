"""The key of a call: a digest of its function's recipe and of its encoded arguments.

`key_call` takes any function and arguments. It finds the callee, which depends on the classes and
functions among the arguments too, and has that callee's `Keyer` make the `Call`.
"""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from dots._calls.callees import Callee, callee_of, function_name
from dots._calls.keyers import NAMED, Argument, are_small, encode_arguments, named_generators
from dots._calls.options import Options
from dots._calls.session import Caller
from dots._calls.signatures import _apply, normalize
from dots._keys import plain_data, quoted, views
from dots._keys.data import Encoder, States, plain
from dots._keys.libraries import holds_users_code
from dots._protocol.messages import Call


class KeyedCall(Struct):
    callee: Callee
    call: Call  # Its arguments are yet to be pickled.
    parameters: tuple[str, ...]
    arguments: list[Argument] | None = None  # None if plain pickle will do for them.
    per_context: bool = False
    has_files: bool = False
    copies_files: bool = False  # Packing the arguments would.
    generators: dict[str, Any] = {}  # In the arguments.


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
    aside: dict[str, Argument] = {}
    if options.ignore_args:
        shown = name or function_name(function, parent)
        shape, names, values, aside = _set_aside(shown, shape, names, values, options.ignore_args)
    # The user's code must travel, so it counts even in an argument that does not.
    code = {id(c): c for each in aside.values() for c in each.code if holds_users_code(c)}
    # So do the functions that a formula calls.
    texts = (*values, *quoted.called([each.value for each in aside.values()])) if aside else values
    callee = None
    if are_small(values) and not code:
        callee = callee_of(parent, (function,), options, name, owner)
    if callee and not naming_code(callee, texts):
        keyed = KeyedCall(callee, callee.keyer.small_call(values, shape), names[:NAMED])
    else:
        encoder = Encoder(states=States.OF_ARGUMENTS)
        arguments = encode_arguments(name or function_name(function, parent), values, encoder)
        roots = {id(function): function} | {id(c): c for each in arguments for c in each.code}
        roots |= code
        callee = callee_of(parent, tuple(roots.values()), options, name, owner)
        if named := naming_code(callee, texts):
            roots |= {id(each): each for each in named}
            callee = callee_of(parent, tuple(roots.values()), options, name, owner)
        keyed = _key_objects(callee, encoder, arguments, shape, list(roots))
        keyed.parameters, keyed.generators = names[:NAMED], named_generators(names, arguments)
        if len(values) == callee.count and not any(each.large for each in arguments):
            keyed.call.arguments_hash = plain_data.hash_of(values)
    if aside:
        keyed.arguments = keyed.arguments or []
        keyed.generators |= named_generators([*aside], [*aside.values()])
    call = keyed.call
    if len(values) != callee.count or not call.arguments_hash:
        call.arguments_hash = call.key
    if keyed.parameters != callee.template.parameters:
        call.parameters = keyed.parameters
    return keyed


def naming_code(callee: Callee, values: tuple[Any, ...]) -> list[Any]:
    """Returns code that reaches the globals which a formula or a query among the values names."""
    places = callee.code.reach.evaluated.values()
    return [x for namespace, bare in places if (x := quoted.naming(values, namespace, bare=bare))]


def _key_objects(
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
    return keyed


def _set_aside(
    function: str, shape: tuple[str, ...], names: tuple[str, ...], values: tuple[Any, ...],
    ignored: tuple[str, ...],
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[Any, ...], dict[str, Argument]]:  # fmt: skip
    """Takes out what `ignore_args` names, and returns that too."""
    left_out = {name: x for name, x in zip(names, values, strict=True) if name in ignored}
    encoder = Encoder(states=States.OF_ARGUMENTS)
    arguments = encode_arguments(function, list(left_out.values()), encoder)
    kept = [n for n, name in enumerate(names) if name not in ignored]
    shape = *(each for each in shape if each[1:] not in ignored), *(f"~{x}" for x in ignored)
    aside = dict(zip(left_out, arguments, strict=True))
    return shape, tuple(names[n] for n in kept), tuple(values[n] for n in kept), aside


def generators_in(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any],
    wanted: Collection[str] | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Finds them as `key_call` does, but only in the parameters of those that are `wanted`."""
    _, names, values = normalize(function, args, kwargs)
    chosen = names if wanted is None else {each[1:].rpartition(")")[0] for each in wanted}
    pairs = {name: value for name, value in zip(names, values, strict=True) if name in chosen}
    encoder = Encoder(states=States.OF_ARGUMENTS)
    return named_generators([*pairs], encode_arguments("", [*pairs.values()], encoder))
