"""Parse one of the user's columns as a given kind."""

from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._table.text import date_readings, days_since_1970, number_readings, settle

NUMBER, CATEGORY, DATE, ONE_HOT = "number", "category", "date", "one-hot"
IDENTIFIER, EMPTY = "identifier", "empty"

# The formats of dates that are counted since 1970.
PER_DAY = {"s": 86_400, "ms": 86_400_000}
# The format of numbers that have shown no decimal mark, and no fraction either.
WHOLE = "whole"
_BLANKS = ["", "?", "-", "n/a", "na", "nan", "nat", "none", "null", "<na>"]
_BOOLEANS = {"true": "1", "false": "0"}


def parse(
    column: pd.Series, kind: str, text_format: str | None, levels: list[str] | None = None
) -> np.ndarray:
    """Return float64 cells: numbers, days since 1970 or `level_keys`. Unreadable ones are gaps."""
    if kind == DATE and column.dtype.kind == "M":
        return days_since_1970(column, None)
    if kind == DATE and text_format in PER_DAY:
        return parse(column, NUMBER, None) / PER_DAY[text_format]
    if kind == NUMBER and column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if kind == NUMBER and column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    codes, texts = distinct_texts(column, kind)
    if kind == CATEGORY:
        values = level_keys(as_levels(texts, levels or []))
    elif kind == NUMBER:
        # Python's own spelling of a fraction needs no mark to be known.
        is_pythons = text_format is None and not texts.str.contains(",").any()
        mark = "." if is_pythons else text_format
        values = settle(number_readings(texts), mark, texts, kind).values
    else:
        values = settle(date_readings(texts, text_format), text_format, texts, kind).values
    return np.append(values, np.nan)[codes]


def level_keys(texts: pd.Series) -> np.ndarray:
    """Return a hash of each level, so that no list of levels is needed; NaN for blanks."""
    # A code loses its leading zeros whenever it passes through a number.
    texts = texts.str.replace(r"^0+(?=\d+$)", "", regex=True)
    hashes = pd.util.hash_array(texts.to_numpy(object), categorize=False) >> np.uint64(12)
    return np.where(texts.str.strip() == "", np.nan, hashes)


def as_levels(texts: pd.Series, levels: list[str]) -> pd.Series:
    """Respell texts that are one of the `levels` in another type, such as 1 for True."""
    known = set(levels)
    if known.issuperset(texts):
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
        codes, levels = pd.factorize(column)
    except TypeError:
        raise ValueError(
            f"Column {column.name!r} holds lists or structs. Spread them over columns, or leave "
            f"it out with column_kinds={ {column.name: IDENTIFIER} }."
        ) from None
    if isinstance(levels, pd.CategoricalIndex):  # it still lists the levels of all other rows
        levels = levels.categories.take(levels.codes)
    texts = [_as_text(level, kind) for level in levels.tolist()]
    return codes, pd.Series(texts, dtype=object, name=column.name)


def _as_text(value: Any, kind: str) -> str:
    # A gap turns a column of whole numbers into floats.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # With an exponent, a number that never was text has one reading.
    return f"{value}e0" if kind == NUMBER and _is_plain_fraction(value) else str(value)


def _is_plain_fraction(value: Any) -> bool:
    return isinstance(value, Number) and "." in str(value) and "e" not in str(value).lower()


def is_blank(texts: pd.Series) -> np.ndarray:
    """Return which texts stand for a gap in a number or a date."""
    return texts.str.strip().str.lower().isin(_BLANKS).to_numpy()
