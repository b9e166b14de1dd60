import bz2
import gzip
import io
import lzma

import pytest

from dots_sat import FormulaError, HeaderWarning, count
from dots_sat._dimacs import parse, read

CLEAN = b"p cnf 4 3\n1 -2 0\n2 3 -1 0\n-3 0\n"
CLAUSES = [[1, -2], [2, 3, -1], [-3]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        gzip.compress(CLEAN, mtime=0),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
        CLEAN + b"%\n0\n\n",
        CLEAN + b"%",
        CLEAN[:-3],
        CLEAN[:-1],
        CLEAN.replace(b"\n", b"\r\n"),
        (b"c a comment\n" + CLEAN + b"c another\n").replace(b"\n", b"\r"),
        CLEAN.replace(b" ", b"\t "),
        b"\xef\xbb\xbf" + CLEAN.upper(),
        b"p cnf 4 3\n1\n-2\n0 2 3\n-1 0 -3 0",
        b"c p cnf 9 9\n\n c 100% caf\xe9\np  cnf 4 3 \nc 1 0\n1 -2 0 c 5\n2 3\nC\n-1 0\n\n-3 0\nc",
    ],
)
def test_every_spelling_gives_the_same_formula(tmp_path, text):
    (tmp_path / "formula").write_bytes(text)
    for formula in (read(tmp_path / "formula"), read(io.BytesIO(text))):
        assert (formula.variables, list(formula.clauses())) == (4, CLAUSES)


def test_empty_clauses_and_no_clauses_are_kept_apart():
    assert list(read(io.BytesIO(b"p cnf 2 3\n0\n1 0 0\n")).clauses()) == [[], [1], []]
    assert list(read(io.BytesIO(b"p cnf 2 0\n \n%\n0\n")).clauses()) == []


@pytest.mark.parametrize("header", [b"2 3", b"4 2"])
def test_a_header_that_disagrees_warns_and_drops_nothing(header):
    with pytest.warns(HeaderWarning, match=":1: the header declares"):
        formula = read(io.BytesIO(CLEAN.replace(b"4 3", header)))
    assert list(formula.clauses()) == CLAUSES and formula.variables >= 3


def test_a_file_that_was_cut_off_is_refused_unless_its_header_is_ignored():
    text = CLEAN.replace(b"4 3", b"4 9")
    with pytest.raises(FormulaError, match=r":1: 6 of the 9 clauses.*--ignore-header"):
        read(io.BytesIO(text))
    assert list(read(io.BytesIO(text), ignore_header=True).clauses()) == CLAUSES


@pytest.mark.parametrize("line", [b"c t wmc", b"c t pwmc", b"c p weight -1 0.3 0", b"c w 1 0.5"])
def test_weights_keep_a_file_from_being_counted(line):
    with pytest.raises(FormulaError, match=r":2: .* more than a plain or projected count"):
        count(read(io.BytesIO(b"p cnf 2 1\n" + line + b"\n1 2 0\n")))
    assert read(io.BytesIO(b"c t mc\nc weight of evidence\np cnf 1 0\n")).uncountable is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", ":1: expected a header.*end of the file"),
        (b"c x\n1 2 0\n", ":2: expected a header.*'1 2 0'"),
        (b"p wcnf 2 1\n", ":1: expected a header"),
        (b"p cnf -2 1\n", ":1: expected a header"),
        (b"p cnf 99999999999 1\n1 0\n", ":1: .*limits"),
        (b"c\np cnf 2 1\nc\n1 x 0\n", ":4: expected a literal, but found 'x'"),
        *(
            (b"p cnf 2 1\n1 %s 0\n" % bad, ":2: expected a literal")
            for bad in b"1.5 2-1 - --1 -0 2c 1,2".split()
        ),
        (b"p cnf 2 2\n1 0\n%\n2 0\n", ":3: expected a literal, but found '%'"),
        (b"p cnf 2 1\n1 0\np cnf 2 1\n", ":3: expected a literal, but found 'p'"),
        (b"p cnf 2 1\n\n-4294967297 0\n", ":3: variable '4294967297' is over the limit"),
        (b"p cnf 2 1\n-" + b"9" * 5000 + b" 0\n", ":2: variable '9+' is over the limit"),
        (gzip.compress(CLEAN, mtime=0)[:-9], "damaged or cut short"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_anything_else_is_an_error_with_file_and_line(tmp_path, text, message):
    (tmp_path / "bad.cnf").write_bytes(text)
    with pytest.raises(FormulaError, match=f"bad.cnf.*{message}"):
        read(tmp_path / "bad.cnf")


def test_counts_in_an_icnf_header_are_no_clause():
    assert list(parse(b"p inccnf 3 2\n1 0\n-1 0\n", "f").clauses()) == [[1], [-1]]


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        (b"c ind 1 0\nc p show 3 0", [1, 3]),
        (b"c c ind 1 0", None),
        (b"c index", None),
        (b"c ind 0", []),
        (b"c\nc ind 7 0", "f:2: expected a variable up to 3, but found '7'"),
        (b"c ind 1 0 inputs", "f:1: expected a variable up to 3, but found 'inputs'"),
    ],
)
def test_the_variables_to_count_over_come_from_whole_lines(lines, shown):
    assert parse(lines + b"\np cnf 3 0\n", "f").shown == shown
