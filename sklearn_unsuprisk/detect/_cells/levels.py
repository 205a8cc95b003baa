"""Levels, gaps and unreadable texts that hardly occur."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._table.encoding import GAP_KEY, level_codes
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import as_rare, identities, recurrence, surprise_at
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# Of wrong cells, those that are a new level or a gap.
_NEW_ERRORS = 0.5


@dataclass
class Levels(CellScorer):
    """How rare a level is, counted with all that are as rare, so that a long tail is ordinary."""

    columns: np.ndarray
    keys: list[np.ndarray]
    # At each column's keys, and then at any other.
    surprises: list[np.ndarray]
    # The level that most of each column's rows have, or NaN.
    majorities: list[float]

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        self, n_rows = (
            cls(np.flatnonzero(sample.table.is_category), [], [], []),
            sample.weights.sum(),
        )
        for cells in view.records.cells.T[self.columns]:
            keys = np.union1d(GAP_KEY, cells[~np.isnan(cells)])
            counts = np.bincount(level_codes(cells, keys), sample.weights, len(keys) + 1)
            # A gap is no part of the long tail.
            is_level, tails = np.append(keys != GAP_KEY, True), counts.copy()
            tails[is_level] = as_rare(counts[is_level])
            surprises = surprise_at(tails, n_rows, _NEW_ERRORS)
            # A common level may still be the wrong one, so it doesn't vouch for its cell.
            surprises = (surprises - recurrence(counts)).clip(min=0)
            is_kept = (counts[:-1] > 1) | (keys == GAP_KEY)
            self.keys.append(keys[is_kept])
            self.surprises.append(surprises[np.append(is_kept, True)])
            has_majority = counts.max() > n_rows / 2
            self.majorities.append(float(keys[counts.argmax()]) if has_majority else np.nan)
        return self

    def __call__(self, view: View) -> np.ndarray:
        by_column = zip(view.records.cells.T[self.columns], self.keys, self.surprises, strict=True)
        return np.array([own[level_codes(cells, keys)] for cells, keys, own in by_column])

    def expected(self, view: View, position: int) -> np.ndarray:
        return np.full(view.records.shape[0], self.majorities[position])


@dataclass
class Gaps(CellScorer):
    """How rare a gap is outside the categories. Each unreadable text is a kind of its own."""

    columns: np.ndarray
    # Of pairs of a column and a kind of gap.
    keys: np.ndarray
    surprises: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        columns = np.setdiff1d(
            np.arange(view.records.shape[1]), np.flatnonzero(sample.table.is_category)
        )
        (_, rows), gaps = _gaps(view, columns)
        keys, codes = np.unique(gaps, return_inverse=True)
        counts = np.bincount(codes, sample.weights[rows], len(keys))
        recurs = counts > 1
        surprises = surprise_at(np.append(counts[recurs], 0), sample.weights.sum(), _NEW_ERRORS)
        return cls(columns, keys[recurs], surprises)

    def __call__(self, view: View) -> np.ndarray:
        places, gaps = _gaps(view, self.columns)
        surprises = np.zeros((len(self.columns), view.records.shape[0]), dtype=np.float32)
        surprises[places] = self.surprises[level_codes(gaps, self.keys)]
        return surprises


def _gaps(view: View, columns: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the gaps' positions among the `columns` and their rows, and a key for each."""
    positions, rows = np.divmod(np.flatnonzero(view.is_gap[columns]), view.records.shape[0])
    return (positions, rows), identities(view.records.cells[rows, columns[positions]]) - positions
