"""A change in a coordinate of a vector that never varies."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import as_rare, surprise_at
from sklearn_unsuprisk.detect._cells.ranges import ROUNDING
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View


@dataclass
class Constants(CellScorer):
    """Corner pixels and rare words seldom change too, so all such changes count together."""

    columns: np.ndarray
    values: np.ndarray
    surprises: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        if not sample.is_vector:
            return None
        numbers = view.records.measured[sample.is_counted].T
        # The rows are shuffled, so a few of them show a column's constant if it has one.
        values = np.median(numbers[:, :5], axis=1)
        n_changes = as_rare(_differs(numbers, values).sum(1))
        surprises = surprise_at(n_changes, numbers.shape[1], error_share=1)
        columns = np.flatnonzero(surprises > 0)
        return cls(columns, values[columns], surprises[columns])

    def __call__(self, view: View) -> np.ndarray:
        return _differs(view.records.cells.T[self.columns], self.values) * self.surprises[:, None]

    def expected(self, view: View, position: int) -> np.ndarray:
        return np.full(view.records.shape[0], self.values[position])


def _differs(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ~np.isclose(numbers, values[:, None], rtol=ROUNDING, atol=0, equal_nan=True)
