"""Closeness to the confirmed outliers, for rows that are too wide for trees."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._anchors import Anchors, random_groups
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.confirmed import worth_of_confirmed
from sklearn_unsuprisk.detect._space import View

_MAX_ANCHORS = 256


@dataclass
class LikenessScorer(Scorer):
    """How much nearer a row is to a confirmed outlier than to the trusted rows."""

    name = "likeness"
    extrapolates = False
    outliers: Anchors
    inliers: Anchors

    @classmethod
    def prior(cls, sample: Sample) -> float:
        return worth_of_confirmed(sample) * (1 - sample.column_worth)

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        outliers = np.flatnonzero(sample.is_confirmed)[None, :_MAX_ANCHORS]
        inliers = random_groups(np.flatnonzero(is_trusted), 8, 32, sample.trainer.rng)
        device = sample.trainer.device
        return cls(*(Anchors.of(view.points, groups, device) for groups in (outliers, inliers)))

    def __call__(self, view: View) -> np.ndarray:
        return self.inliers.log_distance(view.points) - self.outliers.log_distance(view.points)
