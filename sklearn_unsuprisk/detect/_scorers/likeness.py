"""Closeness to the confirmed outliers, for rows that are too wide for trees."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._anchors import Anchors
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.confirmed import worth_of_confirmed
from sklearn_unsuprisk.detect._space import View

_MAX_ANCHORS = 256


@dataclass
class LikenessScorer(Scorer):
    """How much nearer a row is, on average, to the confirmed outliers than to the trusted rows."""

    name = "likeness"
    extrapolates = False
    uses_confirmed = True
    outliers: Anchors
    inliers: Anchors

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return worth_of_confirmed(sample) * (1 - sample.column_worth)

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        # Groups of one, since the nearest of several would depend on how many a fold has.
        outliers, inliers = (
            np.flatnonzero(rows)[:_MAX_ANCHORS, None] for rows in (sample.is_confirmed, is_trusted)
        )
        device = sample.trainer.device
        return cls(*(Anchors.of(view.points, groups, device) for groups in (outliers, inliers)))

    def __call__(self, view: View) -> np.ndarray:
        return self.inliers.log_distance(view.points) - self.outliers.log_distance(view.points)
