"""What a call of a library's function may do to that library, judged from its name and its code.

    def set_mode(mode):          # Its effect is the target `_MODE`, whose value then travels.
        global _MODE
        _MODE = mode

That is the best case, since nobody need know whether or when the call was made. A function that
does more, or is written in C, must be watched: a slot then repeats each call of it, if its name
says that it only sets something. Otherwise a fork after such a call is refused, as is one within a
`with` block whose effect is not known.
"""

import abc
import builtins
import contextvars
import dis
import enum
import functools
import inspect
import itertools
import re
import sys
import threading
import types
from typing import Any, NamedTuple

from dots._footprints import harmless
from dots._footprints.stand_ins import original_of
from dots._keys import bytecode, origins, registry
from dots._keys.origins import MISSING
from dots._keys.setups import CallSite, Target, Use, cells

# These are compiled at their first use.
_SETS = (
    r"(?i)_?(set(?!up|p$)|use(?!r)|enable|disable|(un|de)?register|config|switch|(de)?activate).*"
    r"|(add|reset)_.+|update|append|extend|insert|add"
)
_STARTS = r"(?i)(init|setup|install|monkey|patch).*"
_RETURNS_THE_OLD = r"(set|use|enable|disable|register)_.*"
_MODE = r"(?i).*(config|option|setting|mode$|context|env$|scope|default|precision|backend).*"
_CONTAINERS = (dict, list, set)


class Need(enum.Enum):
    """What a fork needs beyond the values of the targets."""

    NOTHING = enum.auto()
    REPEAT = enum.auto()
    REFUSAL = enum.auto()


class Effect(NamedTuple):
    need: Need = Need.NOTHING
    targets: tuple[Target, ...] = ()
    writes: bool = False  # Its code visibly changes its module.


def may_matter(site: CallSite) -> bool:
    top = site.function.partition(".")[0]
    known = harmless.sets_nothing(site.function) or registry.is_carried(site.function)
    return not known and top not in origins.OURS and origins.is_library(top)


def is_block(site: CallSite) -> bool:
    """Whether its effect lasts only while the code within it runs."""
    if site.use is Use.DECORATOR:
        return not re.fullmatch("(register|add_).*", site.function.rpartition(".")[2])
    return site.use in (Use.BLOCK, Use.NAMED_BLOCK)


def is_named_to_set_up(function: str) -> bool:
    return bool(re.fullmatch(f"{_SETS}|{_STARTS[4:]}", function.rpartition(".")[2]))


def effect_of(site: CallSite) -> Effect:
    """Call only if it `may_matter`. Until its library is imported, it has none."""
    owner_name, _, name = site.function.rpartition(".")
    thing = original_of(origins.resolve(site.function))
    if thing is MISSING:
        return Effect()
    block, sets = is_block(site), bool(re.fullmatch(_SETS, name))
    if isinstance(owner := origins.resolve(owner_name), _CONTAINERS) and not block:
        changes = site.use is Use.STATEMENT and type(owner) in _CONTAINERS
        if changes or not sets:
            return Effect(targets=(Target(owner_name, ""),) * changes)
    if name == "register" and (isinstance(owner, abc.ABCMeta) or hasattr(owner, "dispatch")):
        return Effect()  # The walk finds those.
    code = _read(_functions_of(thing, block=block))
    if code.is_whole and (code.targets or code.sets_variable):
        is_wanted = block or site.use is Use.STATEMENT or sets
        return Effect(targets=code.targets * is_wanted, writes=True)
    need = Need.NOTHING
    if block:
        is_mode = site.use is Use.BLOCK or (site.use is Use.NAMED_BLOCK and re.match(_MODE, name))
        is_carried = code.sets_variable and not code.targets
        need = Need.REFUSAL if code.targets or (is_mode and not is_carried) else need
    elif site.use is Use.VALUE:
        need = Need.REPEAT if code.targets and re.fullmatch(_RETURNS_THE_OLD, name) else need
    elif sets or site.use is Use.DECORATOR or site.function in registry.repeated:
        need = Need.REPEAT
    elif code.keeps_argument or re.fullmatch(_STARTS, name):
        need = Need.REFUSAL
    # A slot repeats a call on only one of its OS threads.
    local = [x for x in code.targets if isinstance(origins.resolve(x.owner), threading.local)]
    return Effect(need, tuple(local) * (need is Need.REPEAT), bool(code.targets))


