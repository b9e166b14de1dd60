"""OmegaConf's nodes, and the resolvers behind their interpolations.

A node's pickle holds its whole tree, and whatever resolvers have cached there. In a key a node is
only its own part, with the values that its interpolations have now. So an edit of `cfg.optimizer`
leaves the key of `cfg.data` as it was.
"""

import sys
from typing import Any

import omegaconf
from omegaconf.basecontainer import BaseContainer

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting

_FLAGS = ("readonly", "struct", "allow_objects")
_HYDRAS = ("now", "hydra", "python_version")


def _key(node: Any) -> object:
    about = node._metadata
    types = about.ref_type, about.object_type, getattr(about, "element_type", None), about.optional
    resolved = None
    if node._is_interpolation():
        try:
            resolved = node._dereference_node()
            is_value = not isinstance(resolved, omegaconf.Container)
            resolved = resolved._value() if is_value else resolved
        except Exception as error:  # A thread that asks for it gets that error.
            resolved = type(error).__name__
    flags = [node._get_flag(each) for each in _FLAGS]
    return about.key, types, flags, node._value(), resolved


class _Resolvers:
    """Those that the program has added. Hydra's go by its present run, which is in no key."""

    def __init__(self, own: dict[str, Any], run: Any, has_hydras: bool) -> None:
        self.own, self.run, self.has_hydras = own, run, has_hydras

    def __eq__(self, other: Any) -> bool:
        same = type(other) is _Resolvers and self.run is other.run
        return same and (self.own, self.has_hydras) == (other.own, other.has_hydras)

    def __repr__(self) -> str:
        run = self.run is not None and self.run.hydra.runtime
        return repr((sorted(self.own), self.has_hydras, run))


def _hydra() -> Any:
    module = sys.modules.get("hydra.core.hydra_config")
    return module and getattr(module, "HydraConfig", None) and module.HydraConfig.instance()


def _get() -> _Resolvers | None:
    own = {
        name: each
        for name, each in BaseContainer._resolvers.items()
        if not name.startswith("oc.") and name not in _HYDRAS
    }
    run = holder.cfg if (holder := _hydra()) else None
    return (
        _Resolvers(own, run, "hydra" in BaseContainer._resolvers)
        if own or "hydra" in BaseContainer._resolvers
        else None
    )


def _put(wanted: _Resolvers | None) -> None:
    for name in [each for each in BaseContainer._resolvers if not each.startswith("oc.")]:
        del BaseContainer._resolvers[name]
    BaseContainer._resolvers.update(wanted.own if wanted else {})
    if wanted and wanted.has_hydras:
        from hydra.core.utils import setup_globals

        setup_globals()
    if holder := _hydra():
        holder.cfg = wanted and wanted.run


register(omegaconf.Node, key=_key)
register_setting(
    "OmegaConf's resolvers", _get, _put, "omegaconf", keyed=lambda x: x.own if x and x.own else None
)
carries("omegaconf")
