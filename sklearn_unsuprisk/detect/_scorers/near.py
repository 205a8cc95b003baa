"""Distance to the nearest known inliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._anchors import Anchors
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

_MAX_ANCHORS = 1024


@dataclass
class NearScorer(Scorer):
    """The log of the mean distance to the nearest row of each part of the known inliers."""

    name = "near"
    anchors: Anchors

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return sample.trust

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        known = np.flatnonzero(sample.is_known if sample.n_known else is_trusted)[:_MAX_ANCHORS]
        # Parts of one size in every fit, or held-out rows would be further than new ones.
        size = max(min(sample.n_known_by_fold, _MAX_ANCHORS) // (4 if sample.is_vector else 2), 1)
        parts = np.resize(known, (max(round(len(known) / size + 0.2), 1), size))
        return cls(Anchors.of(view.points, parts, sample.trainer.device))

    def __call__(self, view: View) -> np.ndarray:
        return self.anchors.log_distance(view.points)
