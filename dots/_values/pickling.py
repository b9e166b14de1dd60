"""Pickles values, with large buffers set apart as blobs.

This differs from plain cloudpickle in two ways. A script's classes and functions are pickled by
name, so that a result replayed next week is an instance of that run's class; only a code package
carries their definitions. And a function sent by value uses its module's real globals, not a copy,
so that there is one `SIGMA` for all the code that reads it.
"""

import builtins
import contextlib
import contextvars
import copyreg
import functools
import importlib
import io
import marshal
import pickle
import socket
import sys
import threading
import types
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import cloudpickle

from dots._blobs.pins import Pin
from dots._blobs.store import Store, check_count, check_size
from dots._errors import DotsError, ThreadMisuse
from dots._footprints import folder_name
from dots._keys import homes, libraries, memmaps, origins, reducing, registry, remade, views
from dots._keys.bindings import annotations_of, cell_contents
from dots._keys.data import (
    ATOMS,
    LOCALS,
    LOCKS,
    WEAK,
    Encoder,
    Unkeyable,
    is_immutable,
    weak_contents,
)
from dots._keys.findings import Reference
from dots._keys.origins import MISSING, CodeOrigin
from dots._protocol import limits
from dots._protocol.messages import Value
from dots._random import entropy, kinds
from dots._values import classes, exceptions, foreign

IdentityObjects = Mapping[Reference, Any]  # See `Findings.identity_objects`.

_CACHED: Any = type(functools.cache(len))
_NEW = vars(copyreg)["__newobj__"]
_FUNCTION_STATE = ["__defaults__", "__kwdefaults__", "__qualname__", "__module__", "__doc__"]


