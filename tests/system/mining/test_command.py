"""`dots-mine` as a user runs it."""

import csv
import gzip
import io
import json
import os
import pty
import shlex
import subprocess

import pytest
from pyarrow import parquet

from baskets import brute_force, fimi, random_baskets
from support import BIN

SHOP = 'order,item\n1,=1+1\n1,"salt, fine"\n2,=1+1\n2,"salt, fine"\n2,[b]"thé"\n3,=1+1\n'


def run(project, *arguments, status=0, **options):
    return project.spawn(BIN / "dots-mine", *arguments, **options).finish(status)


def test_a_pipe_gets_csv_in_which_items_stay_text(project):
    done = run(project, "-", "--min-support", "60%", stdin=SHOP)
    header, *rows = csv.reader(io.StringIO(done.out))
    assert header == ["itemset", "count", "support"]
    assert {(cell, int(count), float(share)) for cell, count, share in rows} == {
        ("{=1+1}", 3, 1),
        ("{salt\\, fine}", 2, 2 / 3),
        ("{=1+1, salt\\, fine}", 2, 2 / 3),
    }
    assert "3 baskets of 3 items: long form" in done.err
    assert not (project.folder / ".dots").exists()


def test_the_summary_is_only_json(project):
    assert json.loads(run(project, "-", "--min-count", 2, "--summary", stdin=SHOP).out) == {
        "transactions": 3,
        "items": 3,
        "itemsets": 3,
        "by_size": {"1": 2, "2": 1},
        "support_sum": 7,
    }


def test_every_format_holds_the_same_itemsets_in_the_same_order(project):
    baskets = [list(map(str, each)) for each in random_baskets(200, 12, 4, seed=1)]
    project.write("in.dat", fimi(baskets))
    for name in ("o.parquet", "o.jsonl", "o.csv.gz", "o.dat"):
        run(project, "in.dat", "--min-count", 3, "-o", name)
    rows = parquet.read_table(project.folder / "o.parquet").to_pylist()
    assert {frozenset(row["itemset"]): row["count"] for row in rows} == brute_force(baskets, 3)
    assert list(map(json.loads, (project.folder / "o.jsonl").read_text().splitlines())) == rows
    assert (project.folder / "o.dat").read_text().splitlines() == [
        f"{' '.join(row['itemset'])} ({row['count']})" for row in rows
    ]
    with gzip.open(project.folder / "o.csv.gz", "rt") as file:
        cells = [row["itemset"] for row in csv.DictReader(file)]
    assert cells == ["{" + ", ".join(row["itemset"]) + "}" for row in rows]


def test_rules_are_written_with_their_measures(project):
    flags = "--min-count 1 --rules --min-confidence 100% --min-lift 1.2 --top 1 -o r.jsonl"
    run(project, "-", *flags.split(), "--max-size", 2, stdin=SHOP)
    assert json.loads((project.folder / "r.jsonl").read_text()) == {
        "antecedents": ['[b]"thé"'],
        "consequents": ["salt, fine"],
        "count": 1,
        "support": 1 / 3,
        "confidence": 1,
        "lift": 1.5,
        "leverage": 1 / 9,
        "conviction": None,
    }


@pytest.mark.parametrize("flags", ["", "--rules --min-confidence 0.5"])
def test_a_terminal_gets_a_table(project, flags):
    project.write("shop.csv", SHOP)
    ours, theirs = pty.openpty()
    command = [BIN / "dots-mine", "shop.csv", "--min-count", "1", *flags.split()]
    env = project.env | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run(command, cwd=project.folder, env=env, stdout=theirs, check=True)
    screen = os.read(ours, 10**5).decode()
    os.close(ours), os.close(theirs)
    assert "Support" in screen and '[b]"thé"' in screen and "66.67%" in screen


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("absent.csv --min-count 1", "absent.csv"),
        ("shop.csv", "--min-support"),
        ("shop.csv --min-support 0", "above 0"),
        ("shop.csv --min-support 5", "25%"),
        ("shop.csv --min-count 1 --rules", "--min-confidence"),
        ("shop.csv --min-count 1 --summary -o kept.csv", "--summary"),
        ("shop.csv --min-count 1 -o out.pdf", ".parquet"),
        ("shop.csv --min-count 1 --consequent x", "--consequent needs --rules"),
        ("shop.csv --min-count 1 --require salt", "no basket has"),
        ("shop.csv --top 1 --target maximal", "depends on"),
        ("shop.csv --min-count 1 -o no/out.csv", "cannot write"),
        ("shop.csv --min-count 1 -o shop.csv", "overwrite"),
        ("shop.csv --min-count 1 -o kept.dat", "blanks"),
        ("shop.csv --min-count 1 --item-column nope", "nope"),
        ("shop.csv --min-count 1 --min-count 2", "--min-count is given twice"),
        ("shop.csv --min-count 1 --header --no-header", "given twice"),
        ("shop.csv --min-count 1 --recommend x", "--recommend needs --rules"),
        ("shop.csv --rules --top 1 --recommend salt", "no basket has"),
        ("shop.csv --rules --top 1 --check absent.csv", "absent.csv"),
        ("shop.csv --rules --top 1 --consequent-column order", "no items came"),
        ("shop.csv --min-count 1 --max-results 3 -o kept.dat", "there are 7 itemsets"),
    ],
)
def test_an_error_is_short_and_loses_nothing(project, flags, cause):
    project.write("shop.csv", SHOP), project.write("kept.dat", "kept")
    err = run(project, *flags.split(), status=1).err
    assert cause in err and "Traceback" not in err
    contents = {each.name: each.read_text() for each in project.folder.iterdir()}
    assert contents == {"shop.csv": SHOP, "kept.dat": "kept"}


