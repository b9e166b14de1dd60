"""Text with a basket on each line and nothing else, which needs no table and can be cut anywhere.

That is FIMI's and SPMF's format, with blanks between items, and plain CSV.
"""

import io
import re
from collections import Counter
from typing import Any

from dots_mining import _kernels
from dots_mining._baskets import Baskets
from dots_mining._errors import Choice, InputError
from dots_mining._options import BLANKS, Options
from dots_mining._reading import building, names, text
from dots_mining._reading.tables import Column, Grid, Table

FIMI = "a basket to a line, with blanks between items"
_NAME = re.compile(rb"^@ITEM=(\d+)=(.*)", re.MULTILINE)
_COMMENT = re.compile(b"^(?:" + text.COMMENT.pattern.replace(r"\s", " ").encode() + b").*", re.M)
_NUMBERS = re.compile(r"[-\d\s]*")
_UTILITIES = re.compile(r"[\d ]+:[\d. ]+:[-\d.: ]+\s*")


def separated(
    data: bytes, suffixes: set[str], options: Options
) -> tuple[bytes, str, dict[str, Any]]:
    """The text without the marks of Excel and SPMF, its separator, and SPMF's names."""
    separator = options.separator
    if hint := re.match(rb'"?sep=(.)"?[^\S\n]*(?=\n)', data):
        separator, data = separator or hint[1].decode(), data[hint.end() :]
    separator = separator or text.choose_separator(text.head_of(data), suffixes)
    if not options.separator and (tabbed := _with_tabs(data, separator)):
        return tabbed, "\t", {}
    if separator != BLANKS and not re.match(rb"\d+ [\d ]+:[\d. ]+:[-\d. ]+\s*\n", data):
        return data, separator, {}
    data, renamed = without_spmf_marks(data)
    return data, BLANKS, renamed


def _with_tabs(data: bytes, separator: str) -> bytes | None:
    """For columns that are lined up with blanks, and for lines like `T1: bread, milk`."""
    head = [line.strip() for line in text.head_of(data)[1:200] if len(line.strip("-= \n")) > 0]
    if separator == BLANKS:
        counts = Counter(
            len(re.findall("  +", line)) for line in head if not _NUMBERS.fullmatch(line)
        )
        width, count = counts.most_common(1)[0] if counts else (0, 0)
        if width and count > max(5, 0.9 * len(head)):
            return re.sub(rb"(?m)(?<=\S)  +(?=\S)|(?<=--) (?=--)", b"\t", data)
    ids = {found[1] for line in head if (found := re.match(r"([A-Z]{0,4}\d+)(:| +[^\W\d])", line))}
    if separator == "," and len(ids) == len(head) > 2:
        return re.sub(rb"(?m)^(\w+)(?::| ) *", rb"\1\t", data)
    return None


def without_spmf_marks(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Takes out comments and utilities. Also gives the names that SPMF's lines give to numbers."""
    plain = [line for line in text.head_of(data) if line.strip() and line[0] not in "#%@"]
    has_utilities = bool(plain) and all(map(_UTILITIES.fullmatch, plain))
    data = re.sub(rb"(?m)^([\d ]+):.*", rb"\1", data) if has_utilities else data
    renamed: dict[str, Any] = {}
    if any(line.split()[-1] == "-2" for line in plain):  # The ends of itemsets and sequences.
        renamed = {"-1": None, "-2": None}
    if b"#" in data or b"%" in data or b"@" in data:
        renamed |= {number.decode(): name.decode() for number, name in _NAME.findall(data)}
        among_numbers = has_utilities or (plain and all(map(_NUMBERS.fullmatch, plain)))
        # Among words, "#word" is a tag.
        data = re.sub(rb"(?m)^[#%@].*", b"", data) if among_numbers else _COMMENT.sub(b"", data)
    return data, renamed


def are_plain(data: bytes, separator: str, options: Options) -> bool:
    """Whether the first and the last lines are baskets, with nothing in them to leave out."""
    if not options.has_plain_rows() or options.not_item or separator == text.WHOLE_LINES:
        return False
    head = text.head_of(data)
    rest = data[max(sum(len(line.encode()) for line in head), len(data) - 2**14) :]
    tail = rest.decode(errors="ignore").splitlines(keepends=True)[1:]
    grid = Grid(text.rows_of(head + tail, separator, is_whole=False))
    if separator == BLANKS and any('"' in line for line in head):
        return False
    sample = building.read_table(Table(grid, range(grid.height)), options)
    is_plain = sample.layout == building.ROWS and len(sample._codes) == sum(
        grid.all.where(lambda x: x is not None)
    )
    worded = [(n, x) for n, x in enumerate(head, 1) if not _NUMBERS.fullmatch(x)]
    if is_plain and separator == BLANKS and not options.layout and 0 < 4 * len(worded) < len(head):
        raise InputError(
            f"line {worded[0][0]} is {worded[0][1].strip()[:40]!r}, among lines of numbers; "
            "remove it if it is no basket",
            [Choice("it is one", {"layout": "baskets"})],
        )
    return is_plain and not any("\n" in str(value) for value in grid.all.values)


def read_plain(data: bytes, separator: str, renamed: dict[str, Any], options: Options) -> Baskets:
    if separator == BLANKS:
        offsets, codes, words = _kernels.read_fimi(x + b"\n" for x in text.blocks(data, 2**22))
        entries = Column(codes, [renamed.get(word, word) for word in words])
    else:
        data = text.with_sound_quotes(data, separator)
        rows = text.rows_of(io.TextIOWrapper(io.BytesIO(data), "utf-8"), separator)
        grid = Grid(row for row in rows if "".join(row).strip() and not row[0].startswith("# "))
        offsets, entries = grid.offsets, grid.all
    values, notes = names.tidied(offsets, entries, options)
    return Baskets(offsets, entries.codes, values, ", ".join([FIMI, *notes]))
