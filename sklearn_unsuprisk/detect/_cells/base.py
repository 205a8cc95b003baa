"""What every cell scorer provides."""

from typing import ClassVar, Self

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View


class CellScorer(Part):
    """One sign of a wrong cell. Subclasses are dataclasses of what they learnt.

    A cell's surprise is a log-likelihood ratio: of its value if it is wrong, to that if right.
    That is comparable between columns, and the surprises of different signs add up.
    """

    # How much it counts in the sum that ranks whole rows.
    row_weight: ClassVar[float] = 1.0
    # The columns that it judges.
    columns: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        """Learn from the sample's rows, or return None if there is nothing to judge."""
        raise NotImplementedError

    def __call__(self, view: View) -> np.ndarray:
        """Return the surprises, of shape (len(columns), n_rows)."""
        raise NotImplementedError

    def cell_weights(self) -> np.ndarray | float:
        """Return how much it counts against a cell of each column."""
        return 1.0

    def expected(self, view: View, position: int) -> np.ndarray:
        """Return what ``columns[position]`` should hold: `GAP_KEY` for a gap, NaN if unknown."""
        return np.full(view.records.shape[0], np.nan)
