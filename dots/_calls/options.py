"""The options of a fork, checked once."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from msgspec.structs import astuple

from dots._calls import policies
from dots._keys.data import plain
from dots._os import secrets
from dots._protocol import limits, sizes
from dots._protocol.messages import GPU, MEMORY, NO_POLICY, Policy, Resources

PathPattern = str | os.PathLike[str]

_LARGEST = 1e12
_MOST_CORES = 65_536

has_asked_for_cards = False  # For any function, so far.


class Choices(TypedDict, total=False):
    checkpoint: bool
    version: str | int | None
    retries: int
    timeout: float | None
    resources: Mapping[str, float]
    max_age: float | timedelta | None
    ignore_files: PathPattern | Iterable[PathPattern]
    ignore_env: str | Iterable[str]
    ignore_args: str | Iterable[str]
    inline: bool
    cores: int
    memory: str | float | None
    concurrency: int | None
    rate: str | None
    retry_on: type[BaseException] | tuple[type[BaseException], ...]
    retry_delay: float | timedelta | None


class Options(NamedTuple):
    checkpoint: bool = True
    version: str | int | None = None
    retries: int = 0
    timeout: float | None = None
    resources: Resources = ()
    encoded: bytes = b""  # Forks share an execution only if this is equal too.
    max_age: float | None = None
    ignore_files: tuple[str, ...] = ()
    inline: bool = True
    cores: int = 1
    memory: int | None = None  # In bytes.
    ignore_env: tuple[str, ...] = ()
    ignore_args: tuple[str, ...] = ()
    calls_per_slot: int = 0  # Only a pool sets it.
    policy: tuple[Any, ...] = ()  # The fields of a `Policy`, unless it is the usual one.
    is_coroutine: bool = False

    def changed(self, choices: Mapping[str, Any]) -> "Options":
        if unknown := choices.keys() - Choices.__annotations__:
            known = ", ".join(Choices.__annotations__)
            raise TypeError(f"{min(unknown)!r} is not an option of a fork; the options are {known}")
        merged = {**self._asdict(), "resources": dict(self.resources), **choices}
        for name in ("checkpoint", "inline"):
            if not isinstance(merged[name], bool):
                raise TypeError(f"{name} must be True or False, not {merged[name]!r}")
        checkpoint, version, retries, timeout, resources, _, max_age, ignored, *_ = merged.values()
        if type(version) not in (str, int, type(None)):
            raise TypeError(f"version must be a string or an integer, not {version!r}")
        if type(retries) is not int or not 0 <= retries <= _LARGEST:
            raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
        if timeout is not None and not (_is_amount(timeout) and timeout > 0):
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        timeout = None if timeout in (None, math.inf) else min(float(timeout), _LARGEST)
        needs = _check_cards(check_resources(resources))
        seconds = max_age.total_seconds() if isinstance(max_age, timedelta) else max_age
        if seconds is not None and not _is_amount(seconds):
            raise ValueError(f"max_age must be seconds or a timedelta, 0 or more, not {max_age!r}")
        seconds = None if seconds is None else min(float(seconds), _LARGEST)
        usual = not (retries or timeout or needs) and seconds is None
        encoded = b"" if usual else plain((retries, timeout, needs, seconds))
        cores = _check_cores(merged["cores"], needs, is_coroutine=self.is_coroutine)
        if (memory := _check_memory(merged["memory"])) or cores != 1:
            encoded += plain((cores, memory))
        if (policy := _changed_policy(self.policy, choices)) != ():
            encoded += plain(policy)
        if variables := _check_names(
            merged["ignore_env"], "ignore_env must be patterns", "WANDB_*"
        ):
            encoded += plain(variables)
            secrets.patterns.update(variables)
        rest = seconds, _check_patterns(ignored), merged["inline"], cores, memory, variables
        parameters = _check_names(merged["ignore_args"], "ignore_args must be names", "verbose")
        last = parameters, 0, policy, self.is_coroutine
        return Options(checkpoint, version, retries, timeout, needs, encoded, *rest, *last)

    def needs(self) -> Resources:
        return ((MEMORY, float(self.memory)), *self.resources) if self.memory else self.resources

    def most_at_once(self) -> int:
        """How many of a light function's calls may be in flight. 0 for any other function."""
        return 0 if self.cores else Policy(*self.policy).concurrency or limits.CONCURRENCY

    def allow_chunks(self) -> bool:
        """Retries are no bar, since a call that raises leaves its chunk."""
        limited = self.timeout or self.needs() or self.cores > 1 or self.max_age is not None
        return self.inline and not (limited or self.ignore_files or self.ignore_env)

    def allow_inline(self) -> bool:
        return self.inline and self.checkpoint and not (self.encoded or self.ignore_files)


def _changed_policy(fields: tuple[Any, ...], choices: Mapping[str, Any]) -> tuple[Any, ...]:
    if policies.NAMES.isdisjoint(choices):
        return fields
    policy = policies.changed(Policy(*fields), choices)
    return () if policy == NO_POLICY else astuple(policy)


def _check_cores(given: Any, needs: Resources, *, is_coroutine: bool) -> int:
    if type(given) is not int or not 0 <= given <= _MOST_CORES:
        raise ValueError(
            "cores must be a whole number, as in cores=4, or cores=0 for a call that mostly "
            f"waits, not {given!r}"
        )
    if (is_coroutine and given) or (not given and GPU in dict(needs)):
        raise ValueError(
            "an `async def` function takes no core, and nor does one with cores=0, so it cannot "
            "have cores or a GPU; fork the part that computes as a plain function, and wait for it"
        )
    return given


def _check_cards(needs: Resources) -> Resources:
    global has_asked_for_cards
    if (cards := dict(needs).get(GPU, 0.0)) > 1 and not cards.is_integer():
        raise ValueError(
            f'resources must have a share of one "gpu", such as 0.25, or whole ones, not {cards:g}'
        )
    has_asked_for_cards |= bool(cards)
    return needs


def _check_memory(given: Any) -> int | None:
    if given is None:
        return None
    size = sizes.parse(given) if isinstance(given, str) else given
    if isinstance(size, bool) or not isinstance(size, numbers.Real) or not 0 <= float(size) <= 1e15:
        raise ValueError(f'memory must be like "8GB", or a number of bytes, not {given!r}')
    return int(float(size))


def _check_patterns(given: Any) -> tuple[str, ...]:
    one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    patterns = [given] if one else list(given)
    if not all(isinstance(x, str | os.PathLike) and 0 < len(str(x)) < 4096 for x in patterns):
        raise TypeError(f'ignore_files must be patterns, such as ["*.log"], not {given!r}')
    return tuple(sorted({os.path.normpath(each) for each in patterns}))


def _check_names(given: Any, rule: str, example: str) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(x, str) and 0 < len(x) < 4096 and x.isprintable() for x in patterns):
        raise TypeError(f'{rule}, such as ["{example}"], not {given!r}')
    return tuple(sorted(set(patterns)))


def check_resources(resources: object) -> Resources:
    if not isinstance(resources, Mapping) or not all(
        type(name) is str and name.isprintable() and 0 < len(name) <= 100
        and _is_amount(amount) and amount <= _LARGEST
        for name, amount in resources.items()
    ):  # fmt: skip
        raise ValueError(f'resources must be like {{"gpu": 1}}, not {resources!r}')
    return tuple(sorted((name, float(amount)) for name, amount in resources.items() if amount))


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= 0
