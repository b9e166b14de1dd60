"""A folder of CSV files, to Parquet with Polars, to a report. Nothing declares a file.

Edit, add or delete a file in sales/ or out/, and run it again: only what that affects is redone.
"""

from pathlib import Path

import polars as pl

import dots

SALES, OUT = Path("sales"), Path("out")


def make_samples() -> None:
    SALES.mkdir()
    for month in range(1, 4):
        frame = pl.DataFrame({"item": ["tea", "jam"], "amount": [month, 10 * month]})
        frame.write_csv(SALES / f"month{month}.csv")


@dots.fork
def convert(source: Path) -> Path:
    OUT.mkdir(exist_ok=True)
    pl.scan_csv(source).sink_parquet(target := OUT / f"{source.stem}.parquet")
    print("converted", source.name)
    return target


@dots.fork
def report() -> str:
    if not SALES.exists():
        make_samples()
    tables = dots.join([convert(each) for each in sorted(SALES.glob("*.csv"))])
    totals = pl.scan_parquet(tables).group_by("item").sum().sort("item").collect()
    text = "\n".join(f"{item}: {amount}" for item, amount in totals.rows())
    (OUT / "report.txt").write_text(text + "\n")
    return text


if __name__ == "__main__":
    print(dots.join(report()))
