"""The GDAL options of `rasterio.Env`, and reference systems, whose pickles forget their codes."""

import re
from typing import Any

from rasterio import env
from rasterio.crs import CRS

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting

_CREDENTIALS = r".*(ACCESS_KEY|_TOKEN|SECRET).*"  # They expire, and change no result.


def _reduce(crs: Any) -> Any:
    code = re.fullmatch(r"CRS\.from_epsg\((\d+)\)", repr(crs))
    is_exact = code and _from_epsg(int(code[1])).to_wkt() == crs.to_wkt()
    return (_from_epsg, (int(code[1]),)) if code and is_exact else NotImplemented


def _from_epsg(code: int) -> Any:
    """Stored pickles call this by name."""
    return CRS.from_epsg(code)


def _get() -> dict[str, Any] | None:
    return env.getenv() if env.hasenv() else None


def _put(options: dict[str, Any] | None) -> None:
    if env.hasenv():
        env.delenv()
    if options:
        env.defenv(**options)


def _keyed(options: dict[str, Any] | None) -> dict[str, Any] | None:
    """Leaves out the defaults, which hold within `with rasterio.open(...)` and in every call."""
    usual = env.Env.default_options()
    return {
        name: value
        for name, value in (options or {}).items()
        if (name, value) not in usual.items() and not re.fullmatch(_CREDENTIALS, name)
    } or None


register(CRS, key=lambda _: NotImplemented, reduce=_reduce)
register_setting("Rasterio's environment", _get, _put, "rasterio", per_os_thread=True, keyed=_keyed)
carries("rasterio", r"(env\.)?Env(\.from_defaults)?")
