"""What a code object says, and which names it uses, with no regard to lines or comments.

A scan of `def f(x): return config.paths.ROOT / x` has a digest of the instructions and constants,
and the *chain* `("config", "paths", "ROOT")`, which the walk follows. Nested code is included.
"""

import bisect
import dis
import itertools
import sys
import types
import weakref
from typing import Any

from msgspec import Struct, field

from dots._keys.data import ATOMS, digest, plain

_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_NOISE = frozenset({"EXTENDED_ARG", "PUSH_NULL"})
_STORES = frozenset({"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR"})
_MUTATORS = frozenset(
    "add append clear discard extend fill insert pop remove reverse setdefault sort update".split()
)
_IMPORTERS = frozenset({"import_module", "__import__"})
_LOCATORS = (("pkgutil", "resolve_name"), ("pydoc", "locate"), ("runpy", "run_module"))
_CALLEES = frozenset(
    {*_LOADS, *ATTRIBUTES, "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"}
)
_SETTERS = frozenset({"setattr", "__setattr__", "vars", "__dict__"})
_NAMESPACES = frozenset({"f_globals", "__globals__"})


class Scan(Struct, eq=False):
    """The digest of one code object, and the names that it and the code within it use."""

    digest: bytes
    # A global and the attributes taken from it. A last "" says that it is only assigned to.
    chains: dict[tuple[str, ...], None] = field(default_factory=dict)
    imports: dict[tuple[int, str, tuple[str, ...]], None] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)  # Globals, and attributes of globals.
    tested: set[str] = field(default_factory=set)  # Globals that it compares with None.
    mutated: set[str] = field(default_factory=set)  # Those that it visibly changes in place.
    nonlocals: set[str] = field(default_factory=set)  # Those that it assigns to.
    attributes: set[str] = field(default_factory=set)
    texts: dict[str, None] = field(default_factory=dict)  # Its string constants.
    variables: set[str] = field(default_factory=set)
    keywords: set[str] = field(default_factory=set)  # And the strings in other constant tuples.
    seeds: bool = False  # It calls something named `seed`.
    reads_any_global: bool = False
    imports_any_module: bool = False


# By id, since code objects that compare equal may differ in their constants' types.
_scans: dict[int, Scan] = {}


def scan(code: types.CodeType) -> Scan:
    if (found := _scans.get(id(code))) is None:
        found = _scans[id(code)] = Scan(_digest(code))
        _collect(code, found)
        weakref.finalize(code, _scans.pop, id(code), None).atexit = False
    return found


def may_store(code: types.CodeType, attribute: str) -> bool:
    """Whether the code, or code within it, may give any object an attribute of this name."""
    steps = dis.get_instructions(code)
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return (
        not _SETTERS.isdisjoint(code.co_names)
        or any(step.opname == "STORE_ATTR" and step.argval == attribute for step in steps)
        or any(may_store(each, attribute) for each in inner)
    )


def _digest(code: types.CodeType) -> bytes:
    constants, steps = code.co_consts, (code.co_code, code.co_exceptiontable)
    if "__firstlineno__" in code.co_names:  # From Python 3.13, a class body stores its first line.
        if sys.version_info >= (3, 14):
            constants, steps = _steps_without_line(code), (b"", b"")
        else:
            constants = _constants_without_line(code)
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return digest(plain((counts, names, (*steps, sys.version_info[:2]))), _constant(constants))


def _constants_without_line(code: types.CodeType) -> tuple[Any, ...]:
    loads = [each for each in dis.get_instructions(code) if each.opname == "LOAD_CONST"]
    line = [each.arg for each in loads if each.argval == code.co_firstlineno]
    if len(line) != 1:
        return code.co_consts
    return tuple(None if index in line else each for index, each in enumerate(code.co_consts))