class Packed(NamedTuple):
    """A value whose blobs are safe from deletion for as long as this object lives."""

    value: Value
    pins: tuple[Pin, ...] = ()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self,
        store: Store,
        *,
        define: Container[int] | None = None,
        shares_memory: bool = False,
        identity_objects: Callable[[], IdentityObjects] | None = None,
    ) -> None:
        """With `define`, a script's definitions go by value, and so do the things with those ids.

        With `shares_memory`, what lies in a shared mapping goes as its place, and not as a copy.
        The `identity_objects` go by reference to the globals they are in.
        """
        # The callback must not refer to self, or a large argument would live until a collection.
        buffers: list[memoryview] = []

        def set_apart(buffer: pickle.PickleBuffer) -> bool:
            if (data := buffer.raw()).nbytes < limits.CARRIED_BYTES or store is None:
                return True
            check_size(data.nbytes)
            check_count(len(buffers) + 1)
            buffers.append(data)
            return False

        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5, buffer_callback=set_apart)
        self.store = store
        self.define = define is not None
        self._rewrapped = define or ()
        self.shares_memory = shares_memory
        self._identity_objects = identity_objects
        self._references: dict[int, Reference] | None = None
        self._copying = False  # A library's own object, in case the receiver's differs.
        self._arrays: list[Any] = []
        self._views: dict[int, views.ArrayView] = {}
        self._buffers = buffers
        self.referred: list[Pin] = []
        self._cells: dict[int, tuple[_EmptyCell, object]] = {}

    def pack(self, value: object, carried_bytes: int = limits.CARRIED_BYTES) -> Packed:
        self._dump(value)
        if len(self._arrays) > 1 and (
            found := views.find(self._arrays)
        ):  # Once more, to keep them.
            self._views, self._cells = found, {}
            self._stream.seek(0)
            self._stream.truncate()
            self._buffers.clear()
            self.clear_memo()
            self._dump(value)
        self._arrays.clear()
        data, apart = self._stream.getvalue(), self._buffers
        if len(data) > carried_bytes:
            apart, data = [memoryview(data), *apart], b""
        pins = self.referred
        if apart or pins:
            check_count(len(apart) + len(pins))
            pins = [*(self.store.put(each, lazily=True) for each in apart), *pins]
            self._buffers.clear()
        return Packed(Value(data, tuple(each.blob for each in pins)), tuple(pins))

    def pickled(self) -> bytes:
        """Returns the pickle that it has packed, even if that has become a blob."""
        return self._stream.getvalue()

    def _dump(self, value: object) -> None:
        """To send code with a generator in its globals is not to copy that one's numbers."""
        with entropy.unheard() if self.define else contextlib.nullcontext():
            self.dump(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "_dots_reduce"):
            return value._dots_reduce(self)
        if reduced := foreign.reduce_for_any_system(value, kind):
            return reduced
        if kind is types.FunctionType or kind is _CACHED or isinstance(value, type):
            if reduced := self.by_name(value) or self._by_value(value):
                return reduced
        elif kind is types.CodeType:  # cloudpickle would drop the file name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        elif kind is types.ModuleType:
            if sys.modules.get(name := value.__name__) is value:
                script = origins.origin(name) is CodeOrigin.SCRIPT
                return script_module if script else importlib.import_module, (name,)
        elif issubclass(kind, types.ModuleType) and origins.is_librarys_module(value):
            return importlib.import_module, (value.__name__,)
        elif own := homes.process_object(value):
            return named, own
        elif kind is object or issubclass(kind, LOCALS):
            return self._by_identity(value, kind)
        elif kind in WEAK:
            return kind, (weak_contents(value),)
        elif self.define and kind in LOCKS:
            return _new_lock, (kind is not LOCKS[0],)
        elif self.define and kind is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        elif value is MISSING:
            return named, (origins.__name__, "MISSING")
        elif kind is memoryview:
            if self.shares_memory and (place := memmaps.place_of_view(value)):
                return _cast, (place, value.format, value.shape)
            return _memoryview, (value.tobytes(), value.format, value.shape, value.readonly)
        elif kind is types.BuiltinFunctionType:
            module, name = value.__module__, value.__name__
            if module in sys.modules and origins.look_up(module, name) not in (value, MISSING):
                return foreign.unpatched, (module, name)
        else:
            return self._instance(value, kind) or NotImplemented
        return super().reducer_override(value)

    def _instance(self, value: Any, kind: type) -> Any:
        traits = reducing.traits_of(kind)
        if (traits.by_identity or traits.generator) and (reference := self._reference(value)):
            return _individual, reference
        if traits.generator and kinds.loses_its_sequence(kind):
            return _generator, (pickle.dumps(value), kinds.NumPyGenerator(value).read())
        if traits.proxy:
            return foreign.reduce_proxy(value)
        if traits.hooks and traits.hooks.find_views and (reduced := self._as_view(value)):
            return reduced
        if traits.hooks and (reduced := self._registered(value, traits.hooks)):
            return reducing.with_attributes(value, reduced, traits)
        if isinstance(value, BaseException) and kind not in copyreg.dispatch_table:
            return exceptions.reduce(value, with_links=False)
        if (own := traits.named.get(id(value))) and (reduced := self._library_object(value, own)):
            return reduced
        numpy = sys.modules.get("numpy") if self.shares_memory else None
        if numpy and isinstance(value, numpy.ndarray) and (window := memmaps.window_of(value)):
            return foreign.reduce_window(value, window)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            return self._as_view(value)
        if reduced := foreign.reduce_as_it_is(value, kind):
            return reduced
        if kind.__module__ in ("typing", "typing_extensions") and (reduced := self._typing(value)):
            return reduced
        scripts = self.define and _is_scripts(value, kind)
        if kind in self.dispatch_table or not (traits.forgets or traits.picky or scripts):
            return None
        if isinstance(reduced := reducing.reduce(value, kind, traits), str) and scripts:
            # It asks to go by a name, which the slot's empty script does not have.
            state = None, reducing.attributes(value, slots=True)
            return object.__new__, (kind,), state, None, None, reducing.set_state
        if traits.picky and reduced[0] is _NEW and len(reduced[1]) == 1:
            return remade.new, *reduced[1:]
        return reduced

    def _as_view(self, array: Any) -> Any:
        """Notes the array, and reduces it if it has been found to be a view of another."""
        self._arrays.append(array)
        return (view := self._views.get(id(array))) and foreign.reduce_view(array, view)

    def _registered(self, value: Any, hooks: registry.Hooks) -> Any:
        reduced = hooks.reduce(value) if hooks.reduce else NotImplemented
        if type(reduced) is not registry.ByName:
            return None if reduced is NotImplemented else reduced
        module, name, otherwise = reduced
        is_defined = self.define and origins.origin(module) is CodeOrigin.SCRIPT
        if name and not is_defined and origins.look_up(module, name) is value:
            return named, (module, name)
        return None if (reduced := otherwise()) is NotImplemented else reduced

    def _typing(self, value: Any) -> Any:
        if not hasattr(value, "__name__"):
            return None
        module = value.__module__
        found = origins.look_up(module, value.__name__) is value
        importable = found and origins.origin(module) is not CodeOrigin.SCRIPT
        return self.by_name(value) or (None if importable else foreign.reduce_typing(value))

    def _reference(self, value: object) -> Reference | None:
        if self._references is None:
            identity_objects = self._identity_objects() if self._identity_objects else {}
            self._references = {id(each): key for key, each in identity_objects.items()}
        return self._references.get(id(value))

    def _by_identity(self, value: Any, kind: type) -> Any:
        """Reduces a bare `object()`, a context variable or a `threading.local`, without state."""
        own = homes.sentinel(value) or reducing.traits_of(kind).named.get(id(value))
        if kind is object:
            own = own or homes.library_sentinel(value)
        elif kind is contextvars.ContextVar:
            own = own or libraries.home_of_variable(value)
        if own and not (self.define and origins.origin(own[0]) is CodeOrigin.SCRIPT):
            return named, own
        if kind is object or not self.define:
            return NotImplemented
        if kind is not contextvars.ContextVar:
            return kind, ()
        default = contextvars.Context().run(_default_of, value)
        return _context_variable, (value.name, default)

    def _library_object(self, value: Any, own: tuple[str, str]) -> Any:
        """Has the receiver use its own copy of a library's object, if that is in this state."""
        if self._copying or is_immutable(value) or origins.look_up(*own) is not value:
            return None
        try:
            if isinstance(
                reducing.reduce(value, type(value), reducing.traits_of(type(value))), str
            ):
                return None
            encoded = Encoder().encode(value)
        except (Unkeyable, TypeError, pickle.PicklingError):
            return named, own
        copier = Pickler(self.store, define=self._rewrapped if self.define else None)
        copier._copying = True
        try:
            copy = copier.pack(value, 2**62)
        except (TypeError, AttributeError, pickle.PicklingError):
            return named, own
        return None if copy.pins else (_own_or_copy, (*own, encoded, copy.value.data))

    def by_name(self, value: Any) -> Any:
        """Reduces the value to its name. Returns None if a name would not find it."""
        module = getattr(value, "__module__", "")
        qualname = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
        origin = origins.origin(module)
        if (origin is CodeOrigin.SCRIPT and self.define) or id(value) in self._rewrapped:
            return None
        found = origins.look_up(module, qualname)
        if origins.forked_function(found) is value:
            return named, (module, f"{qualname}.__wrapped__")
        for part in ("__func__", "fget") if type(value) is _CACHED else ():
            if getattr(found, part, None) is value:  # Under `classmethod` or `property`.
                return named, (module, f"{qualname}.{part}")
        if found is value and (origin is CodeOrigin.SCRIPT or hasattr(type(value), "_dots_key")):
            return named, (module, qualname)
        return None

    def _by_value(self, value: Any) -> Any:
        module_name = value.__module__
        importable = origins.origin(module_name) is not CodeOrigin.SCRIPT
        importable &= id(value) not in self._rewrapped
        if isinstance(value, type) and (call := remade.registered_call(value)):
            return call
        if offered := homes.offered_as(value):
            return named, offered
        if isinstance(value, type):
            by_name = importable and origins.look_up(module_name, value.__qualname__) is value
            if not by_name and (call := remade.call_for_class(value)):
                return call
            if type(value).__module__ == "_ctypes" and (reduced := foreign.reduce_c_type(value)):
                return reduced
            if not importable and module_name != "__main__" and module_name in sys.modules:
                cloudpickle.register_pickle_by_value(sys.modules[module_name])
            return classes.repair(value, super().reducer_override(value))
        if importable and origins.look_up(module_name, value.__qualname__) is value:
            return None
        if type(value) is _CACHED:
            own = {
                k: v for k, v in vars(value).items() if k[:2] != "__" and k != "cache_parameters"
            }
            return _cached, (value.__wrapped__, value.cache_parameters()), own or None
        if (module := origins.home(value)) is None:
            return None
        state = {name: getattr(value, name) for name in _FUNCTION_STATE}
        state["__annotations__"] = annotations_of(value)
        # Cells are filled afterwards, as they may hold the function. Ids keep shared ones shared.
        cells = [self._cell(cell) for cell in value.__closure__ or ()]
        contents = [cell_contents(cell) for cell in value.__closure__ or ()]
        arguments = value.__code__, module, value.__name__, cells
        # A function that `wraps` a class has that class's descriptors among its attributes.
        state |= {k: v for k, v in vars(value).items() if k not in ("__dict__", "__weakref__")}
        return _function, arguments, (state, contents), None, None, _fill

    def _cell(self, cell: types.CellType) -> "_EmptyCell":
        return self._cells.setdefault(id(cell), (_EmptyCell(), cell))[0]


