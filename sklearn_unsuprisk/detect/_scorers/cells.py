"""A row by its cells' surprises: their sum, and the worst."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS
from sklearn_unsuprisk.detect._cells.model import SUSPECT
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View

# For each nat of surprise. An inlier's whole score varies by about 1.
_PENALTY = 4.0
# It starts at half the odds of a suspect cell, so that one that is barely so flags its row.
_START = SUSPECT - np.log(2)


@dataclass
class AllCellsScorer(Scorer):
    """The sum of the surprises: a row's negative log pseudo-likelihood, up to a constant."""

    name = "cells"
    min_spread = 1.0

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        if not sample.is_table:
            return 0.0
        # Distances say little of levels, so this stands in for them where no ratio can.
        levels_per_number = sample.table.is_category.sum() / (1 + np.sum(~sample.table.is_category))
        lacks_ratio = 1 - sample.known_weight * (sample.n_others >= MIN_CALIBRATION_ROWS)
        return float(1.5 * sample.column_worth * (1 + lacks_ratio * levels_per_number))

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        return cls()

    def __call__(self, view: View) -> np.ndarray:
        by_scorer = zip(view.cell_model.scorers, view.signs, strict=True)
        return np.sum([each.row_weight * sign.sum(0, dtype=float) for each, sign in by_scorer], 0)


@dataclass
class WorstCellScorer(Scorer):
    """A penalty for a suspect cell, which the sum over many columns would bury."""

    name = "worst cell"
    is_penalty = True
    # The surprise at which it starts.
    bar: float

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return float(sample.has_cells)

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self:
        # In a small table even an unseen value surprises less: by the log of the rows' number.
        return cls(float(min(_START, np.log(sample.weights.sum()) - 1)))

    def __call__(self, view: View) -> np.ndarray:
        return _PENALTY * (view.surprises.max(0) - self.bar).clip(min=0)