def _steps_without_line(code: types.CodeType) -> tuple[Any, ...]:
    """Lists a class body's steps, without the line that decides how constants are numbered."""
    listing: Any = dis.Bytecode(code)
    steps = [each for each in listing if each.opname != "EXTENDED_ARG"]
    offsets = [each.offset for each in steps]
    found: list[Any] = []
    for each in steps:
        if each.opcode in dis.hasjrel:
            found.append((each.opname, bisect.bisect_left(offsets, each.argval)))
        else:
            found.append((each.opname, each.argval if each.opcode in dis.hasconst else each.arg))
    stores = (at for at, x in enumerate(steps) if x.opname == "STORE_NAME")
    if at := next((at for at in stores if steps[at].argval == "__firstlineno__"), 0):
        found[at - 1] = None
    for entry in listing.exception_entries:
        found.append((*(bisect.bisect_left(offsets, each) for each in entry[:3]), *entry[3:]))
    return tuple(found)


def _constant(value: Any) -> bytes:
    if type(value) in ATOMS:
        return plain(value)
    if isinstance(value, types.CodeType):
        return b"C" + scan(value).digest
    if isinstance(value, frozenset):
        return b"Z" + digest(*sorted(map(_constant, value)))
    if isinstance(value, slice):
        return b"S" + _constant((value.start, value.stop, value.step))
    return b"#" + digest(*map(_constant, value))


def _collect(code: types.CodeType, into: Scan) -> None:
    steps = [each for each in dis.get_instructions(code) if each.opname not in _NOISE]
    stores = {_start(step) for step in steps if step.opname in _STORES}
    calls = {_start(step) for step in steps if step.opname.startswith("CALL")}
    into.seeds |= any(
        step.argval == "seed" and step.opname in _CALLEES and _start(step) in calls
        for step, after in itertools.pairwise(steps)
        if after.opname not in ATTRIBUTES
    )
    into.keywords.update(
        x for each in code.co_consts if type(each) is tuple for x in each if type(x) is str
    )
    into.attributes.update(code.co_names)
    into.reads_any_global |= not _NAMESPACES.isdisjoint(code.co_names)
    into.variables.update(code.co_varnames, code.co_cellvars, code.co_freevars)
    for index, step in enumerate(steps):
        if step.opname in _LOADS:
            chain = _collect_chain(steps, index, into)
            if chain[-1] in _MUTATORS or _start(step) in stores:
                into.mutated.update(chain)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            into.assigned.add(step.argval)
        elif step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars:
            into.nonlocals.add(step.argval)
        elif step.opname == "LOAD_CONST" and isinstance(step.argval, str):
            into.texts[step.argval] = None
        elif step.opname == "IMPORT_NAME":
            level, names = steps[index - 2].argval, steps[index - 1].argval
            into.imports[level, step.argval, names or ()] = None
        elif step.opname in ATTRIBUTES and step.argval in _IMPORTERS:
            into.imports_any_module |= steps[index - 1].opname not in _LOADS
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            _collect(constant, into)


def _start(step: dis.Instruction) -> object:
    """Where the step's expression starts, which `TABLE` shares with the store in `TABLE[k] = v`."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _collect_chain(steps: list[dis.Instruction], start: int, into: Scan) -> tuple[str, ...]:
    end = start + 1
    while steps[end].opname in ATTRIBUTES:
        end += 1
    chain = tuple(step.argval for step in steps[start:end])
    after = steps[end : end + 2]
    if after[0].opname in ("STORE_ATTR", "DELETE_ATTR"):
        into.assigned.add(after[0].argval)
        chain += ("",)
    elif after[0].opname == "COPY" and after[1].opname in ATTRIBUTES:  # As in `a.b += 1`.
        into.assigned.add(after[1].argval)
    elif after[0].opname.endswith("_NONE"):
        into.tested.add(chain[-1])
    into.chains[chain] = None
    if chain in (("globals",), ("eval",), ("exec",)):
        into.reads_any_global = True
    elif chain[:2] == ("sys", "modules") or chain in _LOCATORS:
        into.reads_any_global = into.imports_any_module = True
    elif chain[-1] in _IMPORTERS:
        name = after[0].argval if after[0].opname == "LOAD_CONST" else None
        if isinstance(name, str) and name[:1] != "." and after[1].opname in ("PRECALL", "CALL"):
            into.imports[0, name, ()] = None
        else:
            into.imports_any_module = True
    return chain
