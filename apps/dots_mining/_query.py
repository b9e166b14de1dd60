"""What to mine, checked once."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, get_args

Algorithm = Literal["auto", "eclat", "fpgrowth", "prepost"]
Target = Literal["all", "closed", "maximal"]
Device = Literal["cpu", "cuda", "opencl"]
Mode = Literal["none", "dft", "smft", "amft"]

MAX_RESULTS = 100_000_000
UNLIMITED = 2**32 - 1


class Query(NamedTuple):
    min_count: int | None
    min_support: float | None
    target: Target
    min_size: int
    max_size: int
    algorithm: Algorithm
    device: Device
    require: tuple[Any, ...] = ()
    exclude: tuple[Any, ...] = ()

    def least(self, transactions: int) -> int:
        """The fewest baskets whose share is not below the threshold.

        Shares are compared after one correctly rounded division. Equal fractions then give equal
        floats, so 7 of 25 meet 0.28, although 0.28 * 25 is above 7.
        """
        if self.min_support is None or not transactions:
            return min(self.min_count or 1, UNLIMITED)
        count = max(1, math.floor(self.min_support * transactions) - 1)
        while count / transactions < self.min_support:
            count += 1
        return count


def make_query(
    min_support: float | str | None,
    min_count: int | None,
    target: Target,
    min_size: int,
    max_size: int | None,
    algorithm: Algorithm,
    device: Device = "cpu",
    require: Any = None,
    exclude: Any = None,
    top: int | None = None,
) -> Query:
    """The best few need no threshold."""
    if min_support is None and min_count is None and top is not None:
        if target == "maximal":
            raise ValueError("which itemsets are maximal depends on min_support or min_count")
        min_count = 1
    if device != "cpu" and several(require):
        raise ValueError("require works on processors, so it takes no device")
    if (min_support is None) == (min_count is None):
        raise ValueError("give either min_support, a share of the baskets, or min_count")
    check_choice("target", target, Target)
    check_choice("algorithm", algorithm, Algorithm)
    check_choice("device", device, Device)
    smallest = min(whole("min_size", min_size), UNLIMITED)
    largest = UNLIMITED if max_size is None else min(whole("max_size", max_size), UNLIMITED)
    if smallest > largest:
        raise ValueError(f"min_size, {min_size}, is above max_size, {max_size}")
    return Query(
        None if min_count is None else whole("min_count", min_count),
        None if min_support is None else share("min_support", min_support),
        target,
        smallest,
        largest,
        algorithm,
        device,
        several(require),
        several(exclude),
    )


def several(given: Any) -> tuple[Any, ...]:
    """From nothing, one value, or a collection of them."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return tuple(given)
    return () if given is None else (given,)


def codes_of(wanted: Sequence[Any], names: Sequence[Any]) -> list[int]:
    """Where these items are among the names. A number may be given as text, or text as a number."""
    codes = {str(name): code for code, name in enumerate(names if wanted else ())}
    codes |= {name: code for code, name in enumerate(names if wanted else ())}
    found = [codes.get(each, codes.get(str(each).strip())) for each in wanted]
    if None in found:
        unknown, alike = wanted[found.index(None)], {str(name).lower(): name for name in names}
        close = difflib.get_close_matches(str(unknown).lower(), alike, 1)
        hint = f"; did you mean {alike[close[0]]!r}?" if close else ""
        raise ValueError(f"no basket has the item {unknown!r}{hint}")
    return sorted({code for code in found if code is not None})


def check_choice(name: str, value: object, kind: object) -> None:
    if value not in get_args(kind):
        raise ValueError(f"{name} is one of {', '.join(get_args(kind))}, not {value!r}")


def whole(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def share(name: str, value: object, *, zero: bool = False) -> float:
    """From a number, or from text such as `0.01` or `1%`."""
    # By way of text, so that a 32-bit 0.28 is 0.28 too.
    text = str(value).strip()
    try:
        exact = Fraction(str(float(text.removesuffix("%"))) if "/" not in text else text)
        number = float(exact / (100 if text.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        number = math.nan
    if not (0 < number <= 1 or (zero and number == 0)):
        lowest = "from 0 to" if zero else "above 0 and at most"
        raise ValueError(f"{name} must be {lowest} 1, such as 0.25 or 25%, not {value!r}")
    return number
