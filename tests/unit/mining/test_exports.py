"""Baskets as tills, R, pandas, SQL and spreadsheets write them: right, or a named doubt."""

import io
import json
import random
import zipfile
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dots_mining import InputError, InputWarning, count, read
from dots_mining._reading import formats

ITEMS = ["whole milk", "bread", "butter", "jam", "green tea", "coffee", "eggs"]
_chance = random.Random(5)
BASKETS = [_chance.sample(ITEMS, _chance.randint(1, 4)) for _ in range(48)]
LINES = [(100 + n, at, x) for n, basket in enumerate(BASKETS) for at, x in enumerate(basket, 1)]
PAIRS = [(order, item) for order, _, item in LINES]
SALES = pd.DataFrame(
    [(*x, 1 + n % 5) for n, x in enumerate(PAIRS)], columns=["order", "item", "qty"]
)
PIVOT = SALES.pivot_table(index="order", columns="item", values="qty")
NUMBERED = [f"Item {n}" for n in range(1, 5)]


def padded(word):
    return [[*basket, *[word] * 3][:4] for basket in BASKETS]


def csv(rows):
    return pd.DataFrame(rows, dtype=object).to_csv(index=False, header=False)


def ragged(rows, between=","):
    return "".join(between.join(map(str, row)) + "\n" for row in rows)


def before(firsts, rows):
    return [[first, *row] for first, row in zip(firsts, rows, strict=False)]


def in_cells(write):
    return csv([("Bon", "Waren"), *((3 * n, write(x)) for n, x in enumerate(BASKETS))])


def tally(baskets):
    return Counter(map(frozenset, baskets))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        if not isinstance(content, str | bytes):
            return content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


CLEAR = {
    "R's write.csv": ragged([['""', "V1", "V2", "V3", "V4"], *before(range(1, 99), padded("NA"))]),
    "R's write.table": ragged([["order", "item"], *before(range(1, 999), PAIRS)]),
    "pandas": pd.DataFrame(padded(None)).to_csv(),
    "pandas, no index": pd.DataFrame(padded(None)).to_csv(index=False),
    "pandas, filtered": pd.DataFrame(padded(None), index=range(0, 144, 3)).to_csv(),
    "pandas, read back": pd.read_csv(io.StringIO(pd.DataFrame(padded(None)).to_csv())),
    "pandas, as text": pd.DataFrame(padded(np.nan)).to_numpy().astype(str),
    "row numbers": ragged(before(range(1, 99), BASKETS)),
    "sizes": csv(before(map(len, BASKETS), padded(None))),
    "sizes, named": ragged([["Item(s)", *NUMBERED], *before(map(len, BASKETS), BASKETS)]),
    "sizes, a frame": pd.DataFrame(before(map(len, BASKETS), padded(None)), columns=["n", *"abcd"]),
    "ids and sizes": ragged(
        [["order", "n", *NUMBERED], *([7 * n, len(x), *x] for n, x in enumerate(BASKETS))]
    ),
    **{word: ragged(padded(word)) for word in ("NA", "NULL", "nan", r"\N")},
    "a short header": ragged([NUMBERED[:2], *BASKETS]),
    "ids, running on": ragged([["TransactionID", "Items"], *before(range(0, 999, 7), BASKETS)]),
    "one name": ragged([["Items"], *BASKETS]),
    "Excel's subtotals": ragged(
        [
            SALES.columns,
            *(
                x
                for n, rows in SALES.groupby("order")
                for x in [*rows.values, [f"{n} Total", "", 9]]
            ),
            ["(99 rows)"],
        ]
    ),
    "places in brackets": SALES.assign(place="(52.1, 4.3)").to_csv(index=False),
    "tags in lists": SALES.assign(tags=[["sale", "food"]] * len(SALES)),
    "long, with totals": csv(
        [
            SALES.columns,
            *SALES.values[:9],
            ["Subtotal", None, 20],
            *SALES.values[9:],
            [None, "Grand Total", 99],
        ]
    ),
    "ticks, with totals": pd.crosstab(SALES.order, SALES["item"], margins=True).to_csv(),
    "ticks, with margins": pd.crosstab(SALES.order, SALES["item"], margins=True),
    "ticks and NA": (PIVOT / PIVOT).to_csv(na_rep="NA"),
    "Python lists": in_cells(str),
    "tuples": in_cells(lambda x: str(tuple(x))),
    "frozensets": in_cells(lambda x: str(frozenset(x))),
    "JSON lists": in_cells(json.dumps),
    "NumPy arrays": in_cells(lambda x: str(np.array(x))),
    "NumPy scalars": in_cells(lambda x: str(list(np.array(x)))),
    "R vectors": in_cells(lambda x: f"c({json.dumps(x)[1:-1]})"),
    "SQL arrays": in_cells(lambda x: "{" + ",".join(f'"{y}"' if " " in y else y for y in x) + "}"),
    "a list on each line": "".join(f"{x}\n" for x in BASKETS),
    "a Series of arrays": SALES.groupby("order")["item"].unique(),
    "a Series of categories": SALES.astype({"item": "category"}).groupby("order")["item"].unique(),
    "grouped sums": SALES.groupby(["order", "item"]).qty.sum(),
}


