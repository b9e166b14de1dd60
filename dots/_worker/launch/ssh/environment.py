"""Builds this process's Python and packages on a server, with uv and without root.

The server fetches what it can. Whatever it cannot, such as DOTS itself, or everything if it has no
internet, is sent from here: as it is installed if that suits the server, or else as this host can
fetch it for the server's platform. All is kept in the server's ~/.cache/dots.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from dots._errors import DotsError
from dots._protocol import sizes
from dots._wire.connection import PYTHON
from dots._worker.launch.ssh import wheels
from dots._worker.launch.ssh.shell import Shell
from dots._worker.launch.ssh.wheels import Package, Platform

_OFFLINE = re.compile(
    "error sending request|Request failed after|dns error|[Cc]onnection refused|timed out"
)
_TRIES = 8  # Each without the packages that the last has failed on.

_LOOK = """
cache="${XDG_CACHE_HOME:-$HOME/.cache}/dots"; env="$cache/environments/$1-$(uname -m)"
printf '%s\\n' "$(uname -s)" "$(uname -m)" "$(getconf GNU_LIBC_VERSION 2>/dev/null)" "$cache" "$env"
"$env/bin/python" -S -c '' 2>/dev/null && touch "$env/" && touch -h "$env" && cat "$env/missing"
"""
_FIND_UV = """
export UV_NO_PROGRESS=1 NO_COLOR=1 UV_HTTP_RETRIES=1; cd /
new="$env.$$"; mkdir -p "$cache/environments" && rm -rf "$new" &&
for uv in "$cache/uv-$(uname -m)" uv "$HOME/.local/bin/uv" false; do "$uv" --version && break; done
"""
_INSTALL = '"$uv" pip install --python "$new" --no-deps "$@"'
_INSTALL_MORE = """
printf '%s\\n' "$@" >"$new/pins" &&
"$uv" pip install --python "$new" -r "$new/pins" --override "$new/pins"
"""
_UNPACK = """
mkdir -p "$1.$$" && tar xzf "$1.tar.gz" -C "$1.$$" && rm -rf "$1" "$1.tar.gz" && mv "$1.$$" "$1"
"""
_CHECK_CHOSEN = """
case "$1" in "~/"*) set -- "$HOME/${1#??}";; esac; [ -d "$1" ] && set -- "$1/bin/python"
"$1" -P -c "import sys, dots._worker.launch.ssh; print(); print(sys.executable)"
"""
# The observer was built for this host, or not at all.
_BUILD_OBSERVER = """
cd "$new"/lib/python*/site-packages/dots/_os &&
built=_observer$("$new/bin/python" -c 'import _imp; print(_imp.extension_suffixes()[0])') &&
{ "$new/bin/python" -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' "./$built" || {
rm -f "$built"; cc -O2 -shared -fPIC -fvisibility=hidden -fno-delete-null-pointer-checks \\
-Wl,-Bsymbolic-functions -Wl,-z,now observer/*.c -ldl -lpthread -o "$built"; }; }
"""
# Servers that share a home folder may build at once, so each builds its own and then links to it.
_FINISH = """
cd /; printf '%s' "$1" >"$new/missing" && ln -sfn "$new" "$env" &&
cd "$cache" && find environments wheels -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
"""


class Environment:
    def __init__(self, packages: list[Package], shell: Shell, say: Callable[[str], None]) -> None:
        self.cache = ""  # On the server.
        self._packages, self._shell, self._say = packages, shell, say
        self._server = Platform("", 0)
        self._scratch = Path()

    async def python(self, chosen: str | None) -> str:
        """Returns the server's Python, for which it builds an environment unless one is chosen."""
        wanted = [(x.pin, "" if x.is_indexed else x.digest) for x in self._packages]
        key = xxh3_64_hexdigest(repr((PYTHON, wanted)).encode())
        status, text = await self._shell.run(_LOOK, key)
        kernel, processor, libc, self.cache, folder, missing = text.split("\n", 5)
        if kernel != "Linux":
            raise DotsError(f"it runs {kernel}, and this needs Linux; use `dots-worker join` there")
        self._server = Platform(processor, int(libc.partition(".")[2].partition(".")[0] or 0))
        if chosen:
            return await self._checked(chosen)
        if status:
            with tempfile.TemporaryDirectory() as scratch:
                self._scratch = Path(scratch)
                missing = await self._build()
        for line in missing.splitlines():
            self._say(line)
        # A path through the link would tie results to this server.
        return await self._shell.require('cd -P "$1" && printf %s "$PWD"', folder) + "/bin/python"

    async def _checked(self, chosen: str) -> str:
        status, text = await self._shell.run(_CHECK_CHOSEN, chosen)
        last = text.strip().rpartition("\n")[2]
        if status:
            raise DotsError(f"{chosen} must be a Python with this version of DOTS: {last}")
        return last

    async def _build(self) -> str:
        """Returns what is missing, in words."""
        self._say(
            f"building Python {PYTHON} with {len(self._packages)} packages, for later launches too"
        )
        await self._provide_uv()
        await self._provide_python()
        indexed = [each for each in self._packages if each.is_indexed]
        unfetched = await self._install(indexed, [])
        sent, missing = {}, []
        for each in [x for x in self._packages if not x.is_indexed] + unfetched:
            if folder := await self._send(each):
                sent[each] = f"--find-links={folder}"
            else:
                missing.append(each)
        missing += await self._install(list(sent), ["--no-index", *sent.values()])
        if not (self._server.is_like_this_host() or len(unfetched) == len(indexed)):
            await self._add_requirements([x for x in indexed if x not in unfetched])
        notes = [f"it cannot have {x.pin}, so threads that need that go elsewhere" for x in missing]
        if (await self._shell.run(_BUILD_OBSERVER)).status:
            notes.append(
                "it has no C compiler, so results that read files with native code are live"
            )
        if (done := await self._shell.run('"$new/bin/python" -c "import dots._worker.cli"')).status:
            await self._shell.run('cd /; rm -rf "$new"')
            raise DotsError(
                "\n".join(["DOTS cannot start there", *notes, done.text.strip()[-500:]])
            )
        await self._shell.require(_FINISH, text := "".join(f"{each}\n" for each in notes))
        return text

    async def _provide_uv(self) -> None:
        if (await self._shell.run(_FIND_UV)).status:
            target = f"{self.cache}/uv-{self._server.processor}"
            if self._server.is_like_this_host():
                program = Path(await asyncio.to_thread(_own_uv))
            elif folder := await self._fetch("uv"):
                program = folder / "bin" / "uv"
            else:
                raise DotsError("it has no uv, and none could be fetched for it; install uv there")
            await self._send_file(program, target)
            await self._shell.require('chmod +x "$1"; uv="$1"; "$uv" --version', target)

    async def _provide_python(self) -> None:
        make = '"$uv" venv --no-project --python "$1" "$new"'
        target = f"{self.cache}/python{PYTHON}-{self._server.processor}"
        for which in (f"{target}/bin/python{PYTHON}", PYTHON):
            if not (done := await self._shell.run(make, which)).status:
                return
        if not (home := await asyncio.to_thread(self._python_for_server)):
            raise DotsError(
                f"it has no Python {PYTHON}, and none could be fetched for it; install one "
                f"there, or give --python\n{done.text.strip()}"
            )
        await asyncio.to_thread(_archive, home, archive := self._scratch / "python.tar.gz")
        await self._send_file(archive, f"{target}.tar.gz")
        await self._shell.require(_UNPACK, target)
        await self._shell.require(make, f"{target}/bin/python{PYTHON}")

    def _python_for_server(self) -> Path | None:
        libc = "gnu" if self._server.glibc else "musl"
        which = f"cpython-{PYTHON}-linux-{self._server.processor}-{libc}"
        folder = self._scratch / "python"
        if _run_uv("python", "install", "--no-bin", "--install-dir", folder, which):
            return next(folder.glob("cpython-*")).resolve()
        is_the_systems = sys.base_prefix in ("/usr", "/usr/local")
        is_movable = self._server.is_like_this_host() and not is_the_systems
        return Path(sys.base_prefix) if is_movable else None

    async def _install(self, packages: list[Package], options: list[str]) -> list[Package]:
        """Returns those that are not installed."""
        rest = list(packages)
        for _ in range(_TRIES if rest else 0):
            done = await self._shell.run(
                _INSTALL, *options, *(x.pin for x in rest), show=self._show
            )
            if not done.status:
                return [each for each in packages if each not in rest]
            words = set(re.findall(r"[a-z0-9][\w.-]*\w", done.text.lower()))
            named = [each for each in rest if each.pin in done.text]
            named = named or [each for each in rest if each.name in words]
            if _OFFLINE.search(done.text) or len(named) in (0, len(rest)):
                break
            rest = [each for each in rest if each not in named]
        return packages

    async def _add_requirements(self, packages: list[Package]) -> None:
        """On Linux they may require more than they do here, as PyTorch does its CUDA."""
        await self._shell.run(_INSTALL_MORE, *(each.pin for each in packages), show=self._show)

    async def _send(self, package: Package) -> str | None:
        """Returns the server's folder that has its wheel."""
        folder = f"{self.cache}/wheels/{package.name}-{package.digest}-{self._server.processor}"
        if not (await self._shell.run('ls "$1"/*.whl && touch "$1"', folder)).status:
            return folder
        if not package.suits(self._server):
            if not (package.is_indexed and (fetched := await self._fetch(package.pin))):
                return None
            [package] = wheels.installed([str(fetched)])
        wheel = await asyncio.to_thread(package.pack, self._scratch, self._server)
        await self._send_file(wheel, f"{folder}/{wheel.name}")
        wheel.unlink()
        return folder

    async def _fetch(self, requirement: str) -> Path | None:
        """Installs the server's build of it in a folder here."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        options = (
            "--no-deps",
            "--only-binary=:all:",
            f"--python={sys.executable}",
            f"--python-platform={self._server.for_uv()}",
        )
        is_done = await asyncio.to_thread(
            _run_uv, "pip", "install", *options, "--target", folder, requirement
        )
        return folder if is_done else None

    async def _send_file(self, source: Path, target: str) -> None:
        name = target.rpartition("/")[2].removesuffix("-py3-none-any.whl")
        self._say(f"sending {name} ({sizes.shown(source.stat().st_size)})")
        await self._shell.send(source, target)

    def _show(self, line: str) -> None:
        if line.startswith(("Downloading", "Building", "Installed")):
            self._say(line[0].lower() + line[1:])


def _own_uv() -> str:
    """Fetches it with pip if this host has none."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dots" / "uv"
    places = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", ""), str(cache / "bin")]
    )
    if not shutil.which("uv", path=places):
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", cache, "uv"],
            capture_output=True,
        )
    if not (found := shutil.which("uv", path=places)):
        raise DotsError("this needs uv here, which could not be fetched; run `pip install uv`")
    return found


def _run_uv(*arguments: str | Path) -> bool:
    return subprocess.run([_own_uv(), *arguments], capture_output=True).returncode == 0


def _archive(home: Path, path: Path) -> None:
    """Packs a Python without the packages that it has itself."""
    unwanted = "/site-packages", "/__pycache__", f"/python{PYTHON}/test", ".a"

    def keep(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.endswith(unwanted) else entry

    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for each in (f"bin/python{PYTHON}", "lib", "include"):
            if (home / each).exists():
                archive.add(home / each, each, filter=keep)
