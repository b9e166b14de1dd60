"""Hydra's present run, which counts for code that asks about it. `omegaconf.py` carries it."""

from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from dots._keys.registry import carries
from dots._keys.settings import register_setting


def _about(*names: str) -> Any:
    run = HydraConfig.instance().cfg
    return run is not None and [repr(OmegaConf.select(run, f"hydra.{each}")) for each in names]


register_setting(
    "Hydra's run",
    lambda: _about("runtime", "job", "overrides", "mode"),
    lambda _: None,
    "hydra",
    names=frozenset({"HydraConfig"}),
)
carries("hydra", r"main|utils\..*")
