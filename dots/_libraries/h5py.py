"""h5py's configuration."""

import h5py

from dots._keys.settings import register_attributes

_USUAL = {"track_order": False, "complex_names": ("r", "i"), "bool_names": (b"FALSE", b"TRUE")}

register_attributes("h5py's configuration", h5py.get_config(), " ".join(_USUAL), "h5py", _USUAL)
