"""`read`: hands each kind of source to its reader."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import frames
from dots_mining._reading.cells import Layout, Options, encode
from dots_mining._reading.text import BLANKS, read_text

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_PARQUET = {".parquet", ".pq"}
_NOT_TEXT = {".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".ndjson", ".arff"}


def read(
    source: Any,
    *,
    layout: Layout | None = None,
    transaction_column: str | int | None = None,
    item_column: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> Baskets:
    """Read baskets once, to mine them at any threshold.

    The source is a path, a binary file, an iterable of baskets, a pandas, Polars or Arrow table, or
    a dense or sparse matrix. The layout is found from the data. If that is in doubt, an InputError
    names the option that settles it. A column is given by name, or by number from 1.
    """
    options = checked(Options(layout, transaction_column, item_column, separator, encoding))
    if isinstance(source, Baskets):
        return source
    if isinstance(source, str | os.PathLike):
        try:
            return _read_path(Path(source).expanduser(), options)
        except InputError as error:
            raise InputError(f"{os.fspath(source)}: {error}") from None
    if isinstance(source, io.TextIOBase):
        raise InputError("give a path, or a file opened with 'rb'")
    if isinstance(source, io.IOBase):
        return read_text(source, options)  # type: ignore[arg-type]
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series):
        return frames.read_pandas(pandas.DataFrame(source), options)
    if polars and isinstance(source, polars.DataFrame | polars.LazyFrame | polars.Series):
        frame = source.to_frame() if isinstance(source, polars.Series) else source
        return frames.read_arrow(frame.lazy().collect().to_arrow(), options)
    if isinstance(source, pa.Array | pa.ChunkedArray):
        return frames.read_arrow(pa.table({"items": source}), options)
    if hasattr(source, "__arrow_c_stream__"):
        return frames.read_arrow(pa.table(source), options)
    if hasattr(source, "tocsr"):
        return frames.read_sparse(source)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return frames.read_dense(source, options)
    return _read_lists(source, options)


def checked(options: Options) -> Options:
    separator = options.separator
    options = options._replace(separator=_NAMED_SEPARATORS.get(separator or "", separator))
    if options.layout not in (None, *get_args(Layout)):
        raise ValueError(f"layout is one of {get_args(Layout)}, not {options.layout!r}")
    if options.separator is not None and (
        len(options.separator) != 1 or options.separator in '"\r\n'
    ):
        raise ValueError(
            f"a separator is one character, `tab` or `space`, not {options.separator!r}"
        )
    try:
        "\n".encode(options.encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{options.encoding!r} is not an encoding") from None
    return options


def is_text(path: Path) -> bool:
    return not _suffixes(path) & (_PARQUET | _NOT_TEXT)


def _suffixes(path: Path) -> set[str]:
    return {each.lower() for each in path.suffixes[-2:]}


def _read_path(path: Path, options: Options) -> Baskets:
    suffixes = _suffixes(path)
    if suffixes & _PARQUET:
        from pyarrow import parquet

        path.stat()
        try:
            table = parquet.read_table(path) if path.is_dir() else parquet.ParquetFile(path).read()
        except pa.ArrowInvalid as error:
            raise InputError(f"it cannot be read as Parquet: {error}") from None
        stored_index = [name for name in table.column_names if name.startswith("__index_level_")]
        return frames.read_arrow(table.drop_columns(stored_index), options)
    if other := suffixes & _NOT_TEXT:
        raise InputError(f"{min(other)} files cannot be read; save it as CSV or Parquet")
    return read_text(path, options)


def _read_lists(source: Any, options: Options) -> Baskets:
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"cannot read baskets from a {type(source).__name__}")
    if options.layout not in (None, "baskets") or any(options[1:3]):
        raise InputError("each list is a basket; for another layout, give a data frame or a matrix")

    def baskets() -> Iterator[Any]:
        for number, basket in enumerate(
            source.values() if isinstance(source, Mapping) else source, 1
        ):
            if type(basket) is list:
                yield basket
            elif isinstance(basket, str | bytes | Mapping) or not isinstance(basket, Iterable):
                raise InputError(
                    f"basket {number} is {basket!r:.60}; write them like [['tea', 'jam'], ['tea']]"
                )
            else:
                yield list(basket)

    try:
        return encode(baskets()).baskets("a list for each basket")
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise InputError(f"an item must be like a string or a number: {error}") from None
