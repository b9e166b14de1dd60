"""Scores the readings in which each row is a basket.

Its items may run across the columns, or stand together in one cell, or be flags under the items'
names, or be the values of properties. Each function finds the columns that could play that part.
Any others, such as ids, dates and sums, are left out.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, Plan, Reading
from dots_mining._reading import kinds, lists
from dots_mining._reading.profiles import Profile, agreement, comes_in_runs
from dots_mining._reading.tables import Column, Table

CERTAIN = 3
_COMPARED = 40  # The columns whose values are compared. Later ones are taken to be like them.


def _indices(columns: Sequence[Profile]) -> tuple[int, ...]:
    return tuple(each.index for each in columns)


def across(columns: Sequence[Profile], table: Table, options: Options) -> Iterator[Reading]:
    """Items in several columns, which share their values and are filled from the left."""
    stems = [re.sub(r"\d+", "#", str(each.name)) for each in columns]
    stem, count = max(
        Counter(x for x in stems if "#" in x).items(), key=lambda x: x[1], default=("", 0)
    )
    beyond = [each for each in columns if table.header and each.index >= len(table.header)]
    if count > 1:
        block = [x for x, own in zip(columns, stems, strict=True) if own == stem or x in beyond]
    else:
        block = [x for x in columns if x in beyond or not _is_attribute(x, columns, table, options)]
    if not (used := [each for each in block if each.size]):
        return
    filled, first = np.array([each.codes > 0 for each in used]), used[:_COMPARED]
    sizes = filled.sum(axis=0)
    is_packed = np.mean((filled[1:] & ~filled[:-1]).any(axis=0)) < 0.3
    is_ragged = is_packed and np.bincount(sizes)[1:].max() < 0.95 * np.count_nonzero(sizes)
    shared = np.average([x.found_in(first) for x in first], weights=[x.size for x in first])
    # Without a header, cells that are all of one kind are baskets unless something says otherwise.
    is_bare = not table.header and len({x.kind for x in columns if x.size}) == 1
    if all(each.is_flag for each in used) and len(sizes) > 3 and not (is_ragged and is_bare):
        score = 0.03
    elif is_ragged:
        score = CERTAIN if shared > 0.5 or count > 1 or is_bare else 0.1 if table.header else 0.5
    elif len(used) == 1:
        score = 0.05 if len(columns) > 1 else 0.1
    else:
        score = (
            1 if count > 1 and shared > 0.3 else 0.5 if shared > 0.5 else 0.1 * (not table.header)
        )
        variety = [each.distinct for each in first]
        is_sorted = all((a.numbers < b.numbers).all() for a, b in itertools.pairwise(first))
        if is_bare and (is_sorted or max(variety) <= 3 * min(variety) or len(sizes) < 10):
            score = CERTAIN if len(used) > 2 or len(sizes) < 20 else 1
        score *= 0.05 if _repeats_in_rows(first) > 0.15 or (table.header and not is_packed) else 1
        has_ids = (
            comes_in_runs(used[0].codes)
            and 4 < used[0].distinct < 0.7 * len(sizes)
            and len(used) < 6
        )
        score *= 0.1 if has_ids else 1
    names = [
        x for x in columns if x.kind == "word" and 1 < x.distinct < 0.9 * x.size > len(sizes) / 2
    ]
    has_names = count < 2 and any(x.found_in(columns[:_COMPARED]) < 0.1 for x in names)
    if has_names and any(x.kind == "number" for x in first):
        score *= 0.05  # Those are line numbers and quantities, beside the items.
    yield Reading(max(score, 0.03), Plan("baskets", _indices(block)))


def _repeats_in_rows(columns: Sequence[Profile]) -> float:
    """The share of cells that repeat another of their row, as a basket's items seldom do."""
    rows = zip(*(Column(x.codes[:200], x.values).cells() for x in columns), strict=True)
    cells = [[x for x in row if x is not None and x not in kinds.FILLERS] for row in rows]
    return 1 - sum(len({*row}) for row in cells) / max(1, sum(map(len, cells)))


def _is_attribute(
    column: Profile, columns: Sequence[Profile], table: Table, options: Options
) -> bool:
    """Whether it says something about the row, and holds no items."""
    others = [each for each in columns[:_COMPARED] if each is not column and each.size]
    if options.precedent and table.header and not {*column.values} & options.sure_items():
        return column.filled == 1 and any({*x.values} & options.sure_items() for x in others)
    if not others or column.size < 2 or len(column.codes) < 4 or column.index >= _COMPARED:
        return False
    if {*column.values} & options.sure_items():
        return False
    words = sum(each.size for each in others if each.kind in ("word", "code"))
    among_words = 3 * words > sum(each.size for each in others)
    if column.filled == 1 and column.kind == "number" and column.size > (4 if among_words else 9):
        beside = sum(each.codes > 0 for each in columns if each is not column)
        is_size = (
            np.ptp(beside) > 0
            and column.counts.max() < 0.9 * column.size
            and any(np.mean(column.numbers + ids == beside) > 0.95 for ids in range(4))
        )
        if is_size or (np.diff(column.numbers) > 0).all():
            return True
    if (
        column.found_in(
            [
                x
                for x in others
                if not among_words or x.kind != column.kind or x.kind in ("word", "code")
            ]
        )
        > 0.1
    ):
        return False
    if column.kind == "date" or (column.kind in kinds.FIGURES and among_words):
        return column.filled > 0.9 or bool(table.header)
    recur = len({x for each in others for x in each.values}) < 0.6 * sum(x.size for x in others)
    is_id = column.is_unique and column.size > 4 and recur
    is_apart = bool(table.header) and any(each.found_in(others) > 0.3 for each in others[-3:])
    return column.filled > 0.9 and (is_id or is_apart)


