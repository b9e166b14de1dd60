"""Checks the options that say when calls start: `concurrency`, `rate`, and those of retries."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from dots._protocol.messages import Policy, class_name

NAMES = frozenset({"concurrency", "rate", "retry_on", "retry_delay"})

_MOST = 10**9
_YEAR_S = 366 * 86_400
_UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_NUMBER = r"\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?"
_RATE = rf"(?a)\s*({_NUMBER})\s*(?:/|per)\s*({_NUMBER})?\s*([a-z]+)\s*"


def changed(policy: Policy, choices: Mapping[str, Any]) -> Policy:
    if "concurrency" in choices:
        policy = replace(policy, concurrency=_check_concurrency(choices["concurrency"]))
    if "rate" in choices:
        rate, starts, period_s = _check_rate(choices["rate"])
        policy = replace(policy, rate=rate, starts=starts, period_s=period_s)
    if "retry_on" in choices:
        policy = replace(policy, retry_on=_check_classes(choices["retry_on"]))
    if "retry_delay" in choices:
        policy = replace(policy, retry_delay_s=_check_delay(choices["retry_delay"]))
    return policy


def _check_concurrency(given: Any) -> int:
    if given is not None and not (type(given) is int and 1 <= given <= _MOST):
        raise ValueError(
            f"concurrency must be a whole number, 1 or more, as in concurrency=50, not {given!r}"
        )
    return given or 0


def _check_rate(given: Any) -> tuple[str, int, float]:
    """A rate with a fraction, such as "2.5/s", spaces its starts evenly."""
    if given is None:
        return "", 0, 0.0
    found = isinstance(given, str) and len(given) < 100 and re.fullmatch(_RATE, given.lower())
    if found and found[3] in _UNITS_S:
        starts, units = (float(re.sub("[,_]", "", x or "1")) for x in found.group(1, 2))
        period_s = units * _UNITS_S[found[3]]
        if 0 < starts <= _MOST and 0 < period_s <= _YEAR_S * min(starts, 1):
            whole = (int(starts), period_s) if starts.is_integer() else (1, period_s / starts)
            return given.strip(), *whole
    raise ValueError(
        'rate must be a count of starts and a time, as in rate="100/min", "5/s", "1000/hour" or '
        f'"10/5s", not {given!r}'
    )


def _check_classes(given: Any) -> tuple[str, ...]:
    kinds = list(given) if isinstance(given, tuple | list | set | frozenset) else [given]
    if not (kinds and all(isinstance(x, type) and issubclass(x, BaseException) for x in kinds)):
        raise TypeError(
            "retry_on must be exception classes, as in retry_on=(TimeoutError, ConnectionError), "
            f"not {given!r}"
        )
    return tuple(sorted(set(map(class_name, kinds))))


def _check_delay(given: Any) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if seconds is not None and not (is_number and 0 <= seconds <= _YEAR_S):
        raise ValueError(
            f"retry_delay must be seconds, 0 or more, as in retry_delay=0.5, not {given!r}"
        )
    return float(seconds or 0)
