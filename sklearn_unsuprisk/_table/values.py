"""Turn cells back into values of the type that the user's column has."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_unsuprisk._table.columns import CATEGORY, DATE, DURATION, EPOCH, ONE_HOT, WHOLE
from sklearn_unsuprisk._table.reading import Column, Table, column_of
from sklearn_unsuprisk._table.records import Texts
from sklearn_unsuprisk._validation import Rows

# Examples of how a value is written are looked for among so many rows.
_EXAMPLE_ROWS = 20_000


def users_values(
    cells: np.ndarray, column: Column, table: Table, X: Rows, texts: Texts
) -> list[Any]:
    """Return the cells as X writes them, or as it would. A gap is None."""
    if column.kind == ONE_HOT:
        return [table.name_of_hot(column, cell) for cell in cells]
    values = column_of(X, column.sources[0], slice(_EXAMPLE_ROWS))
    is_listed = isinstance(values.dtype, pd.CategoricalDtype)
    examples = pd.Series(values.cat.categories) if is_listed else values.dropna().drop_duplicates()
    examples = examples.infer_objects()
    read = column.parse(examples)
    n_decimals = _n_decimals(read)
    # Reversed, so that the first way of writing a value wins.
    written = dict(zip(read[::-1].tolist(), examples.tolist()[::-1], strict=True))

    def value(cell: float) -> Any:
        if np.isnan(cell) or cell in written:
            return written.get(cell)
        if column.kind == DATE:
            return _date_like(cell, examples[~np.isnan(read)], read[~np.isnan(read)], column)
        if column.kind == CATEGORY:
            return _level_like(texts.get(cell), examples)
        return _number_like(cell, examples, column, n_decimals)

    return [value(cell) for cell in cells.tolist()]


def _level_like(text: str | None, examples: pd.Series) -> Any:
    if text is None or examples.dtype.kind not in "biuf":
        return text
    return text == "True" if text in ("True", "False") else pd.to_numeric(text, "coerce")


def _number_like(number: float, examples: pd.Series, column: Column, n_decimals: int) -> Any:
    if column.text_format == DURATION:
        return pd.Timedelta(seconds=number).round("s")
    if examples.dtype.kind == "b":
        return number > 0.5
    is_whole = examples.dtype.kind in "iu" or column.text_format == WHOLE
    number = round(number) if is_whole else round(number, n_decimals)
    if len(examples) and isinstance(examples.iloc[0], str):
        return str(number).replace(".", "," if column.text_format == "," else ".")
    return float(number) if examples.dtype.kind == "f" else number


def _n_decimals(numbers: np.ndarray) -> int:
    """Return how many decimals a column is written with. A few numbers can't tell."""
    texts = [np.format_float_positional(n) for n in numbers[~np.isnan(numbers)][:100]]
    return max(len(text.partition(".")[2]) for text in texts) if len(texts) >= 10 else 15


def _date_like(days: float, examples: pd.Series, examples_days: np.ndarray, column: Column) -> Any:
    has_times = examples.empty or np.any(examples_days % 1)
    date = pd.to_datetime(days, unit="D").round("s" if has_times else "D")
    if examples.empty:
        return date
    example, is_number = examples.iloc[0], examples.dtype.kind in "iuf"
    if is_number and column.text_format == EPOCH:
        per_second = 1000 ** round(np.log10(example / examples_days[0] / 86_400) / 3)
        return round(date.timestamp()) * per_second
    if is_number or isinstance(example, str):
        text = str(date if has_times else date.date())
        if column.text_format and "%" in column.text_format:
            text = date.strftime(column.text_format)
        return int(text) if is_number else text
    if zone := getattr(example, "tzinfo", None):
        return date.tz_localize("UTC").tz_convert(zone)
    return date if hasattr(example, "hour") else date.date()
