"""Scores the readings of a table as long form, where each row is one item of one basket.

A reading is a key and an item column, and its score is the product of theirs. A good key looks like
an id, comes in short runs, and is finer than the dates and customers beside it. A good item column
holds names, varies within a basket and recurs across baskets, and is finer than the categories
beside it. Headers in a language that we know only tip the balance.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dots_mining._options import Plan, Reading
from dots_mining._reading import kinds
from dots_mining._reading.profiles import (
    Codes,
    Profile,
    agreement,
    comes_in_runs,
    distinct,
    paired,
    repeats,
    runs,
    shuffled,
)

_AS_KEY = {"number": 1, "code": 1, "word": 0.6, "date": 0.6, "amount": 0.05}
_AS_ITEM = {"word": 1, "code": 0.9, "number": 0.6, "amount": 0.1, "date": 0.03}
_HINTED = 2
_OUTRANKED = 0.3  # For a column that only groups the values of a better one.
_BEST_KEYS = 4
_FEW_ROWS = 20
_MOST_COLUMNS = 80  # Beyond these a table is no till's export.


class Key(NamedTuple):
    columns: tuple[int, ...]
    days: tuple[int, ...]  # Those of which only the day counts.
    codes: Codes
    score: float = 1

    def with_column(self, column: Profile, *, by_day: bool) -> "Key":
        codes = paired(self.codes, column.days if by_day else column.codes)
        days = (*self.days, *[column.index] * by_day)
        return Key((*self.columns, column.index), days, codes, self.score)


def readings(
    columns: Sequence[Profile], keys: Sequence[Profile], items: Sequence[Profile]
) -> Iterator[Reading]:
    """`keys` and `items` are those that options name. The first is the other columns."""
    columns = [each for each in columns[:_MOST_COLUMNS] if each.kind]
    found = [given_key(keys, columns)] if keys else _best_keys(columns, items)
    for key in found:
        own = [each for each in columns if each.index not in key.columns]
        scores = _item_scores(key, items or own)
        if items:
            best = max(items, key=lambda each: scores.get(each, 0))
            scores = {best: max(scores.get(best, 0), 0.2)}
        for item, score in scores.items():
            rest = tuple(each.index for each in items if each is not item)
            plan = Plan("long", (item.index,), key.columns, key.days, properties=rest)
            first = next(each for each in (*keys, *columns) if each.index == key.columns[0])
            score *= key.score * _together(key, first, item)
            if kinds.hints(kinds.TRANSACTION, first.name) and kinds.hints(kinds.ITEM, item.name):
                # A few rows have no shape to speak of.
                score += (0.7 if _size(key.codes) > 1 else 0.12) * (len(key.codes) < _FEW_ROWS)
            yield Reading(score, plan)


def given_key(keys: Sequence[Profile], others: Sequence[Profile]) -> Key:
    key = Key((keys[0].index,), (), _filled_down(keys[0]))
    for column in keys[1:]:
        whole = key.with_column(column, by_day=False)
        has_times = column.kind == "date" and distinct(column.days) and _size(whole.codes) < 1.2
        key = key.with_column(column, by_day=True) if has_times else whole
    if len(keys) == 1 and starts_again(keys[0]):
        key = completed(key, keys[0], others)
    return key._replace(score=2 if _size(key.codes) > 1 else 0.2)


def starts_again(column: Profile) -> bool:
    """Whether it counts up, as receipts' numbers do, and yet comes back to the same values."""
    heads = column.codes[np.diff(runs(column.codes), prepend=0) > 0]
    steps = np.diff(_digits(column)[heads])
    return (
        len(heads) > column.distinct > 2 and np.mean(steps > 0) > 0.7 and np.mean(steps == 1) > 0.3
    )


def _digits(column: Profile) -> Codes:
    """The number that the digits of each value make."""
    digits = ("".join(filter(str.isdigit, str(value)))[-15:] for value in column.values)
    return np.array([int(x or 0) for x in digits])


