"""Reads DIMACS CNF as it is found. Python never loops over lines, so large files load quickly."""

import contextlib
import io
import itertools
import os
import re
import warnings
from codecs import BOM_UTF8
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from dots_sat._formula import MAX_VARIABLES, Formula, FormulaError

MAX_BYTES = 4 * 2**30
MAX_CLAUSES = 2 * 10**9
_LOOKED_AT_BYTES = 2**24

_PREAMBLE = re.compile(rb"(?:\s+|[cC][^\r\n]*)*+")
_HEADER = re.compile(
    rb"p[ \t]+cnf[ \t]+(\d{1,30})[ \t]+(\d{1,30})(?=[ \t]*(?:[\r\n]|$)|[ \t]+c)", re.IGNORECASE
)
# Within a line, "c2" is a slip of the finger and no comment.
_COMMENTS = [re.compile(rb"%c(?<!\S.)(?!(?<=[ \t].)-?\d)[^\r\n]*" % letter) for letter in b"cC"]
_INCREMENTAL = re.compile(
    rb"p[ \t]+inccnf(?:[ \t]+\d+){0,2}(?=[ \t]*(?:[\r\n]|$)|[ \t]+c)", re.IGNORECASE
)
_CUBE = re.compile(rb"(?<!\S)[aA](?!\S)")
_SHOWN = re.compile(rb"c(?<![^\r\n]c)[ \t]+(?:p[ \t]+show|ind)(?!\S)([^\r\n]*)")
_TRAILER = re.compile(rb"%\s*(?:0\s*)?")
_BAD_TOKEN = re.compile(rb"(?<!\S)(?!(?:-0*[1-9]\d*|\d+)(?!\S))\S+")
_LONG_NUMBER = re.compile(rb"\d{8,}")
# Weights, or a task of the Model Counting Competition other than `mc` and `pmc`.
_OTHER_QUESTION = re.compile(
    rb"c(?<![^\r\n]c)[ \t]+(?:t[ \t]+(?!p?mc\b)\w*mc\b|p[ \t]+(?!show\b|cnf\b)[a-z]+[ \t]+-?\d"
    rb"|(?:w|weights?|max)[ \t]+(?:[-+.\d/eE]+[ \t]*)+(?![^\r\n]))[^\r\n]*"
)
_ALLOWED = b"0123456789- \t\r\n\v\f"


class HeaderWarning(UserWarning):
    """The header disagrees with the clauses. All the clauses count."""


def read(source: str | os.PathLike[str] | BinaryIO, *, ignore_header: bool = False) -> Formula:
    """Read a DIMACS file, for `solve`, `count`, `models` or a `Solver`.

    A file with fewer clauses than its header declares was most likely cut off, and is refused
    unless `ignore_header` is true.
    """
    return parse(*text_of(source), ignore_header=ignore_header)