def test_the_best_rules_for_an_item_need_no_threshold(project):
    flags = "- --rules --top 1 --by jaccard --consequent =1+1 --drop-redundant"
    (row,) = csv.DictReader(io.StringIO(run(project, *flags.split(), stdin=SHOP).out))
    assert (row["antecedents"], float(row["jaccard"])) == ("{salt\\, fine}", 2 / 3)


def test_a_sweep_and_the_notes_help_to_choose_a_threshold(project):
    lines = run(project, "-", "--sweep", stdin=SHOP).out.splitlines()
    assert lines == ["min_support,min_count,itemsets", "90%,3,1", "60%,2,3", "20%,1,7"]
    assert "comes to one" in run(project, "-", "--min-support", "1%", stdin=SHOP).err
    assert "No itemset" in run(project, "-", "--min-count", 9, stdin=SHOP).err


def test_a_doubt_gives_the_whole_command_for_each_reading(project):
    rows = "".join(f"{1 + n % 2},{1 + n // 2 % 2},{1 + (n > 2)}\n" for n in range(8))
    project.write("my survey.csv", "tea,jam,egg\n" + rows)
    err = run(
        project, "my survey.csv", "--min-count", 1, "--max-size", 1, "--summary", status=1
    ).err
    commands = [shlex.split(line) for line in err.splitlines() if line.startswith("  dots-mine")]
    sums = [json.loads(run(project, *words[1:]).out)["support_sum"] for words in commands]
    assert sorted(sums) == [11, 13, 24]


def test_a_tills_export_goes_to_a_report_and_to_recommendations(project):
    meals = [["Käse", "Weißbier"], ["Käse", "Weißbier", "Brötchen"], ["Müsli", "Milch"], ["Milch"]]
    lines = [
        f"{1 + n // 20:02}.03.2026;{1 + n % 20};{item};1;{len(item)},50\n"
        for n in range(200)
        for item in meals[n % 4]
    ]
    text = (
        f"Kassenbericht März\n\nTag;Bon;Ware;Menge;Preis\n{''.join(lines)}Umsatz;;;400;2.650,00\n"
    )
    (project.folder / "kasse.csv").write_text(text, "cp1252")
    flags = "kasse.csv --rules --min-support 10% --min-confidence 90%".split()
    done = run(project, *flags, "--hold-out", "20%", "-o", "report.html")
    assert "200 baskets of 5 items" in done.err and "8 of 8 rules hold in 40" in done.err
    assert json.dumps("Weißbier") in (project.folder / "report.html").read_text()
    (row,) = csv.DictReader(io.StringIO(run(project, *flags, "--recommend", "Müsli").out))
    assert (row["item"], row["antecedents"]) == ("{Milch}", "{Müsli}")
    project.write(
        "new.csv", "Tag;Bon;Ware;Menge;Preis\n01.04.2026;7;Milch;1;5,50\n01.04.2026;8;Käse;1;4,50\n"
    )
    (row,) = csv.DictReader(io.StringIO(run(project, *flags, "--recommend-for", "new.csv").out))
    assert (row["basket"], row["item"]) == ("8 01.04.2026", "{Weißbier}")
    behind = run(project, "kasse.csv", "--containing", "Müsli", "--containing", "Milch").out
    assert behind.splitlines()[:2] == ["basket,items", '3 01.03.2026,"{Milch, Müsli}"']


def test_generated_data_is_seeded_and_has_the_asked_shape(project):
    flags = "generate", "--transactions", 3000, "--items", 200, "--length", 12
    text = run(project, *flags).out
    assert text == run(project, *flags).out != run(project, *flags, "--seed", 1).out
    rows = [list(map(int, line.split())) for line in text.splitlines()]
    assert len(rows) == 3000 and 10.5 < sum(map(len, rows)) / 3000 < 13
    assert all(row == sorted(set(row)) and row[-1] < 200 for row in rows)


@pytest.mark.parametrize(("kind", "module"), [("cuda", "cupy"), ("opencl", "pyopencl")])
def test_a_missing_extra_is_named_and_nothing_falls_back(project, kind, module):
    project.write("in.dat", "1 2\n")
    hidden = project.write(f"hidden/{module}.py", "raise ImportError('not here')").parent
    command = BIN / "dots-mine", "in.dat", "--min-count", 1, "--device", kind
    run = project.spawn(*command, PYTHONPATH=hidden).finish(1)
    assert f"pip install '.[{kind}]'" in run.err and "Traceback" not in run.err and not run.out
