"""Baskets as flat arrays: what every reader makes, and every miner takes."""

import copy
import math
import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow, _ragged, _writers
from dots_mining._errors import InputError
from dots_mining._options import Options, Precedent
from dots_mining._query import codes_of, several, share
from dots_mining._ragged import Offsets, Words
from dots_mining._reports import Page

_BATCH_BASKETS = 2**16
MAX_TRANSACTIONS = 2**31 - 1
MAX_ENTRIES = 4 * 10**9


class Baskets:
    """Transactions, ready to be mined at any threshold. `dots_mining.read` makes them.

    `len` counts them, and iterating gives each as a tuple. `items` has every item that occurs, with
    numbers first, and `layout` says how the source was read.
    """

    __module__ = "dots_mining"

    # With defaults, since stored baskets may lack them.
    _ids: pa.Array | None = None  # Without them, the baskets are numbered from 1.
    _columns: Mapping[str, tuple[Any, ...]] = {}
    _precedent: Precedent | None = None

    _kind = "baskets"

    def __init__(
        self, offsets: NDArray[Any], codes: NDArray[Any], values: Sequence[Any], layout: str
    ) -> None:
        check_size(len(offsets) - 1, len(codes))
        occurs = np.zeros(len(values), np.bool_)
        occurs[codes] = True
        names = [clean(value) if used else None for value, used in zip(values, occurs, strict=True)]
        self.items: tuple[Any, ...] = tuple(sorted(set(names) - {None}, key=name_order))
        self.layout = layout
        numbers = {name: number for number, name in enumerate(self.items)}
        empty = len(numbers)
        codes = np.array([numbers.get(name, empty) for name in names], np.uint32)[codes]
        if len(gaps := np.flatnonzero(codes == empty)):
            offsets, codes = offsets - np.searchsorted(gaps, offsets), np.delete(codes, gaps)
        # A basket may repeat an item here. The kernels count it once.
        self._offsets: Offsets = np.ascontiguousarray(offsets, np.int64)
        self._codes: Words = codes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for start, end in zip(self._offsets, self._offsets[1:], strict=False):
            yield tuple(self.items[code] for code in sorted(set(self._codes[start:end].tolist())))

    def __repr__(self) -> str:
        return f"<{len(self):,} baskets of {len(self.items):,} items, read as {self.layout}>"

    def containing(self, items: Any) -> "Baskets":
        """The baskets that hold an item, all of several, or all those of a `Rule`."""
        wanted = [*items[0], *items[1]] if hasattr(items, "antecedents") else several(items)
        holds = np.ones(len(self), np.bool_)
        for code in codes_of(wanted, self.items):
            holds &= _ragged.sums(self._offsets, self._codes == code) > 0
        return self._only(np.flatnonzero(holds))

    def split(self, hold_out: float | str) -> tuple["Baskets", "Baskets"]:
        """Parts the last share of them, such as "20%", from the earlier ones."""
        cut = len(self) - round(share("hold_out", hold_out) * len(self))
        if not 0 < cut < len(self):
            raise ValueError(
                f"holding out {hold_out} of {len(self):,} baskets leaves one part empty"
            )
        return self._only(np.arange(cut)), self._only(np.arange(cut, len(self)))

    def items_of(self, column: str | int) -> tuple[Any, ...]:
        """The items that came from a column, to name as a rule's side."""
        header = self._precedent.header if self._precedent else ()
        names = list(self._columns)
        if str(column).isdigit() and 0 < int(column) <= len(header):
            column = header[int(column) - 1]
        alike = [name for name in names if name.casefold() == str(column).strip().casefold()]
        if not alike or not (found := self._columns[alike[0]]):
            known = f"only {', '.join(map(repr, names))} did" if names else "name the items"
            raise ValueError(f"no items came from a column {column!r}; {known}")
        return found

    def to_arrow(self) -> pa.Table:
        """The columns `basket`, which is its id in the source or its row's number, and `items`."""
        return pa.Table.from_batches(self._batches(), self._schema())

    def to_pandas(self) -> Any:
        """The same columns. The items are frozensets."""
        import pandas

        ids, items = self._all_ids().to_pylist(), pandas.Series(map(frozenset, self), dtype=object)
        return pandas.DataFrame({"basket": ids, "items": items})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them in the format that the name ends with, as `dots-mine -o` does."""
        _writers.save(self, path)

    @property
    def _names(self) -> Sequence[Any]:
        return self.items

    def _all_ids(self) -> pa.Array:
        return _arrow.numbers(np.arange(1, len(self) + 1)) if self._ids is None else self._ids

    def _only(self, rows: NDArray[Any]) -> "Baskets":
        offsets, places = _ragged.taken(self._offsets, rows)
        only = self._renamed(offsets, self._codes[places], self.items)
        only._ids = self._all_ids().take(_arrow.numbers(rows))
        return only

    def _renamed(self, offsets: Offsets, codes: NDArray[Any], values: Sequence[Any]) -> "Baskets":
        """From the same source, with other contents."""
        other = copy.copy(self)
        Baskets.__init__(other, offsets, codes, values, self.layout)
        kept = set(other.items)
        other._columns = {x: tuple(y for y in own if y in kept) for x, own in self._columns.items()}
        return other

    def _as_precedent(self) -> Precedent:
        own = self._precedent or Precedent(Options())
        return own._replace(items=own.items or self.items)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        dictionary, ids = _arrow.names(self.items), self._all_ids()
        for start in range(0, max(1, len(self)), _BATCH_BASKETS):
            offsets = self._offsets[start : start + _BATCH_BASKETS + 1]
            pairs = _ragged.owners(offsets) << 32 | self._codes[offsets[0] : offsets[-1]]
            pairs = np.unique(pairs)
            offsets = np.searchsorted(pairs >> 32, np.arange(len(offsets)))
            items = _arrow.lists(offsets, pairs.astype(np.int32), dictionary)
            yield pa.RecordBatch.from_arrays(
                [ids.slice(start, len(items)), items], ["basket", "items"]
            )

    def _schema(self) -> pa.Schema:
        return next(self._batches()).schema

    def _page(self, rows: int) -> Page:
        return Page(self._only(np.arange(min(rows, len(self))))._batches(), None, len(self))


def check_size(transactions: int, entries: int) -> None:
    if transactions > MAX_TRANSACTIONS or entries > MAX_ENTRIES:
        raise InputError(
            f"the limits are {MAX_TRANSACTIONS:,} baskets and {MAX_ENTRIES:,} items in them all"
        )


def clean(value: Any) -> Hashable:
    """The item that a cell names, or None for an empty cell."""
    if isinstance(value, str):
        return str(value.strip()) or None
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def name_order(name: Any) -> tuple[int, Any, str]:
    """Numbers by value, also when written as text. Then other text, then anything else."""
    if isinstance(name, str):
        is_number = name.isascii() and name.isdigit() and len(name) < 20
        return (0, int(name), name) if is_number else (1, 0, name)
    return (0, name, "") if isinstance(name, int | float) else (2, 0, repr(name))
