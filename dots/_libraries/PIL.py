"""Pillow's images and fonts.

An image's pickle leaves out its palette's alpha, and what its file has said of it. That of a font
from memory, such as the default one, holds a stream that has been read to its end.
"""

import contextlib
import importlib
import io
import os
from typing import Any

from dots._keys.data import Encoder, Unkeyable
from dots._keys.registry import register
from dots._keys.remade import new
from dots._libraries import when_imported

_NOT_ATTRIBUTES = frozenset({"fp", "im", "info", "map", "palette", "tile"})


def _from_file(image: Any) -> dict[str, Any]:
    """Returns the public attributes of a loaded image, but for those that lead to its open file."""
    found = {}
    for name, each in vars(image).items() if hasattr(image, "tile") else ():
        if not (name.startswith("_") or name in _NOT_ATTRIBUTES):
            with contextlib.suppress(Unkeyable):
                Encoder().encode(each)
                found[name] = each
    return found


def _colours(image: Any) -> tuple[list[int], str] | None:
    """Returns the palette and its mode, if the image's own pickle would change them."""
    mode = image.im.getpalettemode() if image.palette else "RGB"
    return None if mode == "RGB" else (image.getpalette(mode), mode)


def _state(image: Any, state: Any) -> object:
    more = _from_file(image), _colours(image)
    return (state, *more) if any(more) else state


def _reduce(image: Any) -> Any:
    if not type(image).__module__.startswith("PIL."):
        return NotImplemented
    state = image.__getstate__()  # This loads it.
    if not (image.palette or hasattr(image, "tile")):
        return new, (type(image),), state
    return _image, (type(image), state, _from_file(image), _colours(image), image.palette)


def _image(kind: Any, state: Any, attributes: dict[str, Any], colours: Any, palette: Any) -> Any:
    """Stored pickles call this by name."""
    (image := kind.__new__(kind)).__setstate__(state)
    if colours:
        image.putpalette(*colours)
    importlib.import_module("PIL.Image").Image.load(image)  # This applies the palette.
    vars(image).update(attributes, palette=palette)
    if hasattr(image, "tile"):
        image.fp = image.map = None
    return image


@when_imported("PIL.Image")
def _images(module: Any) -> None:
    register(module.Image, key=lambda _: NotImplemented, reduce=_reduce, state=_state)


def _reduce_font(font: Any) -> Any:
    if not hasattr(font, "font_bytes") or isinstance(font.path, str | bytes | os.PathLike):
        return NotImplemented
    return new, (type(font),), [io.BytesIO(font.font_bytes), *font.__getstate__()[1:]]


register("PIL.FreeTypeFont", reduce=_reduce_font)
