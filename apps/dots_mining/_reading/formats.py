"""Files that are not plain text: Parquet, Excel, ARFF, JSON and zip. A library reads each."""

import contextlib
import datetime
import json
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import frames, grids, kinds, plausible, text
from dots_mining._reading.cells import Options, encode
from dots_mining._reading.view import find_column

MAX_UNPACKED_BYTES = 2**35
MAX_WORKBOOK_BYTES = 2**31


def read_parquet(path: Path, options: Options) -> Baskets:
    from pyarrow import parquet

    path.stat()
    try:
        table = parquet.read_table(path) if path.is_dir() else parquet.ParquetFile(path).read()
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None
    stored_index = [name for name in table.column_names if name.startswith("__index_level_")]
    return frames.read_arrow(table.drop_columns(stored_index), options)


def read_workbook(path: Path, options: Options) -> Baskets:
    import openpyxl

    with _archive(path, MAX_WORKBOOK_BYTES), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles that it does not know.
                sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
                for each in sheets:
                    each.reset_dimensions()  # Some programs state them wrongly.
                sheet, *others = _sheets(sheets, options)
                grid = encode(
                    [_as_text(x) for x in row] for row in sheet.iter_rows(values_only=True)
                )
        except InputError:
            raise
        except (KeyError, ValueError, SyntaxError, OSError) as error:
            raise InputError(f"it cannot be read as an Excel workbook: {error}") from None
    if others:
        plausible.warn(
            f"only the sheet {sheet.title!r} is read; --sheet chooses another, such as "
            f"{others[0].title!r}"
        )
    baskets = grids.read_grid(grid, options)
    baskets.layout += f", on the sheet {sheet.title!r}"
    return baskets


def read_arff(path: Path, options: Options) -> Baskets:
    import arff

    with text.opened(path, options.encoding) as file:
        try:
            loaded = arff.load(file)
        except arff.ArffException as error:
            raise InputError(f"it cannot be read as ARFF: {error}") from None
    names = [name for name, _ in loaded["attributes"]]
    ignored = {at for x in options.ignore_columns for at in find_column(names, len(names), x)}
    types = [kind for at, (_, kind) in enumerate(loaded["attributes"]) if at not in ignored]
    nominal = all(isinstance(kind, list) for kind in types) and not options.transaction_columns
    is_long = any(kinds.TRANSACTION.fullmatch(kinds.word(name)) for name in names)
    if nominal and not is_long and not all(kinds.is_flag(x) for kind in types for x in kind):
        options = options._replace(layout=options.layout or "categories")
    return frames.read_columns(names, list(zip(*loaded["data"], strict=True)), options)


def read_json(path: Path, options: Options) -> Baskets:
    """A list, or a value on each line. Each is a basket, or a row of a table."""
    values, number = [], 0
    with text.opened(path, options.encoding) as file:
        try:
            if ".json" in map(str.lower, path.suffixes[-2:]):
                values = json.load(file)
            for line in text.lines(file):
                number += 1
                values += [json.loads(line)] if line.strip() else []
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{f'line {number}' if number else 'it'} is not JSON: {error}"
            ) from None
    if not isinstance(values, list):
        raise InputError("it must hold a list, of baskets or of rows")
    if not all(isinstance(each, dict) for each in values):
        return frames.read_lists(values, options)
    names = list({name: None for row in values for name in row})
    return frames.read_columns(names, [[row.get(x) for row in values] for x in names], options)


@contextlib.contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    with _archive(path, MAX_UNPACKED_BYTES) as archive, tempfile.TemporaryDirectory() as folder:
        names = [x for x in archive.namelist() if x[-1] != "/" and not Path(x).name.startswith(".")]
        if len(names) != 1 or names[0].lower().endswith(".zip"):
            raise InputError(
                f"a zip must hold one file of data, and this has {kinds.show(names) or 'none'}; "
                "unpack it"
            )
        try:
            unpacked = Path(archive.extract(names[0], folder))
        except RuntimeError as error:
            raise InputError(f"it cannot be unpacked: {error}") from None
        yield unpacked


@contextlib.contextmanager
def _archive(path: Path, most_bytes: int) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > most_bytes:
                raise InputError(f"it unpacks to more than the limit of {most_bytes >> 30} GiB")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is damaged, or is no {path.suffix} file: {error}") from None


def _sheets(sheets: list[Any], options: Options) -> list[Any]:
    """The one that is asked for, or else those that have cells."""
    if options.sheet is None:
        return [x for x in sheets if any(map(any, x.iter_rows(values_only=True)))] or sheets[:1]
    titles = [each.title for each in sheets]
    exact = [titles.index(options.sheet)] if options.sheet in titles else []
    if not (found := exact or find_column(titles, len(titles), options.sheet)):
        raise InputError(
            f"there is no sheet {options.sheet!r}; the sheets are {kinds.show(titles)}"
        )
    return [sheets[found[0]]]


def _as_text(cell: Any) -> str | None:
    """As the cell would be saved in CSV."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    return None if cell is None else str(cell)


READERS: dict[str, Callable[[Path, Options], Baskets]] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".arff": read_arff,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
}
