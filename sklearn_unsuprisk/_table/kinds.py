"""Decide what kind of column some values are. The order of the rows plays no part."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._table.columns import (
    CATEGORY,
    DATE,
    DURATION,
    EMPTY,
    EPOCH,
    IDENTIFIER,
    NUMBER,
    ONE_HOT,
    TEXT,
    distinct_texts,
    epoch_days,
    is_blank,
)
from sklearn_unsuprisk._table.text import (
    date_readings,
    days_since_1970,
    either,
    number_readings,
    seconds,
    settle,
)

# The user's `column_kinds`: a kind for some columns, perhaps with a decimal mark or date format.
type ColumnKinds = Mapping[Any, str | tuple[str, str]] | None
type Kind = tuple[str, str | None]

# What "nearly all" means, so that a few typos don't change a column's kind.
_NEARLY_ALL = 0.9
# Fewer rows say nothing about whether values repeat.
MIN_ROWS = 30
# Measurements that should have repeated this often have all but surely done so.
_EXPECTED_REPEATS = 10
# From 2004 to 2036, in days since 1970.
_RECENT = 12_700, 24_300
_KINDS = NUMBER, CATEGORY, DATE, IDENTIFIER, EMPTY, ONE_HOT
_SHORT_DATE = r"(?:\d\d?([/-])\d\d?\1|\d\d\.\d\d\.|\d\d?[- ]?[A-Z][A-Za-z]{2}[- ]?)\d\d(?: .*)?"
# A fraction amid a few other signs, or a time. No id is written so.
_MEASURED = r"\D{0,8}\d+(?:[.,]\d{3})*[.,]\d+\D{0,8}|.{0,20}\d:\d\d:\d\d.{0,16}"
_WITH_UNIT = r"^[-+]?\d+\s*([^\d\s]{1,8})$"


def read_column_kinds(column_kinds: ColumnKinds, names: Sequence[Hashable]) -> dict[int, Kind]:
    """Check the user's kinds, and return them by position."""
    if unknown := [name for name in column_kinds or () if name not in names]:
        raise ValueError(f"column_kinds names {unknown[:10]}, which X has no column for.")
    declared = {}
    for name, given in (column_kinds or {}).items():
        kind, text_format = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        is_format = isinstance(text_format, str) and (
            text_format in (".", ",") if kind == NUMBER else kind == DATE
        )
        if kind not in _KINDS or not (text_format is None or is_format):
            raise ValueError(
                f"column_kinds has {given!r} for {name!r}. Use one of {list(_KINDS[:4])}, or a "
                "pair such as ('number', ',') for a decimal comma or ('date', '%d/%m/%Y')."
            )
        if kind != ONE_HOT:  # as in another fit's `column_kinds_`; such columns are found anew
            declared[names.index(name)] = kind, text_format
    return declared


def decide_kind(column: pd.Series, declared: str | None = None) -> Kind:
    """Return the kind of a column that isn't of plain numbers, and any format of its text."""
    if declared in (CATEGORY, IDENTIFIER, EMPTY):
        return declared, None
    if declared == DATE and column.dtype.kind in "iuf" and column.abs().median() > 1e8:
        return DATE, EPOCH
    if column.dtype.kind == "M":
        return DATE, None
    if column.dtype.kind in "biufm" and declared != DATE:
        return NUMBER, DURATION if column.dtype.kind == "m" else None
    codes, texts = distinct_texts(column, NUMBER)
    is_filled = ~is_blank(texts)
    texts, counts = texts[is_filled], np.bincount(codes[codes >= 0])[is_filled]
    if texts.empty:
        return declared or EMPTY, None
    is_unique = counts.sum() >= MIN_ROWS and len(texts) > _NEARLY_ALL * counts.sum()
    if declared or not isinstance(column.dtype, pd.CategoricalDtype):
        for kind, read in ((NUMBER, number_readings), (DATE, date_readings)):
            if declared not in (None, kind):
                continue
            is_read = ~np.isnan(either(readings := read(texts)))
            share = max(is_read.mean(), np.average(is_read, weights=counts))
            # What would otherwise be left out is kept as long as it may be a measurement.
            if is_read.any() if declared else share >= (0.5 if is_unique else _NEARLY_ALL):
                return kind, settle(readings, None, texts, kind).text_format
        if declared != DATE and np.mean(~np.isnan(seconds(texts))) >= _NEARLY_ALL:
            return NUMBER, DURATION
        _reject_unread_measurements(texts, declared, is_unique)
    return (IDENTIFIER, TEXT) if is_unique else (CATEGORY, None)


def _reject_unread_measurements(texts: pd.Series, declared: str | None, is_unique: bool) -> None:
    n_with_unit = texts.str.extract(_WITH_UNIT, expand=False).value_counts().head(3).sum()
    n_measured = n_with_unit + texts.str.fullmatch(_MEASURED).sum()
    if texts.str.fullmatch(_SHORT_DATE).mean() >= _NEARLY_ALL:
        found, setting = "dates in which any part could be the year", (DATE, "%d/%m/%y")
    elif declared or (is_unique and n_measured >= _NEARLY_ALL * len(texts)):
        found, setting = f"values that can't be read as a {declared or NUMBER}", None
    else:
        return
    raise ValueError(
        f"Column {texts.name!r} holds {found}, such as {texts.iloc[0]!r}. Parse it first, or "
        f"pass something like column_kinds={ {texts.name: setting or IDENTIFIER} }."
    )


def date_formats(cells: np.ndarray) -> list[str | None]:
    """Return how each column of numbers writes dates, if nearly all of them are recent ones."""
    formats: list[str | None] = [None] * cells.shape[1]
    needed = np.maximum(_NEARLY_ALL * np.sum(~np.isnan(cells), axis=0), MIN_ROWS)
    for position in np.flatnonzero(np.sum(cells > 1e9, axis=0) >= needed):
        days = epoch_days(cells[:, position])
        is_recent = (days > _RECENT[0]) & (days < _RECENT[1])
        formats[position] = EPOCH if is_recent.sum() >= needed[position] else None
    for position in np.flatnonzero(np.sum((cells > 19e6) & (cells < 21e6), axis=0) >= needed):
        codes, texts = distinct_texts(pd.Series(cells[:, position]), DATE)
        is_date = np.append(~np.isnan(days_since_1970(texts, "%Y%m%d")), False)[codes]
        formats[position] = "%Y%m%d" if is_date.sum() >= needed[position] else None
    return formats


def may_count_rows(cells: np.ndarray) -> np.ndarray:
    """Return for each column whether a few rows leave open that it is an identifier."""
    is_whole = ~np.any(cells % 1 > 0, axis=0)
    n_repeats = np.sum(np.diff(np.sort(cells, axis=0), axis=0) == 0, axis=0)
    return is_whole & (n_repeats <= (1 - _NEARLY_ALL) * len(cells))


def counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers avoid each other, where measurements this close would repeat.

    The rows must be a random sample. Unevenly spread measurements only repeat more often.
    """
    values = values[~np.isnan(values)]
    if len(values) < MIN_ROWS or np.any(values % 1) or np.abs(values).max() > 2**53:
        return False
    span = np.ptp(values) + 1
    by_chance = len(values) + span * np.expm1(-len(values) / span)
    n_repeats = len(values) - len(pd.unique(values))
    return bool(by_chance > _EXPECTED_REPEATS and n_repeats < (1 - _NEARLY_ALL) * by_chance)
