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
from dots_mining._options import Options
from dots_mining._ranks import blocks

BASKETS = [("007", "Nut", "thé"), ("Nut",), ("007", "jam"), ("jam", "thé"), ("Nut", "jam")]
NAMES = ["007", "Nut", "jam", "thé"]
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
    "spmf.txt": "@CONVERTED_FROM_TEXT\n@ITEM=1=007\n@ITEM=2=Nut\n@ITEM=3=jam\n@ITEM=4=thé\n"
    "1 2 4\n2\n1 3\n3 4\n2 3\n",
    "ragged.csv": lines(BASKETS),
    "padded.csv": lines([*basket, "", ""][:3] for basket in BASKETS),
    "untidy.csv": '\ufeff 007 ,Nut,"thé",Nut\r\n\r\nNut,,\r\n,,\r\n007,,jam\r\njam, thé\r\nNut,jam',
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
IN_CELLS = "order,items\n" + lines((n, f'"{", ".join(x)}"') for n, x in enumerate(BASKETS))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("who,what\n" + lines(PAIRS), {"transaction_column": "WHO", "item_column": "what"}),
        (lines(PAIRS), {"layout": "long"}),
        (lines((3 * n, *x) for n, x in enumerate(BASKETS)), {"transaction_column": 1}),
        ("order,sku,item\n" + lines((a, a, b) for a, b in PAIRS), {"item_column": "item"}),
        (IN_CELLS, {"layout": "baskets"}),
        ("order,items\n" + lines(enumerate(map(";".join, BASKETS))), {"layout": "baskets"}),
        (lines([f'"{",".join(x)}"'] for x in BASKETS), {"layout": "baskets", "item_column": 1}),
        (lines((*x, n % 3) for n, x in enumerate(PAIRS)), BY_NUMBER),
        (lines([NAMES, *flags(2, 0)]), {"layout": "onehot"}),
        (lines(BASKETS).encode("cp1252"), {"encoding": "cp1252"}),
        (lines(BASKETS).encode("utf-16"), {"encoding": "utf-16"}),
    ],
    ids=range(11),
)
def test_options_that_say_what_is_so_change_nothing(tmp_path, content, options):
    path = saved(tmp_path, "a.csv", content)
    assert list(read(path, **options)) == BASKETS
    assert "encoding" in options or list(read(path)) == BASKETS


def test_encodings_that_give_different_text_are_named(tmp_path):
    path = saved(
        tmp_path, "a.csv", lines([["crème", "thé"], ["pâté", "crème"]] * 9).encode("cp1252")
    )
    with pytest.raises(InputError, match=r"(?s)crème.*encoding='cp1252'.*crčme.*encoding='cp1250'"):
        read(path)


def test_a_word_for_a_gap_is_an_item_in_ragged_rows_or_if_it_is_said_to_be(tmp_path):
    assert read(saved(tmp_path, "a.csv", "NA,tea\njam\ntea,NA,jam\n")).items == ("NA", "jam", "tea")
    path = saved(tmp_path, "a.csv", "order,item\n1,nan\n1,dal\n2,nan\n2,rice\n")
    assert list(read(path, is_item="nan")) == [("dal", "nan"), ("nan", "rice")]
    assert list(read(path, not_item="rice")) == [("dal",)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'a,b\nc,"d\ne,f\n', "opens on line 2"),
        ("a.csv", "order,item\n1,a\n,b\n", "row 3, column 'order', has no id"),
        ("a.csv", "order,item\n1,a\n1,salt, fine\n", "row 3 has more cells"),
        ("a.csv.gz", gzip.compress(b"a,b\n" * 99)[:-12], "cut short"),
        ("a.csv.zst", b"\x28\xb5\x2f\xfd" + b"?" * 40, "damaged"),
        ("a.dat", "1 2\n2 3 1\nsee above\n" + "1 3\n2\n" * 9, "line 3 is 'see above'"),
        ("a.parquet", "a,b\n", "cannot be read as Parquet"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, content, cause):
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
    names = ["007", "Nut", name, "thé"]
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
    assert type(blocks.cut(path, Options(encoding=encoding))[0]) is blocks.BasketBlocks


def test_an_export_with_fields_only_on_an_orders_first_row_is_not_taken_for_baskets(tmp_path):
    rows = [
        (f"#{order}", item, 2.5, "" if at else 9000 + order)
        for order in range(30)
        for at, item in enumerate(["tea", "milk", "jam"][: 1 + order % 3])
    ]
    for header in ([], [("Name", "Lineitem name", "Price", "Id")]):
        path = saved(tmp_path, "a.csv", lines(header + rows))
        baskets = read(path)
        assert (len(baskets), set(baskets.items)) == (30, {"tea", "milk", "jam"})
