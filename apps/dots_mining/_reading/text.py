"""Text files: their encoding, their separator, and their cells."""

import contextlib
import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
from charset_normalizer import from_bytes

from dots_mining import _arrow
from dots_mining._errors import Choice, InputError
from dots_mining._options import BLANKS, Options
from dots_mining._reading import lists, quotes
from dots_mining._reading.tables import ArrowCells, Cells, Grid

WHOLE_LINES = "\n"
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", BLANKS: "blanks"}
COMMENT = re.compile(r"[#%]+(\s|$)|@[A-Z_]+(=|\s|$)")  # As in SPMF's files.
HEAD_BYTES = 2**18
ARROW_BYTES = 2**21  # From this size, importing Arrow's parser pays.

_UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")
_ENCODINGS = (
    *_UNICODE,
    *"cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 koi8_r cp866".split(),
    *"gb18030 cp950 cp932 cp949".split(),
)
_MOST_MARGIN_LINES = 40


def decoded(data: bytes, options: Options) -> tuple[bytes, str]:
    """The text in UTF-8, and the encoding that it had."""
    if encoding := options.encoding:
        try:
            data = data.decode(encoding).encode()
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text: {error}") from None
    elif data:
        encoding = _encoding_of(data, options.precedent and options.precedent.options.encoding)
        data = data if encoding in ("ascii", "utf_8") else data.decode(encoding).encode()
    # Some tills' exports have NULs, and files that were joined have byte order marks within.
    data = data.replace(b"\0", b"")
    data = data if encoding == "ascii" else data.replace("\ufeff".encode(), b"")
    return data if b"\n" in data[:HEAD_BYTES] else data.replace(b"\r", b"\n"), encoding or "ascii"


