"""Nearest-neighbour scorers. They differ only in the rows that they measure from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._geometry.anchors import Anchors, random_groups
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.confirmed import worth_of_confirmed
from sklearn_unsuprisk.detect._space import View

# The number of groups and their size. Among vectors, all but the nearest are about equally far.
_TABLE_GROUPS, _VECTOR_GROUPS = (32, 10), (16, 48)
# These bound the cost of scoring.
_MAX_KNOWN, _MAX_LIKENED = 1024, 256


@dataclass
class DistanceScorer(Scorer):
    """The log of the mean distance to the nearest row of each of some groups."""

    anchors: Anchors

    @classmethod
    def groups(cls, sample: TrainingRows, is_trusted: np.ndarray) -> np.ndarray:
        """Return row numbers of shape (n_groups, group size)."""
        raise NotImplementedError

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        return cls(Anchors.of(view.points, cls.groups(sample, is_trusted), sample.trainer.device))

    def __call__(self, view: View) -> np.ndarray:
        return self.anchors.log_distance(view.points)


class NearScorer(DistanceScorer):
    """Distance to the known inliers, in a few large groups."""

    name = "near"

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return sample.known_weight

    @classmethod
    def groups(cls, sample: TrainingRows, is_trusted: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(sample.is_known if sample.n_known else is_trusted)[:_MAX_KNOWN]
        # Groups of one size in every fit, or held-out rows would be further than new ones.
        size = max(min(sample.n_known_by_fold, _MAX_KNOWN) // (4 if sample.is_vector else 2), 1)
        return np.resize(known, (max(round(len(known) / size + 0.2), 1), size))


class CoreScorer(DistanceScorer):
    """Distance to many small groups of trusted rows, which a cluster of outliers can't shorten."""

    name = "core"

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return 1 - sample.known_weight

    @classmethod
    def groups(cls, sample: TrainingRows, is_trusted: np.ndarray) -> np.ndarray:
        shape = _VECTOR_GROUPS if sample.is_vector else _TABLE_GROUPS
        return random_groups(np.flatnonzero(is_trusted), *shape, sample.trainer.rng)


@dataclass
class LikenessScorer(Scorer):
    """Distance to the trusted rows less that to confirmed outliers, for rows too wide for trees."""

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
            np.flatnonzero(rows)[:_MAX_LIKENED, None] for rows in (sample.is_confirmed, is_trusted)
        )
        device = sample.trainer.device
        return cls(*(Anchors.of(view.points, groups, device) for groups in (outliers, inliers)))

    def __call__(self, view: View) -> np.ndarray:
        return self.inliers.log_distance(view.points) - self.outliers.log_distance(view.points)
