"""What a cell or a column's name looks like."""

import contextlib
import datetime
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from dots_mining._reading.cells import Row

YES = frozenset("true yes y t x wahr vrai verdadero ja oui".split())
NO = frozenset("false no n f ? - falsch faux falso nein non".split())
# As R, SQL, Python and spreadsheets write a missing value.
MISSING = frozenset(r"NA <NA> NULL null \N nan NaN NAN None N/A n/a #N/A".split())

TRANSACTION = re.compile(
    r"(transaction|trans|txn|tx|order|invoice|basket|receipt|bill|ticket|cart|session)s?"
    r"(id|no|nr|num|number|key)?|tid"
)
ITEM = re.compile(
    r"(item|product|article|sku|stock|description|goods)s?(name|description|id|code|no|number)?"
)
QUANTITY = re.compile(r".*(quantity|qty|units|menge|anzahl|quantité|cantidad).*")
TOTAL = re.compile(r"(grand|sub)?(totals?|sum|summe|gesamt|gesamtsumme|gesamtergebnis)")
_FOOTER = re.compile(
    r"\b(sub)?totals?\b|ergebnis$|^\(?\d+ (row|record|basket)s?( affected| selected)?[.)]?$",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+($€£ ]*\d[\d.,' ]*[-)%$€£ ]*")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d(\d\d)?"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}|\d\d?:\d\d(:\d\d)?)([ T,]+\d\d?:[-+\d:.Z APMapm]*)?"
)


def word(name: Any) -> str:
    return "" if name is None else re.sub(r"[\W_]", "", str(name).lower()) or "?"


def number(cell: Any) -> float | None:
    """A comma may be the decimal point, and accounts write -2 as (2) or 2-."""
    if isinstance(cell, str):
        if "," in cell and "." in cell:  # The first of them groups the digits.
            cell = cell.replace(min(",.", key=cell.index), "")
        cell = re.sub(
            r"^\((.*)\)$|^(.+)-$", r"-\1\2", cell.replace(",", ".").replace("\u2212", "-")
        )
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return value if math.isfinite(value := float(cell)) else None
    return None


def presence(cell: Any) -> bool | None:
    """What a one-hot cell says. A quantity above 0 is presence. None if it is no such cell."""
    if cell is None or is_missing(cell):
        return False
    if isinstance(cell, str) and cell.lower() in YES | NO:
        return cell.lower() in YES
    return None if (value := number(cell)) is None or value < 0 else value > 0


def is_flag(cell: Any) -> bool:
    if cell is None or is_missing(cell):
        return True
    return bool(re.fullmatch(r"[01]([.,]0+)?", text := str(cell).lower())) or text in YES | NO


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell in MISSING


def is_figure(cell: Any) -> bool:
    return bool(_FIGURE.fullmatch(cell)) if isinstance(cell, str) else number(cell) is not None


def is_date(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_DATE.fullmatch(cell))
    return isinstance(cell, datetime.date | datetime.time)


def is_total(row: Row) -> bool:
    """A label such as "Total", and then only figures. pandas calls its margins "All"."""
    label, *rest = [cell for cell in row if cell is not None] or [None]
    is_label = TOTAL.fullmatch(word(label)) or (label == "All" and len(rest) > 1)
    return bool(is_label) and all(is_figure(cell) or is_missing(cell) for cell in rest)


def is_footer(cell: Any) -> bool:
    """Of a cell where an id should be, such as Excel's `1001 Total` or psql's `(99 rows)`."""
    return isinstance(cell, str) and bool(_FOOTER.search(cell))


def runs(cells: Sequence[Any]) -> list[Any]:
    """Their values, if each is one run and some runs are long. Otherwise empty."""
    firsts = [first for first, _ in itertools.groupby(cells)]
    return firsts if len(set(firsts)) == len(firsts) <= 0.9 * len(cells) else []


def cells_of(rows: Sequence[Row], index: int) -> list[Any]:
    return [row[index] if index < len(row) else None for row in rows]


def show(cells: Row) -> str:
    return ", ".join(repr(cell)[:40] for cell in cells[:12]) + (", ..." if len(cells) > 12 else "")
