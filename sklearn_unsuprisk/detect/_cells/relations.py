"""Numbers that break a linear relation with the other columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.ranges import MAX_DEGREES
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# These bound the cost.
_MAX_ENCODED, _MAX_ROWS = 512, 2000
# Cells are clipped at so many deviations for the fit, or one wild cell would hide a relation.
_MAX_DEVIATIONS = 6.0


@dataclass
class Relations(CellScorer):
    """How far each number misses its regression on the other columns, in usual misses.

    One inverse of the covariance matrix gives all these regressions.
    """

    # No other scorer sees a broken relation between ordinary values.
    row_weight = 2.0
    columns: np.ndarray
    # Their places among the grid's numbers.
    positions: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    usual: np.ndarray
    # From 0 to 1: how far the other columns explain each.
    reliability: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        if not sample.column_worth:
            return None
        rows, numbers = view.encoded[is_trusted, :_MAX_ENCODED], view.grid.encoder.numbers
        clipped = rows.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        clipped -= clipped.mean(0)
        # Flags are many and rare, so each gets a row's worth of shrinkage more.
        ridge = 1e-3 + (np.arange(rows.shape[1]) >= len(numbers)) / len(rows)
        covariance = clipped.T @ clipped / len(rows) + np.diag(ridge)
        inverse = np.linalg.inv(covariance)
        # A near constant has no usual miss to measure by, so it is left to `Range`.
        own = rows[:, : len(numbers)]
        varies = np.sum(own != np.median(own, axis=0), axis=0) >= MAX_DEGREES
        positions = np.flatnonzero(varies & ~sample.table.is_date[numbers[:_MAX_ENCODED]])
        weights = (inverse / inverse.diagonal()).T[positions]
        misses = weights @ rows.T
        center = np.median(misses, axis=1, keepdims=True)
        # The misses that the rows would have if they were left out, as new rows are.
        leverages = (1 + np.sum(clipped @ inverse * clipped, axis=1)) / len(rows)
        sizes = np.abs(misses - center) / (1 - leverages).clip(min=1e-3)
        # For Gaussian misses, this is their deviation.
        usual = 0.6 * np.quantile(sizes, 0.9, axis=1, keepdims=True)
        explained = 1 - 1 / (inverse.diagonal() * covariance.diagonal())[positions]
        self = cls(numbers[positions], positions, weights, center, usual + 1e-9, explained)
        self.reliability *= self._fit_off_the_mode(
            view[np.flatnonzero(sample.is_counted)[:_MAX_ROWS]]
        )
        return self

    def _fit_off_the_mode(self, view: View) -> np.ndarray:
        """Return, from 0 to 1, how well each relation holds in rows without the column's median.

        Where a count is mostly zero, only the zeros may follow from the other columns.
        """
        numbers = view.numbers[self.positions]
        is_off = numbers != np.median(numbers, axis=1, keepdims=True)
        surprises = [
            np.quantile(own[rows], 0.75) if rows.any() else 0
            for own, rows in zip(self(view), is_off, strict=True)
        ]
        return 1 / np.maximum(surprises, 1)

    def cell_weights(self) -> np.ndarray:
        # Where a relation is broken, any of its cells may be to blame.
        return 0.6 * self.reliability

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
