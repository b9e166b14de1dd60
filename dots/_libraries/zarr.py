"""Zarr's configuration."""

import zarr
from donfig.config_obj import merge

from dots._keys.registry import carries
from dots._libraries._options import register_tree

register_tree(
    "Zarr's configuration", zarr.config.config, lambda: merge(*zarr.config.defaults), "zarr"
)
carries("zarr", r"config\.(set|reset|refresh|enable_gpu)")