def in_one_cell(columns: Sequence[Profile], others: Sequence[Profile]) -> Iterator[Reading]:
    """A column of lists. Their pieces recur in other cells and places, as parts of names do not."""
    for column in columns:
        if column.kind in (None, "date", "number"):
            continue
        cells = list(dict.fromkeys(column.examples))
        is_wrapped = all(map(lists.is_wrapped, cells)) or any(isinstance(x, tuple) for x in cells)
        present = [x for x in lists.SEPARATORS if any(x in str(cell) for cell in cells)]
        scored = [(_as_lists(cells, x, is_wrapped, len(others) < 3), x) for x in present or [","]]
        score, between = max(scored, key=lambda each: each[0])
        names_them = any(
            each.kind in ("word", "code")
            and 20 < each.size > 3 * each.distinct
            and agreement(each.codes, column.codes) > 0.97
            for each in others
            if each is not column
        )
        score *= 0.2 if names_them else 1
        score *= column.filled * (2 if kinds.hints(kinds.ITEM, column.name) and score > 1 else 1)
        yield Reading(score, Plan("baskets", (column.index,), between=between))


def _as_lists(cells: list[Any], between: str, is_wrapped: bool, is_alone: bool) -> float:
    rows = [lists.split(cell, between) for cell in cells]
    pieces = [piece for row in rows for piece in row]
    bare = iter(lists.without_units(pieces))
    rows = [[next(bare) for _ in row] for row in rows]
    if kinds.usual_kind(pieces) in ("amount", "date"):
        return 0.01
    if is_wrapped:
        return 1.5 if len(rows) > 1 else 0.3
    several = [row for row in rows if len(row) > 1]
    if 10 * len(several) < len(rows) or not several:
        return 0
    places: dict[Any, set[tuple[int, int]]] = {}
    for row in rows:
        for at, piece in enumerate(row):
            places.setdefault(piece, set()).add((at, len(row)))
    sizes = len({*map(len, rows)})
    moving = np.mean([len(places[piece]) > 1 for row in several for piece in row])
    score = 0.15 if moving < 0.4 else 1.5 if len(rows) > 0.8 * len(places) or sizes > 2 else 0.6
    score *= 0.5 if sizes == 1 else 1
    if between in (" ", "/"):  # Names have these too, but then have about as many pieces.
        are_numbers = kinds.usual_kind(pieces) == "number"
        score *= 1 if are_numbers else (0.4 if is_alone else 0.1) * (len(rows) > 3 * len(places))
    return float(score * (0.9 + 0.1 * moving))


def flags(columns: Sequence[Profile], table: Table, options: Options) -> Iterator[Reading]:
    """One-hot columns. They share a pair of marks, or one mark and gaps, or hold quantities."""
    plain = [each for each in columns if each.is_flag or each.values[1:] == [each.name]]
    unknown = Counter(x.marks for x in columns if len(x.marks) <= 2 and x.size and not x.is_flag)
    marks, count = unknown.most_common(1)[0] if unknown else (frozenset(), 0)
    is_tick = len(marks) == 1 and any(x.filled < 1 for x in columns if x.marks == marks)
    if options.yes is not None:
        choices = [kinds.mark_of(options.yes)]
        plain = [
            x for x in columns if x.marks <= (marks if choices[0] in marks else {*choices})
        ] or plain
    elif (
        count > max(1, len(plain) / 3)
        and (is_tick or len(marks) == 2)
        and "0" not in marks
        and not (
            marks <= {"1", "2"}
            and any(x.filled < 1 or "0" in x.marks for x in columns if x.marks <= {"0", "1", "2"})
        )
    ):
        plain = [each for each in columns if each.marks <= marks]
        choices = [x for x in marks if x in kinds.YES] or sorted(marks - kinds.NO)
    else:
        choices = []
    counted = [] if choices else _quantities(plain, columns, table, options)
    chosen = sorted([*plain, *counted], key=lambda each: each.index)
    telling = [x for x in columns if not x.is_unique and (x.distinct > 1 or x.filled < 1)]
    share = len([x for x in chosen if x.size]) / max(
        1, len([x for x in {*telling, *chosen} if x.size])
    )
    score = 2 * share**2.5 * (0.7 if counted else 1) * (1 if table.header else 0.7)
    if not table.header:  # Then short rows of numbers are lists, and not flags with gaps.
        score *= len(table) > 3 and all(
            x.filled > 0.95 or ("0" not in x.marks and x.is_flag) for x in chosen
        )
        score *= len(chosen) > 1 and (not counted or _repeats_in_rows(chosen[:_COMPARED]) > 0.1)
    score *= 1 if any(x.distinct > 1 or x.filled < 1 for x in chosen) or chosen == columns else 0.1
    score *= 0.2 if len(chosen) < 2 < len(columns) + 1 else 1
    score *= 0.1 if table.is_declared and len(plain) < len(columns) else 1
    score *= 0.5 if len(choices) > 1 else 1
    names = {re.sub(r"\d+", "#", str(each.name)) for each in chosen}
    is_labelled = columns and columns[0].kind == "word" and columns[0].is_unique
    if (
        score > 1
        and is_labelled
        and len(names) == 1 < len(table) < len(chosen)
        and not options.layout
    ):
        raise InputError(
            f"the columns are numbered and {table.title(columns[0].index)} has names; if each "
            "column is a basket, turn the table round",
            [Choice("each row is a basket", {"layout": "onehot"})],
        )
    for yes in (choices or [""]) * bool(chosen):
        yield Reading(score, Plan("onehot", _indices(chosen), yes=yes or None))


