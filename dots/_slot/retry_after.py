"""Finds how long an error asks its caller to wait, as a response's `Retry-After` does."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

_LINKS = 8  # Of the chain of causes.
_LONGEST_S = 7 * 86_400.0


def seconds_of(error: BaseException) -> float:
    """Returns 0 if neither it nor a cause says anything that can be read."""
    link: BaseException | None = error
    for _ in range(_LINKS):
        if link is None:
            break
        with contextlib.suppress(Exception):  # Its class may answer anything.
            for seconds in _asked(link):
                if seconds >= 0:
                    return min(seconds, _LONGEST_S)
        link = link.__cause__ or link.__context__
    return 0.0


def _asked(error: Any) -> Iterator[float]:
    """httpx, requests and openai keep a response. aiohttp and urllib keep only its headers."""
    response = getattr(error, "response", None)
    tables = [getattr(response, "headers", None), getattr(error, "headers", None)]
    if isinstance(response, dict):  # That is botocore's.
        tables.append(response.get("ResponseMetadata", {}).get("HTTPHeaders"))
    for table in filter(None, tables):
        headers = {str(name).lower(): value for name, value in table.items()}
        yield _seconds(headers.get("retry-after-ms")) / 1000
        yield _seconds(headers.get("retry-after"))
    yield _seconds(getattr(error, "retry_after", None))


def _seconds(given: Any) -> float:
    """Reads a number, a `timedelta` or an HTTP date. It is negative for anything else."""
    with contextlib.suppress(TypeError, ValueError):
        return float(given.total_seconds() if hasattr(given, "total_seconds") else given)
    if isinstance(given, str):
        from email.utils import mktime_tz, parsedate_tz

        if moment := parsedate_tz(given):
            return max(0.0, mktime_tz(moment) - time.time())
    return -1.0
