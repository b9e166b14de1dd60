"""The paths and variables that belong to a host or a login, and not to a program's data."""

import functools
import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from dots._os.files import slashed

_SYSTEM = "bin etc include lib lib32 lib64 libexec sbin share ssl conda-meta".split()
_SYSTEM += ["DLLs", "Lib", "Library", "Scripts"] * (os.name == "nt")
_IN_HOME = ".cache .config/matplotlib .duckdb .matplotlib .nv .pyenv .triton .local/lib".split()
_IN_HOME += ["Library/Caches", "AppData/Local/pip", "AppData/Roaming/Python"]
_ANYWHERE = re.compile(
    rb"/(site-packages|dist-packages|__pycache__|\.dots)(/|$)|-shm$|/pyvenv\.cfg$"
    + rb"|/(?i:nul)$|^//\./" * (os.name == "nt")
)

is_volatile = re.compile(
    rb"_|(OLD)?PWD|SHLVL|HOME|USER|LOGNAME|HOST(NAME)?|DISPLAY|STY|LINES|COLUMNS|TMPDIR|WINDOWID"
    rb"|PYTHONHASHSEED|LOKY_MAX_CPU_COUNT|CUDA_VISIBLE_DEVICES|.*_(NUM|MAX(IMUM)?)_THREADS|TERM"
    rb"|(DOTS_|LD_|SSH_|SLURM|PBS_|RAY_|XDG_|TERM_|TMUX|JPY_|DBUS_|VSCODE_|GPG_|PYTEST_).*"
    rb"|(XPC_|__CF|__PYVENV).*|SECURITYSESSIONID"
    + rb"|TE?MP|USER(NAME|PROFILE|DOMAIN)|(COMPUTER|SESSION)NAME|LOGONSERVER|WT_SESSION"
    * (os.name == "nt")
).fullmatch


def prefixes(cache: Path) -> tuple[bytes, ...]:
    """Of the system, the interpreter, libraries' caches and DOTS, each ending in a slash."""
    roots = dict.fromkeys(["/", "/usr", "/usr/local", sys.prefix, sys.base_prefix])
    folders: list[str | Path] = [
        *("/proc", "/sys", "/run/user", "/run/systemd", "/var/run", "/var/cache", "/dev/fd"),
        *(os.path.join(root, each) for root in roots for each in _SYSTEM),
        *(os.path.expanduser(f"~/{each}") for each in _IN_HOME),
        *("/System", "/private/etc", "/opt/homebrew"),
        *filter(None, map(os.environ.get, ["XDG_CACHE_HOME", "SYSTEMROOT"])),
        sysconfig.get_path("stdlib"),
        Path(__file__).parents[1],
    ]
    found: list[str | Path] = [
        *filter(os.path.isdir, folders),
        os.path.expanduser("~/.cache"),
        cache,
    ]
    return tuple(dict.fromkeys(slashed(os.fsencode(each)).rstrip(b"/") + b"/" for each in found))


def belongs_to_host(path: bytes, skipped: tuple[bytes, ...]) -> bool:
    if path.startswith(b"/dev/"):
        return not path.startswith(b"/dev/shm/")
    return (path + b"/").startswith(skipped) or _ANYWHERE.search(path) is not None


@functools.lru_cache(1024)
def is_users_file(file: str) -> bool:
    own = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
    prefixes = tuple(slashed(os.fsencode(each)) + b"/" for each in own)
    return not (file.startswith("<frozen") or belongs_to_host(slashed(os.fsencode(file)), prefixes))


def temporary_folder() -> bytes:
    return slashed(os.fsencode(tempfile.gettempdir()))
