"""Writes seeded baskets as shops, analysts and their programs export them."""

import csv
import datetime
import io
import random
from collections import Counter
from typing import NamedTuple

import openpyxl
import xlwt


class Language(NamedTuple):
    encoding: str
    products: str
    # For the receipt, product, date, time, units, price, customer, shop, group, line and sum.
    headers: str
    title: str
    total: str
    marks: tuple[str, str]


LANGUAGES = [
    Language(
        "cp1252",
        "whole milk,bread,butter,jam,green tea,coffee,eggs,rice,salted crisps,apples,soap,beer",
        "Ref,Thing,When,Clock,Count,Cost,Buyer,Branch,Aisle,Line,Takings",
        "Sales of March",
        "In all",
        ("Yes", "No"),
    ),
    Language(
        "cp1252",
        "Vollmilch,Brötchen,Butter,Käse,grüner Tee,Kaffee,Eier,Müsli,Äpfel,Weißbier,Seife,Reis",
        "Beleg,Artikel,Datum,Uhrzeit,Menge,Preis,Kunde,Filiale,Warengruppe,Pos,Betrag",
        "Kassenbericht März",
        "Endbetrag",
        ("ja", "nein"),
    ),
    Language(
        "cp1251",
        "Молоко,Хлеб белый,Масло,Сыр,Чай зелёный,Кофе,Яйца,Рис,Колбаса,Яблоки,Мыло,Печенье",
        "Чек,Товар,Дата,Время,Кол-во,Цена,Клиент,Магазин,Группа,Строка,Сумма",
        "Отчёт по продажам",
        "Выручка",
        ("да", "нет"),
    ),
    Language(
        "gbk",
        "牛奶,面包,黄油,果酱,绿茶,咖啡,鸡蛋,大米,啤酒,苹果,肥皂,酱油",
        "单号,商品,日期,时间,数量,单价,会员,门店,类别,行号,金额",
        "销售明细表",
        "总额",
        ("是", "否"),
    ),
    Language(
        "utf-8",
        "susu segar,roti tawar,mentega,selai,teh hijau,kopi,telur,beras,gula,apel,sabun,kecap",
        "no_faktur,nama_barang,tanggal,jam,jumlah,harga,pelanggan,toko,golongan,baris,bayar",
        "Laporan penjualan",
        "Semuanya",
        ("ya", "tidak"),
    ),
]
ROLES = "receipt product date time units price customer shop group line sum".split()
LAYOUTS = ["long", "long", "long", "cell", "across", "flags"]


class Export(NamedTuple):
    name: str
    content: bytes
    baskets: Counter
    about: dict  # What was chosen, for a failure's message.


class _Shop:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.language, self.about = chance.choice(LANGUAGES), {}
        names = self.language.products.split(",")
        more = [f"{x} {size}" for x in names for size in ("250g", "500g", "1kg", "XL", "mini")]
        self.products = names + more[: self.pick("more", 0, 0, 20, 60)]
        weights = [1 / (2 + at) for at in range(len(self.products))]
        count, largest = self.pick("count", 40, 150, 600), self.pick("largest", 3, 5, 9)
        drawn = (
            chance.choices(self.products, weights, k=chance.randint(1, largest))
            for _ in range(count)
        )
        self.baskets = [list(dict.fromkeys(each)) for each in drawn]
        self.header = dict(zip(ROLES, self.language.headers.split(","), strict=True))
        self.point = self.pick("point", ".", ",", "whole")
        self.prices = {x: chance.randint(5, 90) * 10 + 9 for x in self.products}
        self.spelling = self.pick("dates", "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%Y%m%d")
        self.numbering = self.pick("ids", "{}", "{:06}", "R-{}", "10{:04}")
        self.is_daily = False

    def pick(self, name, *choices):
        self.about[name] = self.chance.choice(choices)
        return self.about[name]

    def money(self, cents):
        return (
            10 * cents + 10
            if self.point == "whole"
            else f"{cents / 100:.2f}".replace(".", self.point)
        )

    def receipt(self, number):
        """The cells that all its lines share."""
        day, turn = divmod(number, 13)
        return {
            "receipt": self.numbering.format(1 + (turn if self.is_daily else number)),
            "date": f"{datetime.date(2026, 3, 1) + datetime.timedelta(day):{self.spelling}}",
            "time": f"{8 + turn:02}:{self.chance.randrange(60):02}:{self.chance.randrange(60):02}",
            "customer": f"K{self.chance.randrange(len(self.baskets) // 3)}",
            "shop": self.chance.choice(["Nord", "Ost", "West"]),
            "sum": self.money(sum(self.prices[x] for x in self.baskets[number])),
        }

    def some(self, roles):
        return [role for role in roles.split() if self.chance.random() < 0.45]

    def long(self):
        roles = ["receipt", "product", *self.some("date time units price customer shop group line")]
        order = self.pick("order", "kept", "kept", "kept", "shuffled", "first rows")
        self.is_daily = "date" in roles and self.pick("daily", False, True)
        self.chance.shuffle(roles)
        if order == "first rows":
            roles.sort(key="receipt".__ne__)
        rows, has_sums = [], order == "kept" and "price" in roles and self.pick("sums", 0, 0, 1)
        for number, basket in enumerate(self.baskets):
            shared = self.receipt(number)
            for line, item in enumerate(
                basket + ["NA"] * (self.about["more"] == 20 and not number % 9), 1
            ):
                own = {"product": item, "line": line, "units": self.chance.choice([1, 1, 1, 2, 3])}
                own |= {"price": self.money(self.prices.get(item, 9))}
                own |= {"group": f"G{len(item) % 3}x"}
                own |= {"receipt": ""} if order == "first rows" and line > 1 else {}
                rows.append(shared | own)
            rows += [{"product": self.language.total, "price": shared["sum"]}] * has_sums
        if order == "shuffled":
            self.chance.shuffle(rows)
        return roles, rows

    def cell(self):
        roles = ["product", *self.some("receipt date time customer shop sum")]
        self.chance.shuffle(roles)
        way = self.pick("way", ", ", ";", "|", " / ", "list", "units")
        write = {"list": str, "units": lambda x: ", ".join(f"{len(y) % 3 + 1}x {y}" for y in x)}
        write = write.get(way, way.join)
        return roles, [self.receipt(n) | {"product": write(x)} for n, x in enumerate(self.baskets)]

    def across(self):
        width, gap = max(map(len, self.baskets)), self.pick("gap", "", "", "NA", None)
        self.header |= {at: f"{self.header['product']} {at + 1}" for at in range(width)}
        cells = (dict(enumerate(x + [gap] * (width - len(x)))) for x in self.baskets)
        rows = [self.receipt(number) | own for number, own in enumerate(cells)]
        return [*self.some("receipt date sum"), *range(width)], rows

    def flags(self):
        yes, no = self.pick("marks", (1, 0), ("True", "False"), ("x", ""), self.language.marks)
        self.header |= {x: x for x in self.products}
        rows = [
            self.receipt(number) | {x: yes if x in basket else no for x in self.products}
            for number, basket in enumerate(self.baskets)
        ]
        return [*self.some("receipt date customer shop sum"), *self.products], rows


