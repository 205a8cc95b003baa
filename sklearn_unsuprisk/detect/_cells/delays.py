"""Dates in an order, or at a distance, that they never have."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.ranges import Fences
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# The number of pairs grows with its square.
_MAX_DATES = 16


@dataclass
class Delays(CellScorer):
    """The time between each two dates is a number like any other, and both answer for it."""

    columns: np.ndarray
    fences: Fences

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        columns = np.flatnonzero(sample.table.is_date)[:_MAX_DATES]
        if len(columns) < 2:
            return None
        return cls(columns, Fences.fit(_delays(view, columns)[:, sample.is_counted]))

    def __call__(self, view: View) -> np.ndarray:
        return np.abs(_pairs(len(self.columns))).T @ self.fences(_delays(view, self.columns))

    def expected(self, view: View, position: int) -> np.ndarray:
        signs = _pairs(len(self.columns))[:, position]
        own = np.flatnonzero(signs)
        partners = view.records.cells.T[np.delete(self.columns, position)]
        guesses = partners + (signs[own] * self.fences.medians[own])[:, None]
        # From the closest partner that isn't a gap.
        looseness = np.where(np.isnan(guesses), np.inf, self.fences.reach[own])
        return guesses[looseness.argmin(0), np.arange(guesses.shape[1])]


def _pairs(n_dates: int) -> np.ndarray:
    """Return for each pair a row with 1 at its first date and -1 at its second."""
    first, second = np.triu_indices(n_dates, 1)
    return np.eye(n_dates)[first] - np.eye(n_dates)[second]


def _delays(view: View, columns: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(len(columns), 1)
    dates = view.records.cells.T[columns]
    return dates[first] - dates[second]
