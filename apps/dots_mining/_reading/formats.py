"""Files that are more than cells between separators: workbooks, ARFF, JSON and Orange's."""

import dataclasses
import datetime
import io
import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any

from dots_mining._baskets import Baskets
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, find, show
from dots_mining._reading import frames, margins, weighing
from dots_mining._reading.tables import Grid, Table

MAX_SHEET_CELLS = 2**28
_ORANGE_TYPE = re.compile(r"[cdst]|continuous|discrete|string|text|time|basket|\S+( \S+)+|")
_ORANGE_ROLE = re.compile(r"(class|meta|ignore|weight|[cmiw]|\w+=\S*| )*")


def read_workbook(data: bytes, options: Options) -> Table:
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = book.sheet_names
        asked = [titles[find(titles, name, "sheet")] for name in options.sheet]
        sheets = {
            title: _rows(book.get_sheet_by_name(title, load_merged_cells=False))
            for title in asked or titles
        }
    except python_calamine.CalamineError as error:
        raise InputError(f"it cannot be read as a workbook: {error}") from None
    chosen = asked or _best_sheet(sheets, options)
    grid = Grid(row for title in chosen for row in sheets[title])
    return Table(grid, range(grid.height), origin=f", on the sheet {show(chosen)}")


def _rows(sheet: Any) -> list[list[str | None]]:
    """Each cell as it would be saved in CSV."""

    def text(cell: Any) -> str | None:
        if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
            cell = cell.date()
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) or None

    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_SHEET_CELLS:
        raise InputError(f"the sheet {sheet.name!r} is over the limit of {MAX_SHEET_CELLS:,} cells")
    return [list(map(text, row)) for row in sheet.to_python(skip_empty_area=False)]


def _best_sheet(sheets: dict[str, list[list[str | None]]], options: Options) -> list[str]:
    """A cover is small, and a list of products has no good reading."""
    sheets = {title: rows for title, rows in sheets.items() if any(map(any, rows))} or sheets
    scores, headers, most = {}, {}, max(map(len, sheets.values()))
    for title, rows in sheets.items() if len(sheets) > 1 else ():
        grid = Grid(rows[: weighing.SAMPLE_ROWS])
        try:
            body = margins.without_margins(Table(grid, range(grid.height)), options)
            readings = weighing.weigh(body, options, weighing.SAMPLE_ROWS) if len(body) else []
            score, headers[title] = max([0, *(x.score for x in readings)]), list(body.header)
        except InputError as error:
            score = 0.5 if error.choices else 0
        scores[title] = min(1, score) * (len(rows) / most) ** 0.5
    best = max(sheets, key=lambda title: scores.get(title, 0))
    alike = [x for x in headers if headers[x] and headers[x] == headers.get(best)]
    rivals = [x for x in scores if 4 * scores[x] > scores[best] or x in alike]
    if len(rivals) > 1:
        choices = [Choice(f"you mean {title!r}", {"sheet": [title]}) for title in rivals]
        choices += [Choice("you mean them all", {"sheet": alike})] * (len(alike) > 1)
        raise InputError("several sheets could hold the baskets", choices)
    return [best]


class _MarkupRows(HTMLParser):
    """Many programs write a web page or Excel's old XML, and call it `.xls`."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = [[]]
        self._in_cell = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if (tag := tag.removeprefix("ss:")) in ("tr", "row"):
            self.rows.append([])
        elif tag in ("td", "th", "cell"):
            skipped = int(dict(attrs).get("ss:index") or 1) - 1 - len(self.rows[-1])
            self.rows[-1] += [""] * (1 + max(0, min(skipped, 2**14)))
            self._in_cell = True
        elif tag == "br":
            self.handle_data("\n")

    def handle_endtag(self, tag: str) -> None:
        self._in_cell &= tag.removeprefix("ss:") not in ("td", "th", "cell", "table")

    def handle_data(self, data: str) -> None:
        if self._in_cell and self.rows[-1]:
            self.rows[-1][-1] += data


def read_markup(text: str) -> Table:
    (parser := _MarkupRows()).feed(text)
    if not (grid := Grid(parser.rows[1:])).width:
        raise InputError("it is HTML or XML, and has no table")
    return Table(grid, range(grid.height))


def read_arff(text: str) -> Table:
    import arff

    def regular(found: re.Match[str]) -> str:
        """Weka also allows a comment after an attribute, and no blank before its values."""
        line = re.sub(r"""('[^']*'|"[^"]*")|%.*""", r"\1", found[0]).replace("\t", " ")
        return re.sub(r"""^(\s*@\w+ +(?:'[^']*'|"[^"]*"|[^\s{]+)) *""", r"\1 ", line).strip()

    try:
        loaded = arff.loads(re.sub(r"(?im)^[ \t]*@attribute.*", regular, text))
    except arff.ArffException as error:
        raise InputError(f"it cannot be read as ARFF: {error}") from None
    header, grid = [name for name, _ in loaded["attributes"]], Grid(loaded["data"])
    return Table(grid, range(grid.height), header, is_declared=True)


def as_orange(table: Table) -> Table:
    """Orange's files have two more rows of header, with each column's type and its role."""
    rows = [[x or "" for x in row] for row in table.cells.lists(table.rows[:3])]
    if len(rows) < 3 or not {*rows[1]} & {"d", "c", "discrete", "continuous", "string", "basket"}:
        return table
    if not all(map(_ORANGE_TYPE.fullmatch, rows[1])) or not all(
        map(_ORANGE_ROLE.fullmatch, rows[2])
    ):
        return table
    skipped = [
        at for at, role in enumerate(rows[2]) if {*role.split()} & {"i", "ignore", "w", "weight"}
    ]

    def body() -> Iterator[list[Any]]:
        for row in table.cells.lists(table.rows):
            yield [None if x in ("?", "~") or at in skipped else x for at, x in enumerate(row)]

    changes = {
        "cells": Grid(body()),
        "rows": table.rows[3:],
        "header": rows[0],
        "is_declared": True,
    }
    return dataclasses.replace(table, **changes)  # type: ignore[arg-type]


def read_json(text: str, options: Options, *, by_lines: bool) -> Table | Baskets:
    """A list, or a value on each line. Each is a basket, or a row of a table."""
    values: Any = []
    number = 0
    try:
        values = [] if by_lines else json.loads(text)
        for line in io.StringIO(text if by_lines else ""):
            number += 1
            values += [json.loads(line)] if line.strip() else []
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{f'line {number}' if number else 'it'} is not JSON: {error}") from None
    if not isinstance(values, list):
        raise InputError("it must hold a list, of baskets or of rows")
    return frames.read_lists(values, options)
