"""Proves of simple code that it changes nothing but its own arguments and what it makes.

Such code needs no check of the globals between its inline forks. Whatever is not listed here fails
the proof, which costs only those checks.
"""

import builtins
import dis
import itertools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from dots._keys import bytecode, origins, plain_data
from dots._keys.bindings import cell_contents
from dots._keys.origins import MISSING

_FUNCTIONS = 64
_ITEMS = 2**20
_HARMLESS = {
    "builtins": "abs all any bin bool bytearray bytes chr complex dict divmod enumerate filter "
    "float format frozenset hash hex int isinstance iter len list map max min next oct ord pow "
    "print range repr reversed round set slice sorted str sum tuple zip",
    "bisect": "bisect bisect_left bisect_right",
    "collections": "Counter defaultdict deque",
    "dots": "cancel join",
    "fractions": "Fraction",
    "functools": "reduce",
    "hashlib": "blake2b blake2s md5 sha1 sha256 sha512",
    "heapq": "merge nlargest nsmallest",
    "operator": "add and_ itemgetter mul or_ sub xor",
    "random": "Random",
    "struct": "pack unpack",
    "time": "monotonic perf_counter process_time sleep thread_time",
    "zlib": "adler32 crc32",
}
_HARMLESS_MODULES = ("cmath", "itertools", "math")
_WRITERS = {"bisect": "insort", "heapq": "heapify heappop heappush heappushpop heapreplace"}
_WRITING_METHODS = frozenset(
    "add append clear difference_update discard extend insert intersection_update pop popitem "
    "remove reverse setdefault shuffle sort symmetric_difference_update update".split()
)
_WAYS_OUT = frozenset({"ag_frame", "cr_frame", "gi_frame", "tb_frame", "local"})
_FORBIDDEN = frozenset(
    "DELETE_ATTR DELETE_GLOBAL IMPORT_NAME LOAD_BUILD_CLASS MATCH_CLASS STORE_ATTR "
    "STORE_GLOBAL".split()
)
_MAKERS = frozenset(
    "BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET LIST_EXTEND LOAD_CONST LOAD_SMALL_INT "
    "SET_UPDATE".split()
)
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK")
_VARIABLE_STEP = re.compile("(?:LOAD|STORE)_FAST")
_ITEM_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR")


def is_inert(function: object) -> bool:
    """With all that it reaches, for as long as its globals stay as they are."""
    return _Proof().holds_for(function)


class _Proof:
    def __init__(self) -> None:
        self.writes = False  # To a container that it may not have made.
        self.holds_containers = False  # In a global, a default or a closure.
        self._functions: set[types.FunctionType] = set()

    def holds_for(self, function: object) -> bool:
        return self.accepts(function) and not (self.writes and self.holds_containers)

    def accepts(self, value: Any) -> bool:
        if (forked := origins.forked_function(value)) is not MISSING:
            value = forked
        if (fixed := plain_data.is_fixed((value,), _ITEMS)) is not None:
            self.holds_containers |= not fixed
            return True
        if _is_among(value, _WRITERS):
            self.writes = True
            return True
        if _is_harmless(value):
            return True
        return type(value) is types.FunctionType and self._accepts_function(value)

    def _accepts_function(self, function: types.FunctionType) -> bool:
        if function in self._functions:
            return True
        self._functions.add(function)
        scan = bytecode.scan(function.__code__)
        if len(self._functions) > _FUNCTIONS or scan.nonlocals & {*function.__code__.co_freevars}:
            return False
        held = [*_enclosed(function), *(function.__defaults__ or ())]
        held += [*(function.__kwdefaults__ or {}).values(), *vars(function).values()]
        held += [_resolve(chain, function.__globals__) for chain in scan.chains]
        codes = _nested(function.__code__)
        return all(map(self._accepts_code, codes)) and all(map(self.accepts, held))

    def _accepts_code(self, code: types.CodeType) -> bool:
        steps = list(_single_steps(code))
        own = _own_variables(code, steps)

        def is_own(index: int, until: int) -> bool:
            straight = not any(each.is_jump_target for each in steps[index + 1 : until + 1])
            return straight and steps[index].opname in _LOADS and steps[index].argval in own

        for index, step in enumerate(steps):
            if step.opname in _FORBIDDEN:
                return False
            if step.opname in bytecode.ATTRIBUTES:
                if step.argval.startswith("_") or step.argval in _WAYS_OUT:
                    return False
                self.writes |= step.argval in _WRITING_METHODS and not is_own(index - 1, index)
            elif step.opname in _ITEM_STORES:
                simple = steps[index - 1].opname in (*_LOADS, "LOAD_CONST", "LOAD_SMALL_INT")
                self.writes |= not (simple and is_own(index - 2, index))
            elif step.opname == "BINARY_OP" and step.argrepr.endswith("="):
                store = steps[index + 1]
                self.writes |= not (store.opname == "STORE_FAST" and store.argval in own)
            else:
                self.writes |= step.opname == "STORE_SLICE"
        return True


