"""Hands each kind of source to its reader. A file's kind is told from its first bytes."""

import contextlib
import dataclasses
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from xopen import xopen

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._options import BLANKS, Options, Precedent, show
from dots_mining._reading import building, formats, frames, lines, text
from dots_mining._reading.tables import Table

MAX_UNPACKED_BYTES = 2**35
MAX_WORKBOOK_BYTES = 2**31
_PARQUET, _ZIP, _OLD_WORKBOOK = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ARFF = re.compile(rb"(\s|%.*\n)*+@relation", re.IGNORECASE)
_MARKUP = re.compile(rb"\s*<(\?xml|!doctype|html|table|meta|head|body|style|div)\b", re.IGNORECASE)
_JSON = {".json", ".jsonl", ".ndjson"}


def read_with(source: Any, options: Options) -> Baskets:
    if isinstance(source, Baskets):
        return source
    options = options.checked()
    with naming(source):
        found = _read(source, options)
        baskets = building.read_table(found, options) if isinstance(found, Table) else found
    baskets._precedent = baskets._precedent or Precedent(options._replace(precedent=None))
    return baskets


def table_of(source: Any, options: Options) -> Table:
    if not isinstance(table := _read(source, options._replace(layout="long")), Table):
        raise InputError("it is not a table")
    return table


@contextlib.contextmanager
def naming(source: Any) -> Iterator[None]:
    """Puts a file's name into the errors about it."""
    try:
        yield
    except InputError as error:
        if isinstance(source, str | os.PathLike):
            error.cause = f"{os.fspath(source)}: {error.cause}"
        raise error.with_traceback(None) from None
    except Exception as error:
        # Which decompressors xopen uses depends on what is installed.
        if type(error).__name__ not in ("EOFError", "error", "IsalError", "LZMAError", "ZstdError"):
            raise
        raise InputError(f"{source}: it is damaged or cut short: {error}") from None


def _read(source: Any, options: Options) -> Table | Baskets:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
            path.stat()
            return _read_parquet(path)
        return _read_bytes(_content(path), suffixes_of(path), options)
    if isinstance(source, io.TextIOBase):
        raise InputError("give a path, or a file opened with 'rb'")
    if isinstance(source, io.IOBase):
        return _read_bytes(_content(source), set(), options)  # type: ignore[arg-type]
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series):
        return frames.read_pandas(pandas.DataFrame(source))
    if polars and isinstance(source, polars.DataFrame | polars.LazyFrame | polars.Series):
        frame = source.to_frame() if isinstance(source, polars.Series) else source
        return frames.read_arrow(frame.lazy().collect().to_arrow())
    if isinstance(source, pa.Array | pa.ChunkedArray):
        return frames.read_arrow(pa.table({"items": source}))
    if hasattr(source, "__arrow_c_stream__"):
        return frames.read_arrow(pa.table(source))
    if hasattr(source, "tocsr"):
        if options.columns() or options.layout not in (None, "onehot"):
            raise InputError("a sparse matrix is one-hot, and has no other columns")
        return frames.read_sparse(source)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return frames.read_dense(source, options)
    return frames.read_lists(source, options)


def suffixes_of(path: Path) -> set[str]:
    return {each.lower() for each in path.suffixes[-2:]}


def _content(source: Path | BinaryIO) -> bytes:
    with xopen(source, "rb", threads=0) as file:
        if isinstance(getattr(file, "raw", None), io.FileIO):
            return file.read()
        unpacked = io.BytesIO()
        while block := file.read(2**22):
            _check_unpacked(unpacked.write(block) and unpacked.tell(), MAX_UNPACKED_BYTES)
        return unpacked.getvalue()


def _check_unpacked(size_bytes: int, most_bytes: int) -> None:
    if size_bytes > most_bytes:
        raise InputError(f"it unpacks to more than the limit of {most_bytes >> 30} GiB")


def _read_parquet(source: Path | pa.Buffer) -> Table:
    from pyarrow import parquet

    try:
        is_folder = isinstance(source, Path) and source.is_dir()
        table = parquet.read_table(source) if is_folder else parquet.ParquetFile(source).read()
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None
    stored_index = [name for name in table.column_names if name.startswith("__index_level_")]
    return frames.read_arrow(table.drop_columns(stored_index))


def _read_zip(data: bytes, options: Options) -> Table | Baskets:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = [x for x in archive.namelist() if x[-1] != "/" and Path(x).name[0] != "."]
            is_workbook = "content.xml" in names or any(x.startswith("xl/") for x in names)
            size_bytes = sum(each.file_size for each in archive.infolist())
            _check_unpacked(size_bytes, MAX_WORKBOOK_BYTES if is_workbook else MAX_UNPACKED_BYTES)
            if is_workbook:
                return formats.read_workbook(data, options)
            if len(names) != 1 or names[0].lower().endswith(".zip"):
                found = show(names) or "none"
                raise InputError(
                    f"a zip must hold one file of data, and this has {found}; unpack it"
                )
            inner = _content(io.BytesIO(archive.read(names[0])))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"it cannot be unpacked: {error}") from None
    return _read_bytes(inner, suffixes_of(Path(names[0])), options)


def is_cells(start: bytes, suffixes: set[str]) -> bool:
    """Whether a file that starts so is only cells between separators."""
    is_other = start.startswith((_PARQUET, _ZIP, _OLD_WORKBOOK)) or suffixes & {*_JSON, ".arff"}
    return not (is_other or _ARFF.match(start) or _MARKUP.match(start))


def _read_bytes(data: bytes, suffixes: set[str], options: Options) -> Table | Baskets:
    if data.startswith(_PARQUET) and data.endswith(_PARQUET):
        return _read_parquet(pa.py_buffer(data))
    if data.startswith(_ZIP):
        return _read_zip(data, options)
    if data.startswith(_OLD_WORKBOOK):
        return formats.read_workbook(data, options)
    if options.sheet:
        raise InputError("it is no workbook, so it has no sheets")
    data, encoding = text.decoded(data, options)
    found: Table | Baskets
    if _ARFF.match(data) or ".arff" in suffixes:
        found = formats.read_arff(data.decode())
    elif _MARKUP.match(data):
        found = formats.read_markup(data.decode())
    elif suffixes & _JSON:
        found = formats.read_json(data.decode(), options, by_lines=".json" not in suffixes)
    else:
        found = _read_cells(data, suffixes, options)
    note = f", in {encoding}" * (encoding not in ("ascii", "utf_8"))
    if isinstance(found, Table):
        return dataclasses.replace(found, origin=found.origin + note)
    found.layout += note
    return found


def _read_cells(data: bytes, suffixes: set[str], options: Options) -> Table | Baskets:
    data, separator, renamed = lines.separated(data, suffixes, options)
    if separator == BLANKS and (renamed or lines.are_plain(data, separator, options)):
        return lines.read_plain(data, separator, renamed, options)
    cells = text.cells_of(data, separator)
    table = Table(cells, range(cells.height), origin=text.described(separator))
    return formats.as_orange(table) if separator == "\t" else table
