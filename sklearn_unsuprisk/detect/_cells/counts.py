"""Count values so that no row vouches for itself.

Every count is lowered by one (absolute discounting; Ney, Essen and Kneser, 1994). A training
row is then judged by the other rows alone, and a value that was seen once needn't be kept.
"""

import numpy as np

from sklearn_unsuprisk._table.encoding import GAP_KEY
from sklearn_unsuprisk._table.tags import tags_as_numbers

# Jeffreys' prior: what a count that is zero stands for.
PSEUDO_COUNT = 0.5


def identities(cells: np.ndarray) -> np.ndarray:
    """Return numbers that are equal where cells are, even if a fraction comes back as float32."""
    with np.errstate(over="ignore"):
        rounded = np.where(cells == np.rint(cells), cells, cells.astype(np.float32))
    is_gap = np.isnan(cells)
    if is_gap.any():
        rounded[is_gap] = np.nan_to_num(tags_as_numbers(cells[is_gap]), nan=GAP_KEY)
    return rounded


def others(counts: np.ndarray) -> np.ndarray:
    """Return how many other rows share a row's value."""
    return np.maximum(counts - 1, 0)


def surprise_at(counts: np.ndarray, n_rows: np.ndarray | float, error_share: float) -> np.ndarray:
    """Return the surprise at what `counts` rows show, and `error_share` of the wrong cells."""
    return np.log(error_share * n_rows / (others(counts) + PSEUDO_COUNT))


def recurrence(counts: np.ndarray) -> np.ndarray:
    """Return how much less surprising a text is for recurring, as mistakes seldom do."""
    return np.log(counts.clip(min=1))


def as_rare(counts: np.ndarray) -> np.ndarray:
    """Return for each value the number of rows whose value is no more frequent.

    An unseen value turns up about as often as those that were seen once (Good, 1953).
    """
    ordered = np.sort(counts)
    return np.append(0, ordered.cumsum())[ordered.searchsorted(np.maximum(counts, 1), "right")]
