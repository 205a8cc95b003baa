"""Decide what kind of column some values are, and parse them as that kind."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

NUMBER, CATEGORY, DATE, ONE_HOT = "number", "category", "date", "one-hot"
IDENTIFIER, EMPTY = "identifier", "empty"

# What "nearly all" means, so that a few typos don't change a column's kind.
_NEARLY_ALL = 0.9
# Fewer rows say nothing about whether values repeat or run on.
_MIN_ROWS = 30
_BLANKS = ["", "?", "-", "n/a", "na", "nan", "nat", "none", "null", "<na>"]


def decide_kind(column: pd.Series) -> tuple[str, str | None]:
    """Return the column's kind, and for text its date format or decimal mark."""
    if column.dtype.kind in "biufm":
        return NUMBER, None
    if column.dtype.kind == "M":
        return DATE, None
    codes, texts = _distinct_texts(column)
    is_filled = ~_is_blank(texts)
    texts, counts = texts[is_filled], np.bincount(codes[codes >= 0])[is_filled]
    if texts.empty:
        return EMPTY, None
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    numbers = {mark: _parse_numbers(texts, mark) for mark in ".,"}
    mark = min(numbers, key=lambda mark: counts @ np.isnan(numbers[mark]))
    if not is_declared and _nearly_all(numbers[mark], counts):
        return NUMBER, mark
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [guess_datetime_format(t, first) for t in texts[:5] for first in (False, True)]
    parsed = {guess: _parse_dates(texts, guess) for guess in dict.fromkeys(guesses) if guess}
    best = min(parsed, key=lambda guess: counts @ np.isnan(parsed[guess]), default=None)
    if best and _nearly_all(parsed[best], counts) and not is_declared:
        return DATE, best
    is_unique = counts.sum() >= _MIN_ROWS and len(texts) > _NEARLY_ALL * counts.sum()
    return IDENTIFIER if is_unique else CATEGORY, None


def parse(column: pd.Series, kind: str, text_format: str | None) -> np.ndarray:
    """Return float64 cells: numbers, days since 1970 or `level_keys`, with NaN for gaps."""
    if kind != CATEGORY and column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if kind != CATEGORY and column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if kind != CATEGORY and column.dtype.kind == "M":
        return _parse_dates(column, None)
    codes, texts = _distinct_texts(column)
    if kind == CATEGORY:
        return np.append(level_keys(texts), np.nan)[codes]
    if kind == NUMBER:
        values = _parse_numbers(texts, text_format or ".")
    else:
        values = _parse_dates(texts, text_format or "ISO8601")
    is_unread = np.isnan(values) & ~_is_blank(texts)
    unread, n_rows = texts[is_unread], np.append(is_unread, False)[codes].sum()
    # A stray word is a gap. Many, and little else, mean that the column has changed.
    if len(unread) > max(len(texts) / 2, 5) or n_rows > max(0.9 * len(codes), _MIN_ROWS):
        raise ValueError(
            f"Column {column.name!r} held a {kind} in each row at `fit`, but now holds values "
            f"such as {unread[:3].tolist()}. Pass it in the same form."
        )
    return np.append(values, np.nan)[codes]


def level_keys(texts: pd.Series) -> np.ndarray:
    """Return a hash of each level, so that no list of levels is needed; NaN for blanks."""
    # A code loses its leading zeros whenever it passes through a number.
    texts = texts.str.replace(r"^0+(?=\d+$)", "", regex=True)
    hashes = pd.util.hash_array(texts.to_numpy(object), categorize=False) >> np.uint64(12)
    return np.where(texts.str.strip() == "", np.nan, hashes)


def common_levels(column: pd.Series, limit: int) -> list[str]:
    """Return the most frequent levels, as text."""
    codes, texts = _distinct_texts(column)
    return texts[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:limit]].tolist()


def is_identifier(values: np.ndarray, kind: str) -> bool:
    """Whether whole numbers or dates count the rows, rather than measure anything."""
    values = values[~np.isnan(values)]
    if len(values) < _MIN_ROWS or (kind == NUMBER and np.any(values % 1)):
        return False
    n_distinct = len(pd.unique(values))
    if n_distinct < _MIN_ROWS or np.abs(values).max() > 2**63:
        return False
    steps = np.diff(values)
    runs_on = np.all(steps >= 0) or np.all(steps <= 0)
    if kind == DATE:
        return bool(runs_on and np.abs(steps).max() < np.ptp(values) / 2)
    # A table that is sorted by a measurement runs on too, but not evenly or so far from zero.
    evenness = abs(np.corrcoef(values, np.arange(len(values)))[0, 1])
    if runs_on and values.min() > max(np.ptp(values), 10_000) and evenness > 0.8:
        return True
    if runs_on and evenness > 0.99:
        return bool(n_distinct > 100 or np.all(steps))
    # Measurements this close together would repeat by chance.
    span = np.ptp(values) + 1
    by_chance = len(values) + span * np.expm1(-len(values) / span)
    return bool(by_chance > 10 and len(values) - n_distinct < (1 - _NEARLY_ALL) * by_chance)


def _distinct_texts(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's position among the distinct values, or -1, and those as text."""
    codes, levels = pd.factorize(column)
    if isinstance(levels, pd.CategoricalIndex):  # it still lists the levels of all other rows
        levels = levels.categories.take(levels.codes)
    return codes, pd.Series([_as_text(level) for level in levels.tolist()], dtype=object)


def _as_text(value: Any) -> str:
    # A gap turns a column of whole numbers into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_blank(texts: pd.Series) -> np.ndarray:
    return texts.str.strip().str.lower().isin(_BLANKS).to_numpy()


def _nearly_all(parsed: np.ndarray, counts: np.ndarray) -> bool:
    return bool(np.average(~np.isnan(parsed), weights=counts) >= _NEARLY_ALL)


def _parse_numbers(texts: pd.Series, mark: str) -> np.ndarray:
    """Parse numbers with this decimal mark, and any currency, percent or thousands signs."""
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    is_left = np.isnan(values) | (mark == ",")
    bare = texts[is_left].str.lower().replace({"true": "1", "false": "0"})
    thousands = "," if mark == "." else r"\."
    bare = bare.str.replace(rf"[$€£¥%]|(?<=\d)[{thousands}\s](?=\d{{3}}(?!\d))", "", regex=True)
    if mark == ",":
        bare = bare.str.translate(str.maketrans(",.", ".,"))
    values[is_left] = pd.to_numeric(bare, errors="coerce").to_numpy(float, na_value=np.nan)
    return values


def _parse_dates(values: pd.Series, text_format: str | None) -> np.ndarray:
    dates = pd.to_datetime(values, format=text_format, errors="coerce", utc=True)
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[ms]")
    return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