def export(seed):
    shop = _Shop(seed)
    layout = shop.pick("layout", *LAYOUTS)
    roles, records = getattr(shop, layout)()
    shop.about["roles"] = roles[:10]
    rows = [[x for role in roles if (x := record.get(role, "")) is not None] for record in records]
    figures = [role for role in roles if role in ("price", "sum", "units")]
    if figures and shop.pick("totals", False, True):
        label = next(role for role in roles if role not in figures)
        total = dict.fromkeys(figures, shop.money(10**6 + seed)) | {label: shop.language.total}
        rows += [*[[]] * shop.pick("gap above", 0, 1), [total.get(role, "") for role in roles]]
    if layout == "flags" or len(roles) == 1 or shop.pick("header", True, True, True, False):
        title = [[shop.language.title], [f"{shop.header['shop']}:", "Nord"], []]
        title = title[: shop.pick("title", 0, 1, 3) * (len(roles) > 1)]
        rows[:0] = [*title, [shop.header[role] for role in roles]] * (len(roles) > 1)
    form = shop.pick("form", "csv", "csv", "csv", "csv", "xlsx", "xls", "html")
    if form == "csv":
        between = shop.pick("between", ",", ";", "\t", "|") if len(roles) > 1 else ","
        if shop.pick("padded", False, True):
            rows = [[*row, *[""] * (len(roles) - len(row))] for row in rows]
        text = io.StringIO()
        quoting = shop.pick("quoting", csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        csv.writer(text, delimiter=between, quoting=quoting).writerows(rows)
        encoding = shop.pick("encoding", "utf-8", "utf-8-sig", "utf-16", shop.language.encoding)
        content = text.getvalue().encode(encoding)
    else:
        content = {"xlsx": workbook, "xls": old_workbook, "html": web_page}[form](Sales=rows)
    name = "export.csv" if form == "csv" else shop.pick("name", "export.xls", "export.xlsx")
    return Export(name, content, Counter(map(frozenset, shop.baskets)), shop.about)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        list(map(book.create_sheet(title).append, rows))
    book.save(file)
    return file.getvalue()


def old_workbook(**sheets):
    book, file = xlwt.Workbook(), io.BytesIO()
    book.add_sheet("About").write(0, 0, "Made by the till")
    for title, rows in sheets.items():
        sheet = book.add_sheet(title)
        for number, row in enumerate(rows):
            for at, cell in enumerate(row):
                sheet.write(number, at, cell)
    book.save(file)
    return file.getvalue()


def web_page(**sheets):
    lines = ("".join(f"<td>{x}</td>" for x in row) for rows in sheets.values() for row in rows)
    return ("<html><table>" + "".join(f"<tr>{x}</tr>\n" for x in lines) + "</table>").encode()
