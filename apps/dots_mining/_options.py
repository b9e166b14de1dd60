"""What the user says about a source, and the plan by which its table is read."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from dots_mining._errors import InputError

Layout = Literal["baskets", "long", "onehot", "categories"]
Name = str | int  # Of a column or a sheet, or its number from 1.
Bins = int | Sequence[float]  # How many of equal frequency, or where to cut.

BLANKS = " "
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": BLANKS}


class Plan(NamedTuple):
    """The role of each column that has one."""

    layout: Layout
    items: tuple[int, ...]  # Their cells are items, or say whether the column's name is one.
    keys: tuple[int, ...] = ()  # Rows that agree in all of these are one basket.
    days: tuple[int, ...] = ()  # The keys of which only the day counts.
    label: int | None = None  # Without keys, it gives each row its id.
    properties: tuple[int, ...] = ()  # Their items are like `colour=red`.
    cuts: Mapping[int, Sequence[float]] = {}  # Of the properties that go into bins.
    between: str | None = None  # What separates the items of a cell that holds several.
    yes: str | None = None  # The mark of presence, where it does not speak for itself.
    quantity: int | None = None


class Reading(NamedTuple):
    """A score of about 1 is for a reading that the data bears out well."""

    score: float
    plan: Plan


class Precedent(NamedTuple):
    """How a source was read, so that later baskets can be read alike."""

    options: "Options"
    header: Sequence[Any] = ()
    plan: Plan | None = None
    items: Sequence[Any] = ()  # Before any roll-up.
    categories: Mapping[Any, tuple[Any, ...]] = {}  # Of each item that was rolled up.


class Options(NamedTuple):
    """The arguments of `read`. Those that may be repeated are tuples."""

    layout: Layout | None = None
    transaction_column: tuple[Name, ...] = ()
    item_column: tuple[Name, ...] = ()
    quantity_column: Name | None = None
    ignore_column: tuple[Name, ...] = ()
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: tuple[Name, ...] = ()
    yes: str | None = None
    is_item: tuple[Any, ...] = ()
    not_item: tuple[Any, ...] = ()
    bins: Mapping[Name, Bins] = {}
    precedent: Precedent | None = None

    def columns(self) -> list[Name]:
        quantity = [] if self.quantity_column is None else [self.quantity_column]
        return [
            *self.transaction_column,
            *self.item_column,
            *quantity,
            *self.ignore_column,
            *(name for name in self.bins if name not in self.item_column),
        ]

    def has_plain_rows(self) -> bool:
        """Whether nothing says that a row is more than a basket."""
        return self.layout in (None, "baskets") and not self.columns() and not self.header

    def sure_items(self) -> set[Any]:
        """The texts that are items, whatever they look like."""
        return {*self.is_item, *(self.precedent.items if self.precedent else ())}

    def checked(self) -> "Options":
        separator = _NAMED_SEPARATORS.get(self.separator or "", self.separator)
        if self.layout not in (None, *get_args(Layout)):
            raise ValueError(f"layout is one of {get_args(Layout)}, not {self.layout!r}")
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"a separator is one character, `tab` or `space`, not {separator!r}")
        if not isinstance(self.bins, Mapping):
            raise ValueError(
                f"bins are given for each column, as in {{'age': 4}}, not {self.bins!r}"
            )
        if both := set(self.is_item) & set(self.not_item):
            raise ValueError(f"{both.pop()!r} is given both as an item and as none")
        try:
            "\n".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not an encoding") from None
        return self._replace(separator=separator)


def find(names: Sequence[Any], wanted: Name, what: str = "column") -> int:
    """The place of a column or a sheet: by name, or else by number from 1."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    folded = str(wanted).strip().casefold()
    alike = [at for at, name in enumerate(names) if name and str(name).casefold() == folded]
    numbered = [at for at in range(len(names)) if str(at + 1) == folded]
    found = numbered if isinstance(wanted, str) and what == "column" else []
    if not (found := found or exact or numbered or alike):
        known = f"the {what}s are {show(names)}" if any(names) else f"there are {len(names)}"
        raise InputError(f"there is no {what} {wanted!r}; {known}")
    if len(found) > 1:
        raise InputError(f"{len(found)} {what}s are called {wanted!r}; give its number")
    return found[0]


def show(cells: Sequence[Any], most: int = 12) -> str:
    return ", ".join(repr(cell)[:40] for cell in cells[:most]) + ", ..." * (len(cells) > most)
