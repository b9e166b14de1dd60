"""C libraries and their functions, and C data that lies in shared memory."""

import ctypes
import os
from typing import Any

from dots._blobs.folder import hash_buffer, read_file
from dots._keys import memmaps
from dots._keys.registry import carries, register, stored_in

_digests: dict[str, bytes] = {}  # A process loads a library once, whatever becomes of its file.


def _declared(library: ctypes.CDLL) -> dict[str, tuple[Any, ...]]:
    """Returns the types that the program has declared for a C library's functions."""
    found: dict[str, tuple[Any, ...]] = {
        name: (each.restype, each.argtypes and tuple(each.argtypes), each.errcheck)
        for name, each in sorted(vars(library).items())
        if isinstance(each, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    }
    return {name: each for name, each in found.items() if each != (ctypes.c_int, None, None)}


def _library_of(function: Any) -> ctypes.CDLL | None:
    found = (function._objects or {}).get("0")
    return found if isinstance(found, ctypes.CDLL) else None


def _library_key(library: ctypes.CDLL) -> object:
    """A C library with a path counts by its contents, and one of the system's by its name."""
    name = str(library._name)
    return _file_digest(name) if os.sep in name else name, _declared(library)


def _file_digest(name: str) -> bytes:
    if name not in _digests:
        _digests[name] = hash_buffer(read_file(name))
    return _digests[name]


def _function_key(function: Any) -> object:
    library = _library_of(function)
    return (library, function.__name__) if library else NotImplemented


def _reduce_function(function: Any) -> Any:
    library = _library_of(function)
    return (getattr, (library, function.__name__)) if library else NotImplemented


@stored_in("dots._values.foreign")
def _c_library(name: str, functions: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    library = ctypes.CDLL(name)
    for symbol, (result, arguments, check) in functions.items():
        function = getattr(library, symbol)
        function.restype = result
        if arguments is not None:
            function.argtypes = arguments
        if check:
            function.errcheck = check
    return library


def _reduce_data(value: Any) -> Any:
    """For a `RawValue` or `RawArray` of `multiprocessing`, or any other view of a mapping."""
    place = memmaps.place_of(value, ctypes.addressof(value), ctypes.sizeof(value))
    return (_within, (type(value), place)) if place else NotImplemented


def _within(kind: Any, memory: memoryview) -> Any:
    return kind.from_buffer(memory)


register(ctypes.CDLL, _library_key, lambda x: (_c_library, (x._name, _declared(x))))
register("_ctypes.CFuncPtr", _function_key, _reduce_function)
register("_ctypes._CData", reduce=_reduce_data)
carries("ctypes")
