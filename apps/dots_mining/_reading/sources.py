"""`read`: hands each kind of source to its reader."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._query import several
from dots_mining._reading import formats, frames, plausible
from dots_mining._reading.cells import Layout, Name, Options
from dots_mining._reading.text import BLANKS, read_text

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_UNREADABLE = {".xls", ".ods"}


def read(
    source: Any,
    *,
    layout: Layout | None = None,
    transaction_column: Name | Sequence[Name] | None = None,
    item_column: Name | None = None,
    quantity_column: Name | None = None,
    ignore_column: Name | Sequence[Name] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: Name | None = None,
) -> Baskets:
    """Read baskets once, to mine them at any threshold.

    The source is a path, a binary file, an iterable of baskets, a pandas, Polars or Arrow table, or
    a dense or sparse matrix. The layout is found from the data. If that is in doubt, an InputError
    names the option that settles it, and an implausible result gives an InputWarning. A column is
    given by name, or by number from 1. Several, in a list, may be ignored or may key a basket.
    """
    keys, ignored = several(transaction_column), several(ignore_column)
    columns = keys, item_column, quantity_column, ignored
    return read_with(source, Options(layout, *columns, header, separator, encoding, sheet))


def read_with(source: Any, options: Options) -> Baskets:
    options = checked(options)
    if isinstance(source, Baskets):
        return source
    baskets, is_file = _read(source, options), isinstance(source, str | os.PathLike | io.IOBase)
    plausible.check(
        baskets,
        may_have_header=is_file
        and options.header is None
        and baskets.layout.startswith("a basket to"),
    )
    return baskets


def _read(source: Any, options: Options) -> Baskets:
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
        if options.columns() or options.layout not in (None, "onehot"):
            raise InputError("a sparse matrix is one-hot, and has no other columns")
        return frames.read_sparse(source)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return frames.read_dense(source, options)
    return frames.read_lists(source, options)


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
    return not _suffixes(path) & {*formats.READERS, *_UNREADABLE, ".zip"}


def _suffixes(path: Path) -> set[str]:
    return {each.lower() for each in path.suffixes[-2:]}


def _read_path(path: Path, options: Options) -> Baskets:
    suffixes = _suffixes(path)
    if path.suffix.lower() == ".zip":
        with formats.unzipped(path) as unpacked:
            return _read_path(unpacked, options)
    if other := suffixes & _UNREADABLE:
        raise InputError(f"{min(other)} files cannot be read; save it as CSV or .xlsx")
    known = suffixes & formats.READERS.keys()
    return formats.READERS[min(known)](path, options) if known else read_text(path, options)
