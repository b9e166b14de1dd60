"""Pickles values, with large buffers set apart as blobs.

This differs from plain cloudpickle in two ways. A script's classes and functions are pickled by
name, so that a result replayed next week is an instance of that run's class; only a code package
carries their definitions. And a function sent by value uses its module's real globals, not a copy,
so that there is one `SIGMA` for all the code that reads it.
"""

import builtins
import functools
import importlib
import io
import marshal
import pickle
import sys
import threading
import types
from typing import Any, NamedTuple

import cloudpickle

from dots._errors import DotsError
from dots._keys import origins
from dots._keys.bindings import annotations_of, cell_contents
from dots._keys.data import ATOMS, LOCKS, WEAK, reduce_forward_reference, weak_contents
from dots._keys.origins import MISSING, Origin
from dots._values import classes
from dots._values.store import Held, Store
from dots._wire import limits
from dots._wire.messages import Value

_CACHED: Any = type(functools.cache(len))
_FUNCTION_STATE = ["__defaults__", "__kwdefaults__", "__qualname__", "__module__", "__doc__"]


class Packed(NamedTuple):
    """A value whose blobs are safe from deletion for as long as this object lives."""

    value: Value
    held: tuple[Held, ...] = ()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, store: Store, *, define: bool = False) -> None:
        # The callback must not refer to self, or a large argument would live until a collection.
        buffers: list[Held] = []

        def set_apart(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < limits.INLINE_BYTES:
                return True
            buffers.append(store.put(buffer.raw()))
            return False

        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5, buffer_callback=set_apart)
        self.store = store
        self.define = define
        self.buffers = buffers
        self.referred: list[Held] = []
        self._cells: dict[int, tuple[_EmptyCell, object]] = {}

    def pack(self, value: object, inline_bytes: int = limits.INLINE_BYTES) -> Packed:
        self.dump(value)
        held = [*self.buffers, *self.referred]
        data = self._stream.getvalue()
        if len(data) > inline_bytes:
            held.insert(0, self.store.put(data))
            data = b""
        if len(held) > limits.BLOBS_PER_VALUE:
            raise DotsError(
                f"a value may hold {limits.BLOBS_PER_VALUE} large buffers, and this one holds "
                f"{len(held)}; join them into fewer arrays"
            )
        return Packed(Value(data, tuple(each.blob for each in held)), tuple(held))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "_dots_reduce"):
            return value._dots_reduce(self)
        if kind is types.FunctionType or kind is _CACHED or isinstance(value, type):
            if reduced := self.by_name(value) or self._by_value(value):
                return reduced
        elif kind is types.CodeType:  # cloudpickle would drop the file name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        elif kind is types.ModuleType:
            if sys.modules.get(name := value.__name__) is value:
                script = origins.origin(name) is Origin.SCRIPT
                return script_module if script else importlib.import_module, (name,)
        elif own := origins.process_object(value):
            return named, own
        elif kind is object and (own := origins.sentinel(value)):
            if not (self.define and origins.origin(own[0]) is Origin.SCRIPT):
                return named, own
        elif kind in WEAK:
            return kind, (weak_contents(value),)
        elif self.define and kind in LOCKS:
            return _new_lock, (kind is not LOCKS[0],)
        elif self.define and kind is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        elif value is MISSING:
            return named, (origins.__name__, "MISSING")
        return reduce_forward_reference(value) or super().reducer_override(value)

    def by_name(self, value: Any) -> Any:
        """A reduction to the value's name, or None if a name would not find it."""
        module, qualname = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
        origin = origins.origin(module)
        if origin is Origin.SCRIPT and self.define:
            return None
        found = origins.look_up(module, qualname)
        if origins.forked_function(found) is value:
            return named, (module, f"{qualname}.__wrapped__")
        if found is value and (origin is Origin.SCRIPT or hasattr(type(value), "_dots_key")):
            return named, (module, qualname)
        return None

    def _by_value(self, value: Any) -> Any:
        module_name = value.__module__
        importable = origins.origin(module_name) is not Origin.SCRIPT
        if isinstance(value, type):
            if not importable and module_name != "__main__" and module_name in sys.modules:
                cloudpickle.register_pickle_by_value(sys.modules[module_name])
            return classes.repair(value, super().reducer_override(value))
        if importable and origins.look_up(module_name, value.__qualname__) is value:
            return None
        if type(value) is _CACHED:
            return _cached, (value.__wrapped__, value.cache_parameters())
        if (module := origins.home(value)) is None:
            return None
        state = {name: getattr(value, name) for name in _FUNCTION_STATE}
        state["__annotations__"] = annotations_of(value)
        # Cells are filled afterwards, as they may hold the function. Ids keep shared ones shared.
        cells = [self._cell(cell) for cell in value.__closure__ or ()]
        contents = [cell_contents(cell) for cell in value.__closure__ or ()]
        arguments = value.__code__, module, value.__name__, cells
        return _function, arguments, ({**state, **vars(value)}, contents), None, None, _fill

    def _cell(self, cell: types.CellType) -> "_EmptyCell":
        return self._cells.setdefault(id(cell), (_EmptyCell(), cell))[0]


class _EmptyCell:
    def __reduce__(self) -> tuple[Any, ...]:
        return _new_cell, ()


def pack(value: object, store: Store) -> Packed:
    if type(value) in ATOMS and sys.getsizeof(value) < limits.INLINE_BYTES // 4:
        return Packed(Value(pickle.dumps(value, 5)))
    return Pickler(store).pack(value)


def unpack(value: Value, store: Store, *, again: bool = False) -> Any:
    """`again` says that other threads on this host may want the same blobs."""
    if not value.blobs:
        return pickle.loads(value.data)
    blobs = (store.get(blob, again=again) for blob in value.blobs)
    return pickle.loads(value.data or next(blobs), buffers=blobs)


# Stored pickles call the functions below by name, so they are part of the stored format.


def script_module(name: str) -> types.ModuleType:
    module = sys.modules.setdefault(name, types.ModuleType(name))
    vars(module).setdefault("__builtins__", builtins)
    return module


def named(module: str, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), importlib.import_module(module))


def _new_cell() -> types.CellType:
    return types.CellType()


def _new_lock(reentrant: bool) -> object:
    return threading.RLock() if reentrant else threading.Lock()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _function(
    code: types.CodeType, module: types.ModuleType, name: str, cells: list[types.CellType]
) -> types.FunctionType:
    return types.FunctionType(code, vars(module), name, None, tuple(cells))


def _fill(function: types.FunctionType, state: tuple[dict[str, Any], list[object]]) -> None:
    attributes, contents = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for cell, value in zip(function.__closure__ or (), contents, strict=True):
        if value is not MISSING:
            cell.cell_contents = value
