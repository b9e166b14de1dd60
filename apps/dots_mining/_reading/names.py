"""Tidies the items' names: gaps and dates are no items, and spellings that look alike are one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining import _ragged
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, show
from dots_mining._ragged import Offsets
from dots_mining._reading import kinds
from dots_mining._reading.tables import Column

_GAPS_ANYWHERE = ("NULL", "\\N", "nan", "NaN", "<NA>")
_LOOKALIKES = str.maketrans(
    "\u0410\u0412\u0415\u041a\u041c\u041d\u041e\u0420\u0421\u0422\u0425\u0430\u0435\u043e\u0440"
    "\u0441\u0445\u03bf\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u201c\u201d",
    "ABEKMHOPCTXaeopcxo------''\"\"",
)
_UNSEEN = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]")


def tidied(
    offsets: Offsets | None, entries: Column, options: Options, *, is_typed: bool = True
) -> tuple[list[Any], list[str]]:
    """New values for the entries, and notes on what changed.

    `offsets` are those of ragged rows, in which a word like `NA` is a gap only where it pads them.
    In a table it always is. Text that a program made, and nobody typed, keeps its letter case.
    """
    if offsets is not None:
        check_nan(offsets, entries, options)
    counts = np.bincount(entries.codes, minlength=len(entries.values))
    uses: dict[Any, int] = {}
    for code in np.flatnonzero(counts).tolist():
        uses[entries.values[code]] = uses.get(entries.values[code], 0) + int(counts[code])
    uses.pop(None, None)
    sure, refused = options.sure_items(), {*map(str, options.not_item)}
    gaps = [
        name
        for name in uses.keys() & {*kinds.MISSING, *kinds.FILLERS} - sure
        if str(name) not in refused and _is_gap(name, offsets, entries, uses)
    ]
    texts = [name for name in uses if isinstance(name, str) and not name.isdigit()]
    dates = [
        x
        for x in texts
        if x[-1:].isalnum() and re.search(r"\d\d", x) and kinds.kind_of(x) == "date"
    ]
    dated, baskets = sum(uses[x] for x in dates), 0 if offsets is None else len(offsets) - 1
    is_common = len(dates) > 2 or 0 < baskets < 4 * dated  # One alone may be a book's title.
    if not (is_typed and is_common) or 2 * dated > sum(uses.values()):
        dates = []
    renamed = twins([x for x in uses if x not in options.is_item], uses, sure, is_typed=is_typed)
    notes = [f"without {show(sorted(gaps, key=str))}"] * bool(gaps)
    notes += ["without the dates"] * bool({*dates} - sure)
    notes += [f"with {old!a} as {new!a}" for old, new in list(renamed.items())[:1]]
    notes += [f"{len(renamed) - 1:,} more spellings joined"] * (len(renamed) > 1)
    renamed |= dict.fromkeys(
        {*gaps, *dates, *(x for x in uses if refused and str(x) in refused)} - sure
    )
    return [renamed.get(x, x) for x in entries.values] if renamed else list(entries.values), notes


def check_nan(offsets: Offsets, entries: Column, options: Options) -> None:
    """Among the items of a list, `nan` may be a bread or a gap. Only a gap pads or repeats."""
    if "nan" not in entries.values or "nan" in (*options.sure_items(), *options.not_item):
        return
    sizes, counts = np.diff(offsets), _ragged.sums(offsets, entries.where(lambda x: x == "nan"))
    if counts[sizes > 1].max(initial=0) == 1 and np.ptp(sizes) > 0:
        raise InputError(
            "'nan' stands among other items, and is also how Python writes a missing value",
            [
                Choice("it is an item", {"is_item": ["nan"]}),
                Choice("it is a gap", {"not_item": ["nan"]}),
            ],
        )


def _is_gap(name: Any, offsets: Offsets | None, entries: Column, uses: dict[Any, int]) -> bool:
    if (
        offsets is None
        and name == "NA"
        and sum(bool(re.fullmatch("[A-Z]{2}", str(x))) for x in uses) > 2
    ):
        raise InputError(
            "'NA' stands among other codes of two letters",
            [Choice("it is one", {"is_item": ["NA"]}), Choice("it is a gap", {"not_item": ["NA"]})],
        )
    if offsets is None or name in _GAPS_ANYWHERE:
        return name not in ("0", 0)
    places: NDArray[Any] = np.flatnonzero(entries.where(lambda x: x == name))
    is_last = np.isin(places + 1, offsets)
    repeats = np.isin(places + 1, places) & ~is_last
    only_pads = bool((is_last | repeats).all())
    if name in kinds.FILLERS:
        return only_pads and repeats.sum() > 1 and np.ptp(np.diff(offsets)) == 0
    return repeats.sum() > 1 or (only_pads and len(places) > 4)


def twins(
    names: Iterable[Any], uses: Any, sure: set[Any] | Sequence[Any] = (), *, is_typed: bool = True
) -> dict[Any, Any]:
    """For each name that is another spelling of one in more use, that one."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if isinstance(name, str):
            groups.setdefault(plain(name, is_typed), []).append(name)
    for name in sure if is_typed else ():  # Later baskets take the spellings of the earlier.
        if isinstance(name, str) and name not in uses and (key := plain(name)) in groups:
            groups[key].append(name)
    renamed: dict[Any, Any] = {}
    for group in (each for each in groups.values() if len(each) > 1):
        usual = max(group, key=lambda x: (x in sure, x.isdigit(), uses.get(x, 0), x))
        renamed |= {name: usual for name in group if name != usual and name not in sure}
    return renamed


def plain(name: str, is_typed: bool = True) -> str:
    """The same for all the spellings of one name."""
    if name.isdigit():
        return name
    if not name.isascii():
        name = _UNSEEN.sub("", unicodedata.normalize("NFKC" if is_typed else "NFC", name))
    name = " ".join(name.split())
    if name[-2:] == ".0" and name[:-2].isdigit():
        return name[:-2]  # pandas writes whole numbers so in a column that has an empty cell.
    # In a short name, or in a code with digits, letter case may well tell two apart.
    if len(name) < 3 or (" " not in name and not name.replace("-", "").strip(".").isalpha()):
        return name
    name = name.translate(_LOOKALIKES)
    return name.casefold().translate(_LOOKALIKES).removesuffix(".") if is_typed else name