@pytest.mark.parametrize("name", CLEAR)
def test_what_has_one_reading_is_read(saved, name):
    assert tally(read(saved(CLEAR[name]))) == tally(BASKETS)


LONG = "--transaction-column and --item-column"
BY_NAME = {"transaction_column": "Bon", "item_column": "Ware"}
DATES = [f"3/{1 + n // 4}/2026" for n in range(48)]
DOUBTFUL = {
    "R, long": (ragged([['""', "Bon", "Ware"], *before(range(1, 999), PAIRS)]), LONG, BY_NAME),
    "R, by number": (
        ragged([['""', "Bon", "Ware"], *before(range(1, 999), PAIRS)]),
        LONG,
        {"transaction_column": 2, "item_column": 3},
    ),
    "a till's lines": (
        csv([("Pos", "Bon", "Ware"), *((b, a, c) for a, b, c in LINES)]),
        LONG,
        BY_NAME,
    ),
    "a till's frame": (pd.DataFrame(LINES, columns=["Bon", "Pos", "Ware"]), LONG, BY_NAME),
    "line numbers called items": (
        csv([("order", "item no", "name"), *LINES]),
        "only numbers",
        {"item_column": "name"},
    ),
    "dates": (ragged(before(DATES, BASKETS)), "holds dates", {"ignore_column": 1}),
    "prices": (
        ragged(before((f"{n % 7}.50" for n in range(48)), BASKETS)),
        "--ignore-column 1",
        {"ignore_column": "1"},
    ),
    "ids and dates": (
        ragged(before(range(0, 999, 7), before(DATES, BASKETS))),
        "never repeats",
        {"ignore_column": [1, 2]},
    ),
    "a strange header": (csv([list("abcd"), *padded(None)]), "--header", {"header": True}),
    "a pivot": (PIVOT, "--layout onehot", {"layout": "onehot"}),
    "a saved pivot": (PIVOT.to_csv(), "--layout onehot", {"layout": "onehot"}),
    "a pivot from R": (PIVOT.to_csv(na_rep="NA"), "--layout onehot", {"layout": "onehot"}),
    "two keys": (
        csv([("Member", "Day", "Ware"), *((n % 7, f"2026-01-{n // 7}", x) for n, x in PAIRS)]),
        LONG,
        {"transaction_column": ["member", "day"], "item_column": "Ware"},
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_is_named_and_its_advice_gives_the_baskets(saved, name):
    content, doubt, options = DOUBTFUL[name]
    with pytest.raises(InputError, match=doubt):
        read(saved(content))
    assert tally(read(saved(content), **options)) == tally(BASKETS)


def test_ids_under_a_strange_name_do_not_become_an_item_of_a_pivot(saved):
    path = saved(PIVOT.rename_axis("Bon").rename(lambda n: 3 * n).to_csv())
    with pytest.raises(InputError, match="'Bon' never repeats"):
        read(path, layout="onehot")
    assert tally(read(path, layout="onehot", transaction_column="Bon")) == tally(BASKETS)


@pytest.mark.parametrize("size", [PIVOT.count(axis=1), PIVOT.sum(axis=1)], ids=["items", "units"])
def test_a_size_beside_a_pivot_is_no_item(saved, size):
    path = saved(PIVOT.fillna(0).assign(n=size).to_csv())
    assert tally(read(path, layout="onehot")) == tally(BASKETS)


def test_blanks_between_numbers_may_follow_a_size_or_a_row_number(saved):
    numbers = [[str(ITEMS.index(x)) for x in basket] for basket in BASKETS]
    for firsts in map(len, numbers), range(48):
        assert tally(read(saved(ragged(before(firsts, numbers), " "), "a.dat"))) == tally(numbers)


PROPERTIES = pd.DataFrame({x: _chance.choices(["low", "high", "?"], k=48) for x in ("a", "b", "c")})


@pytest.mark.parametrize("header", [True, False, None], ids=["header", "none", "frame"])
def test_categories_become_column_and_value(saved, header):
    source = PROPERTIES if header is None else saved(PROPERTIES.to_csv(index=False, header=header))
    with pytest.raises(InputError, match="--layout categories"):
        read(source)
    names = "123" if header is False else "abc"
    expected = [map("{}={}".format, names, row) for row in PROPERTIES.values]
    assert tally(read(source, layout="categories")) == tally(expected)


def test_returns_are_not_sales(saved):
    path = saved("order;item;qty\n1;tea;2\n1;jam;1,5\n1;tea;-2\n2;jam;(1)\n3;tea;1\n3;egg;0\n")
    with pytest.warns(InputWarning, match="--quantity-column 'qty'"):
        assert len(read(path)) == 3
    assert list(read(path, quantity_column="qty")) == [("jam",), ("tea",)]
    with pytest.raises(InputError, match="row 3 has 'some' in column 'qty'"):
        read(saved("order,item,qty\n1,a,1\n1,b,some\n"), quantity_column=3)


@pytest.mark.parametrize(
    ("source", "options", "doubt"),
    [
        (ragged(before(range(0, 999, 7), BASKETS)), {"layout": "baskets"}, "no other has"),
        (ragged(before(DATES, BASKETS)), {"layout": "baskets"}, "have a date"),
        (ragged([*x, day] for x, day in zip(BASKETS, DATES, strict=True)), {}, "have a date"),
        (
            ragged([*[ITEMS[n % 3 :][:2] for n in range(2001)], *padded("NA")]),
            {"layout": "baskets"},
            "'NA' counts",
        ),
        (csv([("order", "item"), *PAIRS, (100, "NULL"), (101, "NULL")]), {}, "'NULL' counts"),
        (ragged([*BASKETS, ["Total: 48 baskets"]]), {}, "footer"),
        (
            pd.concat([PIVOT, PIVOT.sum().to_frame().T]),
            {"layout": "onehot"},
            "row 49 holds the sums",
        ),
        (
            csv([("line", "item"), *enumerate(SALES["item"])]),
            {"transaction_column": "line", "layout": "long"},
            "two items",
        ),
        (
            csv([("shop", "item"), *((1, x) for _, x in PAIRS)]),
            {"transaction_column": "shop"},
            "only one",
        ),
        ("Sales report\n" + ragged(BASKETS), {}, "--header"),
        (padded("nan"), {}, "padding"),
        (ragged([NUMBERED, *padded(0)]), {}, "padding"),
        (PAIRS, {}, "come in runs"),
        (ragged([*BASKETS, ["Jam", "green\xa0tea"]]), {}, "spell them alike"),
        (ragged([*BASKETS, ["# Exported on Monday"], *BASKETS]), {}, "comment"),
        (ragged([*x, len(x)] for x in BASKETS), {}, "ends with a number"),
        (
            csv([("day", "receipt", "item"), *((n // 10, n % 10, x) for n, x in PAIRS)]),
            {},
            "start again",
        ),
        (csv([("order", "item"), *PAIRS, ("Printed on Monday", None)]), {}, "no items"),
        (
            csv([("order", "item"), *PAIRS, *((n, "TOTAL") for n in range(100, 148))]),
            {},
            "--exclude",
        ),
    ],
)
def test_an_implausible_result_is_warned_of(saved, source, options, doubt):
    with pytest.warns(InputWarning, match=doubt):
        read(saved(source), **options)


def test_a_title_or_total_round_plain_baskets_is_dropped_and_that_is_said(saved):
    for text in "Sales\nMarch\n\n" + ragged(BASKETS), ragged([*BASKETS, ["Total", 48]]):
        with pytest.warns(InputWarning, match="read without"):
            assert tally(read(saved(text))) == tally(BASKETS)


def test_items_that_look_like_something_else_stay_items(saved):
    text = "product,order\nTotal,1\nmilk,1\ntea,2\nTotal,2\n"
    assert list(read(saved(text))) == [("Total", "milk"), ("Total", "tea")]
    assert (
        read(saved('order,item\n1,"[A1] milk, 1l [box]"\n1,"[B] tea, [x]"\n')).items[0][-1] == "]"
    )
    codes = dict(
        zip(ITEMS, ["401.9", "250.0", "272.4", "428.0", "V58.6", "E849", "V45.8"], strict=True)
    )
    rows = [
        ["401.9" if n % 2 else "250.0", *(codes[x] for x in basket)]
        for n, basket in enumerate(BASKETS)
    ]
    assert tally(read(saved(ragged(rows)))) == tally(rows)


def test_whole_numbers_that_pandas_saved_with_a_point_are_one_item(saved):
    frame = pd.DataFrame(padded(None)).map(lambda x: 100 + ITEMS.index(x), na_action="ignore")
    assert read(saved(frame.to_csv())).items == tuple(map(str, range(100, 107)))


def test_a_refused_cell_is_named(saved):
    with pytest.raises(InputError, match="row 2 has 'jam' in column 'x'"):
        read(pd.DataFrame({"x": [["tea"], "jam"]}))
    with pytest.raises(InputError, match=r"row 2 has \['jam'\] in column 'item'"):
        read(pd.DataFrame({"order": [1, 1], "item": ["tea", ["jam"]]}))
    with pytest.raises(InputError, match="cut short"):
        read(saved(csv([["items"], ["[1, 2]"], ["['a' 'b' ... 'z']"]])))


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        list(map(book.create_sheet(title).append, rows))
    book.save(file)
    return file.getvalue()


def zipped(**files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def arff(kind, yes, no):
    lines = [f"@attribute '{item}' {kind}" for item in ITEMS]
    rows = ([yes if item in basket else no for item in ITEMS] for basket in BASKETS)
    return "\n".join(["@relation shop", *lines, "@data", ragged(rows)])


FORMATS = {
    "long.xlsx": workbook(
        Sales=[["Report"], [], ["Order", "Item"], *((float(a), b) for a, b in PAIRS)]
    ),
    "ragged.XLSX": workbook(Sales=BASKETS),
    "ticks.arff": arff("{t}", "t", "?"),
    "flags.arff": arff("{0,1}", "1", "0"),
    "lists.jsonl": "".join(json.dumps(x) + "\n\n" for x in BASKETS),
    "baskets.ndjson": "".join(
        json.dumps({"id": n, "bought": x}) + "\n" for n, x in enumerate(BASKETS)
    ),
    "long.jsonl": SALES.to_json(orient="records", lines=True),
    "long.json": SALES.to_json(orient="records", indent=1),
    "a.csv.zip": zipped(**{"data/a.csv": ragged(BASKETS), "__MACOSX/._a.csv": "?"}),
    "b.zip": zipped(**{"../b.xlsx": workbook(Sales=BASKETS)}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_give_the_same_baskets(saved, name):
    assert tally(read(saved(FORMATS[name], name))) == tally(BASKETS)


def test_arff_says_itself_which_columns_are_categories(saved):
    text = "@relation r\n@attribute tea {t}\n@attribute total {low,high}\n@data\nt,low\n?,high\n"
    assert list(read(saved(text, "a.arff"))) == [("tea", "total=low"), ("total=high",)]


def test_one_sheet_of_several_is_read_and_that_is_said(saved):
    path = saved(workbook(Notes=[["a", "b"]], Sales=BASKETS), "a.xlsx")
    with pytest.warns(InputWarning, match="'Notes'.*--sheet"):
        read(path)
    assert tally(read(path, sheet="sales")) == tally(BASKETS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zipped(a="1", b="2"), "one file"),
        ("a.zip", zipped(a="1 2\n" * 999), "limit"),
        ("a.xlsx", zipped(a="1"), "cannot be read as an Excel"),
        ("a.jsonl", '["a"]\n["b"\n', "line 2 is not JSON"),
        ("a.jsonl", "[" * 10**5, "line 1 is not JSON"),
        ("a.arff", "a,b\n", "cannot be read as ARFF"),
    ],
    ids=range(6),
)
def test_a_bad_file_of_another_format_is_refused(saved, monkeypatch, name, content, cause):
    monkeypatch.setattr(formats, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match=cause):
        count(saved(content, name), min_count=1)
