"""Text files: FIMI and SPMF, with blanks between items, and CSV with any usual separator."""

import codecs
import contextlib
import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from dots_mining import _kernels
from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import doubts, grids, lists, plausible
from dots_mining._reading.cells import SAMPLE_ROWS, Options, encode
from dots_mining._reading.view import view_of

BLANKS = " "
MAX_LINE = 2**26
_WHOLE_LINES = "\n"
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", BLANKS: "blanks"}
_SEPARATORS[_WHOLE_LINES] = "line ends"
_SPMF_NAME = re.compile(r"@ITEM=(\d+)=(.*)")
_SPMF_COMMENT = re.compile(r"[#%]+(\s|$)|@[A-Z_]+(=|\s|$)")
_NUMBERS = re.compile(r"[-\d\s]*")
_DROPPED = "# Stands for a comment that only the other lines show to be one.\n"
_FIMI = "a basket to a line, with blanks between items"
_SAMPLE_CHARACTERS = 2**22
_BLOCK_CHARACTERS = 2**20


def read_text(source: Path | BinaryIO, options: Options) -> Baskets:
    with opened(source, options.encoding) as text:
        head, separator = _begin(text, source, options)
        if _is_fimi(head, separator, options):
            return _read_fimi(text, head, _spmf_marks(head))
        everything = itertools.chain(head, lines(text))
        baskets = grids.read_grid(encode(_rows(everything, separator)), options)
    baskets.layout += _between(separator)
    return baskets


def line_layout(path: Path, options: Options) -> tuple[str, str] | None:
    """The separator and the layout in words, if each line is a basket and needs no other line."""
    newline = "\n".encode(options.encoding or "utf-8").removeprefix(codecs.BOM_UTF8)
    if newline != b"\n" or not options.has_plain_rows():
        return None
    with opened(path, options.encoding) as text:
        head, separator = _begin(text, path, options)
        if _is_fimi(head, separator, options):
            named = _spmf_marks(head) or _DROPPED in head or any(map(_SPMF_NAME.match, head))
            return None if named else (separator, _FIMI)
        if separator in (BLANKS, _WHOLE_LINES) or head[:1] == [
            "\n"
        ]:  # It may have been Excel's hint.
            return None
        rows = _rows(itertools.chain(head, lines(text)), separator)
        grid = encode(itertools.islice(rows, SAMPLE_ROWS))
    if not grids.is_plain(grid, options) or any("\n" in str(value) for value in grid.values):
        return None
    first = grid.only(grid.has_cells()).baskets(grids.ROWS)
    plausible.check(first, may_have_header=options.header is None)
    return separator, grids.ROWS + _between(separator)


def read_lines(data: bytes, separator: str, encoding: str | None) -> Baskets:
    """Some of the lines of a file that has a `line_layout`."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8-sig")
    with explained(encoding):
        if separator != BLANKS:
            grid = encode(_rows(lines(text), separator))
            if grids.ends_with_total(grid, (filled := grid.has_cells()).nonzero()[0]):
                raise InputError("the last row holds totals; remove it")
            return grid.only(filled).baskets(grids.ROWS)
        names: dict[str, str | None] = {}
        baskets = _read_fimi(text, ["\n"], names)
    if names:
        raise InputError("SPMF's @ITEM lines must come before the baskets")
    return baskets


@contextlib.contextmanager
def explained(encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text; save it as CSV in UTF-8, or give --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except Exception as error:
        # Which decompressors xopen uses depends on what is installed.
        if type(error).__name__ not in ("EOFError", "error", "IsalError", "LZMAError", "ZstdError"):
            raise
        raise InputError(f"it is damaged or cut short: {error}") from None


@contextlib.contextmanager
def opened(source: Path | BinaryIO, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    with (
        explained(encoding),
        xopen(source, "rb", threads=0) as data,
        io.TextIOWrapper(data, encoding or "utf-8-sig") as text,
    ):
        yield text


def _begin(text: io.TextIOWrapper, source: object, options: Options) -> tuple[list[str], str]:
    """The first lines, and the separator."""
    suffixes = {each.lower() for each in source.suffixes} if isinstance(source, Path) else set()
    head, separator = _head(lines(text)), options.separator
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.DOTALL)):  # Excel's.
        separator, head[0] = separator or hint[1], "\n"
    plain = [line for line in head if line.strip() and line[0] not in "#%@"]
    if plain and all(map(_NUMBERS.fullmatch, plain)):  # Among words, "#word" is a tag.
        head = [_DROPPED if x[0] in "#%" and not _SPMF_COMMENT.match(x) else x for x in head]
    return head, separator or _choose_separator(head, suffixes)


def _between(separator: str) -> str:
    return f", with {_SEPARATORS.get(separator, repr(separator))} between cells"


def _is_fimi(head: list[str], separator: str, options: Options) -> bool:
    if separator != BLANKS or not options.has_plain_rows():
        return False
    if view_of([], [line.split() for line in head if line.strip()], options).known.notes:
        return False
    if not options.layout:
        _check_fimi(head)
    return True


def lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"a line is over the limit of {MAX_LINE:,} characters")
        yield _without_strays(line) or "\n"


def _without_strays(text: str) -> str:
    """Some tills' exports have NULs, and files that were joined have byte order marks within."""
    return text.replace("\0", "").replace("\ufeff", "")


