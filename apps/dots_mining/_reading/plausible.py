"""Warns of baskets that nobody is likely to have meant, however they were read."""

import itertools
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dots_mining._baskets import Baskets
from dots_mining._errors import InputWarning
from dots_mining._reading import kinds
from dots_mining._reading.cells import LISTS, SAMPLE_ROWS

_ENOUGH = 20
_MOST_ENTRIES = 100_000


def warn(text: str) -> None:
    warnings.warn(text, InputWarning, stacklevel=2)


def check(baskets: Baskets, *, may_have_header: bool) -> None:
    if doubt := next(_doubts(baskets, may_have_header), None):
        warn(f"{doubt} (read as {baskets.layout})")


def _places(baskets: Baskets, name: str) -> NDArray[np.intp]:
    return np.flatnonzero(baskets._codes == baskets.items.index(name))


def _as_padding(name: object) -> str:
    return f"{name!r} counts as an item; give --exclude {name!r} if it is padding or a gap"


def _doubts(baskets: Baskets, may_have_header: bool) -> Iterator[str]:
    offsets = baskets._offsets[: SAMPLE_ROWS + 1]
    ends = offsets[offsets <= _MOST_ENTRIES].tolist()
    cells = [baskets.items[code] for code in baskets._codes[: ends[-1]].tolist()]
    rows = [cells[a:b] for a, b in itertools.pairwise(ends) if b > a]
    counts = Counter(cells)
    if len(baskets) == 1 and len(cells) >= max(_ENOUGH, 2 * len(counts)):
        yield "there is only one basket, and it repeats its items; check --transaction-column"
    for name in filter(kinds.is_missing, baskets.items):
        places = _places(baskets, name)
        last = np.isin(places + 1, baskets._offsets)
        repeated = np.isin(places + 1, places) & ~last
        is_gap = baskets.layout.startswith("long") or name in ("NULL", "\\N", "nan", "NaN")
        if repeated.sum() > 1 or last.sum() == len(places) > 4 or (is_gap and len(places) > 1):
            yield _as_padding(name)
    for name in counts.keys() & {"-", "0", 0}:
        ending = [row for row in rows if row[-2:] == [name] * 2]
        if 10 * len(ending) > len(rows) >= _ENOUGH and len({*map(len, rows)}) == 1:
            yield _as_padding(name)
    for code in baskets._codes[baskets._offsets[-2] :][:3].tolist() if len(rows) > 3 else ():
        if kinds.is_footer(name := baskets.items[code]) and len(_places(baskets, name)) == 1:
            yield f"only the last basket has {name!r:.40}; remove that row if it is a footer"
    if len(rows) < _ENOUGH:
        return
    if baskets.layout != LISTS and np.diff(baskets._offsets).max() == 1:
        yield "no basket has two items; check --separator, --transaction-column and --layout"
    if (
        len({*map(len, rows)}) == 1 < len(rows[0])
        and len(kinds.runs(kinds.cells_of(rows, 0))) >= 10
    ):
        yield "the first items come in runs, like the ids of long form; for that, give a table"
    twins = [x for x in counts if isinstance(x, str) and x[-2:] == ".0" and x[:-2] in counts]
    if len(twins) > 1:
        yield f"{twins[0]!r} and {twins[0][:-2]!r} count as two items; write whole numbers alike"
    spellings: dict[str, str] = {}
    for name in (x for x in baskets.items[:_MOST_ENTRIES] if isinstance(x, str) and len(x) > 2):
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if (first := spellings.setdefault(plain, name)) != name:
            yield f"{first!a:.40} and {name!a:.40} count as two items; if one, spell them alike"
    for row in rows:
        if str(row[0]).startswith("# ") and counts[row[0]] == 1:
            yield f"{row[0]!r:.40} counts as an item; remove that row if it is a comment"
    has_words = 2 * sum(map(kinds.is_figure, cells[:SAMPLE_ROWS])) < len(cells[:SAMPLE_ROWS])
    dates = list(filter(kinds.is_date, counts))
    if len(rows) / 4 < sum(counts[x] for x in dates) <= len(cells) / 2:
        yield (
            f"many baskets have a date, such as {dates[0]!r:.40}; if that is no item, give "
            "--ignore-column, or remove it if it is in no one column"
        )
    for place in 0, 1, 2, -1:
        column = [row[place] for row in rows[1:] if place < len(row)]
        if len(column) == len(rows) - 1 and len(counts) < len(cells):
            advice = "give --ignore-column" if place >= 0 else "remove it"
            like = f"such as {column[0]!r:.40}; if that is no item, {advice}"
            if all(counts[cell] == 1 for cell in column):
                yield f"each basket has an item that no other has, {like}"
            if sum(counts[cell] for cell in {*column}) > len(rows):
                continue  # They stand elsewhere too, as items do.
            if place < 0 and has_words and all(map(kinds.is_figure, column)):
                yield f"each basket ends with a number, {like}"
    for name, count in counts.most_common(3):
        if 2 * count > len(rows) and kinds.TOTAL.fullmatch(kinds.word(name)):
            yield f"{name!r} is an item of most baskets; if it is none, give --exclude {name!r}"
    broken = [x for x in counts if isinstance(x, str) and x.startswith(("['", '["', "{'", 'c("'))]
    if 2 * sum(counts[name] for name in broken) > len(rows):
        yield f"items such as {broken[0]!r:.40} look like pieces of lists; quote each list"
    unseen = all(counts[cell] == 1 and not kinds.is_figure(cell) for cell in rows[0])
    if may_have_header and unseen and 20 * sum(x == 1 for x in counts.values()) < len(rows):
        yield (
            f"only the first basket has {kinds.show(rows[0])}; give --header if that is a title or "
            "a header, or else --no-header"
        )
