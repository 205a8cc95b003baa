"""The training rows, and what is known about each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import share_a_unit
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._held_out import MIN_KNOWN_ROWS

N_FOLDS = 5
# With this many known inliers, the dense core of all rows has nothing to add.
_MANY_KNOWN = 100
_NARROW, _LONG = 64, 256


@dataclass
class Sample:
    """Training rows in random order, or those outside one fold."""

    cells: Rows
    is_known: np.ndarray
    is_confirmed: np.ndarray
    # None for rows that have no typed columns, such as images and long vectors.
    is_category: np.ndarray | None
    # Whether the columns share one unit.
    is_vector: bool
    # From 0 to 1: how far the known inliers can stand for all. It is the same in every fold.
    trust: float
    # About how many known inliers a fit that leaves out one fold has.
    n_known_by_fold: int
    trainer: Trainer

    @classmethod
    def of(
        cls,
        cells: Rows,
        is_known: np.ndarray,
        is_confirmed: np.ndarray,
        table: Table,
        trainer: Trainer,
    ) -> Sample:
        """Describe the cells that `table` has read."""
        is_category, is_vector = None, True
        if cells.ndim == 2 and not sparse.issparse(cells):
            is_category = table.is_category if table.columns else np.zeros(cells.shape[1], bool)
            is_vector = not is_category.any() and share_a_unit(cells)
            is_category = None if is_vector and len(is_category) >= _LONG else is_category
        # Rows that are all known have no core to look for.
        trust = 1.0 if is_known.all() else min(is_known.sum() / _MANY_KNOWN, 1.0)
        trust *= is_known.sum() >= MIN_KNOWN_ROWS
        by_fold = int(is_known.sum()) * (N_FOLDS - 1) // N_FOLDS
        return cls(
            cells, is_known, is_confirmed, is_category, is_vector, float(trust), by_fold, trainer
        )

    def __getitem__(self, rows: np.ndarray) -> Sample:
        return replace(
            self,
            cells=self.cells[rows],
            is_known=self.is_known[rows],
            is_confirmed=self.is_confirmed[rows],
        )

    @property
    def n_known(self) -> int:
        """The number of known inliers."""
        return int(self.is_known.sum())

    @property
    def n_others(self) -> int:
        """The number of unlabeled rows and confirmed outliers."""
        return len(self.is_known) - self.n_known

    @property
    def is_narrow(self) -> bool:
        """Whether it is a table in which every pair of columns can be modelled."""
        return self.is_category is not None and len(self.is_category) <= _NARROW

    @property
    def column_worth(self) -> float:
        """How much single columns mean: 1 in a table, fading to 0 as vectors get longer."""
        if self.is_category is None:
            return 0.0
        return float(np.interp(len(self.is_category), [_NARROW, _LONG], [1, not self.is_vector]))
