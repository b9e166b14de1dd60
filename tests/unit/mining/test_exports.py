"""Baskets as tills, R, pandas, SQL and spreadsheets write them: right, or a named doubt."""

import io
import json
import random
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from baskets import random_baskets
from dots_mining import InputError, count, read
from dots_mining._reading import quotes, sources, text, weighing
from exports import export, old_workbook, web_page, workbook
from matrices import matrix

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


DATES = [f"3/{1 + n // 4}/2026" for n in range(48)]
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
    "R, long": ragged([['""', "Bon", "Ware"], *before(range(1, 999), PAIRS)]),
    "a till's lines": csv([("Pos", "Bon", "Ware"), *((b, a, c) for a, b, c in LINES)]),
    "a till's frame": pd.DataFrame(LINES, columns=["Bon", "Pos", "Ware"]),
    "line numbers called items": csv([("order", "item no", "name"), *LINES]),
    "a code for each name": csv(
        [("Bon", "Nr", "Ware"), *((n, f"A{ITEMS.index(x)}", x) for n, x in PAIRS)]
    ),
    "dates": ragged(before(DATES, BASKETS)),
    "dates last": ragged([*x, day] for x, day in zip(BASKETS, DATES, strict=True)),
    "sizes last": ragged([*x, len(x)] for x in BASKETS),
    "prices": ragged(before((f"{n % 7}.50" for n in range(48)), BASKETS)),
    "ids and dates": ragged(before(range(0, 999, 7), before(DATES, BASKETS))),
    "a strange header": csv([list("abcd"), *padded(None)]),
    "zeros as padding": ragged([NUMBERED, *padded(0)]),
    "lists, padded": padded("nan"),
    "a pivot": PIVOT,
    "a saved pivot": PIVOT.to_csv(),
    "a pivot from R": PIVOT.to_csv(na_rep="NA"),
    "a pivot's sums": pd.concat([PIVOT, PIVOT.sum().to_frame().T]),
    "a pivot, melted": PIVOT.fillna(0).reset_index().melt("order").to_csv(index=False),
    "dummies of long form": pd.get_dummies(SALES.set_index("order")["item"]).to_csv(),
    "flags and attributes": (PIVOT > 0)
    .astype(int)
    .assign(age=range(20, 68), sex=[*"mf"] * 24)
    .sample(frac=1, random_state=1)
    .to_csv(),
    "marked with names": csv([ITEMS, *([x * (x in basket) for x in ITEMS] for basket in BASKETS)]),
    "members on days": csv(
        [("Member", "Day", "Ware"), *((n % 7, f"2026-01-{n // 7}", x) for n, x in PAIRS)]
    ),
    "numbers that start again at each till": csv(
        [("Kasse", "Bon", "Ware"), *((f"K{n // 10}", 1 + n % 10, x) for n, x in PAIRS)]
    ),
    "gaps in long form": csv([("order", "item"), *PAIRS, (100, "NULL"), (101, "NA"), (999, "NA")]),
    "a note below": csv([("order", "item"), *PAIRS, ("Printed on Monday", None)]),
    "a title and a gap": "Sales\nMarch\n\n" + ragged(BASKETS),
    "a total": ragged([*BASKETS, ["Total", 48]]),
    "a count": ragged([*BASKETS, ["48 Belege insgesamt"]]),
    "SQL's footer": ragged([*BASKETS, [], ["(48 rows affected)"]]),
    "a comment": ragged([*BASKETS[:9], ["# Exported on Monday"], *BASKETS[9:]]),
    "psql": " order | item\n-------+------\n" + ragged(PAIRS, " | ") + "(99 rows)\n",
    "unseen differences": ragged(BASKETS)
    .replace("green tea", "green\xa0tea", 2)
    .replace("jam", "j\u0430m\u200b", 1),
    "letter case": ragged(BASKETS).replace("bread", "BREAD", 2).replace("eggs", "Eggs", 1),
    "units in a cell": in_cells(lambda x: ", ".join(f"{len(y)} x {y}" for y in x)),
}


@pytest.mark.parametrize("name", CLEAR)
def test_what_has_one_reading_is_read(saved, name):
    assert tally(read(saved(CLEAR[name]))) == tally(BASKETS)


