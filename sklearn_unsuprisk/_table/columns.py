"""Parse one of the user's columns as a given kind."""

import re
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._table.records import Texts
from sklearn_unsuprisk._table.tags import tagged_gaps
from sklearn_unsuprisk._table.text import (
    date_readings,
    days_since_1970,
    number_readings,
    seconds,
    settle,
)

NUMBER, CATEGORY, DATE, ONE_HOT = "number", "category", "date", "one-hot"
IDENTIFIER, EMPTY = "identifier", "empty"

# Dates that are counted since 1970: in a given unit, or in the one that suits their size.
PER_DAY, EPOCH = {"s": 86_400, "ms": 86_400_000}, "epoch"
# The format of numbers that are lengths of time or times of day. They are read as seconds.
DURATION = "duration"
# The format of numbers that have shown no decimal mark, and no fraction either.
WHOLE = "whole"
# The format of identifiers that are text, and so have a pattern and a spelling.
TEXT = "text"
# Such a text may be a whole document.
_READ_LETTERS = 100
_BLANKS = {"", "?", "-", "n/a", "na", "nan", "nat", "none", "null", "<na>"}
_LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")
_BOOLEANS = {"true": "1", "false": "0"}


def parse(
    column: pd.Series,
    kind: str,
    text_format: str | None,
    levels: list[str] | None = None,
    found: Texts | None = None,
) -> np.ndarray:
    """Return float64 cells: numbers, days since 1970 or `level_keys`, whose texts go to `found`.

    Unreadable cells are tagged gaps.
    """
    if kind == NUMBER:
        return _numbers(column, text_format)
    if kind == DATE:
        return _days(column, text_format)
    codes, texts = distinct_texts(column, kind)
    texts = as_levels(texts, levels) if levels else texts
    texts = texts.str[:_READ_LETTERS] if kind == IDENTIFIER else texts
    keys = level_keys(texts)
    if found is not None:
        found.update(zip(keys.tolist(), texts.tolist(), strict=True))
    return np.append(keys, np.nan)[codes]


def _cells(values: np.ndarray, texts: pd.Series, codes: np.ndarray) -> np.ndarray:
    """Return each cell's value, given those of the distinct texts."""
    values, unread = np.append(values, np.nan), np.flatnonzero(np.isnan(values))
    if len(unread) and len(junk := unread[~is_blank(texts.iloc[unread])]):
        values[junk] = tagged_gaps(level_keys(texts.iloc[junk]))
    return values[codes]


def _numbers(column: pd.Series, text_format: str | None) -> np.ndarray:
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "biuf" and text_format != DURATION:
        return column.to_numpy(float, na_value=np.nan)
    codes, texts = distinct_texts(column, NUMBER)
    if text_format == DURATION:
        return _cells(seconds(texts), texts, codes)
    # Python's own spelling of a fraction needs no mark to be known.
    mark = "." if text_format is None and not texts.str.contains(",").any() else text_format
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    # Plain decimals need no second reading, unless whole hundreds suggest dots for thousands.
    is_plain = is_blank(texts[np.isnan(values)]).all() and mark == "."
    has_hundreds = texts[(np.abs(values) >= 100) & (np.abs(values) < 1000)].str.isdecimal().any()
    if has_hundreds or not is_plain:
        values = settle(number_readings(texts), mark, texts, NUMBER).values
    return _cells(values, texts, codes)


def _days(column: pd.Series, text_format: str | None) -> np.ndarray:
    if column.dtype.kind == "M":
        return days_since_1970(column, None)
    if text_format in PER_DAY:
        return _numbers(column, None) / PER_DAY[text_format]
    if text_format == EPOCH and column.dtype.kind in "iuf":
        return epoch_days(_numbers(column, None))
    codes, texts = distinct_texts(column, DATE)
    known = None if text_format == EPOCH else text_format
    days = settle(date_readings(texts, known), known, texts, DATE).values
    counts = pd.to_numeric(texts[np.isnan(days)], errors="coerce").to_numpy(float)
    # Smaller numbers may be days, or years.
    days[np.isnan(days)] = epoch_days(np.where(np.abs(counts) > 1e8, counts, np.nan))
    return _cells(days, texts, codes)


def epoch_days(counts: np.ndarray) -> np.ndarray:
    """Return days, from seconds since 1970 or from a thousandth, millionth or billionth of them."""
    return counts / 86_400 / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(counts))


def level_keys(texts: pd.Series) -> np.ndarray:
    """Return a hash of each level, so that no list of levels is needed; NaN for blanks."""
    # A code loses its leading zeros whenever it passes through a number.
    plain = [_LEADING_ZEROS.sub("", text) if text[:1] == "0" else text for text in texts.tolist()]
    hashes = pd.util.hash_array(np.array(plain, dtype=object), categorize=False) >> np.uint64(12)
    return np.where([not text.strip() for text in plain], np.nan, hashes)


def as_levels(texts: pd.Series, levels: list[str]) -> pd.Series:
    """Respell texts that are one of the `levels` in another type, such as 1 for True."""
    known = set(levels)
    if known.issuperset(texts.tolist()):
        return texts
    by_value = {_value(level): level for level in reversed(levels)}
    return texts.map(lambda text: text if text in known else by_value.get(_value(text), text))


def _value(text: str) -> Any:
    """Return the number that a level stands for, with fractions in float32, or else the text."""
    text = _BOOLEANS.get(text.lower(), text)
    if not text.removeprefix("-").replace(".", "", 1).isdecimal():
        return text
    whole, _, fraction = text.partition(".")
    return f"{float(text):.7g}" if fraction.strip("0") else int(whole.rstrip("-") or 0)


def common_levels(column: pd.Series, limit: int) -> list[str]:
    """Return the most frequent levels, as text."""
    codes, texts = distinct_texts(column, CATEGORY)
    return texts[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:limit]].tolist()


def distinct_texts(column: pd.Series, kind: str) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's position among the distinct values, or -1, and those as text."""
    try:
        # A Categorical's array skips pandas' checks of all its levels.
        codes, levels = pd.factorize(column.array if column.dtype == "category" else column)
    except TypeError:
        raise ValueError(
            f"Column {column.name!r} holds lists or structs. Spread them over columns, or leave "
            f"it out with column_kinds={ {column.name: IDENTIFIER} }."
        ) from None
    if isinstance(levels, pd.Categorical):  # it still lists the levels of all other rows
        levels = levels.categories.take(levels.codes)
    texts = [_as_text(level, kind) for level in levels.tolist()]
    return codes, pd.Series(texts, dtype=object, name=column.name)


def _as_text(value: Any, kind: str) -> str:
    # A gap turns a column of whole numbers into floats.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    value = value.decode(errors="replace") if isinstance(value, bytes) and kind == NUMBER else value
    # With an exponent, a number that never was text has one reading.
    return f"{value}e0" if kind == NUMBER and _is_plain_fraction(value) else str(value)


def _is_plain_fraction(value: Any) -> bool:
    return isinstance(value, Number) and "." in str(value) and "e" not in str(value).lower()


def is_blank(texts: pd.Series) -> np.ndarray:
    """Return which texts stand for a gap in a number or a date."""
    return np.array([text.strip().lower() in _BLANKS for text in texts.tolist()], dtype=bool)
