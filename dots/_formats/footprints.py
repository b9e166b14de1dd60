"""How earlier formats told the state of files and variables.

Results of format 2 have no facts, only the sizes and times of files that their calls named. Format
3 had one hash for the whole environment, and missed most of what subprocesses rest on.
"""

import os
import re

import msgspec

from dots._os.variables import Environment

_LEFT_OUT = (
    rb"_|(OLD)?PWD|SHLVL|HOME|USER|LOGNAME|HOST(NAME)?|DISPLAY|STY|LINES|COLUMNS|TMPDIR|WINDOWID"
    rb"|PYTHONHASHSEED|LOKY_MAX_CPU_COUNT|CUDA_VISIBLE_DEVICES|.*_(NUM|MAX(IMUM)?)_THREADS|TERM"
    rb"|(DOTS_|LD_|SSH_|SLURM|PBS_|RAY_|XDG_|TERM_|TMUX|JPY_|DBUS_|VSCODE_|GPG_|PYTEST_).*"
    rb"|(XPC_|__CF|__PYVENV).*|SECURITYSESSIONID"
    + rb"|TE?MP|USER(NAME|PROFILE|DOMAIN)|(COMPUTER|SESSION)NAME|LOGONSERVER|WT_SESSION"
    * (os.name == "nt")
)


def counted_variables(environment: Environment) -> list[bytes]:
    """The names of the variables in format 3's hash of the environment."""
    return sorted(name for name in environment if not re.fullmatch(_LEFT_OUT, name))


def named_files(stamp: bytes) -> dict[bytes, bytes]:
    """The files that a call of format 2 named, each with its size and time as a fact's state."""
    files = msgspec.msgpack.decode(stamp, type=dict[bytes, tuple[int, int]]) if stamp else {}
    return {name: b"f%d %d" % version for name, version in files.items()}
