"""What sets the confirmed outliers apart, in a table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._boosting import BoostedTrees
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View


@dataclass
class ConfirmedScorer(Scorer):
    """Boosted trees that tell the confirmed outliers from the trusted rows."""

    name = "confirmed"
    extrapolates = False
    trees: BoostedTrees

    @classmethod
    def prior(cls, sample: Sample) -> float:
        return worth_of_confirmed(sample) * sample.column_worth

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        rows = is_trusted | sample.is_confirmed
        rng = sample.trainer.rng
        return cls(BoostedTrees.fit(view.encoded[rows], sample.is_confirmed[rows], 4, rng))

    def __call__(self, view: View) -> np.ndarray:
        return self.trees(view.encoded)


def worth_of_confirmed(sample: Sample) -> float:
    """Return a weight that grows with the number of confirmed outliers."""
    count = sample.is_confirmed.sum()
    return float(4 * count / (count + 4))
