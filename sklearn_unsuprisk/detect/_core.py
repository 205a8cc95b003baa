"""Find the dense core of the training rows, which stands in for inliers that nobody marked."""

import numpy as np

from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._anchors import Anchors, random_groups
from sklearn_unsuprisk.detect._held_out import MIN_KNOWN_ROWS
from sklearn_unsuprisk.detect._sample import Sample

_CORE_SHARE = 0.75
_CHANCE_OF_MISSING = 0.25


def core_rows(points: Rows, sample: Sample) -> np.ndarray:
    """Return the densest rows, less any cluster that the known inliers show to be alien."""

    def remoteness(among: np.ndarray) -> np.ndarray:
        groups = random_groups(among, 64, 5, sample.trainer.rng)
        return Anchors.of(points, groups, sample.trainer.device)(points)

    def densest(among: np.ndarray) -> np.ndarray:
        n_core = max(round(_CORE_SHARE * len(sample.is_known)), 1)
        return np.sort(among[np.argsort(remoteness(among)[among], kind="stable")[:n_core]])

    core = densest(np.flatnonzero(~sample.is_confirmed | sample.is_confirmed.all()))
    if sample.n_known < MIN_KNOWN_ROWS:
        return core
    distances = remoteness(np.flatnonzero(sample.is_known))
    typical, furthest = np.quantile(distances[sample.is_known], [0.5, 1])
    is_near = (distances <= furthest + 0.3 * (furthest - typical)) & ~sample.is_confirmed
    # A few known rows can easily miss a small group of inliers, but hardly a large one.
    if is_near[core].mean() ** sample.n_known > _CHANCE_OF_MISSING:
        return core
    return densest(np.flatnonzero(is_near))