def offered(source, **options):
    """The baskets of each reading that is on offer. An offer may lead to a further doubt."""
    try:
        return [tally(read(source, **options))]
    except InputError as error:
        assert error.choices, error
        assert all(x.options and not x.options.keys() & options.keys() for x in error.choices), (
            error
        )
        return [x for choice in error.choices for x in offered(source, **options, **choice.options)]


@pytest.mark.sample(1)
@matrix(first=range(0, 1200, 60), quick=4)
def test_generated_exports_give_their_baskets_and_seldom_a_doubt(saved, first):
    doubts = 0
    for seed in range(first, first + 60):
        name, content, baskets, about = export(seed)
        readings = offered(saved(content, name))
        assert baskets in readings, (seed, about)
        doubts += len(readings) > 1
    assert doubts <= 6


@pytest.mark.sample(1)
@matrix(first=range(0, 600, 60), quick=2)
def test_a_file_beyond_the_sample_is_read_as_a_small_one_is(saved, monkeypatch, first):
    for seed in range(first, first + 60):
        name, content, baskets, about = export(seed)
        if about["form"] == "csv" and about["count"] == 600:
            monkeypatch.setattr(text, "ARROW_BYTES", 0)
            monkeypatch.setattr(weighing, "SAMPLE_ROWS", 400)
            assert baskets in offered(saved(content, name)), (seed, about)


@pytest.mark.parametrize("first", range(0, 400, 200))
def test_plain_baskets_of_any_size_are_never_taken_for_a_table(saved, first):
    for seed in range(first, first + 200):
        chance = random.Random(seed)
        shape = chance.choice([1, 3, 8, 30, 200]), chance.choice([6, 12, 50, 1000])
        baskets = random_baskets(*shape, chance.choice([2, 3, 8]), seed, skew=chance.random())
        name, between = chance.choice([("{}", " "), ("{}", ","), ("i{}", " "), ("item {}", ",")])
        baskets = [[name.format(x) for x in basket] for basket in baskets if basket]
        path = saved(ragged(baskets, between), "a.csv" if between == "," else "a.dat")
        assert tally(baskets) in offered(path), seed


def test_dense_numbered_properties_are_items_however_seldom_they_change(saved):
    chance = random.Random(1)
    rows = [
        [str(2 * at + (chance.random() < 0.5 ** (at % 9))) for at in range(20)] for _ in range(900)
    ]
    assert tally(read(saved(ragged(rows, " "), "a.dat"))) == tally(rows)


def test_numbers_that_start_again_after_the_sample_are_told_apart(saved, monkeypatch):
    monkeypatch.setattr(weighing, "SAMPLE_ROWS", 50)
    rows = ((f"2026-03-0{1 + (n > 129)}", 1 + (n - 100) % 30, x) for n, x in PAIRS)
    path = saved(csv([("Tag", "Bon", "Ware"), *rows]))
    assert tally(read(path)) == tally(read(path, transaction_column="Bon")) == tally(BASKETS)


CODES = [(n, f"P{ITEMS.index(x)}{'b' * (n > 140 and x == 'jam')}", x) for n, x in PAIRS]
DOUBTFUL = {
    "a name and an id": (csv([("Bon", "Nr", "Ware"), *CODES]), "more than one way"),
    "ones and twos": (csv([ITEMS, *([2 - (x in b) for x in ITEMS] for b in BASKETS)]), "means yes"),
    "a lone first word": ("Sales report\n" + ragged(BASKETS), "only the first row"),
    "sorted by product": (csv([("Ware", "Bon"), *sorted((x, n) for n, x in PAIRS)]), "told by"),
    "pairs": (PAIRS, "come in runs"),
    "a line of sums": (
        csv([("order", "item"), *sorted([*PAIRS, *((n, "zu zahlen") for n in range(100, 148))])]),
        "ends every basket",
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_is_named_and_one_of_its_offers_gives_the_baskets(saved, name):
    content, doubt = DOUBTFUL[name]
    with pytest.raises(InputError, match=doubt):
        read(saved(content))
    assert tally(BASKETS) in offered(saved(content))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(enumerate(SALES["item"]), "no basket has two"), (((1, x) for _, x in PAIRS), "only one")],
)
def test_a_column_that_cannot_be_the_key_is_refused(saved, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(csv([("key", "item"), *rows])), transaction_column="key")