class _EmptyCell:
    def __reduce__(self) -> tuple[Any, ...]:
        return _new_cell, ()


def _is_scripts(value: object, kind: type) -> bool:
    module = getattr(value, "__dict__", {}).get("__module__") or kind.__module__
    loaded = isinstance(module, str) and module in sys.modules
    return loaded and origins.origin(module) is CodeOrigin.SCRIPT


def _default_of(variable: contextvars.ContextVar[Any]) -> dict[str, Any]:
    try:
        return {"default": variable.get()}
    except LookupError:
        return {}


def pack(
    value: object, store: Store, identity_objects: Callable[[], IdentityObjects] | None = None
) -> Packed:
    if _is_small_atom(value):
        return Packed(Value(pickle.dumps(value, 5)))
    return Pickler(store, identity_objects=identity_objects).pack(value)


def _is_small_atom(value: object) -> bool:
    return type(value) in ATOMS and sys.getsizeof(value) < limits.CARRIED_BYTES // 4


def pickled_whole(value: object, define: Container[int]) -> bytes:
    """Pickles a value with its definitions and its buffers, and so needs no cluster."""
    return Pickler(None, define=define, shares_memory=True).pack(value, 2**62).value.data  # type: ignore[arg-type]


def pack_result(
    result: object, function: str, store: Store, identity_objects: Callable[[], IdentityObjects]
) -> Packed:
    try:
        if _is_small_atom(result):
            packed = Packed(Value(pickled := pickle.dumps(result, 5)))
        else:
            pickler = Pickler(store, identity_objects=identity_objects)
            packed, pickled = pickler.pack(result), pickler.pickled()
    except (DotsError, ThreadMisuse):
        raise
    except (Exception, SystemExit) as error:
        advice = "return plain data"
        if isinstance(result, types.CoroutineType):
            result.close()
            advice = "write it, and the wrapper of each of its decorators, as `async def`"
        raise unpicklable(f"the result of {function}", error, advice) from None
    folder_name.see_result(pickled)
    if packed.pins:
        store.keep(packed.value.blobs)
    return packed


