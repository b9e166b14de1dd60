"""NiBabel's stand-in for a missing package, which raises as soon as pickle asks it anything."""

from dots._keys.registry import register

register("nibabel.TripWire", reduce=lambda x: (type(x), (x._msg,)))
