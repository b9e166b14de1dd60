"""Settings that libraries keep for themselves, which a thread must have as the program had them.

After `decimal.getcontext().prec = 50`, the decimal context reads as `{"prec": 50}`. That counts in
the key, and a slot writes it before the thread runs. Each setting reads as None while it is as
usual, or its library is not imported, so that only a real change counts.
"""

import _locale
import contextlib
import copy
import functools
import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """How to read and write one setting, and when it matters."""

    module: str
    get: Callable[[Any], Any]  # These two take the module.
    put: Callable[[Any, Any], object]
    per_os_thread: bool = False
    always: bool = False  # It matters to any code, and not only to code that uses the module.
    keyed: Callable[[Any], Any] = lambda value: value  # The part that can change a result.
    names: frozenset[str] = frozenset()  # If any, it matters only to code that uses one.
    # From the module, a function that is quicker than `read`, and whose result changes with it.
    probe: Callable[[Any], Callable[[], object] | None] = lambda _: None

    def read(self) -> Any:
        module = sys.modules.get(self.module)
        return module and (self.get(module) or None)

    def probe_now(self) -> Callable[[], object] | None:
        with contextlib.suppress(AttributeError, KeyError):  # Not imported, or another version.
            return self.probe(sys.modules[self.module])
        return None

    def write(self, value: Any) -> None:
        self.put(importlib.import_module(self.module), value)


def _table(
    module: str,
    present: Callable[[Any], Mapping[str, Any]],
    usual: Callable[[Any], Mapping[str, Any]],
    update: Callable[[Any, dict[str, Any]], object],
    **options: Any,
) -> Setting:
    """Makes the setting for a library that keeps named options. It reads as the unusual ones."""

    def get(library: Any) -> dict[str, Any]:
        now = present(library)
        return {
            name: copy.copy(now[name])
            for name, value in usual(library).items()
            if name in now and now[name] is not value and now[name] != value
        }

    def put(library: Any, changes: dict[str, Any] | None) -> None:
        update(library, {name: usual(library)[name] for name in get(library)} | (changes or {}))

    return Setting(module, get, put, **options)


# Warning filters


