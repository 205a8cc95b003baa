"""Add up the signs of a wrong cell, with weights that marked cells can move."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.constants import Constants
from sklearn_unsuprisk.detect._cells.context import Context
from sklearn_unsuprisk.detect._cells.delays import Delays
from sklearn_unsuprisk.detect._cells.density import Density
from sklearn_unsuprisk.detect._cells.keys import Keys
from sklearn_unsuprisk.detect._cells.levels import Gaps, Levels
from sklearn_unsuprisk.detect._cells.marks import learnt_weights
from sklearn_unsuprisk.detect._cells.ranges import Range
from sklearn_unsuprisk.detect._cells.relations import Relations
from sklearn_unsuprisk.detect._cells.spelling import Spelling
from sklearn_unsuprisk.detect._sample import Sample
from sklearn_unsuprisk.detect._space import View

# In the order in which they are asked for an expected value.
CELL_SCORERS: list[type[CellScorer]] = [
    *(Spelling, Keys, Delays, Relations, Constants, Levels, Range),
    *(Gaps, Density, Context),
]
# One cell in a hundred is taken to be wrong, so beyond this surprise a cell is more likely wrong.
SUSPECT = 4.6
# From here on a cell stands out.
NOTABLE = SUSPECT / 2
# A sign is scaled down in a column until this share of the cells is below this surprise: among
# all rows, and among known inliers. Otherwise a model that doesn't fit would find errors.
_ORDINARY, _ORDINARY_IF_KNOWN = (0.95, 2.5), (0.99, 3.5)
# These bound the cost of the scales, and of learning from each kind of checked row.
_MAX_SCALED, _MAX_CHECKED = 1000, 500


def log_chance_right(surprises: np.ndarray) -> np.ndarray:
    """Return the log of the chance that cells with these surprises are right."""
    return log_expit(SUSPECT - surprises)


@dataclass
class CellModel(Part):
    """Gives a surprise and an expected value for each cell."""

    scorers: list[CellScorer]
    # By column: of each scorer, then of a gap, then the intercept.
    weights: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: Sample, is_trusted: np.ndarray) -> CellModel:
        """Fit every scorer that applies, and weigh them."""
        fitted = [kind.fit(view, sample, is_trusted) for kind in CELL_SCORERS]
        scorers = [scorer for scorer in fitted if scorer and len(scorer.columns)]
        self = cls(scorers, np.zeros((len(scorers) + 2, view.records.shape[1])))
        counted = view[np.flatnonzero(sample.is_counted)[:_MAX_SCALED]]
        share, limit = _ORDINARY_IF_KNOWN if sample.trust == 1 else _ORDINARY
        for scorer, weights in zip(scorers, self.weights[:-2], strict=True):
            reached = np.quantile(scorer(counted), share, axis=1)
            weights[scorer.columns] = scorer.cell_weights() * limit / np.maximum(reached, limit)
        if sample.is_wrong.any():
            kinds = sample.is_wrong.any(1), sample.is_marked_inlier
            checked = np.concatenate([np.flatnonzero(kind)[:_MAX_CHECKED] for kind in kinds])
            self._learn(view[checked], sample.is_wrong[checked].T)
        return self

    def _learn(self, checked: View, is_wrong: np.ndarray) -> None:
        signs = np.zeros((len(self.weights), *is_wrong.shape))
        signs[-2], signs[-1] = checked.is_gap, 1
        for scorer, sign in zip(self.scorers, signs[:-2], strict=True):
            sign[scorer.columns] = scorer(checked)
        self.weights = learnt_weights(signs, is_wrong, self.weights, -SUSPECT)

    def __call__(self, view: View) -> np.ndarray:
        """Return the surprises, of shape (n_columns, n_rows)."""
        *of_scorers, of_gaps, intercepts = self.weights[..., None]
        surprises = intercepts + of_gaps * view.is_gap
        for scorer, weights, sign in zip(self.scorers, of_scorers, view.signs, strict=True):
            surprises[scorer.columns] += weights[scorer.columns] * sign
        return surprises

    def opinions(self, view: View, column: int) -> Iterator[np.ndarray]:
        """Yield what each scorer of a column expects there."""
        for scorer in self.scorers:
            for position in np.flatnonzero(scorer.columns == column):
                yield scorer.expected(view, position)