def test_na_among_country_codes_is_a_doubt(saved):
    path = saved("trip,land\n1,DE\n1,NA\n2,FR\n2,ZA\n2,NA\n3,DE\n3,ZA\n")
    assert [sum(map(len, each)) for each in offered(path)] == [7, 5]


def test_nan_among_the_items_of_a_list_is_a_doubt(saved):
    rows = [[x.replace("jam", "nan") for x in basket] for basket in BASKETS]
    without = tally(filter(None, ({*row} - {"nan"} for row in rows)))
    for content in ragged(rows), in_cells(lambda x: "; ".join(x).replace("jam", "nan")):
        as_item, as_gap = offered(saved(content))
        del as_gap[frozenset()]
        assert (as_item, as_gap) == (tally(rows), without)


QUOTED = ['"Best" tea', 'pan 7"', '12" pizza', 'card "Hi" red', '"A" and "B"', "jam", "eggs"]


@pytest.mark.parametrize("arrow_bytes", [0, text.ARROW_BYTES])
@pytest.mark.parametrize("between", ",\t")
@pytest.mark.parametrize("escaped", [None, '""', '\\"', '"'])
def test_quotes_inside_a_name_are_kept(saved, monkeypatch, arrow_bytes, between, escaped):
    monkeypatch.setattr(text, "ARROW_BYTES", arrow_bytes)
    names = dict(zip(ITEMS, QUOTED, strict=True))
    cells = {x: '"' + y.replace('"', escaped) + '"' if escaped else y for x, y in names.items()}
    rows = [("order", "item", "qty"), *((n, cells[x], 1) for n, x in PAIRS)]
    expected = tally(map(names.get, basket) for basket in BASKETS)
    assert tally(read(saved(ragged(rows, between)))) == expected


@given(st.lists(st.lists(st.text('a ,"\n\\'), min_size=2, max_size=2), min_size=1))
def test_proper_quotes_are_left_alone(rows):
    data = csv(rows).encode()
    assert quotes.are_regular(text.blocks(data, 4), ",") and quotes.mended(data, ",") == data


def test_a_quote_that_is_never_closed_does_not_swallow_the_next_rows(saved):
    with pytest.raises(InputError, match="opens on line 3 is never closed"):
        read(saved('order,item\n1,jam\n1,"tea\n2,jam\n2,7" pan\n3,jam\n'))


@pytest.mark.parametrize("header", [["order", "qty", "price"], ["Bon", "Menge", "Preis"], False])
@pytest.mark.parametrize("columns", [[0, 1], [0, 2], [0, 1, 2]], ids=str)
def test_an_export_without_products_is_refused(saved, header, columns):
    chance = random.Random(2)
    rows = ((n, chance.choice([1, 1, 2, 3, 6]), 0.49 + len(x)) for n, x in PAIRS)
    table = pd.DataFrame(rows, columns=header or None).iloc[:, columns]
    path = saved(table.to_csv(index=False, header=bool(header)))
    with pytest.raises(InputError, match=r"no column looks like products.*(quantities|prices)"):
        read(path)
    assert len(read(path, transaction_column=1, item_column=2)) == len(BASKETS)


def test_small_numbers_that_no_basket_repeats_are_items(saved):
    path = saved(csv([("Bon", "Ware"), *((n, 1 + ITEMS.index(x)) for n, x in PAIRS)]))
    assert tally(read(path)) == tally((str(1 + ITEMS.index(x)) for x in b) for b in BASKETS)


@pytest.mark.parametrize(
    "lines",
    [
        "i9,i3 i12,i0 i1,i9 i5,i9 i5,i12 i4,i10 i4,i13 i4,i0",
        "9,3 12,0 1,9 5,9 5,12 4,10 4,13 4,0",
        "tea,jam,egg tea,jam tea",
        "jam tea tea,jam,egg tea,jam tea,jam",
        "6,11,12 12,13,6 9,4,6 11,0,3 9,5,1 8,1,12 9,4,0 4,11,5",
    ],
)
def test_a_few_plain_rows_that_look_like_a_table_by_chance_are_not_misread(saved, lines):
    rows = [line.split(",") for line in lines.split()]
    assert tally(rows) in offered(saved(ragged(rows)))


