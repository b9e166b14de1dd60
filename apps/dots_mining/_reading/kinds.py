"""What a cell looks like, and the few words that help where shape alone leaves a tie."""

import contextlib
import datetime
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

# A number is whole, an amount has decimals or a currency, and a code has a digit and no blank.
Kind = Literal["date", "amount", "number", "code", "word", "list"]
FIGURES = ("number", "amount")

YES = frozenset("true yes y t x wahr vrai verdadero ja oui si sí sì sim ya tak да 是 ✓ ✔".split())
NO = frozenset("false no n f ? - falsch faux falso nein non nee nej não tidak nie нет 否".split())
# As R, SQL, Python and spreadsheets write a missing value.
MISSING = frozenset(r"NA <NA> NULL null \N nan NaN NAN None N/A n/a #N/A #NV".split())

FILLERS = ("-", "?", "0", 0)  # These may be items too.

TRANSACTION = re.compile(
    r"(transaction|trans|txn|tx|order|invoice|basket|receipt|bill|ticket|cart|session)s?"
    r"(id|no|nr|num|number|key)?|tid"
)
ITEM = re.compile(
    r"(item|product|article|sku|stock|description|goods)s?(name|description|id|code|no|number)?"
)
QUANTITY = re.compile(r".*(quantity|qty|units)")
PRICE = re.compile(r".*(price|amount|cost|total)")
TOTAL = re.compile(
    r"(?i)\b(sub|grand ?)?totale?s?\b|^(sum|all)$|summe\b|^gesamt|ergebnis$|^(итог|всего|合计|合計)"
)
_AMOUNT = re.compile(
    r"[-+(\u2212]?(\w{0,3}[$€£¥₹] ?|Rp\.? ?)?-?\d(?:[\d.,']|\s(?=\d{3}\b))*[-)%$€£₽円元 ]*"
)
_DAY = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.](?:\d\d?|[^\W\d]{3,9})[-/.]\d\d(?:\d\d)?"
    r"|(?:\w+, )?(?:\d\d?\.? (?:de )?[^\W\d]{3,}\.?|[^\W\d]{3,}\.? \d\d?,?) (?:de )?(?:19|20)\d\d"
    r"|(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d"
)
_TIME = r"\d\d?:\d\d[-+\d:.Z APMapmUTC]*"
_DATE = re.compile(rf"({_DAY})(?:[ T,]+{_TIME})?|{_TIME}")


@functools.lru_cache(2**16, typed=True)
def kind_of(cell: Any) -> Kind:
    if isinstance(cell, tuple):
        return "list"
    if isinstance(cell, datetime.date | datetime.time) or _DATE.fullmatch(text := str(cell)):
        return "date"
    if re.fullmatch(r"-?\d+(\.0)?", text):
        return "number"
    if _AMOUNT.fullmatch(text) and number(re.sub(r"[^-\d.,]", "", text)) is not None:
        return "amount"
    return "code" if " " not in text and re.search(r"\d", text) else "word"


def usual_kind(cells: Iterable[Any]) -> Kind | None:
    """The kind of most of these cells. None if they are all empty."""
    kinds = Counter(kind_of(cell) for cell in cells if not is_gap(cell))
    if 5 * kinds["amount"] > kinds["number"]:  # Some amounts happen to be whole.
        kinds["amount"] += kinds.pop("number", 0)
    return kinds.most_common(1)[0][0] if kinds.total() else None


def day_of(cell: Any) -> Any:
    """A date without its time of day. None for anything else."""
    return found[1] if (found := _DATE.fullmatch(str(cell))) else None


@functools.lru_cache(2**12, typed=True)
def number(cell: Any) -> float | None:
    """A comma may be the decimal point, and accounts write -2 as (2) or 2-."""
    if isinstance(cell, str):
        cell = cell.strip("$€£¥ ").replace("\u2212", "-")
        if "," in cell and "." in cell:  # The first of them groups the digits.
            cell = cell.replace(min(",.", key=cell.index), "")
        cell = re.sub(r"^\((.*)\)$|^(.+)-$", r"-\1\2", cell.replace(",", "."))
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return value if math.isfinite(value := float(cell)) else None
    return None


@functools.lru_cache(2**12, typed=True)
def mark_of(cell: Any) -> str:
    """A flag's one spelling, so that `Yes` is `yes` and `1.0` is `1`."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell).casefold())


def presence(cell: Any) -> bool | None:
    """What a one-hot cell says. A quantity above 0 is presence. None if it is no such cell."""
    if is_gap(cell):
        return False
    if (mark := mark_of(cell)) in YES or mark in NO:
        return mark in YES
    return None if (value := number(cell)) is None or value < 0 else value > 0


def is_flag(cell: Any) -> bool:
    return (mark := mark_of(cell)) in ("0", "1") or mark in YES or mark in NO


def is_gap(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell in MISSING)


def hints(pattern: re.Pattern[str], name: Any) -> bool:
    """Whether a column's name is one of those that the pattern knows."""
    return isinstance(name, str) and bool(pattern.fullmatch(re.sub(r"[\W_]", "", name.lower())))
