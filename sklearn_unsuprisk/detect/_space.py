"""The scales that scorers share, and the views of some rows that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sklearn_unsuprisk._geometry.directions import Directions
from sklearn_unsuprisk._geometry.grid import Grid, Places
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._sample import TrainingRows

if TYPE_CHECKING:
    from sklearn_unsuprisk.detect._cells.model import CellModel


@dataclass
class Space(Part):
    """A `grid` for tables, `directions` for rows whose columns share a unit, or both."""

    grid: Grid | None
    directions: Directions | None
    cell_model: CellModel | None = None

    @classmethod
    def fit(cls, cells: Rows, sample: TrainingRows) -> Space:
        """Fit to some of the sample's cells."""
        grid = Grid.fit(cells, sample.table.is_category) if sample.is_table else None
        return cls(grid, Directions.fit(cells) if sample.is_vector else None)


@dataclass
class View:
    """Some rows in the forms that scorers take. Each is computed once, on demand."""

    space: Space
    records: Records
    cells: Rows

    def __getitem__(self, rows: np.ndarray) -> View:
        return View(self.space, self.records[rows], self.cells[rows])

    @property
    def grid(self) -> Grid:
        """The grid of a table."""
        assert self.space.grid is not None
        return self.space.grid

    @cached_property
    def encoded(self) -> np.ndarray:
        """A table's scaled numbers, then its flags for gaps and levels."""
        return self.grid.encode(self.cells)

    @property
    def by_column(self) -> np.ndarray:
        """The same, of shape (n_encoded, n_rows)."""
        return self.encoded.T

    @property
    def numbers(self) -> np.ndarray:
        """The scaled numbers alone, of shape (n_numbers, n_rows)."""
        return self.by_column[: self.grid.n_numbers]

    @cached_property
    def places(self) -> Places:
        """Where a table's cells lie on the grid."""
        return self.grid.locate(self.cells, self.numbers)

    @property
    def cell_model(self) -> CellModel:
        """The cell model of a table."""
        assert self.space.cell_model is not None
        return self.space.cell_model

    @cached_property
    def is_gap(self) -> np.ndarray:
        """Which of a table's cells are gaps, of shape (n_columns, n_rows)."""
        return np.isnan(self.records.cells.T)

    @cached_property
    def signs(self) -> list[np.ndarray]:
        """What each cell scorer finds in its columns."""
        return [scorer(self) for scorer in self.cell_model.scorers]

    @cached_property
    def surprises(self) -> np.ndarray:
        """How surprising each of a table's cells is, of shape (n_columns, n_rows)."""
        return self.cell_model(self)

    @cached_property
    def points(self) -> Rows:
        """Coordinates in which Euclidean distance is meaningful."""
        if self.space.directions is not None:
            return self.space.directions(self.cells)
        # Ranks spread out the crowded values of a skewed column; scaled values keep its tails.
        points = self.by_column.copy()
        points[: self.grid.n_numbers] = self.grid.towards_ranks(self.numbers, self.places, 0.5)
        return points.T