def text_of(source: str | os.PathLike[str] | BinaryIO) -> tuple[bytes, str]:
    """Also gives its name. It may be compressed with gzip, bzip2, xz or zstd, whatever that is."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return _decompress(file, os.fspath(source)).removeprefix(BOM_UTF8), os.fspath(source)
    return _decompress(source, "<stdin>").removeprefix(BOM_UTF8), "<stdin>"


def without_comments(text: bytes) -> bytes:
    """The lines keep their numbers."""
    for comment in _COMMENTS:
        text = comment.sub(b"", text)
    return text


def numbers_in(body: bytes, name: str, first_line: int) -> NDArray[np.int64]:
    """Those that are too large become the largest that fits."""
    if not _only_numbers(body):
        bad = _BAD_TOKEN.search(body)
        assert bad is not None
        line = first_line + line_at(body, bad.start()) - 1
        raise FormulaError(f"{name}:{line}: expected a literal, but found {_quote(bad[0])}")
    return np.fromstring(body, np.int64, sep=" ") if body.strip() else np.zeros(0, np.int64)


def check_whole(where: str, declared: int, found: int) -> None:
    if found < declared:
        raise FormulaError(
            f"{where}: {declared - found:,} of the {declared:,} clauses that the header "
            "declares are missing, so the file may have been cut off; if only the header is "
            "wrong, give --ignore-header (in Python, ignore_header=True to `read` or `optimize`)"
        )


def write_cubes(path: Path, formula: Formula, cubes: list[list[int]]) -> None:
    """Whole or not at all, as iCNF, in which no cubes would mean no condition."""
    part = path.with_name(f"{path.name}.partial{path.suffix}")
    with xopen(part, "w", threads=0) as file:
        file.write("p inccnf\n")
        for start, rows in (([], formula.clauses()), (["a"], cubes)):
            file.writelines(" ".join([*start, *map(str, row), "0\n"]) for row in rows)
        file.write("" if cubes else "0\n")
    part.replace(path)


def dialect(path: Path) -> bytes:
    """That of the formula in the file, such as `cnf`. Empty if it holds none."""
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        text = file.read(_LOOKED_AT_BYTES)
    with contextlib.suppress(Exception), xopen(io.BytesIO(text), "rb", threads=0) as stream:
        text = stream.read(_LOOKED_AT_BYTES // 4)
    found = re.search(rb"(?i)(?<![^\r\n])[ \t]*p[ \t]+(\w*cnf)", text.removeprefix(BOM_UTF8))
    return found[1].lower() if found else b""


def _decompress(file: BinaryIO, name: str) -> bytes:
    packed = _read_bounded(file, name)
    try:
        with xopen(io.BytesIO(packed), "rb", threads=0) as stream:
            return _read_bounded(stream, name)
    except FormulaError:
        raise
    except Exception as error:  # Each decompressor has exceptions of its own.
        raise FormulaError(
            f"{name}: the compressed data is damaged or cut short ({error})"
        ) from None


def _read_bounded(stream: BinaryIO, name: str) -> bytes:
    blocks, size_bytes = [], 0
    while block := stream.read(2**24):
        blocks.append(block)
        if (size_bytes := size_bytes + len(block)) > MAX_BYTES:
            raise FormulaError(f"{name}: the formula is over the limit of {MAX_BYTES >> 30} GiB")
    return b"".join(blocks)


def parse(text: bytes, name: str, *, ignore_header: bool = False) -> Formula:
    preamble = _PREAMBLE.match(text)
    assert preamble is not None
    header_line = line_at(text, preamble.end())

    def fail(line: int, problem: str) -> NoReturn:
        raise FormulaError(f"{name}:{line}: {problem}")

    incremental = _INCREMENTAL.match(text, preamble.end())
    if (header := incremental or _HEADER.match(text, preamble.end())) is None:
        found = text[preamble.end() : preamble.end() + 40].splitlines()[:1]
        seen = _quote(found[0]) if found else "the end of the file"
        fail(header_line, f"expected a header like 'p cnf 3 2', but found {seen}")
    variables, clauses = (0, 0) if incremental else (int(header[1]), int(header[2]))
    if variables > MAX_VARIABLES or clauses > MAX_CLAUSES:
        limits = f"{MAX_VARIABLES:,} variables and {MAX_CLAUSES:,} clauses"
        fail(header_line, f"the header declares more than the limits of {limits}")

    body = without_comments(text[header.end() :])
    if (percent := body.find(b"%")) >= 0 and _TRAILER.fullmatch(body, percent):
        body = body[:percent]  # SATLIB ends files with "%" and "0", which is not an empty clause.
    starts = [each.start() for each in _CUBE.finditer(body)] if incremental else []
    body = _CUBE.sub(b" ", body) if starts else body
    numbers = numbers_in(body, name, header_line)
    largest = max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))
    if largest > MAX_VARIABLES:
        bad = next(m for m in _LONG_NUMBER.finditer(body) if float(m[0]) > MAX_VARIABLES)
        line = header_line + line_at(body, bad.start()) - 1
        fail(line, f"variable {_quote(bad[0])} is over the limit of {MAX_VARIABLES:,}")
    cubes = []
    for start, end in itertools.pairwise([*starts, len(body)]):
        if (cube := list(map(int, body[start:end].split()))).count(0) != 1 or cube[-1]:
            line = header_line + line_at(body, start) - 1
            fail(line, "a cube must end with one 0, and only cubes may follow it")
        cubes.append(cube[:-1])
    literals = numbers[: len(numbers) - sum(map(len, cubes)) - len(cubes)].astype(np.int32)
    if len(literals) and literals[-1]:
        literals = np.append(literals, np.int32(0))

    shown = _shown(text, name, max(variables, largest))
    formula = Formula(
        max(variables, largest), literals, cubes or None, shown, _uncountable(text, name)
    )
    if not ignore_header:
        check_whole(f"{name}:{header_line}", clauses, formula.clause_count())
    if not (incremental or ignore_header) and (
        largest > variables or formula.clause_count() != clauses
    ):
        warnings.warn(
            f"{name}:{header_line}: the header declares {variables} variables and {clauses} "
            f"clauses, but there are {formula.variables} and {formula.clause_count()}; using all",
            HeaderWarning,
            stacklevel=4,
        )
    return formula


def _shown(text: bytes, name: str, variables: int) -> list[int] | str | None:
    """Unless models are counted, such a line is only a comment, and so cannot be wrong."""
    found: list[int] = []
    lines = list(_SHOWN.finditer(text))
    for line in lines:
        words = line[1].split()
        for word in (x for x in words if not (x.isdigit() and float(x) <= variables)):
            where = f"{name}:{line_at(text, line.start())}"
            return f"{where}: expected a variable up to {variables}, but found {_quote(word)}"
        found += filter(None, map(int, words))
    return found if lines else None


def _uncountable(text: bytes, name: str) -> str | None:
    if not (found := _OTHER_QUESTION.search(text)):
        return None
    where, line = f"{name}:{line_at(text, found.start())}", _quote(found[0].strip())
    return f"{where}: {line} asks for more than a plain or projected count; remove it to get that"


def _only_numbers(body: bytes) -> bool:
    if body.translate(None, _ALLOWED):
        return False
    characters = np.frombuffer(b" " + body + b" ", np.uint8)
    signs = np.flatnonzero(characters == ord("-"))
    if (characters[signs - 1] > ord(" ")).any() or (characters[signs + 1] < ord("0")).any():
        return False
    return b"-0" not in body or _BAD_TOKEN.search(body) is None


def line_at(text: bytes, offset: int) -> int:
    return 1 + (text.count(b"\n", 0, offset) or text.count(b"\r", 0, offset))


def _quote(token: bytes) -> str:
    return repr(token[:40])[1:]
