"""Honest p-values for a review: held-out ones for training rows, and their limits."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows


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
