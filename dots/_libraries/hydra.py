"""Hydra's present run, which counts for code that asks about it. `omegaconf.py` carries it."""

from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from dots._keys.registry import carries
from dots._keys.settings import register_setting


def _about(*names: str) -> Any:
    run = HydraConfig.instance().cfg
    return run is not None and [repr(OmegaConf.select(run, f"hydra.{each}")) for each in names]


def _store(entries: dict[str, Any] | None) -> None:
    store = ConfigStore.instance()
    store.repo = {"hydra": store.repo.get("hydra", {}), **(entries or {})}


register_setting(
    "Hydra's run",
    lambda: _about("runtime", "job", "overrides", "mode"),
    lambda _: None,
    "hydra",
    names=frozenset({"HydraConfig"}),
)
register_setting(
    "Hydra's stored configurations",
    lambda: {name: x for name, x in ConfigStore.instance().repo.items() if name != "hydra"},
    _store,
    "hydra",
    names=frozenset({"ConfigStore", "compose"}),
)
carries("hydra")
