"""Text files: FIMI and SPMF, with blanks between items, and CSV with any usual separator."""

import contextlib
import csv
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xopen import xopen

from dots_mining import _kernels
from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import guessing
from dots_mining._reading.cells import Grid, Options, encode, running
from dots_mining._reading.layouts import Plan, Table, to_baskets

BLANKS = " "
MAX_LINE = 2**26
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", BLANKS: "blanks"}
_SPMF_NAME = re.compile(r"@ITEM=(\d+)=(.*)")
_SPMF_COMMENT = re.compile(r"[#%](\s|$|.*[^\W\d].*\s\w)|@[A-Z_]+(=|\s|$)")
_MOST_TITLE_ROWS = 10
_SAMPLE_CHARACTERS = 2**22
_BLOCK_CHARACTERS = 2**20


def read_text(source: Path | BinaryIO, options: Options) -> Baskets:
    suffixes = {each.lower() for each in source.suffixes} if isinstance(source, Path) else set()
    with _opened(source, options.encoding) as text:
        head = head_of(_lines(text))
        separator = options.separator
        if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.DOTALL)):  # Excel's.
            separator, head[0] = separator or hint[1], "\n"
        separator = separator or choose_separator(head, suffixes)
        if separator == BLANKS and options.layout in (None, "baskets") and not any(options[1:3]):
            if not options.layout:
                check_fimi(head)
            return read_fimi(text, head)
        everything = itertools.chain(head, _lines(text))
        baskets = _read_table(encode(rows_of(everything, separator)), options)
    baskets.layout += f", with {_SEPARATORS.get(separator, repr(separator))} between cells"
    return baskets


@contextlib.contextmanager
def _opened(source: Path | BinaryIO, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        with (
            xopen(source, "rb", threads=0) as data,
            io.TextIOWrapper(data, encoding or "utf-8-sig") as text,
        ):
            yield text
    except UnicodeError:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text; save it as CSV in UTF-8, or give --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"it is damaged or cut short: {error}") from None


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"a line is over the limit of {MAX_LINE:,} characters")
        yield line.replace("\0", "") or "\n"  # Some tills' exports have stray NULs.


def head_of(lines: Iterator[str]) -> list[str]:
    head, characters = [], 0
    for line in lines:
        head.append(line)
        characters += len(line)
        if len(head) >= guessing.SAMPLE_ROWS or characters > _SAMPLE_CHARACTERS:
            break
    return head


def choose_separator(head: list[str], suffixes: set[str]) -> str:
    data = [line for line in head if line.strip() and not _SPMF_COMMENT.match(line)]
    if all(re.fullmatch(r"[-\d\s]*", line) for line in data) and not any("\t" in x for x in data):
        return BLANKS
    widths = {}
    for separator in "\t;|,":
        with contextlib.suppress(csv.Error):
            rows = csv.reader(data, delimiter=separator, skipinitialspace=True)
            widths[separator] = [len(row) for row in rows if len(row) > 1]
    most = max(map(len, widths.values()), default=0)
    if not most:
        return "\t" if ".tsv" in suffixes else "," if ".csv" in suffixes else BLANKS
    rivals = [each for each in widths if 2 * len(widths[each]) > most]
    if ".tsv" in suffixes and widths.get("\t"):
        return "\t"
    even = [each for each in rivals if len(widths[each]) == most and len(set(widths[each])) == 1]
    if len(rivals) > 1 and len(even) != 1:
        names = " or ".join(_SEPARATORS[each] for each in rivals)
        raise InputError(f"the cells could be separated by {names}; give --separator")
    separator = rivals[0] if len(rivals) == 1 else even[0]
    if not {".csv", ".tsv"} & suffixes and 2 * most < sum(len(x.split()) > 1 for x in data):
        raise InputError(
            f"the items could be separated by blanks or {_SEPARATORS[separator]}; give --separator"
        )
    return separator


def check_fimi(head: list[str]) -> None:
    """Refuses what has blanks between its words, but is not a basket on each line."""
    rows = [
        (n, line)
        for n, line in enumerate(head, 1)
        if line.strip() and not _SPMF_COMMENT.match(line)
    ]
    worded = [(n, line) for n, line in rows if not re.fullmatch(r"[-\d\s]*", line)]
    if worded and re.fullmatch(r"[\d\s]+:[\d.\s]+:[-\d.\s]+", worded[0][1]):
        raise InputError(f"line {worded[0][0]} has SPMF's utilities; keep only the part before ':'")
    if worded and 4 * len(worded) < len(rows):
        raise InputError(
            f"line {worded[0][0]} is {worded[0][1].strip()[:40]!r}, among lines of numbers; remove "
            "it, or give --layout baskets if it is a basket, or --layout long or onehot"
        )
    cells = [line.split() for _, line in rows]
    if len(cells) >= 4 and all(len(row) > 2 and set(row) <= {"0", "1"} for row in cells):
        raise InputError("there are only 0s and 1s; give --layout onehot, or --layout baskets")


