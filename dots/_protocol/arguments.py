"""Reads a call's pickled arguments, without importing or calling anything that they name."""

import io
import pickle
import reprlib
from typing import Any

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 60, 60


class _Named:
    """Stands for a class or function, and for whatever is made with it."""

    name = ""

    def __new__(cls, *args: Any, **_: Any) -> Any:
        if cls.name == "named" and len(args) == 2:  # A class of the script's.
            return _stub(str(args[1]))
        return super().__new__(cls)

    def __repr__(self) -> str:
        return "<object>" if self.name.startswith("_") else f"<{self.name}>"

    def _ignore(self, *_: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = _ignore


def _stub(name: str) -> type:
    return type("Named", (_Named,), {"name": "ndarray" if name == "_frombuffer" else name})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _stub(name)


def read(pickled: bytes) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Plain data comes as it is, and any other object as a stand-in that shows its class's name."""
    args, kwargs, *_ = _Unpickler(io.BytesIO(pickled)).load()
    return tuple(args), dict(kwargs)


def shown(pickled: bytes, parameters: list[str]) -> dict[str, str]:
    try:
        args, kwargs = read(pickled)
        names = [*parameters, *(f"args[{n}]" for n in range(len(parameters), len(args)))]
        named = dict(zip(names, args, strict=False)) | kwargs
        return {str(name): _brief.repr(value) for name, value in named.items()}
    except Exception:  # It was not kept, or is not of this shape.
        return {}