class _Step(NamedTuple):
    opname: str
    argval: Any
    argrepr: str
    is_jump_target: bool


def _single_steps(code: types.CodeType) -> Iterator[_Step]:
    """From Python 3.13, one instruction may load or store two variables."""
    for each in dis.get_instructions(code):
        if len(parts := _VARIABLE_STEP.findall(each.opname)) == 2:
            yield _Step(parts[0], each.argval[0], "", each.is_jump_target)
            yield _Step(parts[1], each.argval[1], "", False)
        elif each.opname != "NOT_TAKEN":
            yield _Step(each.opname, each.argval, each.argrepr, each.is_jump_target)


def _own_variables(code: types.CodeType, steps: list[_Step]) -> set[str]:
    """Those that only ever hold a constant, or a container that this code has just made."""
    parameters = code.co_argcount + code.co_kwonlyargcount + (code.co_flags >> 2 & 3).bit_count()
    own = set(code.co_varnames[parameters:])
    for before, step in itertools.pairwise(steps):
        if step.opname == "STORE_FAST":
            computed = before.opname == "BINARY_OP" and before.argrepr != "[]"
            if step.is_jump_target or not (computed or before.opname in _MAKERS):
                own.discard(step.argval)
    return own


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _nested(each)


def _enclosed(function: types.FunctionType) -> Iterator[Any]:
    """What it takes from its closure, as `_resolve` gives that for a global."""
    contents = map(cell_contents, function.__closure__ or ())
    cells = dict(zip(function.__code__.co_freevars, contents, strict=True))
    for code in _nested(function.__code__) if cells else ():
        steps = list(dis.get_instructions(code))
        for index, step in enumerate(steps):
            if step.opname == "LOAD_DEREF" and step.argval in cells:
                taken = itertools.takewhile(
                    lambda x: x.opname in bytecode.ATTRIBUTES, steps[index + 1 :]
                )
                yield _resolve((step.argval, *(each.argval for each in taken)), cells)


def _resolve(chain: tuple[str, ...], namespace: dict[str, Any]) -> Any:
    """As far as it leads through modules."""
    value = namespace.get(chain[0], vars(builtins).get(chain[0], MISSING))
    for name in chain[1:]:
        if not isinstance(value, types.ModuleType):
            break
        value = vars(value).get(name, MISSING)
    return value


def _is_harmless(value: Any) -> bool:
    if isinstance(value, type) and issubclass(value, BaseException):
        return value.__module__ in ("builtins", "dots")
    native = isinstance(value, type | types.BuiltinFunctionType)
    return (native and value.__module__ in _HARMLESS_MODULES) or _is_among(value, _HARMLESS)


def _is_among(value: Any, table: dict[str, str]) -> bool:
    """A patch of the user's in its place does not count."""
    found = (
        getattr(sys.modules.get(module), name, MISSING)
        for module, names in table.items()
        for name in names.split()
    )
    if value is MISSING or not any(each is value for each in found):
        return False
    module = value.__globals__["__name__"] if type(value) is types.FunctionType else None
    return origins.origin(module or type(value).__module__) is origins.CodeOrigin.LIBRARY and (
        not isinstance(value, type) or not origins.is_users_class(value)
    )
