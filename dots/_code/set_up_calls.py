"""Notes the calls that set a library up, and makes them again in a slot.

    socket.setdefaulttimeout(3)      # Found in the source, and heard through a stand-in.
    dots.setup(load_plugins, "gpu")  # Given by the user.

Each is pickled as it is made, counts in the keys of later forks, and travels with them. A slot
makes those that it lacks. Nothing can take a call back, so a slot that has made others, or whose
threads have, is `Unfit`, and the thread goes to a new process.
"""

import contextlib
import functools
import importlib
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dots._errors import DotsError
from dots._footprints.events import muted
from dots._keys import origins, replaced
from dots._keys.bindings import import_owner
from dots._keys.data import Encoder, States, digest
from dots._keys.reach import Reach
from dots._keys.setups import MadeCall, made
from dots._random.kinds import kind_of
from dots._values.pickling import pickled_whole

MOST = 1000  # Each fork carries all that came before it.
Step = tuple[tuple[Any, ...], dict[str, Any]]  # A decorator with arguments takes two.

listeners: list[Callable[[MadeCall], None]] = []
_SETS_ANEW = r".*\.(set|use|enable|disable)\w*"


class Unfit(Exception):
    """The slot's libraries are set up in another way than a thread needs."""


class _Making(threading.local):
    depth = 0


_making = _Making()


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """For a set-up call, since the calls within it are part of it."""
    _making.depth += 1
    try:
        yield
    finally:
        _making.depth -= 1


def is_heard() -> bool:
    return not _making.depth


def call_by_name(dotted: str, steps: Sequence[Step]) -> None:
    import_owner(dotted)
    top, *rest = dotted.split(".")
    if (thing := origins.resolve(dotted)) is origins.MISSING:  # Its package may be lazy.
        thing = functools.reduce(getattr, rest, importlib.import_module(top))
    for args, kwargs in steps:
        thing = thing(*args, **kwargs)


def prepare(
    library: str,
    name: str,
    function: Callable[..., object],
    step: Step,
    importer: str | None = None,
) -> MadeCall:
    """Describes a call that is about to be made, while its arguments and globals are as before."""
    importer = _importer() if importer is None else importer
    try:
        with muted(), unheard():
            encoded = (given := Encoder(states=States.OF_GLOBALS)).encode(step)
            encoded += (own := Encoder()).encode(function)
            if any(kind_of(type(each)).advances for each in given.generators):  # type: ignore[union-attr]
                raise ValueError("each would draw the same numbers from its random generator")
            reach = Reach((object, *own.code, *given.code))
            contents = list(reach.bindings.values()), function, step, given.code
            pickled = b"" if importer else pickled_whole(contents, reach.rewrapped)
    except Exception as error:
        problem = "" if importer else f"cannot be repeated in a slot ({error})"
        return MadeCall(library, name, importer=importer, problem=problem)
    pickled = pickled and pickle.dumps((sorted(reach.imports), pickled))
    key = digest(encoded, reach.recipe)
    call = MadeCall(library, name, key, pickled, importer)
    return call._replace(assigned=tuple(sorted(reach.assigned)), callbacks=tuple(given.code))


def refused(library: str, name: str, problem: str) -> MadeCall:
    importer = _importer()
    return MadeCall(library, name, importer=importer, problem="" if importer else problem)


def note(call: MadeCall) -> None:
    """Call once it has been made."""
    replaced.note_set_up(call.assigned)
    same = [each for each in made if each.library == call.library]
    if not call.digest or call.importer:
        is_known = any(each[:-1] == call[:-1] for each in same)
    elif call.leads:
        is_known = any(each.digest == call.digest and each.leads == call.leads for each in same)
    else:
        is_last = same and same[-1].digest == call.digest
        is_known = bool(is_last and re.fullmatch(_SETS_ANEW, call.function))
    if len(same) > MOST or is_known:
        return
    if len(same) == MOST:
        problem = f"and its like have been called over {MOST} times, which is too often to repeat"
        call = MadeCall(call.library, call.function, problem=problem)
    made.append(call)
    for each in () if call.importer else listeners:
        each(call)


def _importer() -> str:
    """Names the user's module that is being imported, if a slot would import it too."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        name = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and origins.origin(name) is origins.CodeOrigin.USER:
            return str(name)
    return ""


def missing(wanted: Sequence[MadeCall], libraries: frozenset[str], function: str) -> list[MadeCall]:
    """Returns the calls that this process has yet to make, for a thread of that function."""
    own, wanted = _steps([x for x in made if x.library in libraries]), _steps(wanted)
    for number, each in enumerate(own):
        if number < len(wanted) and _step(each) != _step(wanted[number]):
            raise Unfit(each.function)
        if number >= len(wanted) and each.leads != function:  # If so, it makes that call again.
            raise Unfit(each.function)
    return wanted[len(own) :]


def _step(call: MadeCall) -> object:
    return call.importer or call.digest


def _steps(calls: Sequence[MadeCall]) -> list[MadeCall]:
    """All the calls of one import are one step."""
    return list({x.importer or number: x for number, x in enumerate(calls)}.values())


def repeat(call: MadeCall) -> None:
    if call.importer:
        importlib.import_module(call.importer)
        if not any(each.importer == call.importer for each in made):
            made.append(call)
        return
    imports, pickled = pickle.loads(call.pickled)
    try:
        with unheard():
            for name in imports:
                import_owner(name)
            bindings, function, (args, kwargs), callbacks = pickle.loads(pickled)
            before = [each.with_value(each.present()) for each in bindings if each.imported()]
            for each in bindings:
                each.set(each.value)
            function(*args, **kwargs)
    except Exception as error:
        made.append(MadeCall(call.library, call.function, problem="has failed half-way"))
        if isinstance(error, ModuleNotFoundError):
            raise
        raise DotsError(f"the set-up call {call.function}() fails in a slot: {error!r}") from error
    for each in before:
        each.set(each.value)
    made.append(call._replace(callbacks=tuple(callbacks)))