def _encoding_of(data: bytes, earlier: str | None) -> str:
    if b"\0" not in data[:HEAD_BYTES]:  # Stretches of ASCII say nothing, and would drown the rest.
        data = b"".join(x for x in blocks(data, 2**16) if not x.isascii()) or data[:1]
    steps = min(16, 1 + len(data) // 4096)
    guesses = list(from_bytes(data, steps, 4096, 10, list(_ENCODINGS), preemptive_behaviour=False))
    if not guesses:
        raise InputError("it is neither text nor a file of a known kind")
    named = {min(x.could_be_from_charset, key=_ENCODINGS.index): x for x in guesses}
    if certain := next((name for name in _UNICODE if name in named), earlier):
        return certain
    best = guesses[0]
    close = {
        name: str(each)
        for name, each in sorted(named.items(), key=lambda pair: _ENCODINGS.index(pair[0]))
        if each.chaos <= best.chaos + (0.2 if each.coherence or name == "gb18030" else 0.06)
        and (
            each.coherence >= 0.75 * best.coherence or best.coherence < 0.2 or each.multi_byte_usage
        )
    }
    if len(close) == 1:
        return next(iter(close))
    lines = zip(*(io.StringIO(text) for text in close.values()), strict=False)
    number, differing = max(
        itertools.islice(((n, x) for n, x in enumerate(lines, 1) if len({*x}) > 1), 200),
        key=lambda each: len({*each[1]}),
        default=(1, list(close.values())),
    )
    start = max(0, next((at for at, x in enumerate(differing[0]) if not x.isascii()), 0) - 20)
    choices = [
        Choice(f"that line has {line[start : start + 60].strip()!r}", {"encoding": name})
        for name, line in zip(close, differing, strict=True)
    ]
    raise InputError(f"it is not UTF-8, and line {number} differs by the encoding", choices)


def blocks(data: bytes, size_bytes: int) -> Iterator[bytes]:
    """Whole lines of about that size."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + size_bytes) + 1 or len(data)
        yield data[start:end]
        start = end


def head_of(data: bytes) -> list[str]:
    """The first lines."""
    return list(io.StringIO(next(blocks(data, HEAD_BYTES), b"").decode(), newline=None))[:2000]


def choose_separator(head: list[str], suffixes: set[str]) -> str:
    """The right one gives rows of one width, or else cells that recur and so few distinct ones."""
    lines = [line for line in head if line.strip() and not COMMENT.match(line)]
    if all(lists.is_wrapped(x.strip()) for x in lines) and any(re.search("[, ]", x) for x in lines):
        return WHOLE_LINES
    text, ranks = "".join(lines), {}
    if re.search("[\t;|]", text) and not re.search(r"\D,|,\D|,\d{4}|,\d+,", text):
        text = text.replace(",", "")  # They are all decimal points.
    is_csv = bool({".csv", ".tsv", ".tab"} & suffixes)
    present = [x for x in SEPARATORS if x in text and not (x == BLANKS and is_csv)]
    for separator in present:
        with contextlib.suppress(InputError):
            rows = [[x.strip() for x in row] for row in rows_of(lines, separator, is_whole=False)]
            several = sum(len(row) > 1 for row in rows)
            width, count = Counter(map(len, rows)).most_common(1)[0]
            is_even = width > 1 and count >= 0.85 * len(rows) and separator != BLANKS
            spelled = sum(len(cell) + 2 for cell in {x for row in rows for x in row})
            ranks[separator] = (
                several > 0,
                is_even,
                -spelled * (1.5 if separator == BLANKS else 1),
            )
    order = sorted(ranks, key=ranks.__getitem__, reverse=True)
    if not order or not ranks[order[0]][0]:
        return "," if is_csv or '"' in text else BLANKS
    best = ranks[order[0]]
    if len(lines) >= 20 and order[1:] and BLANKS not in order[:2]:
        second = ranks[order[1]]
        if best[:2] == second[:2] and 1.05 * best[2] < second[2]:
            choices = [
                Choice(f"{SEPARATORS[x]} do", {"separator": "tab" if x == "\t" else x})
                for x in order[:2]
            ]
            raise InputError("it is not clear what separates the cells", choices)
    return (
        order[1]
        if order[0] == BLANKS and len(lines) < 20 and any(ranks[x][0] for x in order[1:2])
        else order[0]
    )


def described(separator: str) -> str:
    words = "line ends" if separator == WHOLE_LINES else SEPARATORS.get(separator, repr(separator))
    return f", with {words} between cells"


def with_sound_quotes(data: bytes, separator: str) -> bytes:
    if separator in (BLANKS, WHOLE_LINES) or not separator.isascii() or b'"' not in data:
        return data
    is_sound = quotes.are_regular(blocks(data, HEAD_BYTES), separator)
    return data if is_sound else quotes.mended(data, separator)


def cells_of(data: bytes, separator: str) -> Cells:
    data = with_sound_quotes(data, separator)
    if len(data) > ARROW_BYTES and separator not in (BLANKS, WHOLE_LINES) and separator.isascii():
        with contextlib.suppress(pa.ArrowInvalid):  # Some row has another width.
            if table := _even_rows(data, head_of(data), separator):
                return ArrowCells(table)
    return Grid(rows_of(io.TextIOWrapper(io.BytesIO(data), "utf-8"), separator))


def _even_rows(data: bytes, head: list[str], separator: str) -> pa.Table | None:
    """Parses on all cores, if the rows have one width but for a few at each end."""
    from pyarrow import csv as arrow_csv

    rows = list(rows_of(head, separator, is_whole=False))[_MOST_MARGIN_LINES:-1]
    if len({*map(len, rows)}) != 1 or len(rows[0]) < 2 or f'{separator} "' in "".join(head):
        return None
    if any("" in row for row in rows) and (
        b"\n\n" in data[HEAD_BYTES:-4096] or b"\n\r\n" in data[HEAD_BYTES:-4096]
    ):
        return None  # An empty line would pass for a row of empty cells.
    start, end = 0, len(data)
    for _ in range(_MOST_MARGIN_LINES):
        start, end = data.index(b"\n", start) + 1, data.rindex(b"\n", 0, end - 1) + 1
    ends = [io.StringIO(x.decode(), newline=None) for x in (data[:start], data[end:])]
    if any(line.count('"') % 2 for each in ends for line in each.getvalue().splitlines()):
        return None
    top, bottom = (list(rows_of(each, separator)) for each in ends)
    if max(map(len, top + bottom)) > len(rows[0]):
        return None
    # A column whose values come back, unlike ids, is cheapest as a dictionary.
    half = len(rows) // 2
    few = [len({*x}) < 100 or len({*x[half:]} & {*x[:half]}) > 20 for x in zip(*rows, strict=True)]
    coded = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema((str(at), coded if x else pa.string()) for at, x in enumerate(few))
    middle = arrow_csv.read_csv(
        pa.py_buffer(data)[start:end],
        arrow_csv.ReadOptions(column_names=schema.names, block_size=2**22),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=b'"' in data, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
    )
    if "\n" in middle[-1][-1].as_py():
        return None  # A quote may be open.

    def padded(some: list[list[str]]) -> pa.Table:
        columns = ([row[at] if at < len(row) else "" for row in some] for at in range(len(few)))
        return pa.Table.from_arrays(list(map(_arrow.strings, columns)), schema.names).cast(schema)

    return pa.concat_tables([padded(top), middle, padded(bottom)])


def rows_of(lines: Iterable[str], separator: str, *, is_whole: bool = True) -> Iterator[list[str]]:
    """Unless the lines are the whole text, a quote may be open at their end."""
    if separator == WHOLE_LINES:
        yield from ([line] for line in lines)
        return
    if separator == BLANKS:
        words = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)').findall
        for line in lines:
            yield (
                [a.replace('""', '"') or b for a, b in words(line)] if '"' in line else line.split()
            )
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
        raise InputError(
            f"line {before + 1} has a huge cell or an unclosed quote: {error}"
        ) from None
    if previous != [end] and (is_whole or start == 1):
        raise InputError(f"a quote that opens on line {start} is never closed")
