"""The lists of what a result does not rest on. A gap in one costs a rerun, never a wrong answer."""

import functools
import os
import re
from collections.abc import Callable
from typing import AnyStr

from dots._os.files import slashed


def _fitting(pattern: AnyStr, flags: int = 0) -> Callable[[AnyStr], bool]:
    """Makes a test for a pattern, which is compiled at its first use to keep imports quick."""
    return functools.lru_cache(4096)(lambda text: bool(re.fullmatch(pattern, text, flags | re.S)))


# Paths

# Each holds only what its program would make again, unchanged.
_CACHES = (
    "pip uv ccache go-build fontconfig matplotlib pocl pyopencl pytools numba torch/kernels "
    "mesa_shader_cache"
).split()
_CACHES_IN_HOME = (
    ".nv/ComputeCache .triton/cache .cupy/kernel_cache .ccache .ipython .config/go/telemetry "
    "Library/Caches/pip AppData/Local/pip"
).split()
_OF_THE_SYSTEM = "/proc /sys /run/systemd /run/utmp /var/run/utmp /var/cache/fontconfig".split()
_ANYWHERE = re.compile(
    rb"/(__pycache__|\.dots|dots-\w+\.scratch|pymp-\w+|hsperfdata_[^/]+|torchinductor_[^/]+)(/|$)"
    rb"|/joblib_memmapping_folder_|/tmp/polars-[^/]+/|/\.java_pid\d+$|-shm$|/fontlist-v[\d.]+json"
    rb"|^/dev(/(null|zero|full|u?random|tty|ptmx|log|std(in|out|err)|kfd|dxg|nvidia[^/]*)$"
    rb"|/(fd|pts|dri|nvidia-caps)(/|$)|/shm/sem\.|$)" + rb"|/(?i:nul)$|^//\./" * (os.name == "nt")
)
_STANDARD_LIBRARY = slashed(os.fsencode(os.path.dirname(os.__file__))) + b"/"
_DOTS = slashed(os.fsencode(os.path.dirname(os.path.dirname(__file__)))) + b"/"
_PYTHON = (
    _STANDARD_LIBRARY,
    os.path.realpath(_STANDARD_LIBRARY) + b"/",
    os.path.dirname(_STANDARD_LIBRARY[:-1]) + b"/DLLs/",
    _DOTS,
)
installed = re.compile(rb"(.*/(?:site|dist)-packages)/([^/]+)").match  # The root, and the top.


def folders() -> tuple[bytes, ...]:
    """Lists the folders of true caches and of the system's live state, each ending in a slash."""
    roots = {os.path.expanduser("~/.cache"), os.environ.get("XDG_CACHE_HOME", "")} - {""}
    found = [
        *_OF_THE_SYSTEM,
        *(os.path.join(root, each) for root in roots for each in _CACHES),
        *(os.path.expanduser(f"~/{each}") for each in _CACHES_IN_HOME),
    ]
    return tuple(slashed(os.fsencode(each)) + b"/" for each in found)


def is_path(path: bytes, folders: tuple[bytes, ...]) -> bool:
    return (path + b"/").startswith(folders) or _ANYWHERE.search(path) is not None


is_part_of_libc = re.compile(rb"/(libgcc_s|libnss_|gconv/)[^/]*$").search  # It loads these late.


def is_pythons(path: bytes) -> bool:
    """Whether the path is part of this process's Python or of DOTS, which a key covers."""
    return (path + b"/").startswith(_PYTHON) and not installed(path)


@functools.lru_cache(1024)
def is_users_file(file: str) -> bool:
    path = slashed(os.fsencode(file))
    return not (file.startswith("<frozen") or is_pythons(path) or installed(path))


def temporary_folder() -> bytes:
    import tempfile

    return slashed(os.fsencode(tempfile.gettempdir()))


is_log = _fitting(
    rb"(.*[/._-])?logs?(\.(\d+|txt|out|err))?|(.*/)?logs?/[^/.]*(\.(txt|out|err))?", re.I
)

