"""Numbers that break a linear relation with the other columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._space import View

_MAX_ENCODED = 512
# In deviations: where cells are clipped for the fit, and the tightest relation.
_WILD, _MIN_MISS = 6.0, 0.01


@dataclass
class Relations(CellScorer):
    """How far each number misses its regression on the other columns, in usual misses.

    One inverse of the covariance matrix gives all these regressions.
    """

    name = "relation"
    row_weight = 2.0
    columns: np.ndarray
    # Their places among the grid's numbers.
    positions: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    usual: np.ndarray
    # The share of each column's variance that the others explain.
    explained: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> Self | None:
        if not sample.column_worth:
            return None
        rows, numbers = view.encoded[is_trusted, :_MAX_ENCODED], view.grid.encoder.numbers
        clipped = rows.clip(-_WILD, _WILD)
        clipped -= clipped.mean(0)
        # Flags are many and rare, so each gets a row's worth of shrinkage more.
        ridge = 1e-3 + (np.arange(rows.shape[1]) >= len(numbers)) / len(rows)
        covariance = clipped.T @ clipped / len(rows) + np.diag(ridge)
        inverse = np.linalg.inv(covariance)
        positions = np.flatnonzero(~sample.is_date[numbers[:_MAX_ENCODED]])
        weights = (inverse / inverse.diagonal()).T[positions]
        misses = weights @ rows.T
        center = np.median(misses, axis=1, keepdims=True)
        # The misses that the rows would have if they were left out, as new rows are.
        leverages = (1 + np.sum(clipped @ inverse * clipped, axis=1)) / len(rows)
        sizes = np.abs(misses - center) / (1 - leverages).clip(min=1e-3)
        # For Gaussian misses, this is their deviation.
        usual = 0.6 * np.quantile(sizes, 0.9, axis=1, keepdims=True)
        explained = 1 - 1 / (inverse.diagonal() * covariance.diagonal())[positions]
        return cls(numbers[positions], positions, weights, center, usual + _MIN_MISS, explained)

    def cell_weights(self) -> np.ndarray:
        # A rare flag misses its regression too, but breaks no relation. And where one is broken,
        # any of its cells may be to blame.
        return 0.6 * self.explained

    def __call__(self, view: View) -> np.ndarray:
        misses = self._misses(view) / self.usual
        # Logarithms are several times faster in float32.
        squares = np.square(misses.clip(-LARGEST, LARGEST, out=misses), dtype=np.float32)
        # Student's t with two degrees of freedom, at a scale of two usual misses.
        return 1.5 * np.log1p(squares / 8)

    def expected(self, view: View, position: int) -> np.ndarray:
        own, encoder = self.positions[position], view.grid.encoder
        # Without the cell itself, which may be too large to subtract exactly.
        weights = np.where(np.arange(self.weights.shape[1]) == own, 0, self.weights[position])
        scaled = self.offsets[position] - weights @ view.by_column[:_MAX_ENCODED]
        return encoder.center[own] + encoder.scale[own] * scaled

    def _misses(self, view: View) -> np.ndarray:
        return self.weights @ view.by_column[:_MAX_ENCODED] - self.offsets