def completed(key: Key, first: Profile, others: Sequence[Profile]) -> Key:
    """With the columns that tell apart the baskets which share an id, such as the day or till."""
    others = [each for each in others if each.index not in key.columns and each.filled > 0.5]
    dates = [each for each in others if each.kind == "date" and distinct(each.days) > 1]
    if any(agreement(key.codes, each.days) == 1 for each in dates) or not key.codes.any():
        return key  # An id has one date, so it is one basket.
    stretches = runs(key.codes)
    comes_back = _size(stretches) > 1.15 and stretches.max() > distinct(key.codes)
    for date in dates[:1]:
        daily = key.with_column(date, by_day=True)
        explains = comes_back and agreement(stretches, date.days) > 0.9
        if explains or (agreement(key.codes, date.days) < 0.9 and _size(daily.codes) > 1.2):
            key = daily
    if _size(stretches) <= 1.15 or not (first.kind == "date" or starts_again(first)):
        return key
    stretches = runs(key.codes)
    varying = [
        x for x in others if x.kind in ("word", "code") and agreement(stretches, x.codes) < 0.9
    ]
    for column in sorted(others, key=lambda each: each.distinct):
        finer = key.with_column(column, by_day=False)
        count, more = distinct(finer.codes), distinct(finer.codes) / distinct(key.codes)
        is_steady = more > 1.01 and agreement(stretches, column.codes) > 0.97
        takes_turns = more > 1.5 and _size(finer.codes) > 1.5 and runs(finer.codes).max() == count
        of_items = (agreement(x.codes, column.codes) > 0.97 for x in varying if x is not column)
        if (is_steady or takes_turns) and not any(of_items):
            key = finer
    return key


def _size(codes: Codes) -> float:
    """The mean number of rows with one value."""
    return int(np.count_nonzero(codes)) / max(1, distinct(codes))


def _filled_down(column: Profile) -> Codes:
    """Reports often give a basket's id on its first row only."""
    filled = column.codes > 0
    if column.filled < 0.9 and filled[0] and runs(column.codes).max() == column.size:
        return np.cumsum(filled)
    return column.codes


def _keys(column: Profile, others: Sequence[Profile]) -> Iterator[Key]:
    codes = _filled_down(column)
    score = _AS_KEY.get(column.kind or "", 0) * float(np.mean(codes > 0)) ** 0.5
    score *= 0.6 if codes is not column.codes and column.index > 2 else 1
    score *= 0.6 if column.kind == "date" and distinct(column.days) == column.distinct else 1
    score *= 0.1 if column.is_flag else 1
    score *= 0.3 if column.kind == "word" and np.mean(codes > 0) < 1 else 1
    is_hinted = kinds.hints(kinds.TRANSACTION, column.name)
    if not score or (_size(codes) == 1 and not is_hinted):
        return
    plain = Key((column.index,), (), codes, score * _HINTED**is_hinted)
    whole = completed(plain, column, others) if np.mean(codes > 0) > 0.6 else plain
    # Rows that lie together under one id and differ in their dates: a customer, or deliveries?
    is_together = whole.days and runs(codes).max() == distinct(codes)
    for key in [plain, whole][: 2 - is_hinted] if is_together else [whole]:
        size, fit = _size(key.codes), 1.0
        if not comes_in_runs(key.codes):
            tells_more = any(_determines(key.codes, each) for each in others if each is not column)
            fit = 0.8 if tells_more else 0.6 if key.days or len(others) < 5 else 0.3
            fit *= 0.6 if column.kind == "word" else 1
            fit *= 0.3 if column.is_money else 1
        fit *= 0.3 if column.counts[1:].max() > max(10, 0.2 * column.size) else 1
        fit *= 0.2 if size < 1.02 else min(1, (25 / size) ** 0.25)
        yield key._replace(score=key.score * fit * (0.05 if distinct(key.codes) < 2 else 1))


def _determines(codes: Codes, column: Profile) -> bool:
    return agreement(codes, column.codes) > 0.95 and agreement(codes, shuffled(column.codes)) < 0.7


def _best_keys(columns: Sequence[Profile], items: Sequence[Profile]) -> list[Key]:
    keys = [key for column in columns for key in _keys(column, [*columns, *items])]
    keys = sorted(keys, key=lambda key: (-key.score, len(key.columns)))[: 2 * _BEST_KEYS]
    names = {each.index: each.name for each in columns}
    scores = [key.score for key in keys]
    for (at, key), (other, finer) in itertools.permutations(enumerate(keys), 2):
        more = distinct(finer.codes) / distinct(key.codes)
        if key.columns[:1] == finer.columns[:1] or agreement(finer.codes, key.codes) < 0.97:
            continue
        if more == 1 and (len(finer.columns), other) < (len(key.columns), at):
            scores[at], scores[other] = 0, max(scores[at], scores[other])  # The same baskets.
        elif more > 1 and _size(finer.codes) > 1.2 and (finer.score > 0.8 * key.score or more > 3):
            is_hinted = kinds.hints(kinds.TRANSACTION, names[key.columns[0]])
            scores[at] = min(scores[at], (0.8 if is_hinted else _OUTRANKED) * key.score)
    ranked = [key._replace(score=score) for key, score in zip(keys, scores, strict=True) if score]
    return sorted(ranked, key=lambda key: -key.score)[:_BEST_KEYS]