# Servers on this host that look up names, take logs or draw, and those of Python's own pools.
is_socket = _fitting(
    rb".*/(nscd|systemd|sss|dbus|avahi-daemon|keyring|gnupg|pulse|\.X11-unix|\.ICE-unix)/.*"
    rb"|.*/(pymp-|ssh-|ompi\.|pmix|wayland-|nvidia-).*|.*/bus|@(dots-|listener-|cuda-).*"
)

# Programs that look at a path only to replace it properly.
replaces_paths = _fitting(
    rb"cp|mv|ln|rm|install|mkdir|sort|touch|strip|tar|unzip"
    rb"|([\w.]+-)*(cc|c\+\+|gcc|g\+\+|gfortran|clang(\+\+)?"
    rb"|cc1(plus)?|collect2|as|ld(\.\w+)?)(-[\d.]+)?"
)

# And the libraries that do so.
replaces_files = frozenset(
    "shutil tempfile tarfile zipfile numpy scipy pandas polars pyarrow h5py xarray PIL matplotlib "
    "torch openpyxl astropy zarr".split()
).__contains__

# Variables

# Those of a login, a terminal or a batch job. A task's place in an array of jobs is its input.
is_variable = _fitting(
    rb"(?!SLURM_ARRAY_TASK_(ID|COUNT)$|PBS_ARRAY|LSB_JOBINDEX$)(?:"
    rb"_|(OLD)?PWD|SHLVL|USER|LOGNAME|MAIL|HOSTNAME|(WAYLAND_)?DISPLAY|XAUTHORITY|KRB5CCNAME"
    rb"|(COLOR)?TERM(CAP)?|LINES|COLUMNS|TTY|STY|WINDOWID|LS_COLORS|PS[1-4]|PROMPT_COMMAND"
    rb"|TMPDIR|MOTD_SHOWN|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|SYSTEMD_EXEC_PID|SESSION_MANAGER"
    rb"|MEMORY_PRESSURE_(WATCH|WRITE)|XDG_(SESSION_.*|RUNTIME_DIR|SEAT|VTNR|ACTIVATION_TOKEN)"
    rb"|(SSH|GPG|DBUS|TERM|VTE|GNOME|KONSOLE|KITTY|ITERM|WEZTERM|ALACRITTY|GHOSTTY|VSCODE|JPY"
    rb"|STARSHIP|ATUIN|XPC|__CF|__PYVENV)_.*|(TMUX|ZELLIJ|LC_TERMINAL|__CF).*|SECURITYSESSIONID"
    rb"|WSL_INTEROP|WT_(SESSION|PROFILE_ID)|DESKTOP_STARTUP_ID"
    rb"|(SLURM|SRUN_|PBS_|LSB_|LSF_|RAY_|PYTEST_|DOTS_).*|SGE_(JOB_SPOOL_DIR|STD.*_PATH)"
    rb"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    rb"|XLA_PYTHON_CLIENT_(PREALLOCATE|MEM_FRACTION)|TF_FORCE_GPU_ALLOW_GROWTH"
    rb"|PYTHONHASHSEED|LOKY_MAX_CPU_COUNT|.*_(NUM|MAX(IMUM)?)_THREADS"
    + rb"|TE?MP|USER(NAME|DOMAIN)|(COMPUTER|SESSION)NAME|LOGONSERVER" * (os.name == "nt")
    + rb")"
)

# These go through all variables only to find their own.
OWN_VARIABLES = {
    "numba": b"NUMBA_*",
    "dask": b"DASK_*",
    "fsspec": b"FSSPEC_*",
    "networkx": b"NETWORKX_*",
    "tqdm": b"TQDM_*",
    "urllib": b"*_[Pp][Rr][Oo][Xx][Yy]",
}

# Clients of the network, and their parts. They keep connections and no user's file, and draw only
# for ids and for the jitter of their own retries.
_CLIENTS = (
    "aiohappyeyeballs aiohttp aiosignal anthropic anyio certifi charset_normalizer distro "
    "frozenlist h11 h2 httpcore httpcore2 httpx httpx2 idna jiter multidict openai propcache "
    "requests sniffio truststore urllib3 websockets yarl "
)
is_client = frozenset(_CLIENTS.split()).__contains__

