"""The training rows, and what is known about each."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._evidence.cross_fit import N_FOLDS
from sklearn_unsuprisk._evidence.held_out import MIN_KNOWN_ROWS
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._table.reservoir import Reservoir
from sklearn_unsuprisk._table.vectors import share_a_unit
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._marks import INLIER, OUTLIER

# With this many known inliers, the dense core of all rows has nothing to add.
_MANY_KNOWN = 100
# Every pair of columns is modelled up to the first width. From the second, no vector is a table.
_NARROW, _LONG = 64, 256


@dataclass
class TrainingRows:
    """Training rows in random order, or those outside one fold."""

    records: Records
    # The cells that distances are measured on: without identifiers or absolute dates.
    cells: Rows
    # Where the rows stood in X.
    positions: np.ndarray
    # Inliers that stand for all, inliers that were picked for looking odd, and outliers.
    is_known: np.ndarray
    is_dismissed: np.ndarray
    is_confirmed: np.ndarray
    # Which cells were marked as wrong.
    is_wrong: np.ndarray
    # False for all but one of some copies.
    is_representative: np.ndarray

    table: Table
    # False for rows that have no typed columns, such as images and long vectors.
    is_table: bool
    # Whether the columns share one unit.
    is_vector: bool
    # From 0 to 1: how far the known inliers can stand for all. It is the same in every fold.
    known_weight: float
    # About how many known inliers a fit that leaves out one fold has.
    n_known_by_fold: int
    trainer: Trainer

    @classmethod
    def of(cls, records: Records, held: Reservoir, table: Table, trainer: Trainer) -> TrainingRows:
        """Describe the rows that a reservoir holds."""
        cells, is_table, is_vector = records.measured, False, True
        if _is_dense_table(cells):
            is_vector = not table.is_category.any() and share_a_unit(cells)
            is_table = not is_vector or cells.shape[1] < _LONG
        is_known = held["marks"] == INLIER
        # Rows that are all known have no core to look for.
        known_weight = 1.0 if is_known.all() else min(is_known.sum() / _MANY_KNOWN, 1.0)
        known_weight *= is_known.sum() >= MIN_KNOWN_ROWS
        return cls(
            records=records,
            cells=cells,
            positions=held["positions"],
            is_known=is_known,
            is_dismissed=np.zeros_like(is_known),
            is_confirmed=held["marks"] == OUTLIER,
            is_wrong=held["is_wrong"],
            is_representative=np.ones_like(is_known),
            table=table,
            is_table=is_table,
            is_vector=is_vector,
            known_weight=float(known_weight),
            n_known_by_fold=int(is_known.sum()) * (N_FOLDS - 1) // N_FOLDS,
            trainer=trainer,
        )

    def __getitem__(self, rows: np.ndarray) -> TrainingRows:
        names = [field.name for field in fields(self)]
        by_row = names[: names.index("table")]
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def with_none_known(self) -> TrainingRows:
        """Return the same rows, with the known inliers as unlabeled ones."""
        return replace(self, is_known=np.zeros_like(self.is_known), known_weight=0.0)

    def as_reviewed(self) -> TrainingRows:
        """Return the same rows, with the known inliers as dismissed ones."""
        return replace(self.with_none_known(), is_dismissed=self.is_known)

    @property
    def strata(self) -> np.ndarray:
        """A number for each kind of row, which folds must deal evenly."""
        return self.is_marked_inlier + 2 * self.is_confirmed

    @property
    def n_known(self) -> int:
        """The number of known inliers."""
        return int(self.is_known.sum())

    @property
    def n_others(self) -> int:
        """The number of all other rows."""
        return len(self.is_known) - self.n_known

    @property
    def known_suffice(self) -> bool:
        """Whether the known inliers alone show what inliers look like."""
        return self.known_weight == 1 and self.n_known > 0

    @property
    def can_fit_ratio(self) -> bool:
        """Whether there are enough rows for both a numerator and a denominator."""
        return min(self.n_known, self.n_others) >= MIN_KNOWN_ROWS

    @property
    def may_be_inlier(self) -> np.ndarray:
        """The rows that aren't confirmed outliers, or all if a fold has no others."""
        return ~self.is_confirmed | self.is_confirmed.all()

    @property
    def is_marked_inlier(self) -> np.ndarray:
        """Which rows the user called inliers, however they were picked."""
        return self.is_known | self.is_dismissed

    @property
    def is_counted(self) -> np.ndarray:
        """The rows that show what can occur. The core would lack the rare values that are right."""
        return self.is_known if self.known_suffice else self.may_be_inlier

    @cached_property
    def weights(self) -> np.ndarray:
        """How much each row counts as an inlier: copies not, and others less as more are known."""
        return (self.is_counted & self.is_representative) * np.where(
            self.is_known | (self.n_known == 0), 1, 1 - self.known_weight
        )

    @property
    def has_cells(self) -> bool:
        """Whether single cells can be judged."""
        return _is_dense_table(self.cells)

    @property
    def is_narrow(self) -> bool:
        """Whether it is a table in which every pair of columns can be modelled."""
        return self.is_table and self.cells.shape[1] <= _NARROW

    @property
    def column_worth(self) -> float:
        """How much single columns mean: 1 in a table, fading to 0 as vectors get longer."""
        if not self.is_table:
            return 0.0
        return float(np.interp(self.cells.shape[1], [_NARROW, _LONG], [1, not self.is_vector]))


def _is_dense_table(cells: Rows) -> bool:
    return cells.ndim == 2 and not sparse.issparse(cells)
