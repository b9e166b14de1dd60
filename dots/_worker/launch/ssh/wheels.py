"""Lists this environment's packages, and packs as wheels those that a server cannot fetch."""

import csv
import functools
import importlib.metadata
import importlib.util
import io
import json
import os
import platform
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from dots._keys.origins import OURS

_OF_THE_INSTALLER = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json")
_WHEEL = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

Files = dict[str, Path | bytes]  # By their names in the wheel.


class Platform(NamedTuple):
    """A Linux server's."""

    processor: str
    glibc: int  # Its minor version, or 0 for musl.

    def is_like_this_host(self) -> bool:
        is_alike = (sys.platform, platform.machine()) == ("linux", self.processor)
        return is_alike and bool(self.glibc) == (platform.libc_ver()[0] == "glibc")

    def for_uv(self) -> str:
        known = max((x for x in (17, 28, *range(31, 41)) if x <= self.glibc), default=0)
        return f"{self.processor}-" + (f"manylinux_2_{known}" if known else "unknown-linux-musl")


class Package:
    def __init__(self, found: importlib.metadata.Distribution) -> None:
        self._found, self._folder = found, Path(str(vars(found)["_path"]))
        name, _, version = self._folder.stem.partition("-")
        is_usual = self._folder.suffix == ".dist-info" and version
        name, self.version = (name, version) if is_usual else (found.name, found.version)
        self.name = re.sub(r"[-_.]+", "-", name).lower()
        self.pin = f"{self.name}=={self.version}"
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        # Such a package only points to its source, which is sent with each job or is mounted.
        self._is_editable = bool(origin.get("dir_info", {}).get("editable"))
        self.is_dots = self.name == "dots-threads"
        is_condas = (found.read_text("INSTALLER") or "").strip() == "conda"
        self.is_indexed = not self.is_dots and (is_condas or not origin)
        self._has_files = self.is_dots or (bool(is_usual) and not (is_condas and self._is_built()))

    @functools.cached_property
    def digest(self) -> str:
        """Tells it from another build of the same version."""
        if not self.is_dots:
            return xxh3_64_hexdigest((self._found.read_text("RECORD") or "").encode())
        found = [(name, path.stat()) for name, path in _own_files()]
        return xxh3_64_hexdigest(
            repr([(name, x.st_size, x.st_mtime_ns) for name, x in found]).encode()
        )

    def suits(self, server: Platform) -> bool:
        """Whether its files, as they are here, would work there."""
        if self.is_dots or self._is_editable or not (self._has_files and self._is_built()):
            return self._has_files
        needed = re.findall(r"manylinux_2_(\d+)", self._found.read_text("WHEEL") or "")
        return server.is_like_this_host() and min(map(int, needed), default=0) <= server.glibc

    def pack(self, folder: Path, server: Platform) -> Path:
        files = self._as_dots(server) if self.is_dots else self._as_installed()
        [info] = {
            x.partition("/")[0]
            for x in files
            if x.endswith(".dist-info/METADATA") and x.count("/") == 1
        }
        path = folder / f"{self.name.replace('-', '_')}-{self.version}-py3-none-any.whl"
        with zipfile.ZipFile(
            path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as wheel:
            for name, each in files.items():
                wheel.write(each, name) if isinstance(each, Path) else wheel.writestr(name, each)
            listed = {x.as_posix(): x for x in (self._found.files or ()) if not self.is_dots}
            rows = io.StringIO()
            for name in (*files, f"{info}/RECORD"):
                known = listed.get(name)
                checksum = f"{known.hash.mode}={known.hash.value}" if known and known.hash else ""
                csv.writer(rows).writerow(
                    (name, checksum, known.size if known and checksum else "")
                )
            wheel.writestr(f"{info}/RECORD", rows.getvalue())
        return path

    def _is_built(self) -> bool:
        return "-none-any" not in (self._found.read_text("WHEEL") or "")

    def _as_installed(self) -> Files:
        files: Files = {}
        commands = {each.name for each in self._found.entry_points}
        for each in self._found.files or ():
            path, (top, *_) = Path(str(each.locate())), each.parts
            is_made_again = top == self._folder.name and each.name in _OF_THE_INSTALLER
            if is_made_again or "__pycache__" in each.parts or not path.is_file():
                continue
            if top not in ("..", "bin"):
                files[each.as_posix()] = path
            elif each.parent.name != "bin":
                inner = "/".join(x for x in each.parts if x != "..")
                files[f"{self._folder.stem}.data/data/{inner}"] = path
            elif each.name not in commands:
                script = re.sub(rb"\A#!.*python.*", b"#!python", path.read_bytes())
                files[f"{self._folder.stem}.data/scripts/{each.name}"] = script
        return files

    def _as_dots(self, server: Platform) -> Files:
        """An editable install lists none of its files."""
        info, is_alike = f"dots_threads-{self.version}.dist-info", server.is_like_this_host()
        files: Files = {
            x: path for x, path in _own_files() if is_alike or not x.endswith((".so", ".pyd"))
        }
        text = self._found.read_text("METADATA") or self._found.read_text("PKG-INFO") or ""
        files[f"{info}/METADATA"], files[f"{info}/WHEEL"] = text.encode(), _WHEEL
        files[f"{info}/entry_points.txt"] = (
            self._found.read_text("entry_points.txt") or ""
        ).encode()
        return files


def installed(path: Iterable[str] = ()) -> list[Package]:
    found: dict[str, Package] = {}
    for each in importlib.metadata.distributions(path=list(path or sys.path)):
        if each.read_text("METADATA") or each.read_text("PKG-INFO"):
            found.setdefault((package := Package(each)).name, package)
    return [each for _, each in sorted(found.items())]


def _own_files() -> Iterator[tuple[str, Path]]:
    for top in sorted(OURS):
        spec = importlib.util.find_spec(top)
        for root in (spec and spec.submodule_search_locations) or ():
            for folder, inner, names in os.walk(root):
                inner[:] = sorted(x for x in inner if x != "__pycache__")
                within = Path(top, os.path.relpath(folder, root)).as_posix()
                yield from ((f"{within}/{x}", Path(folder, x)) for x in sorted(names))
