"""Distance to the bulk of the inliers, which a cluster of outliers can't shorten."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._anchors import Anchors, random_groups
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

# The number of groups and their size. Among vectors, all but the nearest are about equally far.
_TABLE_GROUPS, _VECTOR_GROUPS = (32, 10), (16, 48)


@dataclass
class CoreScorer(Scorer):
    """The log of the mean distance to the nearest of a few trusted rows, over many draws."""

    name = "core"
    anchors: Anchors

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return 1 - sample.trust

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        trainer, shape = sample.trainer, _VECTOR_GROUPS if sample.is_vector else _TABLE_GROUPS
        groups = random_groups(np.flatnonzero(is_trusted), *shape, trainer.rng)
        return cls(Anchors.of(view.points, groups, trainer.device))

    def __call__(self, view: View) -> np.ndarray:
        return self.anchors.log_distance(view.points)