def _head(all_lines: Iterator[str]) -> list[str]:
    head, characters = [], 0
    for line in all_lines:
        head.append(line)
        characters += len(line)
        if len(head) >= SAMPLE_ROWS or characters > _SAMPLE_CHARACTERS:
            break
    return head


def _choose_separator(head: list[str], suffixes: set[str]) -> str:
    data = [line for line in head if line.strip() and not _SPMF_COMMENT.match(line)]
    if all(map(_NUMBERS.fullmatch, data)) and not any("\t" in x for x in data):
        return BLANKS
    if lists.are_lists([line.strip() for line in data]):
        return _WHOLE_LINES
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


def _check_fimi(head: list[str]) -> None:
    """Refuses what has blanks between its words, but is not a basket on each line."""
    rows = [
        (n, line)
        for n, line in enumerate(head, 1)
        if line.strip() and not _SPMF_COMMENT.match(line)
    ]
    worded = [(n, line) for n, line in rows if not _NUMBERS.fullmatch(line)]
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
    doubts.check_not_long_form(cells, "a column comes in runs")


def _spmf_marks(head: list[str]) -> dict[str, str | None]:
    """SPMF's ends of itemsets and sequences are no items."""
    return {"-1": None, "-2": None} if any(x.split()[-1:] == ["-2"] for x in head) else {}


def _read_fimi(text: io.TextIOWrapper, head: list[str], names: dict[str, str | None]) -> Baskets:
    """Adds SPMF's names for the words to `names`."""

    def is_data(line: str) -> bool:
        if named := _SPMF_NAME.match(line):
            names[named[1]] = named[2]
        return not _SPMF_COMMENT.match(line)

    def blocks() -> Iterator[str]:
        block = "".join(head)
        while block:
            block = _without_strays(block)
            if "#" in block or "%" in block or "@" in block:
                block = "\n".join(filter(is_data, block.split("\n")))
            yield block + "\n"
            block = text.read(_BLOCK_CHARACTERS) + next(lines(text), "")

    offsets, codes, words = _kernels.read_fimi(blocks())
    values = [names.get(word, word) for word in words]
    return Baskets(offsets, codes, values, _FIMI)


def _rows(given: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator in (BLANKS, _WHOLE_LINES):
        yield from (line.split() if separator == BLANKS else [line] for line in given)
        return
    # The line added at the end closes nothing, so a quote left open shows as a cell that has it.
    end, before, previous = os.urandom(8).hex(), 0, None
    rows = csv.reader(itertools.chain(given, [end]), delimiter=separator, skipinitialspace=True)
    try:
        for row in rows:
            if previous is not None:
                yield previous
            previous, start, before = row, before + 1, rows.line_num
    except csv.Error as error:
        raise InputError(
            f"line {before + 1} has a huge cell or an unclosed quote: {error}"
        ) from None
    if previous != [end]:
        raise InputError(f"a quote that opens on line {start} is never closed")