def test_a_rare_item_at_either_end_stays_an_item(saved):
    rows = [["saffron", "jam"], *BASKETS, ["7up"], ["Route 66 cola", "tea"], ["truffles"]]
    assert tally(read(saved(ragged(rows)))) == tally(rows)


def test_ids_under_a_strange_name_do_not_become_an_item_of_a_pivot(saved):
    path = saved(PIVOT.rename_axis("Bon").rename(lambda n: 3 * n).to_csv())
    assert tally(read(path, layout="onehot")) == tally(BASKETS)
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
    names = "123" if header is False else "abc"
    expected = [map("{}={}".format, names, row) for row in PROPERTIES.values]
    assert offered(source) == [tally(read(source, layout="categories"))] == [tally(expected)]


def test_returns_are_not_sales(saved):
    path = saved("order;item;qty\n1;tea;2\n1;jam;1,5\n1;tea;-2\n2;jam;(1)\n3;tea;1\n3;egg;0\n")
    assert list(read(path)) == list(read(path, quantity_column="qty")) == [("jam",), ("tea",)]
    with pytest.raises(InputError, match="row 3, column 'qty', has 'some'"):
        read(saved("order,item,qty\n1,a,1\n1,b,some\n"), quantity_column=3)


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
    with pytest.raises(InputError, match="row 2, column 'x', has 'jam'"):
        read(pd.DataFrame({"x": [["tea"], "jam"]}))
    with pytest.raises(InputError, match=r"row 2, column 'item', has \('jam',\)"):
        read(pd.DataFrame({"order": [1, 1], "item": ["tea", ["jam"]]}))
    with pytest.raises(InputError, match="cut short"):
        read(saved(csv([["items"], ["[1, 2]"], ["['a' 'b' ... 'z']"]])))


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
    "old.xls": old_workbook(Sales=[["Bon", "Ware"], *PAIRS]),
    "renamed.xls": workbook(Products=[(x, 2.5) for x in ITEMS], Sales=BASKETS),
    "renamed.csv": old_workbook(Sales=BASKETS),
    "page.xls": web_page(Sales=[["Bon", "Ware"], *PAIRS]),
    "tabs.xls": ragged([["Bon", "Ware"], *PAIRS], "\t"),
    "arules.txt": ragged(([f'"{x}"' for x in basket] for basket in BASKETS), " "),
    "orange.tab": ragged(
        [["id", *ITEMS], ["c", *"ddddddd"], ["ignore"]]
        + [
            [n % 2, *(1 if x in basket else "?" for x in ITEMS)] for n, basket in enumerate(BASKETS)
        ],
        "\t",
    ),
    "utilities.txt": "".join(f"@ITEM={at}={x}\n" for at, x in enumerate(ITEMS))
    + "".join(f"{' '.join(str(ITEMS.index(x)) for x in b)}:9:{'4 ' * len(b)}\n" for b in BASKETS),
    "comments.arff": arff("{t} % bought", "t", "?").replace("' {", "'{"),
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


def test_two_sheets_of_sales_are_a_doubt_and_can_be_read_together(saved):
    cut = next(at for at, (order, _) in enumerate(PAIRS) if order == 140)
    path = saved(
        workbook(March=[["Bon", "Ware"], *PAIRS[:cut]], April=[["Bon", "Ware"], *PAIRS[cut:]])
    )
    assert offered(path) == [tally(BASKETS[:40]), tally(BASKETS[40:]), tally(BASKETS)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zipped(a="1", b="2"), "one file"),
        ("a.zip", zipped(a="1 2\n" * 999), "limit"),
        ("a.xlsx", zipped(**{"xl/a": "1"}), "cannot be read as a workbook"),
        ("a.xls", old_workbook(Sales=BASKETS)[:900], "cannot be read as a workbook"),
        ("a.xls", "<html>Please log in</html>", "has no table"),
        ("a.jsonl", '["a"]\n["b"\n', "line 2 is not JSON"),
        ("a.jsonl", "[" * 10**5, "line 1 is not JSON"),
        ("a.arff", "a,b\n", "cannot be read as ARFF"),
    ],
    ids=range(8),
)
def test_a_bad_file_of_another_format_is_refused(saved, monkeypatch, name, content, cause):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match=cause):
        count(saved(content, name), min_count=1)
