"""Finds, in the first run, an attribute that will give its object another key in the next.

    class Model:
        def __init__(self): self.made_at, self.tag = time.time(), uuid.uuid4().hex

A call with such an object is never reused, and never resumes. So this looks through what a key
would hold for values that were born in this process: its addresses, its random ids, and the time.
"""

import datetime
import itertools
import re
import time
from collections.abc import Collection
from typing import Any

from dots._keys.data import Encoder, Leniency, States
from dots._keys.reducing import Traits
from dots._random import entropy

_STEPS = 5000  # It runs once for each function, and must not delay the first fork.
_ITEMS = 64  # Of each list.
_NEAR_BYTES = 2**34
_HOMES = id(object()), id(type("OnTheHeap", (), {}))
_IMPORTED_AT = time.time()
_BEFORE_S = 30  # The program may have made objects before it imported DOTS.


class _Done(BaseException):
    """Ends the search, with what it has found."""


def find(name: str, value: object) -> str:
    """Returns words such as "`model.tag` holds a random id", or else nothing."""
    try:
        _Search(name).encode(value)
    except _Done as done:
        return str(done)
    except Exception:
        pass
    return ""


class _Search(Encoder):
    def __init__(self, name: str) -> None:
        super().__init__(Leniency.ALL, states=States.OF_ARGUMENTS)
        self._steps, self._objects = 0, 0
        self._path = [name]

    def _add(self, value: Any) -> None:
        self._steps += 1
        if self._steps > _STEPS:
            raise _Done
        if self._objects and (what := _born_here(value)):
            raise _Done(f"`{''.join(self._path)}` holds {what}")
        super()._add(value)

    def _add_items(self, items: Collection[object]) -> None:
        for each in itertools.islice(items, _ITEMS):
            self._add(each)

    def _add_container(self, value: Any, kind: type) -> None:
        if kind is set:
            return self._add_items(value)
        pairs = value.items() if kind is dict else zip(range(_ITEMS), value, strict=False)
        for name, each in pairs:
            is_attribute = self._objects and type(name) is str and name.isidentifier()
            self._path.append(f".{name}" if is_attribute else f"[{name!r:.40}]")
            self._add(each)
            self._path.pop()

    def _add_instance(self, value: Any, kind: type, traits: Traits) -> bool:
        self._objects += 1
        try:
            return super()._add_instance(value, kind, traits)
        finally:
            self._objects -= 1

    def _add_array(self, array: Any, kind: type, *, plain_array: bool) -> None:
        """An array's numbers are its owner's data."""

    def _add_buffer(self, tag: bytes, data: bytes | bytearray | memoryview) -> None:
        """And so is a long text."""


def _born_here(value: Any) -> str:
    kind = type(value)
    if kind is int and value > 2**40:
        is_id = value.bit_length() <= 128 and _is_random_id(f"{value:032x}")
        return "an address" if _is_address(value) else "a random id" * is_id
    if kind is float or kind is datetime.datetime:
        seconds = value if kind is float else (value.year > 2000 and value.timestamp())
        return "the present time" if _IMPORTED_AT - _BEFORE_S < seconds <= time.time() else ""
    if kind is str and 8 <= len(value) <= 1000:
        numbers = re.findall(r"0x[0-9a-f]{11,12}\b|\b[1-9]\d{13,14}\b", value)
        if any(_is_address(int(each, 0)) for each in numbers):
            return "an address"
        if any(map(_is_random_id, re.findall(r"[0-9a-f]{8,}", value.replace("-", "")))):
            return "a random id"
        if (stamp := re.search(r"20\d\d\D?\d\d\D?\d\d\D?\d\d\D?\d\d", value)) and _is_now(stamp[0]):
            return "the present time"
    return ""


def _is_address(number: int) -> bool:
    return number % 8 == 0 and any(abs(number - each) < _NEAR_BYTES for each in _HOMES)


def _is_random_id(digits: str) -> bool:
    """A UUID keeps the first four of its random bytes as they were."""
    return any(each in digits for each in entropy.recent_ids)


def _is_now(stamp: str) -> bool:
    minutes = range(int(_IMPORTED_AT) - 60, int(time.time()) + 60, 60)[-_ITEMS:]
    clocks = time.localtime, time.gmtime
    now = {time.strftime("%Y%m%d%H%M", clock(each)) for each in minutes for clock in clocks}
    return re.sub(r"\D", "", stamp) in now
