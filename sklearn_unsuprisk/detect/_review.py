"""Honest p-values for a review: held-out ones for training rows, and their limits."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.tags import tags_as_numbers
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk._warn import warn


@dataclass
class HeldOutScores(Part):
    """The training rows' held-out scores, by a hash of their cells."""

    keys: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, cells: Rows, scores: np.ndarray) -> HeldOutScores:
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
    hashes = (
        pd.util.hash_array(np.nan_to_num(tags_as_numbers(p), nan=np.pi).ravel() + 0.0)
        for p in parts
    )
    return np.concatenate([part.reshape(-1, len(factors)) @ factors for part in hashes])


def warn_if_no_finding_was_possible(p_values: np.ndarray, n_known: int, fdr: float) -> None:
    """Warn if there are no findings only because p-values can't be small enough."""
    n_lowest = int(np.sum(p_values <= 1 / (n_known + 1))) if n_known >= MIN_CALIBRATION_ROWS else 0
    if n_lowest or n_known < max(MIN_CALIBRATION_ROWS, 1 / fdr - 1):
        needed = math.ceil(len(p_values) / (fdr * max(n_lowest, 1))) - 1
        rows = f"the {n_lowest} that score below them all" if n_lowest else "a lone outlier"
        warn(
            f"No row is a finding at a false discovery rate of {fdr}, but that doesn't make them "
            f"clean: {n_known} known inliers are too few. Among {len(p_values)} rows, it takes "
            f"{max(needed, MIN_CALIBRATION_ROWS)} known inliers to report {rows}. Mark more, "
            "review fewer rows at once, or go by rank.",
        )
