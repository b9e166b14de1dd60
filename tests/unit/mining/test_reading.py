"""Files and tables as users have them give the same baskets, or name the doubt."""

import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from dots_mining import InputError, read
from dots_mining._reading import text
from dots_mining._reading.cells import Options

# These baskets have an item of that name, which must stay one.
pytestmark = pytest.mark.filterwarnings("ignore:'NA' counts as an item.*long form")

BASKETS = [("007", "NA", "thé"), ("NA",), ("007", "jam"), ("jam", "thé"), ("NA", "jam")]
NAMES = ["007", "NA", "jam", "thé"]
FLAGS = [[name in basket for name in NAMES] for basket in BASKETS]
PAIRS = [(number, item) for number, basket in enumerate(BASKETS, 1) for item in basket]
LONG = {"order_id": [each[0] for each in PAIRS], "product": [each[1] for each in PAIRS]}


def lines(rows, between=",", end="\n"):
    return "".join(between.join(map(str, row)) + end for row in rows)


def flags(yes, no):
    return [[yes if flag else no for flag in row] for row in FLAGS]


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


FILES = {
    "plain.dat": lines(BASKETS, " "),
    "spaced.txt": "# A comment.\n\n" + lines(BASKETS, "  ", " \r\n"),
    "spmf.txt": "@CONVERTED_FROM_TEXT\n@ITEM=1=007\n@ITEM=2=NA\n@ITEM=3=jam\n@ITEM=4=thé\n"
    "1 2 4\n2\n1 3\n3 4\n2 3\n",
    "ragged.csv": lines(BASKETS),
    "padded.csv": lines([*basket, "", ""][:3] for basket in BASKETS),
    "untidy.csv": '\ufeff 007 ,NA,"thé",NA\r\n\r\nNA,,\r\n,,\r\n007,,jam\r\njam, thé\r\nNA,jam',
    "semicolons.csv": lines(BASKETS, ";"),
    "hinted.csv": "sep=|\n" + lines(BASKETS, "|"),
    "tabs.tsv": lines(BASKETS, "\t"),
    "numbered.csv": "Item 1,Item 2,Item 3\n" + lines(BASKETS),
    "long.csv": "Order ID,Product\n" + lines(PAIRS),
    "shuffled.csv": "ITEM;PRICE;INVOICE\n"
    + lines(((b, "1,5", a) for a, b in [*PAIRS[:1], *PAIRS[3:], *PAIRS[1:3]]), ";"),
    "titled.csv": "Sales report,,\n,,\nDate,Transaction,Item\n"
    + lines(("1/2/26", *x) for x in PAIRS),
    "joined.csv": "order,item\n" + lines(PAIRS[:4]) + "order,item\n" + lines(PAIRS[4:]),
    "lists.csv": "order,items\n" + lines(enumerate(f'"{list(x)}"' for x in BASKETS)),
    "braces.csv": "order,items\n" + lines(enumerate('"{' + ",".join(x) + '}"' for x in BASKETS)),
    "onehot.csv": lines([NAMES, *flags(1, 0)]),
    "booleans.csv": lines([NAMES, *flags("TRUE", "FALSE")], ";"),
    "ticks.csv": lines([NAMES, *flags("x", "")]),
    "indexed.csv": pd.DataFrame(FLAGS, columns=NAMES).to_csv(),
    "a.csv.gz": gzip.compress(lines(BASKETS).encode()),
    "a.dat.bz2": bz2.compress(lines(BASKETS, " ").encode()),
    "a.CSV.xz": lzma.compress(lines(BASKETS).encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_baskets(tmp_path, name):
    assert list(read(saved(tmp_path, name, FILES[name]))) == BASKETS


SOURCES = {
    "lists": lambda: map(list, BASKETS),
    "sets with gaps": lambda: [{*basket, None, " ", float("nan")} for basket in BASKETS],
    "a binary file": lambda: io.BytesIO(lines(BASKETS).encode()),
    "pandas, long": lambda: pd.DataFrame(LONG),
    "pandas, categories": lambda: pd.DataFrame(LONG).astype("category"),
    "pandas, one-hot": lambda: pd.DataFrame(FLAGS, columns=NAMES),
    "pandas, sparse": lambda: pd.DataFrame(FLAGS, columns=NAMES).astype(pd.SparseDtype(bool)),
    "pandas, indexed": lambda: pd.DataFrame(LONG).set_index("order_id")["product"],
    "pandas, padded": lambda: pd.DataFrame([[*basket, None, None][:3] for basket in BASKETS]),
    "pandas, grouped": lambda: pd.DataFrame(LONG).groupby("order_id")["product"].agg(list),
    "Polars, long": lambda: pl.DataFrame(LONG),
    "Polars, lazy": lambda: pl.LazyFrame(LONG).with_columns(pl.col("product").cast(pl.Categorical)),
    "Polars, lists": lambda: pl.DataFrame({"id": range(5), "bought": list(map(list, BASKETS))}),
    "Arrow, long": lambda: pa.concat_tables([pa.table(LONG)[:3], pa.table(LONG)[3:]]),
    "Arrow, lists": lambda: pa.array([["other"], *BASKETS])[1:],
    "NumPy, text": lambda: np.array([[*basket, "", ""][:3] for basket in BASKETS]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_python_object_gives_its_baskets(name):
    assert list(read(SOURCES[name]())) == BASKETS


@pytest.mark.parametrize("make", [np.array, sparse.csr_array, sparse.coo_matrix, sparse.csc_array])
def test_a_matrix_names_items_by_column(make):
    expected = [tuple(map(NAMES.index, basket)) for basket in BASKETS]
    assert list(read(make(np.array(FLAGS, int)))) == expected


@pytest.mark.parametrize("columns", [LONG, {"basket": BASKETS}, pd.DataFrame(FLAGS, columns=NAMES)])
def test_parquet_gives_its_baskets(tmp_path, columns):
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    assert list(read(tmp_path / "a.parquet")) == BASKETS


BY_NUMBER = {"transaction_column": 1, "item_column": 2}
BY_NAME = {"transaction_column": "WHO", "item_column": "what"}


@pytest.mark.parametrize(
    ("content", "doubt", "options"),
    [
        ("who,what\n" + lines(PAIRS), "--transaction-column and --item-column", BY_NAME),
        (lines(PAIRS), "looks like a table", {"layout": "long"}),
        (
            lines((3 * n, *x) for n, x in enumerate(BASKETS)),
            "never repeats",
            {"transaction_column": 1},
        ),
        (
            "order,sku,item\n" + lines((a, a, b) for a, b in PAIRS),
            "--item-column",
            {"item_column": "item"},
        ),
        (
            "order,items\n" + lines((n, f'"{", ".join(x)}"') for n, x in enumerate(BASKETS)),
            "holds commas",
            {"layout": "baskets"},
        ),
        (
            "order,items\n" + lines(enumerate(map(";".join, BASKETS))),
            "holds",
            {"layout": "baskets"},
        ),
        (
            lines([f'"{",".join(x)}"'] for x in BASKETS),
            "look like lists",
            {"layout": "baskets", "item_column": 1},
        ),
        (lines((*x, n % 3) for n, x in enumerate(PAIRS)), "looks like a table", BY_NUMBER),
        (lines([NAMES, *flags(2, 0)]), "quantities", {"layout": "onehot"}),
        (lines(BASKETS).encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (lines(BASKETS).encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    ],
)
def test_a_doubt_is_named_and_its_option_settles_it(tmp_path, content, doubt, options):
    path = saved(tmp_path, "a.csv", content)
    with pytest.raises(InputError, match=doubt):
        read(path)
    assert list(read(path, **options)) == BASKETS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'a,b\nc,"d\ne,f\n', "opens on line 2"),
        ("a.csv", "order,item\n1,a\n,b\n", "row 3 has no transaction id"),
        ("a.csv", "order,item\n1,a\n1,salt, fine\n", "row 3 has more cells"),
        ("a.csv.gz", gzip.compress(b"a,b\n" * 99)[:-12], "cut short"),
        ("a.dat", "1 2:9:4 5\n", "utilities"),
        ("a.dat", "a " * 5000, "over the limit"),
        ("a.csv.zst", b"\x28\xb5\x2f\xfd" + b"?" * 40, "damaged"),
        ("a.dat", lines(((n // 3, n % 7) for n in range(30)), " "), "comes in runs"),
        ("a.csv", "order,items\n" + lines((n, "tea jam") for n in range(9)), "put commas"),
        ("a.csv", "a,cart\n1,2\n0,1\n1,2\n1,0\n", "could hold ids or be an item"),
        ("a.xls", "PK", "save it as CSV"),
        ("a.parquet", "a,b\n", "cannot be read as Parquet"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(
    tmp_path, monkeypatch, name, content, cause
):
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize("source", [["tea", "jam"], [[["tea"]]], 7, np.array([[2, 3], [3, 4]])])
def test_what_is_not_baskets_is_refused(source):
    with pytest.raises(InputError):
        read(source)


@pytest.mark.parametrize("content", ["", "\n\n", "order,item\n"])
def test_an_empty_file_has_no_baskets(tmp_path, content):
    assert list(read(saved(tmp_path, "a.csv", content))) == []


def test_numbers_in_text_keep_their_spelling(tmp_path):
    path = saved(tmp_path, "a.dat", "7 007 12\n\n12\t 0 12 \n99999999999999999999999 3")
    assert list(read(path, separator="space")) == [
        ("007", "7", "12"),
        ("0", "12"),
        ("3", "99999999999999999999999"),
    ]


@pytest.mark.parametrize("name", ["Basket", "cart", "order"])
def test_an_item_named_like_an_id_stays_an_item(tmp_path, name):
    names = ["007", "NA", name, "thé"]
    expected = [{name if item == "jam" else item for item in basket} for basket in BASKETS]
    assert list(map(set, read(saved(tmp_path, "a.csv", lines([names, *flags(1, 0)]))))) == expected
    quantities = pd.DataFrame(flags(2, 0) + [[0, 1, 0, 0]] * 2, columns=names)
    assert list(map(set, read(quantities, layout="onehot")))[:5] == expected


def test_a_matrix_of_objects_obeys_the_layout():
    assert list(read(np.array(PAIRS, object), layout="long")) == BASKETS
    assert list(read(np.array(PAIRS)[:, ::-1], transaction_column=2, item_column=1)) == BASKETS
    assert list(read(np.array(FLAGS, object))) == list(read(np.array(FLAGS)))


def test_a_hash_begins_a_comment_among_numbers_and_a_tag_among_words(tmp_path):
    assert list(read(saved(tmp_path, "a.dat", "#made by me\n1 2\n"))) == [("1", "2")]
    tags = read(saved(tmp_path, "a.txt", "#python jobs #ml\nnews #ml\n"))
    assert list(tags) == [("#ml", "#python", "jobs"), ("#ml", "news")]


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32-be"])
def test_a_wide_encoding_is_never_cut_at_a_byte(tmp_path, encoding):
    path = saved(tmp_path, "a.csv", "上,a,b\nb\n".encode(encoding))
    assert text.line_layout(path, Options(encoding=encoding)) is None


def test_an_export_with_fields_only_on_an_orders_first_row_is_not_taken_for_baskets(tmp_path):
    rows = [
        (f"#{order}", item, 2.5, "" if at else 9000 + order)
        for order in range(30)
        for at, item in enumerate(["tea", "milk", "jam"][: 1 + order % 3])
    ]
    for header in ([], [("Name", "Lineitem name", "Price", "Id")]):
        path = saved(tmp_path, "a.csv", lines(header + rows))
        with pytest.raises(InputError, match="--transaction-column and --item-column"):
            read(path)
        baskets = read(path, transaction_column=1, item_column=2)
        assert (len(baskets), set(baskets.items)) == (30, {"tea", "milk", "jam"})
