"""Streams batches of itemsets or rules into CSV, JSON Lines, Parquet or FIMI text."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from xopen import xopen

from _dots_apps import files
from dots_mining import _arrow
from dots_mining._reports import Result, spelled, write_page, write_workbook

Writer = Callable[[Result, BinaryIO], None]

_COMPRESSED = (".gz", ".bz2", ".xz")


class _Style(NamedTuple):
    between: str  # The items of a set.
    infinity: str = ""
    unknown: str = ""
    text: Callable[[str], str] = str


def writer_for(path: Path, kind: str) -> Writer:
    suffixes = [each.lower() for each in path.suffixes]
    compressed = path.suffix in _COMPRESSED
    writer = _WRITERS.get("".join(suffixes[-2:-1] if compressed else suffixes[-1:]))
    if writer is None or (compressed and writer in (write_parquet, write_workbook)):
        raise ValueError(
            f"cannot tell a format from the name {path}; end it with one of {', '.join(_WRITERS)}, "
            f"and for text perhaps one of {', '.join(_COMPRESSED)}"
        )
    if kind != "itemsets" and writer is write_fimi:
        raise ValueError(f"FIMI text holds only itemsets; write {kind} as .csv, .jsonl or .parquet")
    return writer


def save(result: Result, path: str | os.PathLike[str]) -> None:
    writer = writer_for(path := Path(path).expanduser(), result._kind)
    check_writable(path)
    with replacing(path) as file:
        writer(result, file)


def check_writable(path: Path) -> None:
    """For before the work, so that a bad path costs none."""
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write to {path}: it is not a regular file")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(f"cannot write to {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears only when it is whole, so a failure leaves an earlier one as it was."""
    target = path.resolve()
    # Its name is fixed, so that the next run takes over what a killed one leaves.
    partial = target.with_name(f".partial.{path.name[-200:]}")
    with files.open_to_append(partial) as guard:
        try:
            files.lock(guard)
        except BlockingIOError:
            raise OSError(f"cannot write to {path}: another run is writing it") from None
        try:
            with xopen(partial, "wb", threads=0) as file:
                yield file
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        partial.replace(target)


def write_parquet(result: Result, file: BinaryIO) -> None:
    from pyarrow import parquet

    # Without Arrow's own schema in the file, every reader gets plain lists.
    options = {"store_schema": False, "write_statistics": False}
    with parquet.ParquetWriter(file, result._schema(), **options) as writer:
        for batch in result._batches():
            writer.write_batch(batch)


def write_csv(result: Result, file: BinaryIO) -> None:
    """An itemset is one cell in braces, so a spreadsheet takes no item for a formula or a date."""
    names = [spelled(x).replace('"', '""') for x in result._names]
    schema = result._schema()
    cells = ['"{\0}"' if _has_items(kind) else "\0" for kind in schema.types]
    file.write(f"{','.join(schema.names)}\n".encode())
    _write_lines(result._batches(), file, ",".join(cells), names, _CSV)


def _has_items(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_dictionary(kind))


def _csv_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from taking an id for a formula."""
    text = f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def write_json_lines(result: Result, file: BinaryIO) -> None:
    names = [json.dumps(name, ensure_ascii=False, default=str) for name in result._names]
    fields = [
        f'"{field.name}": ' + ("[\0]" if pa.types.is_list(field.type) else "\0")
        for field in result._schema()
    ]
    _write_lines(result._batches(), file, "{" + ", ".join(fields) + "}", names, _JSON)


def write_fimi(result: Result, file: BinaryIO) -> None:
    names = [str(name) for name in result._names]
    if spaced := [name for name in names if len(name.split()) > 1]:
        raise ValueError(
            f"FIMI text puts blanks between items, so it cannot hold {spaced[0]!r}; write .csv, "
            ".jsonl or .parquet"
        )
    batches = (batch.select(["itemset", "count"]) for batch in result._batches())
    _write_lines(batches, file, "\0 (\0)", names, _Style(" "))


def write_baskets(
    batches: Iterable[pa.RecordBatch], file: BinaryIO, items: int, between: str
) -> None:
    _write_lines(batches, file, "\0", [str(item) for item in range(items)], _Style(between))


def _write_lines(
    batches: Iterable[pa.RecordBatch],
    file: BinaryIO,
    template: str,
    names: Sequence[str],
    style: _Style,
) -> None:
    """Each column in turn fills a NUL of the template."""
    import pyarrow.compute as pc

    def texts(values: Sequence[str]) -> pa.Array:
        return _arrow.strings(values).cast(pa.large_string())

    words, pieces = texts(names), texts(f"{template}\n".split("\0"))
    separator, infinity, unknown, nothing = texts([*style[:3], ""])

    def text(column: pa.Array) -> pa.Array:
        if pa.types.is_list(column.type):
            items = words.take(column.values.indices)
            offsets = column.offsets.cast(pa.int64())
            return pc.binary_join(pa.LargeListArray.from_arrays(offsets, items), separator)
        if pa.types.is_dictionary(column.type):
            return words.take(column.indices)
        if pa.types.is_string(column.type):
            return texts(list(map(style.text, column.to_pylist())))
        if not pa.types.is_floating(column.type):
            return column.cast(pa.large_string())
        # Few numbers are distinct, and writing a float is slow.
        distinct = column.dictionary_encode()
        written = distinct.dictionary.cast(pa.large_string())
        written = pc.if_else(pc.is_inf(distinct.dictionary), infinity, written)
        return pc.if_else(pc.is_nan(distinct.dictionary), unknown, written).take(distinct.indices)

    for batch in filter(len, batches):
        parts: list[Any] = [pieces[0]]
        for column, piece in zip(batch.columns, pieces[1:], strict=True):
            parts += [text(column), piece]
        lines = pc.binary_join_element_wise(*parts, nothing)
        _, offsets, data = lines.buffers()
        file.write(memoryview(data)[: np.frombuffer(offsets, np.int64)[len(lines)]])


_CSV = _Style(", ", "inf", "", _csv_text)
_JSON = _Style(", ", "null", "null", json.dumps)
_WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".parquet": write_parquet,
    ".xlsx": write_workbook,
    ".html": write_page,
    ".dat": write_fimi,
    ".fimi": write_fimi,
    ".txt": write_fimi,
}