# Libraries that keep nothing of a file once they have closed it.
keeps_no_files = frozenset(
    f"{_CLIENTS}annotated_types attr pydantic pydantic_core typing_inspection "
    "numpy scipy pandas polars pyarrow duckdb h5py xarray netCDF4 zarr PIL cv2 skimage imageio "
    "sklearn statsmodels joblib torch jax numba llvmlite sympy mpmath networkx openpyxl yaml "
    "dateutil six packaging typing_extensions threadpoolctl tqdm".split()
).__contains__

# Calls whose effect on a library travels in any case, or changes only what is shown or logged.
sets_nothing = _fitting(
    r"(argparse|asyncio|atexit|bisect|concurrent|contextlib|copyreg|cProfile|dataclasses"
    r"|faulthandler|functools|gc|heapq|locale|logging|multiprocessing|operator|os|pdb|queue|random"
    r"|resource"
    r"|shutil|signal|subprocess|sys|tempfile|threading|tracemalloc|unittest|warnings"
    r"|absl|click|colorama|coloredlogs|filelock|hypothesis|IPython|pytest|rich|threadpoolctl|tqdm"
    r"|typer)\..*"
    r"|(?i:.*\.(logging|logger|\w*Logger)\..*"
    r"|.*\.\w*(num_?(interop_)?threads|log_?level|verbosity|progress_?bar|logging)\w*)"
)

# Libraries, where only Python's own calls can be seen

# Their native code opens no file by its name.
reads_nothing = _fitting(
    r"(?!scipy\.io\._fast_matrix_market|PIL\._imaging(ft|cms))"
    r"(numpy|scipy|pandas|sklearn|numba|llvmlite|matplotlib|PIL"
    r"|contourpy|kiwisolver|markupsafe|yaml|regex|pydantic_core|msgspec|msgpack|xxhash|zmq|gmpy2"
    r"|charset_normalizer|cytoolz|pysolvers|pycard|threadpoolctl|dots|dots_mining|dots_sat)(\..*)?"
)
# All of the standard library does so too, but for these.
NATIVE_READERS = frozenset({"ctypes", "dbm", "shelve", "tkinter", "winreg"})

# The date and random numbers

# These read the calendar only to stamp logs, bars and files, or to time their own work.
stamps = frozenset(
    "dots logging zipfile tarfile gzip http email warnings tqdm rich loguru structlog absl "
    "colorlog progressbar alive_progress halo matplotlib PIL openpyxl xlsxwriter astropy "
    "sklearn joblib statsmodels optuna numba torch xarray h5py netCDF4 zarr dask fsspec "
    "filelock keras pyomo pulp emcee dots_mining dots_sat".split()
).__contains__

# These take the system's randomness only for ids, temporary names, keys and hash seeds.
makes_ids = frozenset(
    f"{_CLIENTS}"
    "dots zmq pandas polars pyarrow duckdb h5py xarray zarr dask fsspec filelock joblib loky "
    "cloudpickle dill numba llvmlite sklearn matplotlib torch jax IPython attr optuna pyomo "
    "pulp equinox dots_mining dots_sat".split()
).__contains__

# Libraries' own generators, whose numbers only name things or order work.
PRIVATE_GENERATORS = (
    ("sympy.core.random", "_assumptions_rng"),
    ("sympy.core.symbol", "Dummy._prng"),
)

# Code that uses only these cannot draw, and nor can NumPy without its `random`.
never_draws = frozenset(
    "__future__ _abc _bisect _collections _csv _functools _hashlib _heapq _io _json "
    "_operator _sre _struct abc array base64 binascii bisect builtins cmath collections "
    "contextlib contextvars copy copyreg csv dataclasses datetime decimal dots dots_mining "
    "dots_sat enum fractions functools genericpath glob gzip hashlib heapq io itertools "
    "json logging math nt ntpath numbers operator os pathlib posix posixpath queue re "
    "reprlib shutil signal string struct subprocess sys tempfile textwrap threading time "
    "types typing warnings weakref zlib".split()
).__contains__