class _ByName(type):
    """Stands for a warning's class, which a slot then need not import."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name(each) == _name(cls) for each in other.__mro__)


def _name(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def _pattern(text: Any) -> tuple[str, int] | str | None:
    return (text.pattern, text.flags) if isinstance(text, re.Pattern) else text


_last_filters: tuple[list[Any], tuple[Any, ...]] = [], ()


def _get_filters(_: object) -> tuple[Any, ...]:
    global _last_filters
    if (last := _last_filters)[0] != warnings.filters:
        filters: list[Any] = list(warnings.filters)
        plain = [(a, _pattern(text), _name(c), _pattern(m), n) for a, text, c, m, n in filters]
        last = _last_filters = filters, tuple(plain)
    return last[1]


def _put_filters(_: object, filters: tuple[Any, ...] | None) -> None:
    warnings.resetwarnings()  # This also forgets what was shown under the old ones.
    warnings.filters.extend(map(_filter, filters or ()))  # type: ignore[attr-defined]


@functools.lru_cache(1024)
def _filter(plain: tuple[Any, ...]) -> tuple[Any, ...]:
    action, text, (home, name), module, line = plain
    text, module = (re.compile(*x) if isinstance(x, tuple) else x for x in (text, module))
    category = _ByName(name, (Warning,), {"__module__": home, "__qualname__": name})
    return action, text, category, module, line


def _raising(filters: tuple[Any, ...] | None) -> Any:
    """Keeps the filters up to the last that raises. Later ones change only what is printed."""
    errors = [index for index, each in enumerate(filters or ()) if each[0] == "error"]
    return filters[: errors[-1] + 1] if filters and errors else None


# The standard library

_DECIMAL = {"prec": 28, "rounding": "ROUND_HALF_EVEN", "Emin": -999999, "Emax": 999999}
_DECIMAL |= {"capitals": 1, "clamp": 0, "traps": ("DivisionByZero", "InvalidOperation", "Overflow")}
_LOCALE = {f"LC_{each}": "C" for each in ("COLLATE", "MONETARY", "NUMERIC", "TIME")}


def _decimal_context(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    traps = tuple(sorted(kind.__name__ for kind, on in context.traps.items() if on))
    return {name: getattr(context, name) for name in _DECIMAL} | {"traps": traps}


def _update_decimal(decimal: Any, changes: dict[str, Any]) -> None:
    context = decimal.getcontext()
    for name, value in changes.items():
        if name == "traps":
            value = {kind: kind.__name__ in value for kind in context.traps}
        setattr(context, name, value)


@functools.lru_cache(8)
def _locale_changes(_whole: str) -> dict[str, str]:
    now = {name: _locale.setlocale(getattr(_locale, name)) for name in _LOCALE}
    return {name: value for name, value in now.items() if value != "C"}


def _put_locale(_: object, changes: dict[str, str] | None) -> None:
    for name, value in (_LOCALE | (changes or {})).items():
        _locale.setlocale(getattr(_locale, name), value)


def _number(module: str, get: str, put: str, usual: int) -> Setting:
    return Setting(
        module,
        lambda library: (now := getattr(library, get)()) != usual and (now,),
        lambda library, value: getattr(library, put)(*(value or (usual,))),
    )


# Packages

_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {"edgeitems": 3, "threshold": 1000, "floatmode": "maxprec", "precision": 8}
_NUMPY_PRINTING |= {"suppress": False, "linewidth": 75, "nanstr": "nan", "infstr": "inf"}
_NUMPY_PRINTING |= {"sign": "-", "formatter": None, "legacy": False}
_POLARS_NUMBERS: dict[str, Any] = {"set_fmt_float": "mixed", "set_float_precision": None}
_POLARS_NUMBERS |= {"set_thousands_separator": "", "set_decimal_separator": "."}
_POLARS_NUMBERS |= {"set_trim_decimal_zeros": False}
_MPMATH = {"prec": 53, "pretty": False, "trap_complex": False}
_pandas_options: tuple[object, dict[str, Any]] = None, {}


def _only_raising(modes: dict[str, str] | None) -> dict[str, str] | None:
    return {name: mode for name, mode in (modes or {}).items() if mode == "raise"} or None


def _get_pandas(pandas: Any) -> dict[str, Any]:
    global _pandas_options
    config = pandas._config.config
    if (last := _pandas_options)[0] != config._global_config:
        changes = {}
        for name, option in config._registered_options.items():
            value = functools.reduce(dict.__getitem__, name.split("."), config._global_config)
            if value != option.defval:
                changes[name] = value
        last = _pandas_options = _copy_dicts(config._global_config), changes
    return last[1]


def _copy_dicts(value: Any) -> Any:
    return {k: _copy_dicts(each) for k, each in value.items()} if type(value) is dict else value


def _put_pandas(pandas: Any, changes: dict[str, Any] | None) -> None:
    options = pandas._config.config._registered_options
    usual = {name: options[name].defval for name in _get_pandas(pandas)}
    with warnings.catch_warnings(action="ignore"):  # The program has heard of deprecated ones.
        for name, value in (usual | (changes or {})).items():
            pandas.set_option(name, value)


def _put_assumptions(assume: Any, facts: list[Any] | None) -> None:
    assume.global_assumptions.clear()
    assume.global_assumptions.update(facts or ())


def _get_polars(polars: Any) -> dict[str, str]:
    names = polars.config._POLARS_CFG_ENV_VARS
    return {name: os.environ[name] for name in sorted(names.intersection(os.environ))}


def _put_polars(polars: Any, changes: dict[str, str] | None) -> None:
    for name in _get_polars(polars):
        del os.environ[name]
    os.environ.update(changes or {})
    getattr(polars.Config, "reload_env_vars", bool)()


def _get_joblib(joblib: Any) -> dict[str, Any]:
    parallel = joblib.parallel
    config = getattr(parallel._backend, "config", parallel.default_parallel_config)
    found: dict[str, Any] = {"dots": True} if "dots" in parallel.BACKENDS else {}
    if type(config["n_jobs"]) is int:
        found["n_jobs"] = config["n_jobs"]
    for name in ("threading", "sequential", "dots"):
        if type(config["backend"]) is parallel.BACKENDS.get(name):
            found["backend"] = name, config["backend"].nesting_level
    return found


def _put_joblib(joblib: Any, found: dict[str, Any] | None) -> None:
    parallel, found = joblib.parallel, dict(found or {})
    if found.pop("dots", False):
        sys.modules["dots"].register_joblib()
    if "backend" in found:
        name, level = found["backend"]
        found["backend"] = parallel.BACKENDS[name](nesting_level=level)
    parallel._backend.config = parallel.default_parallel_config | found


def _set_attributes(owner: object, changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        setattr(owner, name, value)


SETTINGS = {
    "the warning filters": Setting(
        "warnings",
        _get_filters,
        _put_filters,
        always=True,
        keyed=_raising,
        probe=lambda _: functools.partial(getattr, warnings, "filters"),
    ),
    "the limit on an integer's digits": _number(
        "sys", "get_int_max_str_digits", "set_int_max_str_digits", 4300
    )._replace(always=True, probe=lambda _: sys.get_int_max_str_digits),
    "the command's arguments": Setting(
        "sys",
        lambda _: sys.argv[1:],
        lambda _, arguments: sys.argv.__setitem__(slice(1, None), arguments or []),
        always=True,
        names=frozenset({"argv", "parse_args", "parse_known_args", "parse_intermixed_args"}),
    ),
    "the locale": Setting(
        "_locale",
        lambda _: _locale_changes(_locale.setlocale(_locale.LC_ALL)),
        _put_locale,
        always=True,
        probe=lambda _: functools.partial(_locale.setlocale, _locale.LC_ALL),
    ),
    "csv's field size limit": _number("csv", "field_size_limit", "field_size_limit", 131_072),
    "the decimal context": _table(
        "decimal",
        _decimal_context,
        lambda _: _DECIMAL,
        _update_decimal,
        per_os_thread=True,
        probe=lambda decimal: lambda: repr(decimal.getcontext()),
    ),
    "NumPy's error handling": _table(
        "numpy",
        lambda numpy: numpy.geterr(),
        lambda _: _NUMPY_ERRORS,
        lambda numpy, changes: numpy.seterr(**changes),
        probe=lambda numpy: functools.partial(numpy._core.umath._extobj_contextvar.get, None),
        per_os_thread=True,
        keyed=_only_raising,
    ),
    "NumPy's print options": _table(
        "numpy",
        lambda numpy: numpy.get_printoptions(),
        lambda _: _NUMPY_PRINTING,
        lambda numpy, changes: numpy.set_printoptions(**changes),
        probe=lambda _: sys.modules["numpy._core.printoptions"].format_options.get,
        per_os_thread=True,
    ),
    "SciPy's error handling": _table(
        "scipy.special",
        lambda special: special.geterr(),
        lambda special: {x: "raise" if x == "memory" else "ignore" for x in special.geterr()},
        lambda special, changes: special.seterr(**changes),
        per_os_thread=True,
        keyed=_only_raising,
    ),
    "scikit-learn's configuration": _table(
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn: sklearn._config._global_config,
        lambda sklearn, changes: sklearn.set_config(**changes),
        per_os_thread=True,
    ),
    "joblib's configuration": Setting(
        "joblib", _get_joblib, _put_joblib, per_os_thread=True, keyed=lambda _: None
    ),
    "pandas's options": Setting("pandas", _get_pandas, _put_pandas),
    "Polars's configuration": Setting("polars", _get_polars, _put_polars),
    "Polars's number format": _table(
        "polars",
        lambda polars: {x: get() for x, get in polars.config._POLARS_CFG_DIRECT_VARS.items()},
        lambda _: _POLARS_NUMBERS,
        lambda polars, changes: [getattr(polars.Config, x)(each) for x, each in changes.items()],
    ),
    "mpmath's precision": _table(
        "mpmath",
        lambda mpmath: {name: getattr(mpmath.mp, name) for name in _MPMATH},
        lambda _: _MPMATH,
        lambda mpmath, changes: _set_attributes(mpmath.mp, changes),
    ),
    "SymPy's assumptions": Setting(
        "sympy.assumptions.assume",
        lambda assume: sorted(assume.global_assumptions, key=str),
        _put_assumptions,
    ),
    "SymPy's evaluation": _table(
        "sympy.core.parameters",
        lambda module: vars(module.global_parameters),
        lambda _: {"evaluate": True, "distribute": True, "exp_is_pow": False},
        lambda module, changes: _set_attributes(module.global_parameters, changes),
        per_os_thread=True,
    ),
    "Matplotlib's rcParams": _table(
        "matplotlib",
        lambda matplotlib: dict(dict.items(matplotlib.rcParams)),
        lambda matplotlib: {
            name: value
            for name, value in dict.items(matplotlib.rcParamsOrig)
            if not name.startswith(("backend", "interactive"))
        },
        lambda matplotlib, changes: matplotlib.rcParams.update(changes),
    ),
    "PyTorch's default type": _table(
        "torch",
        lambda torch: {"dtype": torch.get_default_dtype()},
        lambda torch: {"dtype": torch.float32},
        lambda torch, changes: torch.set_default_dtype(changes["dtype"]),
    ),
}

# Calls whose effect travels, through the settings above or otherwise, or cannot change a result.
KNOWN_CALLS = (
    r"(atexit|bisect|copyreg|faulthandler|gc|joblib|locale|logging|matplotlib|multiprocessing|os|polars"
    r"|seaborn|signal|sys|threading|warnings)\..*|decimal\.setcontext|pandas\.(set_option|api\..*)"
    r"|numpy\.(add|append|insert|seterr|set_printoptions|random\..*)|scipy\.special\.seterr|sklearn\.set_config"
    r"|torch\.(set_default_dtype|set_rng_state)|.*\.set_num_threads|random\.setstate"
    r"|numba\.extending\.(overload|register_jitable)"
)
