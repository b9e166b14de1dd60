"""Results for people to read: an Excel workbook, and a page that needs no other file."""

import json
import math
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from dots_mining._errors import TooLarge

PAGE_ROWS = 10_000
_SHEET_ROWS, _CELL_CHARACTERS = 2**20 - 1, 2**15 - 1


class Page(NamedTuple):
    batches: Iterator[pa.RecordBatch]
    by: str | None  # The column by which they are sorted.
    baskets: int


class Result(Protocol):
    """Itemsets, rules, baskets or recommendations, as a table. Its items are among `_names`."""

    _kind: str

    @property
    def _names(self) -> Sequence[Any]: ...
    def _schema(self) -> pa.Schema: ...
    def _batches(self) -> Iterator[pa.RecordBatch]: ...
    def _page(self, rows: int) -> Page: ...
    def __len__(self) -> int: ...


def spelled(name: Any) -> str:
    """As an item stands in a cell, between braces and commas."""
    return re.sub(r"[\\,{}]", r"\\\g<0>", str(name))


def write_workbook(result: Result, file: BinaryIO) -> None:
    """An itemset is one cell in braces, as in CSV, so no item is taken for a formula or a date."""
    import openpyxl

    if len(result) > _SHEET_ROWS:
        raise TooLarge(
            f"a sheet holds {_SHEET_ROWS:,} rows, and there are {len(result):,}; give --top, or "
            "write .csv or .parquet"
        )
    book = openpyxl.Workbook(write_only=True)
    sheet, names = book.create_sheet(type(result).__name__), result._schema().names
    rows = [
        list(map(_cell, row.values())) for each in result._batches() for row in each.to_pylist()
    ]
    sheet.freeze_panes = "A2"
    for letter, name in zip(string.ascii_uppercase, names, strict=False):
        is_set = name in ("itemset", "item", "items", "antecedents", "consequents")
        sheet.column_dimensions[letter].width = 40 if is_set else len(name) + 6
        sheet.auto_filter.ref = f"A1:{letter}{len(result) + 1}"

    def as_text(text: str) -> Any:
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    for row in [names, *rows]:
        sheet.append([as_text(x) if isinstance(x, str) else x for x in row])
    book.save(file)


def _cell(value: Any) -> Any:
    if not isinstance(value, list | str):
        return value if math.isfinite(value) else None if math.isnan(value) else "inf"
    text = value if isinstance(value, str) else "{" + ", ".join(map(spelled, value)) + "}"
    if len(text) > _CELL_CHARACTERS:
        raise TooLarge(f"a cell holds {_CELL_CHARACTERS:,} characters, too few for {text:.40}...")
    # The format's own escape, for what XML cannot hold and for what would look like that escape.
    unsafe = r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)"
    return re.sub(unsafe, lambda found: f"_x{ord(found[0]):04X}_", text)


def write_page(result: Result, file: BinaryIO) -> None:
    def shown(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else "inf"
        return list(map(str, value)) if isinstance(value, list) else value

    batches, by, baskets = result._page(PAGE_ROWS)
    rows = [list(map(shown, row.values())) for batch in batches for row in batch.to_pylist()]
    data = {
        "kind": result._kind,
        "by": by,
        "total": len(result),
        "baskets": baskets,
        "columns": result._schema().names,
        "rows": rows,
    }
    page, script = (
        Path(__file__).with_name(f"report.{x}").read_text("utf-8") for x in ("html", "js")
    )
    before, after = page.replace("/* script */", script).split("/* data */")
    file.write((before + json.dumps(data).replace("<", r"\u003c") + after).encode())
