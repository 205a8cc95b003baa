"""What sets the confirmed outliers apart, in a table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._boosting import BoostedTrees
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View


@dataclass
class ConfirmedScorer(Scorer):
    """Boosted trees that tell the confirmed outliers from the trusted rows."""

    name = "confirmed"
    extrapolates = False
    uses_confirmed = True
    trees: BoostedTrees

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return worth_of_confirmed(sample) * sample.column_worth

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        rows = is_trusted | sample.is_confirmed
        by_column = view.by_column.compress(rows, axis=1)
        return cls(BoostedTrees.fit(by_column, sample.is_confirmed[rows], sample.trainer.rng))

    def __call__(self, view: View) -> np.ndarray:
        return self.trees(view.by_column)


def worth_of_confirmed(sample: TrainingRows) -> float:
    """Return a weight that grows with the confirmed outliers. `ReviewModel` replaces it."""
    count = 0 if sample.is_dismissed.any() else sample.is_confirmed.sum()
    return float(4 * count / (count + 4))
