"""`dots.put`: an input that is hashed and shipped once, for any number of forks."""

from typing import TypeVar, cast

from dots._errors import DotsError
from dots._keys.data import Encoder, States, Unkeyable
from dots._program.clusters import current_session
from dots._values.pickling import Pickler
from dots._values.puts import Put

T = TypeVar("T")


def put(value: T) -> T:
    """Hash and ship a large value once, instead of at every fork.

    Pass what this returns to any number of forks: each thread receives the value as it is now.
    The handle is typed as the value so that those calls check, but it is good for nothing else.
    """
    if isinstance(value, Put) or current_session().serial:
        return value
    store, encoder = current_session().store, Encoder(states=States.OF_GLOBALS)
    try:
        encoded = encoder.encode(value)
    except Unkeyable as error:
        raise DotsError(f"cannot pickle the value given to dots.put: {error}") from None
    packed = Pickler(store, shares_memory=True).pack(value)
    files = [name for name, _ in encoder.files]
    made = Put(packed, encoded, encoder.code, store, files, encoder.generators)
    made._dots_shared = encoder.per_context
    return cast(T, made)