def unpicklable(what: str, error: BaseException, advice: str) -> Exception:
    if isinstance(error, MemoryError):
        return out_of_memory(f"pickling {what}")
    return TypeError(f"cannot pickle {what}: {error}; {advice}")


def unreadable(what: str, error: BaseException, advice: str) -> Exception:
    if isinstance(error, MemoryError):
        return out_of_memory(f"unpickling {what}")
    if isinstance(error, DotsError) and not isinstance(error, _Outdated):
        return DotsError(f"cannot read {what}: {error}")
    return DotsError(f"cannot unpickle {what}: {error!r}; {advice}")


def out_of_memory(doing: str) -> MemoryError:
    return MemoryError(
        f"memory ran out on {socket.gethostname()} while {doing}, which takes as much again as "
        "the value, unless that is in arrays; make it smaller, or allow the process more"
    )


class _Outdated(DotsError):
    """A stored value no longer fits the program."""


_unpacking = threading.local()


def unpack(
    value: Value,
    store: Store,
    *,
    again: bool = False,
    identity_objects: IdentityObjects | None = None,
) -> Any:
    """Unpickles a value. `again` says that other threads on this host may want the same blobs."""
    if identity_objects:
        _unpacking.identity_objects = identity_objects
        try:
            return unpack(value, store, again=again)
        finally:
            _unpacking.identity_objects = {}
    if not value.blobs:
        return pickle.loads(value.data)
    blobs = (store.get(blob, again=again) for blob in value.blobs)
    _unpacking.store = store
    return pickle.loads(value.data or next(blobs), buffers=blobs)


def unpack_inner(value: Value) -> Any:
    """Unpickles a packed value within the one being unpacked, which has its blobs too."""
    if not value.blobs:
        return pickle.loads(value.data)
    return unpack(value, _unpacking.store, again=True)


# Stored pickles call the functions below by name, so they are part of the stored format.


def script_module(name: str) -> types.ModuleType:
    module = sys.modules.setdefault(name, types.ModuleType(name))
    vars(module).setdefault("__builtins__", builtins)
    return module


def named(module: str, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), importlib.import_module(module))


def _individual(path: str, number: int) -> Any:
    try:
        return _unpacking.identity_objects[path, number]
    except (AttributeError, KeyError):
        name = path.rstrip("=").replace(":", ".")
        raise _Outdated(f"it refers to an object in {name}, which is no longer there") from None


def _own_or_copy(module: str, name: str, encoded: bytes, copy: bytes) -> Any:
    own = getattr(importlib.import_module(module), name, None)
    return own if Encoder().encode(own) == encoded else pickle.loads(copy)


def _generator(pickled: bytes, state: bytes) -> Any:
    kinds.NumPyGenerator(target := pickle.loads(pickled)).write(state)
    return target


def _context_variable(name: str, default: dict[str, Any]) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, **default)


def _memoryview(data: bytes, kind: Any, shape: list[int], readonly: bool) -> memoryview:
    view = memoryview(data if readonly else bytearray(data))
    return view.cast(kind, shape) if data else view


def _cast(view: memoryview, kind: Any, shape: list[int]) -> memoryview:
    return view.cast(kind, shape)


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
