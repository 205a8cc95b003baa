"""Find the dense core of the training rows, which stands in for inliers that nobody marked."""

import numpy as np

from sklearn_unsuprisk._evidence.held_out import MIN_KNOWN_ROWS
from sklearn_unsuprisk._geometry.anchors import Anchors, random_groups
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._sample import TrainingRows

# The usual choice in robust statistics, which withstands a quarter of outliers.
_CORE_SHARE = 0.75


def core_rows(points: Rows, sample: TrainingRows) -> np.ndarray:
    """Return the rows that are closest to all others, and to any known inliers."""

    def remoteness(among: np.ndarray) -> np.ndarray:
        groups = random_groups(among, 64, 5, sample.trainer.rng)
        distances = Anchors.of(points, groups, sample.trainer.device).to_groups(points)
        # A row is no evidence of its own closeness.
        is_other = np.ones(distances.shape, dtype=bool)
        is_other[np.arange(len(groups))[:, None], groups] = False
        return distances.sum(0, where=is_other) / np.maximum(is_other.sum(0), 1)

    rows = np.flatnonzero(sample.may_be_inlier)
    if sample.is_table and sample.table.is_category.all():
        return rows  # all levels are equally far apart, so a core would lack some by chance
    distances = remoteness(rows)
    if sample.n_known >= MIN_KNOWN_ROWS:
        # A tight cluster of outliers is dense, but far from the known inliers.
        distances = np.maximum(distances, remoteness(np.flatnonzero(sample.is_known)))
    n_core = max(round(_CORE_SHARE * len(rows)), 1)
    return np.sort(rows[np.argsort(distances[rows], kind="stable")[:n_core]])
