"""Turns one function's arguments into calls with keys.

A key is `digest(digest(recipe[:32] + arguments) + recipe[32:])`. The inner digest is the whole key
of format 2, and the outer one adds all that has counted since. The arguments are encoded in one of
two ways, and their values alone decide which: small atoms by `marshal`, all else by `Encoder`.
"""

import marshal
import pickle
import sys
import zlib
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from dots._keys import plain_data
from dots._keys.data import ATOMS, MARSHAL_FORMAT, Encoder, Unkeyable, plain
from dots._protocol import limits
from dots._protocol.messages import Call, Former, Template
from dots._values import pickling
from dots._values.puts import Put

NAMED = 16  # Arguments of a call that `history why` can name.
SMALL_BYTES = 4096
_SAMPLED_CALLS = 256  # Of small ones. Checksums of more would tell `history why` nothing new.
_NO_SHAPE = plain(((), None))[:-1]  # What comes before the values, if the shape is empty.
_new_digest = blake2b(digest_size=16).copy


class Argument(NamedTuple):
    value: object
    encoded: bytes
    code: list[Any]  # The functions, classes and modules in it.
    large: bool
    size_bytes: int = 0
    generators: Sequence[Any] = ()


def are_small(values: tuple[Any, ...]) -> bool:
    if not ATOMS.issuperset(map(type, values)):
        return False
    if (size_bytes := sum(map(sys.getsizeof, values))) < SMALL_BYTES:
        return True
    # A string grows when it is pickled, as it then keeps its UTF-8 form. A copy does not have that.
    fits = size_bytes < 8 * SMALL_BYTES
    return fits and sum(map(sys.getsizeof, marshal.loads(plain(values)))) < SMALL_BYTES


class Keyer:
    def __init__(self, template: Template, *, former_is_sure: bool | None) -> None:
        """With None, the history has no keys of format 2, and so calls do not carry theirs."""
        self._function, self._name = template.function, plain(template.function)
        self._inner = blake2b(template.recipe[:32], digest_size=16).copy
        self._more = template.recipe[32:] + (plain(template.ignored) if template.ignored else b"")
        self._released: Keyer | None = None
        self._former_recipe = b""
        self.former_is_sure, self._unsampled = former_is_sure, _SAMPLED_CALLS

    def was_keyed_by(self, template: Template) -> None:
        """Format 3 gave its calls the keys of that template."""
        self._released = Keyer(template, former_is_sure=None)

    def had_recipe(self, recipe: bytes) -> None:
        """Format 2 had this recipe for the function, in place of the template's first digests."""
        self._former_recipe = recipe[:32]

    def plain_call(self, values: tuple[Any, ...]) -> Call:
        """For plain data, with a value for each parameter."""
        if are_small(values):
            return self.small_call(values)
        call = self.encoded_call(encode_arguments(self._function, values, Encoder()), (), [])
        call.arguments_hash = plain_data.hash_of(values) or call.key
        call.arguments = pickle.dumps((values, {}), 5)
        return call

    def small_call(self, values: tuple[Any, ...], shape: tuple[str, ...] = ()) -> Call:
        dumped = marshal.dumps(values, MARSHAL_FORMAT)
        encoded = plain((shape, values)) if shape else _NO_SHAPE + dumped
        call = self._call(
            encoded, self._more, pickle.dumps((values, {}), 5), xxh3_128_digest(dumped)
        )
        if self._unsampled:
            self._unsampled -= 1
            call.checksums = tuple(map(zlib.crc32, map(plain, values[:NAMED])))
        return call

    def encoded_call(
        self,
        arguments: list[Argument],
        shape: tuple[str, ...],
        root_ids: list[int],
        more: bytes = b"",
        *,
        old_key_valid: bool = True,
    ) -> Call:
        """The code in the arguments counts by its place among the roots of the recipe."""
        places = {each: number for number, each in enumerate(root_ids)}
        numbered = [(each.encoded, [places[id(c)] for c in each.code]) for each in arguments]
        call = self._call(plain((shape, numbered)), self._more + more, b"", b"")
        call.checksums = tuple(zlib.crc32(each.encoded) for each in arguments[:NAMED])
        if call.former and not self._released:
            call.former.old_key_valid &= old_key_valid
        return call

    def _call(self, encoded: bytes, more: bytes, arguments: bytes, arguments_hash: bytes) -> Call:
        inner, outer = self._inner(), _new_digest()
        inner.update(encoded)
        outer.update((former := inner.digest()) + more)
        lineage = xxh3_128_digest(self._name + encoded)
        call = Call(0, outer.digest(), arguments, lineage, arguments_hash)
        if self.former_is_sure is not None:
            if self._former_recipe:
                former = blake2b(self._former_recipe + encoded, digest_size=16).digest()
            call.former = Former(former, former, self.former_is_sure)
        if released := self._released:
            key = released._call(encoded, released._more + more[len(self._more) :], b"", b"").key
            call.former = Former(key, key, old_key_valid=True)
        return call


def encode_arguments(function: str, values: Sequence[object], encoder: Encoder) -> list[Argument]:
    arguments = []
    for value in values:
        if type(value) is Put:
            arguments.append(
                Argument(value, value.encoded, value.code, False, 0, value._dots_generators)
            )
            encoder.files += value._dots_files()
            encoder.per_context |= value._dots_shared
            continue
        before, known = encoder.size_bytes, len(encoder.generators)
        try:
            encoded = encoder.encode(value)
        except Unkeyable as error:
            raise unpicklable(function, error) from None
        size_bytes = encoder.size_bytes - before
        large = size_bytes >= limits.CARRIED_BYTES
        generators = encoder.generators[known:]
        arguments.append(Argument(value, encoded, encoder.code, large, size_bytes, generators))
    # Arguments that share an object must be pickled together, so that they still share it.
    return [each._replace(large=False) for each in arguments] if encoder.shared else arguments


def named_generators(names: Sequence[str], arguments: Sequence[Argument]) -> dict[str, Any]:
    """Names the generators in the arguments, as a slot will find them."""
    return {
        f"({name}){number}": each
        for name, argument in zip(names, arguments, strict=True)
        for number, each in enumerate(argument.generators)
    }


def unpicklable(function: str, error: Exception) -> Exception:
    advice = "pass plain data, and create such objects inside the thread"
    return pickling.unpicklable(f"an argument of {function}", error, advice)
