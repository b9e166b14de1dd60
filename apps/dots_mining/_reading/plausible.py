"""Warns of baskets that nobody is likely to have meant, however they were read."""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterator

from dots_mining._baskets import Baskets
from dots_mining._errors import InputWarning
from dots_mining._reading import kinds
from dots_mining._reading.cells import SAMPLE_ROWS

_ENOUGH = 20
_MOST_ENTRIES = 100_000


def warn(text: str) -> None:
    warnings.warn(text, InputWarning, stacklevel=2)


def check(baskets: Baskets, *, may_have_header: bool) -> None:
    if doubt := next(_doubts(baskets, may_have_header), None):
        warn(f"{doubt} (read as {baskets.layout})")


def _doubts(baskets: Baskets, may_have_header: bool) -> Iterator[str]:
    offsets = baskets._offsets[: SAMPLE_ROWS + 1]
    ends = offsets[offsets <= _MOST_ENTRIES].tolist()
    cells = [baskets.items[code] for code in baskets._codes[: ends[-1]].tolist()]
    rows = [cells[a:b] for a, b in itertools.pairwise(ends) if b > a]
    counts = Counter(cells)
    if len(baskets) == 1 and len(cells) >= max(_ENOUGH, 2 * len(counts)):
        yield "there is only one basket, and it repeats its items; check --transaction-column"
    for name in filter(kinds.is_missing, counts):
        if sum(row.count(name) > 1 for row in rows) > 1:
            yield f"{name!r} counts as an item, but baskets repeat it; exclude it if it is padding"
    if len(rows) < _ENOUGH:
        return
    if len(baskets._codes) == len(rows) == len(cells) or len(baskets._codes) == len(baskets):
        yield "no basket has two items; check --separator, --transaction-column and --layout"
    for place in 0, 1, 2, -1:
        column = [row[place] for row in rows[1:] if place < len(row)]
        if len(column) == len(rows) - 1 and len(counts) < len(cells):
            like = f"such as {column[0]!r:.40}; if that is no item, give --ignore-column"
            if all(counts[cell] == 1 for cell in column):
                yield f"each basket has an item that no other has, {like}"
            if all(map(kinds.is_date, column)):
                yield f"each basket has a date, {like}"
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
