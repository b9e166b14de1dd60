"""mpmath's contexts. Each process has its own, whose precision travels."""

import mpmath

from dots._keys import registry
from dots._keys.settings import register_attributes

_USUAL = {"prec": 53, "pretty": False, "trap_complex": False}

for _name in ("mp", "fp", "iv"):
    registry.process_objects[type(getattr(mpmath, _name)).__name__] = [("mpmath", _name)]
register_attributes("mpmath's precision", mpmath.mp, " ".join(_USUAL), "mpmath", _USUAL)
registry.carries("mpmath")