def _quantities(
    plain: Sequence[Profile], columns: Sequence[Profile], table: Table, options: Options
) -> list[Profile]:
    """The columns of numbers that count an item, and are not an age, a size or a sum."""
    figures = [
        x
        for x in columns
        if x.kind in kinds.FIGURES and not x.is_flag and not (x.numbers < 0).any()
    ]
    sure = [each for each in figures if each.name in options.is_item]
    if any(each.marks - {"0", "1"} for each in plain if each.is_flag) or not figures:
        return sure
    amounts = {each: np.nan_to_num(each.numbers) for each in (*plain, *figures)}
    sparse = [each for each in figures if np.mean(amounts[each] == 0) > 0.1]
    units, kinds_bought = (
        sum(amounts[x] for x in (*plain, *sparse)),
        sum(amounts[x] > 0 for x in (*plain, *sparse)),
    )
    most = max((amounts[x].max() for x in sparse), default=0)

    def is_item(column: Profile) -> bool:
        own = amounts[column] * (column in sparse)
        is_sum = (
            len(plain) + len(sparse) > 2
            and len(own) > 4
            and any(
                np.allclose(amounts[column], total)
                for total in (units - own, kinds_bought - (own > 0))
            )
        )
        is_id = (
            column.is_unique
            and (column.size > 7 or column.counts_rows)
            and (column.filled == 1 or column.kind == "number")
        )
        return not (is_sum or is_id) and (column in sparse or amounts[column].max() <= most)

    found = [each for each in figures if each in sure or is_item(each)]
    if len(plain) < 3 * len(found) or not found:
        return found
    # Beside so many flags, numbers above 1 count items only if chance can explain that.
    single = np.mean(np.concatenate([amounts[x][amounts[x] > 0] for x in found]) == 1)
    if float(single) ** sum(int(amounts[x].sum()) for x in plain) > 1e-4:
        return found
    for column in found:
        if (
            column not in sure
            and np.mean(amounts[column] == 0) > 0.5
            and 2 * len(plain) > len(columns)
        ):
            raise InputError(
                f"{table.title(column.index)} has numbers above 1, while the others are flags",
                [
                    Choice("it counts an item", {"is_item": [column.name]}),
                    Choice("it is no item", {"ignore_column": [table.option(column.index)]}),
                ],
            )
    return sure


def properties(columns: Sequence[Profile], table: Table, options: Options) -> Iterator[Reading]:
    """Columns with a few values each. Figures are left out, unless they go into bins."""
    rows, is_asked = len(table), options.layout == "categories" or table.is_declared

    def is_category(column: Profile) -> bool:
        if column.kind in ("date", "amount", "list", None) or (column.is_unique and rows > 7):
            return False
        most = 12 if column.kind == "number" else rows if is_asked else max(5, 2 * rows**0.5)
        return column.distinct <= most

    chosen = [
        x
        for x in columns
        if is_category(x) or (is_asked and x.distinct <= 12 > 1 and not (x.is_unique and rows > 7))
    ]
    words = [each for each in chosen if not each.is_flag and each.distinct > 1]
    score = 0.0
    if len(chosen) + len(options.bins) > 1 and words:
        score = min(1.2, 0.3 + 0.1 * len(words)) * len(words) / len(chosen)
        score *= len(chosen) / max(len(chosen), sum(not x.is_unique for x in columns)) ** 1
        score *= np.mean([each.filled for each in words]) ** 2
        if not table.header:  # Values that stay in their columns need no prefix.
            score *= rows > 4 and _repeats_in_rows(words[:_COMPARED]) > 0.1
    if chosen or options.bins:
        score = max(score, 0.6 if table.is_declared and words else 0.3 * bool(options.bins))
        yield Reading(score, Plan("categories", (), properties=_indices(chosen)))
