"""Numbers and dates that are held as text, which can be read in two ways."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

# Date formats are guessed from a few texts of each of the commonest patterns.
_N_PATTERNS, _N_EXAMPLES = 30, 2
# A reading is in doubt if the other has this part of its support.
_RIVAL = 0.1
_DAY_AND_MONTH = r"^%[dm](\W+)%[dm]"


class Reading(NamedTuple):
    """The values of some texts, or NaN, under one decimal mark or date format."""

    text_format: str | None
    values: np.ndarray
    # How many of the texts speak for it, beyond those that only it can read.
    n_hints: int = 0


def number_readings(texts: pd.Series) -> list[Reading]:
    """Read with a decimal point and with a decimal comma, without currency or percent signs."""
    bare = texts.str.lower().str.replace(r"[$€£¥%]", "", regex=True).str.strip()
    bare = bare.str.replace(r"^(?:[-\u2212]\s*|\((?=.*\)$))(.*?)\)?$", r"-\1", regex=True)
    bare = bare.str.replace(r"^(\d.*\d)-$", r"-\1", regex=True)
    bare = bare.replace({"true": "1", "false": "0"})
    # Whoever writes 915 with no decimals doesn't write 1.820 with a zero that says nothing.
    has_hundreds = bare.str.fullmatch(r"-?[1-9]\d\d").any()
    readings = []
    for mark, other in (".,", ",."):
        separator = rf"[{other}\s'\u2019]"
        grouped = rf"[-+]?[1-9]\d{{0,2}}(?:{separator}\d\d\d?)*{separator}\d{{3}}(?:[{mark}]\d*)?"
        joined = bare.mask(bare.str.fullmatch(grouped), bare.str.replace(separator, "", regex=True))
        values = pd.to_numeric(joined.str.translate(str.maketrans(mark + other, ".,")), "coerce")
        n_hints = has_hundreds * bare.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{other}]\d\d0").sum()
        readings.append(Reading(mark, values.to_numpy(float, na_value=np.nan), n_hints))
    return readings


def date_readings(texts: pd.Series, known: str | None = None) -> list[Reading]:
    """Read month-first and day-first, in every format that occurs. A `known` one comes first."""
    if known and not np.isnan(days := days_since_1970(texts, known)).any():
        return [Reading(known, days)] * 2
    patterns = texts.str.replace(r"\d\d?", "0", regex=True)
    is_common = patterns.isin(patterns.value_counts().index[:_N_PATTERNS])
    examples = texts[is_common].groupby(patterns).head(_N_EXAMPLES)
    # pandas recognises a twelve-hour clock only in the morning.
    examples = examples.str.replace(r"(?i)\d\d?(:[\d:]+ ?)[ap]m", r"09\1AM", regex=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the day's place
        guesses = examples.map(guess_datetime_format)
    guessed = [each for each in guesses.dropna().unique() if "%Y" in each]
    iso = days_since_1970(texts.where(texts.str.match(r"\d{4}-\d\d-")), "ISO8601")
    readings = []
    for order in (r"%m\1%d", r"%d\1%m"):
        formats = [re.sub(_DAY_AND_MONTH, order, each) for each in (known, *guessed) if each]
        days = np.full(len(texts), np.nan)
        for each in dict.fromkeys(formats):
            days[np.isnan(days)] = days_since_1970(texts[np.isnan(days)], each)
        # Only a format with two orders tells the readings apart.
        main = max(formats, key=lambda each: bool(re.match(_DAY_AND_MONTH, each)), default=None)
        readings.append(Reading(main, np.where(np.isnan(days), iso, days)))
    return readings


def days_since_1970(values: pd.Series, text_format: str | None) -> np.ndarray:
    """Return dates in days, or NaN."""
    dates = pd.to_datetime(values, format=text_format, errors="coerce", utc=True)
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[ms]")
    return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")


def seconds(texts: pd.Series) -> np.ndarray:
    """Return lengths of time or times of day, such as 1 days 09:30:00, PT5M or 09:30, or NaN."""
    is_span = texts.str.contains(r"\d:\d\d|\d days?|^-?P\w*T\d")
    spans = texts.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    spans = spans.str.replace(r"(days?),", r"\1", regex=True)
    return pd.to_timedelta(spans.where(is_span), errors="coerce").dt.total_seconds().to_numpy(float)


def either(readings: list[Reading]) -> np.ndarray:
    """Return the first reading's values, and the second's where the first has none."""
    return np.where(np.isnan(readings[0].values), readings[1].values, readings[0].values)


def settle(readings: list[Reading], known: str | None, texts: pd.Series, kind: str) -> Reading:
    """Return the `known` reading or the one that the texts support, or raise if that is unclear."""
    first, second = readings
    has_first, has_second = ~np.isnan(first.values), ~np.isnan(second.values)
    support = np.sum([has_first & ~has_second, has_second & ~has_first], axis=1)
    support += [first.n_hints, second.n_hints]
    # A mark, or a date format's first field, says which reading it belongs to.
    is_known = [
        bool(known and own and own[:2] == known[:2]) and first.text_format != second.text_format
        for own in (first.text_format, second.text_format)
    ]
    if any(is_known):
        chosen = is_known.index(True)
        is_clear = support[chosen] >= support[1 - chosen]
    else:
        chosen = int(support.argmax())
        is_clear = support.min() < _RIVAL * support.max()
    is_disputed = has_first & has_second & (first.values != second.values)
    if is_disputed.any() and not is_clear:
        raise ValueError(_two_readings(readings, texts, kind, int(is_disputed.argmax())))
    # A format that nothing speaks for isn't recorded.
    text_format = readings[chosen].text_format
    is_sure = is_clear or first.text_format == second.text_format
    return Reading(
        text_format if is_sure else None, either([readings[chosen], readings[1 - chosen]])
    )


def _two_readings(readings: list[Reading], texts: pd.Series, kind: str, position: int) -> str:
    values = [reading.values[position] for reading in readings]
    shown = values if kind == "number" else pd.to_datetime(values, unit="D").strftime("%d %B %Y")
    settings = [{texts.name: (kind, reading.text_format)} for reading in readings]
    return (
        f"Column {texts.name!r} can be read in two ways: {texts.iloc[position]!r} is {shown[0]} "
        f"or {shown[1]}. Parse the column first, or say which when you fit, with "
        f"column_kinds={settings[0]} or {settings[1]}."
    )
