"""What an analyst needs about a row: the column to blame, and what it should have held."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._explain import score_flat

_N_CANDIDATES = 100


@dataclass
class HeldOutScores(Part):
    """The training rows' held-out scores, by a hash of their cells."""

    keys: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, cells: Rows, scores: np.ndarray) -> "HeldOutScores":
        """Keep one score for each distinct row."""
        keys, first = np.unique(_row_keys(cells), return_index=True)
        return cls(keys, scores[first])

    def __call__(self, cells: Rows, scores: np.ndarray) -> np.ndarray:
        """Return the scores, with those of training rows replaced."""
        found = pd.Index(self.keys).get_indexer(_row_keys(cells))
        return np.where(found < 0, scores, np.append(self.scores, np.nan)[found])


def _row_keys(cells: Rows) -> np.ndarray:
    rng = np.random.default_rng(0)
    if sparse.issparse(cells):
        return (cells.sorted_indices() @ rng.random(cells.shape[1])).view(np.uint64)
    factors = rng.integers(2**64, size=cells[0].size, dtype=np.uint64)
    parts = (flatten(part) for part in np.array_split(cells, 1 + cells.size // 2**20))
    # Adding zero gives -0.0 the bits of 0.0.
    hashes = (pd.util.hash_array(np.nan_to_num(p, nan=np.pi).ravel() + 0.0) for p in parts)
    return np.concatenate([part.reshape(-1, len(factors)) @ factors for part in hashes])


def by_users_column(values: np.ndarray, cells: Rows, table: Table) -> np.ndarray:
    """Spread values by typed column over the user's; to the one-hot column that is on, if any."""
    if table.columns is None:
        return values
    spread = np.zeros((len(values), table.row_shape[0]))
    for position, column in enumerate(table.kept):
        shares = np.ones((len(values), len(column.sources)))
        if len(column.sources) > 1:
            keys, codes = np.unique(cells[:, position], return_inverse=True)
            names = [table.name_of(source) for source in column.sources]
            on = [table.value_of(column, key) for key in keys]
            shares = np.array([[name == own or own is None for name in names] for own in on])[codes]
        spread[:, column.sources] = values[:, [position]] * shares / shares.sum(1, keepdims=True)
    return spread


def expected_values(
    score: Callable[[Rows], np.ndarray], cells: Rows, blamed: np.ndarray, seen: Rows, table: Table
) -> list[Any]:
    """Return, among the values `seen` in each row's blamed column, the one that suits it best."""
    rows, expected = flatten(cells), [None] * len(blamed)
    for position in np.unique(blamed):
        column = table.kept[position] if table.columns else None
        values = seen[:, [position]] if seen.ndim == 2 else seen.reshape(len(seen), -1)[:, position]
        is_category = column is not None and table.is_category[position]
        candidates = _candidates(flatten(values).ravel(), is_category)
        for row in np.flatnonzero(blamed == position):
            trials = np.tile(rows[row], (len(candidates), 1))
            trials[:, position] = candidates
            best = candidates[score_flat(score, trials, cells).argmax()]
            expected[row] = (
                best if column is None or np.isnan(best) else table.value_of(column, best)
            )
    return expected


def _candidates(values: np.ndarray, is_category: bool) -> np.ndarray:
    if is_category:
        return pd.Series(values).value_counts(dropna=False).index[:_N_CANDIDATES].to_numpy()
    # Closer together in the tails, where quantiles lie far apart. Gaps sort last.
    shares = np.sin(np.linspace(0, np.pi / 2, _N_CANDIDATES)) ** 2
    return np.unique(np.sort(values)[np.rint(shares * (len(values) - 1)).astype(int)])


def warn_if_no_finding_was_possible(p_values: np.ndarray, n_inliers: int, fdr: float) -> None:
    """Warn if there are no findings only because p-values can't be small enough."""
    n_lowest = int(np.sum(p_values <= 1 / (n_inliers + 1)))
    if n_lowest or fdr * (n_inliers + 1) < 1:
        needed = int(np.ceil(len(p_values) / (fdr * max(n_lowest, 1)))) - 1
        warnings.warn(
            f"No row is a finding at a false discovery rate of {fdr}, but that doesn't make them "
            f"clean: {n_inliers} inliers to compare with are too few. {n_lowest} of these "
            f"{len(p_values)} rows score below all of them, and it takes {needed} known inliers "
            f"to report {max(n_lowest, 1)}. Mark more, review fewer rows at once, or go by rank.",
            stacklevel=3,
        )