def read_fimi(text: io.TextIOWrapper, head: list[str]) -> Baskets:
    names: dict[str, str | None] = {}
    if any(line.split()[-1:] == ["-2"] for line in head):  # SPMF's ends of itemsets and sequences.
        names = {"-1": None, "-2": None}

    def is_data(line: str) -> bool:
        if named := _SPMF_NAME.match(line):
            names[named[1]] = named[2]
        return not _SPMF_COMMENT.match(line)

    def blocks() -> Iterator[str]:
        block = "".join(head)
        while block:
            block = block.replace("\0", "")
            if "#" in block or "%" in block or "@" in block:
                block = "\n".join(filter(is_data, block.split("\n")))
            yield block + "\n"
            block = text.read(_BLOCK_CHARACTERS) + next(_lines(text), "")

    offsets, codes, words = _kernels.read_fimi(blocks())
    values = [names.get(word, word) for word in words]
    return Baskets(offsets, codes, values, "a basket to a line, with blanks between items")


def rows_of(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == BLANKS:
        yield from map(str.split, lines)
        return
    # The line added at the end closes nothing, so a quote left open shows as a cell that has it.
    end, before, previous = os.urandom(8).hex(), 0, None
    rows = csv.reader(itertools.chain(lines, [end]), delimiter=separator, skipinitialspace=True)
    try:
        for row in rows:
            if previous is not None:
                yield previous
            previous, start, before = row, before + 1, rows.line_num
    except csv.Error as error:
        raise InputError(f"line {before + 1} may have an unclosed quote: {error}") from None
    if previous != [end]:
        raise InputError(f"a quote that opens on line {start} is never closed")


def _read_table(grid: Grid, options: Options) -> Baskets:
    filled = grid.filled()
    has_cells = np.diff(running(filled)[grid.offsets]) > 0
    numbers = np.flatnonzero(has_cells)
    sample = [_row(grid, number) for number in numbers[: guessing.SAMPLE_ROWS]]
    header, plan = find_header(sample, options)
    if plan is None:
        return grid.only(has_cells).baskets("a basket to a row")
    widths = np.diff(grid.offsets)
    names = list(range(1, int(widths.max()) + 1)) if header is None else sample[header]
    if header is not None:
        if plan.layout == "onehot":  # Where absence is an empty cell, a full row of them counts.
            written_out = all(len(row) == len(names) and None not in row for row in sample[header:])
            has_cells |= (widths >= len(names)) & (len(names) > 1) & (not written_out)
        has_cells[: numbers[header] + 1] = False
        has_cells &= ~_repeats(grid, numbers[header], len(names))
    if plan.layout != "long" and not plan.split:
        width = len(names) if plan.layout == "onehot" else int(widths.max())
        plan = plan._replace(items=[each for each in range(width) if each != plan.transaction])
    body, row_numbers = grid.only(has_cells), np.flatnonzero(has_cells) + 1
    if plan.layout != "baskets" or plan.split:
        _check_widths(body, len(names), row_numbers)
    return to_baskets(Table([*names, None], body.column, row_numbers), plan)


def find_header(sample: list[list[Any]], options: Options) -> tuple[int | None, Plan | None]:
    """The header is the first row, or follows a few short ones that make up a title."""
    if not sample:
        return None, None
    width = sorted(map(len, sample))[len(sample) // 2]
    for index, row in enumerate(sample[:_MOST_TITLE_ROWS]):
        is_title = sum(cell is not None for cell in row) <= max(1, min(2, width - 2))
        too_short = is_title and len(row) < width and options.layout == "onehot"
        if not too_short and (plan := guessing.plan_under(row, sample[index + 1 :], options)):
            return index, plan
        if not is_title:
            break
    plan = guessing.plan_without_header(sample, options)
    return 0 if plan and guessing.looks_like_names(sample[0], sample[1:], plan) else None, plan


def _row(grid: Grid, index: int) -> list[Any]:
    cells = [
        grid.values[code]
        for code in grid.codes[grid.offsets[index] : grid.offsets[index + 1]].tolist()
    ]
    while cells[-1] is None:
        cells.pop()
    return cells


def _repeats(grid: Grid, header: int, width: int) -> np.typing.NDArray[np.bool_]:
    """The rows that equal the header, as where files were joined."""
    same = np.diff(grid.offsets) >= width
    for index in range(width):
        rows = np.flatnonzero(same)
        same[rows] = (
            grid.codes[grid.offsets[rows] + index] == grid.codes[grid.offsets[header] + index]
        )
    return same


def _check_widths(body: Grid, width: int, row_numbers: np.typing.NDArray[Any]) -> None:
    filled = running(body.filled())
    beyond = (
        filled[body.offsets[1:]] - filled[np.minimum(body.offsets[:-1] + width, body.offsets[1:])]
    )
    if len(wide := np.flatnonzero(beyond)):
        raise InputError(
            f"row {row_numbers[wide[0]]} has more cells than the header's {width}; put quotes "
            "round any name that holds the separator"
        )
