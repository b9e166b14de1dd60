"""Proves that a function uses `time.time()` only as a stopwatch.

    began = time.time()
    work()
    return time.time() - began

A *reading* is such a call, or a local variable that holds nothing else. If each reading is only
stored in such a variable, or is one side of a subtraction of two readings, no result can tell the
date. Whatever the proof does not recognise fails it, and the thread is then live.
"""

import dis
import re
import time
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_NOISE = frozenset({"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "NOT_TAKEN"})
_VARIABLE_STEP = re.compile("(?:LOAD|STORE)_FAST")
_NAMES = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST"})
_READ = "a reading"


class _Step(NamedTuple):
    name: str
    value: Any
    start: int
    is_target: bool  # Of a jump.


def proven_calls(code: types.CodeType, names: Mapping[str, Any]) -> list[range] | None:
    """Returns the offsets of all the readings in the code, or None if the proof fails."""
    steps = _with_readings(list(_steps(code)), names)
    parameters = code.co_argcount + code.co_kwonlyargcount + (code.co_flags >> 2 & 3).bit_count()
    held = set(code.co_varnames[parameters:]) - set(code.co_cellvars)

    def is_reading(at: int) -> bool:
        step = steps[at]
        return step.name == _READ or (step.name == "LOAD_FAST" and step.value in held)

    def follows_readings(at: int, count: int) -> bool:
        straight = not any(each.is_target for each in steps[at - count + 1 : at + 1])
        return count <= at < len(steps) and straight and all(map(is_reading, range(at - count, at)))

    def is_difference(at: int) -> bool:
        return follows_readings(at, 2) and steps[at][:2] == ("BINARY_OP", "-")

    stores = [at for at, step in enumerate(steps) if step.name == "STORE_FAST"]
    held &= {steps[at].value for at in stores}
    while others := held & {steps[at].value for at in stores if not follows_readings(at, 1)}:
        held -= others
    for at in filter(is_reading, range(len(steps))):
        is_stored = at + 1 in stores and steps[at + 1].value in held
        if not (is_stored or is_difference(at + 1) or is_difference(at + 2)):
            return None
    if held and {"locals", "vars", "eval", "exec"}.intersection(code.co_names):
        return None
    return [range(x.start, steps[at + 1].start) for at, x in enumerate(steps) if x.name == _READ]


def _steps(code: types.CodeType) -> Iterator[_Step]:
    """From Python 3.13, one instruction may load or store two variables."""
    is_target = False
    for each in dis.get_instructions(code):
        is_target |= each.is_jump_target
        if each.opname in _NOISE:
            continue
        names = _VARIABLE_STEP.findall(each.opname) or [each.opname]
        value = each.argrepr.rstrip("=") if each.opname == "BINARY_OP" else each.argval
        for name, its in zip(names, value if len(names) == 2 else [value], strict=True):
            yield _Step(name, its, each.offset, is_target)
            is_target = False


def _with_readings(steps: list[_Step], names: Mapping[str, Any]) -> list[_Step]:
    """Makes one step of each call of the clock."""
    found: list[_Step] = []
    for step in steps:
        found.append(step)
        is_copy = step.name == "STORE_FAST" and found[-2][:2] == ("COPY", 1)
        if is_copy and not (step.is_target or found[-2].is_target):  # As in `a = b = time.time()`.
            found[-2:] = [step, step._replace(name="LOAD_FAST")]
        if step[:2] != ("CALL", 0):
            continue
        has_attribute = found[-2].name in ("LOAD_ATTR", "LOAD_METHOD")
        first, *rest = found[-2 - has_attribute :]
        called = names.get(first.value) if first.name in _NAMES else None
        if has_attribute:
            called = vars(called).get(rest[0].value) if type(called) is types.ModuleType else None
        is_clock = called is time.time or called is time.time_ns
        if is_clock and not any(each.is_target for each in rest):
            found[-2 - has_attribute :] = [_Step(_READ, None, first.start, first.is_target)]
    return found
