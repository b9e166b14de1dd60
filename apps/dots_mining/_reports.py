"""Results for people to read: an Excel workbook, and a page that needs no other file."""

import json
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

from dots_mining._errors import TooLarge
from dots_mining._itemsets import Itemsets
from dots_mining._rules import Rules

Result = Itemsets | Rules

PAGE_ROWS = 10_000
_SHEET_ROWS, _CELL_CHARACTERS = 2**20 - 1, 2**15 - 1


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
    rows = [
        [_cell(x) for x in row.values()] for each in result._batches() for row in each.to_pylist()
    ]
    book = openpyxl.Workbook(write_only=True)
    sheet, names = book.create_sheet(type(result).__name__), result._schema().names
    sheet.freeze_panes = "A2"
    for letter, name in zip("ABCDEFGHIJKLMNOP", names, strict=False):
        is_set = name in ("itemset", "antecedents", "consequents")
        sheet.column_dimensions[letter].width = 40 if is_set else len(name) + 6
        sheet.auto_filter.ref = f"A1:{letter}{len(result) + 1}"
    for row in [names, *rows]:
        sheet.append(row)
    book.save(file)


def _cell(value: Any) -> Any:
    if not isinstance(value, list):
        return value if math.isfinite(value) else "inf"
    text = "{" + ", ".join(map(spelled, value)) + "}"
    if len(text) > _CELL_CHARACTERS:
        raise TooLarge(f"a cell holds {_CELL_CHARACTERS:,} characters, too few for {text:.40}...")
    # The format's own escape, for what XML cannot hold and for what would look like that escape.
    unsafe = r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)"
    return re.sub(unsafe, lambda found: f"_x{ord(found[0]):04X}_", text)


def write_page(result: Result, file: BinaryIO) -> None:
    best, is_rules = result._top(PAGE_ROWS), isinstance(result, Rules)
    rows = [
        [
            list(map(str, x)) if isinstance(x, list) else x if math.isfinite(x) else None
            for x in row.values()
        ]
        for batch in best._batches()
        for row in batch.to_pylist()
    ]
    data = {
        "kind": "rules" if is_rules else "itemsets",
        "by": result._by if isinstance(result, Rules) else "support",
        "total": len(result),
        "baskets": result._transactions
        if isinstance(result, Rules)
        else result.summary.transactions,
        "columns": result._schema().names,
        "rows": rows,
    }
    page, script = (
        Path(__file__).with_name(f"report.{x}").read_text("utf-8") for x in ("html", "js")
    )
    before, after = page.replace("/* script */", script).split("/* data */")
    file.write((before + json.dumps(data).replace("<", r"\u003c") + after).encode())