def _functions_of(thing: Any, *, block: bool) -> tuple[types.FunctionType, ...]:
    if isinstance(thing, types.FunctionType):
        found = [inspect.unwrap(thing)]
    elif isinstance(thing, types.MethodType):
        found = [thing.__func__]
    else:
        kind = thing if isinstance(thing, type) else type(thing)
        names = ["__init__" if thing is kind else "__call__", *["__enter__"] * block]
        found = [getattr(kind, each, None) for each in names]
    return tuple(each for each in found if type(each) is types.FunctionType)


class _Code(NamedTuple):
    targets: tuple[Target, ...]
    is_whole: bool  # It calls nothing that could do more.
    sets_variable: bool  # A context variable, which travels in any case.
    keeps_argument: bool  # In a global.


@functools.lru_cache(1024)
def _read(functions: tuple[types.FunctionType, ...]) -> _Code:
    targets: list[Target] = []
    is_whole, sets_variable, keeps_argument = bool(functions), False, False
    for function in functions:
        if (module := origins.home(function)) is None:
            return _Code((), False, False, False)
        code, scan = function.__code__, bytecode.scan(function.__code__)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for before, step in itertools.pairwise(dis.get_instructions(code)):
            if step.opname == "STORE_GLOBAL":
                targets.append(Target(module.__name__, step.argval))
                keeps_argument |= "LOAD_FAST" in before.opname and before.argval in parameters
        is_whole &= not (scan.imports or scan.reads_any_global or scan.nonlocals)
        for chain in scan.chains:
            dotted = ".".join(filter(None, (module.__name__, *chain)))
            owner, last = _owner_of(dotted, chain)
            held = origins.resolve(owner)
            if isinstance(held, contextvars.ContextVar):
                sets_variable |= last == "set"
            elif chain[-1] == "" and isinstance(held, type | types.ModuleType):
                targets += [Target(owner, x) for x in sorted(scan.assigned) if x in vars(held)]
            elif chain[-1] == "" and type(getattr(held, "__dict__", None)) is dict:
                targets.append(Target(owner, ""))
            elif type(held) in _CONTAINERS:
                targets += [Target(owner, "")] * (owner.rpartition(".")[2] in scan.mutated)
            else:
                is_whole &= _is_inert(origins.resolve(dotted), chain)
        # It may do anything through the methods of its own object.
        is_whole &= not ("self" in parameters and _calls_self(code))
    return _Code(tuple(dict.fromkeys(targets)), is_whole, sets_variable, keeps_argument)


def _owner_of(dotted: str, chain: tuple[str, ...]) -> tuple[str, str]:
    """Parts a method from the object that it is called on. Anything else is its own owner."""
    owner, _, last = dotted.rpartition(".")
    is_method = len(chain) > 1 and chain[-1] and inspect.isroutine(origins.resolve(dotted))
    return (owner, last) if is_method else (dotted, "")


def _is_inert(value: object, chain: tuple[str, ...]) -> bool:
    if value is MISSING:
        return chain[0] not in ("setattr", "delattr") and (
            hasattr(builtins, chain[0]) or len(chain) == 1
        )
    if isinstance(value, type) and issubclass(value, BaseException | enum.Enum):
        return True
    top = str(getattr(value, "__module__", "")).partition(".")[0]
    is_module = isinstance(value, types.ModuleType)
    return top in ("_warnings", "copy", "_operator") or not (callable(value) or is_module)


def _calls_self(code: types.CodeType) -> bool:
    steps = itertools.pairwise(dis.get_instructions(code))
    is_new = sys.version_info >= (3, 12)
    return any(
        before.argval == "self"
        and (x.opname == "LOAD_METHOD" or (is_new and x.opname == "LOAD_ATTR" and (x.arg or 0) & 1))
        for before, x in steps
    )


def is_open(site: CallSite) -> bool:
    """Whether this OS thread is within the block."""
    frame: types.FrameType | None = sys._getframe()
    (first, last), module = site.lines, site.module or "__main__"
    while frame:
        if first <= (frame.f_lineno or 0) <= last and frame.f_globals.get("__name__") == module:
            code = frame.f_code
            is_around = code.co_name == (site.within or "<module>")
            if site.use is Use.DECORATOR:
                if not is_around:
                    return True
            # Lines alone do not tell a notebook's cells apart.
            elif is_around and (not cells() or site.function.split(".")[-1] in code.co_names):
                return True
        frame = frame.f_back
    return False
