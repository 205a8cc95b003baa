"""Notice that a whole column has come back in another form, and say what it held and now has."""

import numpy as np
import pandas as pd

from sklearn_unsuprisk._table.columns import (
    CATEGORY,
    DURATION,
    as_levels,
    distinct_texts,
    is_blank,
    parse,
)
from sklearn_unsuprisk._table.kinds import MIN_ROWS


def of_values(values: pd.Series, kind: str, text_format: str | None) -> str | None:
    """Describe numbers or dates of which at most a tenth can be read."""
    is_gap = np.isnan(parse(values, kind, text_format))
    n_read = np.sum(~is_gap)
    if n_read > len(values) / 10 or len(unread := filled_texts(values[is_gap])) <= n_read:
        return None
    held = DURATION if text_format == DURATION else kind
    return f"a {held} in each row, but has {unread.tolist()[:3]}"


def of_levels(values: pd.Series, levels: list[str], are_all_listed: bool) -> str | None:
    """Describe a category that has none of its `levels`."""
    texts, known = filled_texts(values), pd.Series(levels, dtype=object)
    if values.count() < MIN_ROWS or texts.empty or as_levels(texts, levels).isin(known).any():
        return None
    # Among very many levels, unknown ones are nothing special unless they are respelled.
    if not (are_all_listed or _folded(texts).isin(_folded(known)).any()):
        return None
    return f"levels such as {levels[:3]}, but has {texts.tolist()[:3]}"


def filled_texts(values: pd.Series) -> pd.Series:
    """Return the distinct values that aren't blank, as text."""
    texts = distinct_texts(values, CATEGORY)[1]
    return texts[~is_blank(texts)]


def _folded(texts: pd.Series) -> pd.Series:
    return texts.str.strip().str.casefold()
