"""Numbers that lie where few others do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import PSEUDO_COUNT
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# In deviations, added to every slot's width, or values that differ by rounding would vouch.
_MIN_WIDTH = 0.02
# Of wrong numbers, per deviation: most lie far outside the range.
_ERROR_DENSITY = 0.01


@dataclass
class Density(CellScorer):
    """A histogram of each number, on the grid's soft bins."""

    columns: np.ndarray
    # Their places among the grid's numbers.
    positions: np.ndarray
    by_slot: np.ndarray

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        if not sample.column_worth:
            return None
        numbers, widths = view.grid.encoder.numbers, view.grid.widths
        shares = (view.places.counts(is_trusted) + PSEUDO_COUNT) / is_trusted.sum()
        by_slot = np.log(_ERROR_DENSITY * (widths + _MIN_WIDTH) / shares) * (widths > 0)
        positions = np.flatnonzero(~sample.table.is_date[numbers])
        return cls(numbers[positions], positions, by_slot)

    def cell_weights(self) -> float:
        # An unusual number is more often true than wrong.
        return 0.5

    def __call__(self, view: View) -> np.ndarray:
        return view.places.look_up(self.by_slot, view.grid.n_numbers)[self.positions]