def _item_scores(key: Key, columns: Sequence[Profile]) -> dict[Profile, float]:
    scores, twice = {}, {}
    for column in columns:
        keyed = key.codes * (column.codes > 0)
        twice[column] = repeat = repeats(keyed, column.codes)
        score = _AS_ITEM.get(column.kind or "", 0) * column.filled * min(1, (0.9 - repeat) / 0.6)
        score *= 0.4 if column.is_quantity or column.is_money else 1
        score *= 0.1 if column.is_flag or numbers_lines(key.codes, column) else 1
        score *= 0.1 if column.distinct > max(20, 0.9 * column.size) or column.counts_rows else 1
        score *= 0.5 if comes_in_runs(column.codes) and column.size > 20 else 1
        expected = repeats(keyed, shuffled(column.codes))
        spared = expected * (column.size - distinct(keyed))
        if repeat < expected / 3 and spared > 4:
            score *= 1.6 if spared < 15 else 2.5  # A basket lists each of its items once.
        if score > 0:
            scores[column] = score * _HINTED ** kinds.hints(kinds.ITEM, column.name)
    ranked = dict(scores)
    for column, finer in itertools.permutations(scores, 2):
        score = scores[column]
        if scores[finer] < 0.25 * score or finer.distinct < 0.9 * column.distinct:
            continue
        if agreement(finer.codes, column.codes) < 0.9:  # They are unrelated.
            is_detail = 3 * column.distinct <= finer.distinct and scores[finer] >= 0.8 * score
            score *= 0.4 if is_detail else 1
        elif abs(column.filled - finer.filled) > 0.03 and finer.distinct < 1.25 * column.distinct:
            score *= _OUTRANKED if column.filled < finer.filled else 1
        elif distinct(paired(finer.codes, column.codes)) == column.distinct == finer.distinct:
            score *= _readable(column) > _readable(finer)  # They name the same items.
        elif finer.distinct < 1.25 * column.distinct and twice[column] < twice[finer] + 0.02:
            is_pair = not (finer.is_money or column.is_money)
            score = max(score, scores[finer]) if is_pair else score  # A name, and an id.
            ranked[column], ranked[finer] = score, max(ranked[finer], score * is_pair)
            continue
        elif twice[column] > twice[finer] and not finer.is_money:
            score = min(score, scores[finer] * (1 if finer.kind == "number" else _OUTRANKED))
        ranked[column] = min(ranked[column], score)
    return ranked


def _readable(column: Profile) -> tuple[float, bool, int]:
    return _AS_ITEM[column.kind or "date"], kinds.hints(kinds.ITEM, column.name), -column.index


def measure_in(column: Profile, keys: Codes) -> str | None:
    """What a column seems to measure, in words, or None if it may well name items."""
    if kinds.hints(kinds.ITEM, column.name) or column.kind not in kinds.FIGURES:
        return None
    # Small numbers may be ids too, but a basket seldom lists one item twice.
    is_small = np.nanmedian(column.numbers) <= 12
    are_units = is_small and repeats(keys * (column.codes > 0), column.codes) > 0.05
    if kinds.hints(kinds.QUANTITY, column.name) or (are_units and column.kind == "number"):
        return "quantities"
    return "prices" if kinds.hints(kinds.PRICE, column.name) or column.is_money else None


def may_be_chance(key: Profile, item: Profile) -> bool:
    """Whether a few rows' ids are in no order and are items too, so their runs prove nothing."""
    if key.name is not None or key.size >= _FEW_ROWS or not key.found_in([item]):
        return False
    return bool((np.diff(_digits(key)[key.codes]) < 0).any())


def numbers_lines(keys: Codes, column: Profile) -> bool:
    """Whether it goes 1, 2, 3 or 10, 20, 30 within each basket."""
    if column.kind != "number" or _size(keys) < 1.2 or distinct(keys) < 4:
        return False
    order = np.lexsort((column.numbers, keys))
    same, steps = np.diff(keys[order]) == 0, np.diff(column.numbers[order])
    firsts = column.numbers[order][1:][~same]
    return bool(np.mean(steps[same] == steps[same][0]) > 0.9 < np.mean(firsts == firsts[-1]))


def _together(key: Key, first: Profile, item: Profile) -> float:
    """Either of two columns of numbers could be the key. Usually it is first, and has more."""
    score = (1.2 if first.index < item.index else 1) * (
        1 if distinct(key.codes) >= item.distinct or item.kind == "word" else 0.85
    )
    if first.kind == "word" != item.kind and 3 * first.distinct < item.distinct:
        score *= 0.6  # Those are more likely products, each with its receipts.
    is_alike = min(first.found_in([item]), item.found_in([first])) > 0.7
    return score * (0.3 if is_alike and not comes_in_runs(key.codes) else 1)
