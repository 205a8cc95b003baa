"""Boosted trees that tell the other rows from the known inliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk.detect._boosting import BoostedTrees
from sklearn_unsuprisk.detect._repeats import Repeats
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View


@dataclass
class TreeScorer(Scorer):
    """A density ratio that sees the sharp steps of codes and counts, which networks miss."""

    name = "trees"
    extrapolates = False
    repeats: Repeats
    trees: BoostedTrees

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        has_both = min(sample.n_known, sample.n_others) >= MIN_CALIBRATION_ROWS
        return 2 * sample.known_weight**2 * has_both * sample.column_worth

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        repeats = Repeats.fit(view)
        by_column = repeats.beside(view, is_counted=True)
        return cls(repeats, BoostedTrees.fit(by_column, ~sample.is_known, sample.trainer.rng))

    def __call__(self, view: View) -> np.ndarray:
        return self.trees(self.repeats.beside(view))
