"""Numbers that break a linear relation with the other columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

_MAX_ENCODED = 512
# In deviations: where cells are clipped for the fit, and the tightest relation.
_WILD, _MIN_MISS = 6.0, 0.01


@dataclass
class RelationScorer(Scorer):
    """How far each number misses its regression on the other columns, in usual misses."""

    name = "relation"
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def prior(cls, sample: Sample) -> float:
        has_numbers = sample.is_category is not None and not sample.is_category.all()
        return 0.5 * has_numbers * sample.column_worth

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self:
        rows, n_numbers = view.encoded[is_trusted, :_MAX_ENCODED], len(view.numbers)
        tame = rows.clip(-_WILD, _WILD)
        tame -= tame.mean(0)
        # Flags are many and rare, so each gets a row's worth of shrinkage more.
        ridge = 1e-3 + (np.arange(rows.shape[1]) >= n_numbers) / len(rows)
        inverse = np.linalg.inv(tame.T @ tame / len(rows) + np.diag(ridge))
        weights = (inverse / inverse.diagonal()).T[:n_numbers]
        misses = weights @ rows.T
        center = np.median(misses, axis=1, keepdims=True)
        usual = 0.6 * np.quantile(np.abs(misses - center), 0.9, axis=1, keepdims=True) + _MIN_MISS
        return cls(weights / usual, center / usual)

    def __call__(self, view: View) -> np.ndarray:
        misses = self.weights @ view.by_column[:_MAX_ENCODED] - self.offsets
        # Logarithms are several times faster in float32.
        sizes = np.square(misses.clip(-LARGEST, LARGEST, out=misses), dtype=np.float32)
        return np.log(1 + sizes / 4).sum(0, dtype=float)
