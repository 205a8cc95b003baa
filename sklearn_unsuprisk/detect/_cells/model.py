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
from sklearn_unsuprisk.detect._cells.marks import learnt_changes
from sklearn_unsuprisk.detect._cells.ranges import Range
from sklearn_unsuprisk.detect._cells.relations import Relations
from sklearn_unsuprisk.detect._cells.spelling import Spelling
from sklearn_unsuprisk.detect._sample import TrainingRows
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
# Marked cells only reweigh a sign up to this, so that a few can't explain a gross error away.
_LARGEST_LEARNT = 15
# These bound the cost of the scales, and of learning from each kind of checked row.
_MAX_SCALED, _MAX_CHECKED = 1000, 500


def log_chance_right(surprises: np.ndarray) -> np.ndarray:
    """Return the log of the chance that cells with these surprises are right."""
    return log_expit(SUSPECT - surprises)


@dataclass
class CellModel(Part):
    """Gives a surprise and an expected value for each cell."""

    scorers: list[CellScorer]
    # Of each scorer, by column.
    weights: np.ndarray
    # What marked cells have added to those, and then to a gap's weight and to the intercept.
    changes: np.ndarray | None = None

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> CellModel:
        """Fit every scorer that applies, and weigh them."""
        fitted = [kind.fit(view, sample, is_trusted) for kind in CELL_SCORERS]
        scorers = [scorer for scorer in fitted if scorer and len(scorer.columns)]
        self = cls(scorers, np.zeros((len(scorers), view.records.shape[1])))
        counted = view[np.flatnonzero(sample.is_counted)[:_MAX_SCALED]]
        share, limit = _ORDINARY_IF_KNOWN if sample.known_weight == 1 else _ORDINARY
        for scorer, weights in zip(scorers, self.weights, strict=True):
            reached = np.quantile(scorer(counted), share, axis=1)
            weights[scorer.columns] = scorer.cell_weights() * limit / np.maximum(reached, limit)
        if sample.is_wrong.any():
            kinds = sample.is_wrong.any(1), sample.is_marked_inlier
            rows = np.concatenate([np.flatnonzero(kind)[:_MAX_CHECKED] for kind in kinds])
            checked = view[rows]
            signs, is_gap = [scorer(checked) for scorer in scorers], checked.is_gap
            log_odds = self._weighed(signs, is_gap.shape) - SUSPECT
            features = self._features(signs, is_gap)
            self.changes = learnt_changes(features, sample.is_wrong[rows].T, log_odds)
        return self

    def __call__(self, view: View) -> np.ndarray:
        """Return the surprises, of shape (n_columns, n_rows)."""
        surprises = self._weighed(view.signs, view.records.shape[::-1])
        if self.changes is not None:
            features = self._features(view.signs, view.is_gap)
            surprises += np.einsum("sc,scr->cr", self.changes, features)
        return surprises

    def _weighed(self, signs: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        surprises = np.zeros(shape, dtype=np.float32)
        for scorer, weights, sign in zip(self.scorers, self.weights, signs, strict=True):
            own = weights[scorer.columns, None]
            surprises[scorer.columns] += np.multiply(own, sign, dtype=np.float32)
        return surprises.astype(float)

    def _features(self, signs: list[np.ndarray], is_gap: np.ndarray) -> np.ndarray:
        features = np.zeros((len(signs) + 2, *is_gap.shape))
        features[-2], features[-1] = is_gap, 1
        for scorer, own, sign in zip(self.scorers, features[:-2], signs, strict=True):
            own[scorer.columns] = sign.clip(-_LARGEST_LEARNT, _LARGEST_LEARNT)
        return features

    def opinions(self, view: View, column: int) -> Iterator[np.ndarray]:
        """Yield what each scorer of a column expects there."""
        for scorer in self.scorers:
            for position in np.flatnonzero(scorer.columns == column).tolist():
                yield scorer.expected(view, position)
