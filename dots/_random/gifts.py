"""How a parent hands a generator to a fork, and takes it back at the join.

    random.seed(1)
    a, b = sample(), sample()       a gets the state as it is, and *holds* the generator
    dots.join([a, b])               b gets a state that is derived from it
    random.random()                 this goes on from where a left off

So forks that are joined one by one equal plain calls, and others never repeat each other. A derived
seed is a hash of the state's id, the fork's lineage and its number. The id also covers a *salt*,
which changes whenever a state is handed down or comes back used. Without it, a parent and its
first child, who start in one state, would derive the same seeds.

Nothing here may depend on timing: a generator changes only at a fork, a join or a seeding.
"""

from typing import NamedTuple

from xxhash import xxh3_128_digest

from dots._protocol.messages import Footprint, GeneratorState
from dots._random import process
from dots._random.counts import Counts
from dots._random.streams import Batch, Generators, Source


class Gift(NamedTuple):
    """What one fork gets of one generator."""

    given: GeneratorState
    seed: bytes  # Empty if it gets the state unchanged.
    counts: Counts


def derived_seed(given: GeneratorState, lineage: bytes, counts: Counts) -> bytes:
    return xxh3_128_digest(given.id + lineage + counts.next(lineage).to_bytes(8))


def give(
    generators: Generators,
    source: Source,
    name: str,
    lineage: bytes,
    batch: Batch | None,
    holder: object,
) -> Gift:
    """The fork gets the state unchanged if it brings a `holder`, and nobody holds it yet."""
    pinned = source.pinned.get(batch) if batch else None
    if pinned and pinned[2] == source.seedings:
        given, counts, holder = *pinned[:2], None
    else:
        given, counts = generators.refresh(source), source.counts
        if given.name != name:
            given = source.given = GeneratorState(name, given.state, given.id, given.is_seeded)
        if batch:
            source.pinned[batch] = given, counts, source.seedings
    if given.name != name:
        given = GeneratorState(name, given.state, given.id, given.is_seeded)
    if holder is not None and source.holder is None:
        source.holder = holder
        return Gift(given, b"", counts)
    return Gift(given, derived_seed(given, lineage, counts), counts)


def take_back(
    generators: Generators, source: Source, holder: object, given: GeneratorState, end: Footprint
) -> bool:
    """For the join of a fork that has held the generator, and has ended with that footprint.

    Returns whether the parent has drawn from it meanwhile, and so has had the thread's numbers.
    """
    is_used = end.drew or end.is_sample
    now = generators.refresh(source) if is_used else given
    if source.holder is not holder:  # It has been seeded since.
        return False
    source.holder = None
    if not is_used:
        return False
    source.salt, source.given = xxh3_128_digest(given.id + source.salt), None
    if (left := next((each for each in end.left if each.name == given.name), None)) is None:
        return False
    has_repeated = now.state != given.state and not left.was_replaced
    if source.name:
        generators.note_use(source)
    if source.saved is not None:
        source.saved = left.state
        return has_repeated
    with process.quiet():
        if now.state == given.state:
            source.generator.write(left.state)
        else:  # The parent has drawn too, and is in the middle of the thread's numbers.
            source.generator.derive(xxh3_128_digest(now.id + given.id))
    if not source.is_seeded:
        source.generator.note_unseeded()
    return has_repeated


def pin_hidden(generators: Generators, batch: Batch) -> None:
    """For a batch whose first fork comes after more or fewer of its items."""
    for name in process.MODULES:
        if source := generators.sources.get(name):
            source.pinned[batch] = generators.refresh(source), source.counts, source.seedings


def keep_pins(generators: Generators, batch: Batch) -> None:
    """Seedings so far were not the doing of the batch's items."""
    for name in process.MODULES:
        if (source := generators.sources.get(name)) and (pinned := source.pinned.get(batch)):
            source.pinned[batch] = *pinned[:2], source.seedings
