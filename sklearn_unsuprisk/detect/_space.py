"""The scales that scorers share, and the views of some rows that they give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._directions import Directions
from sklearn_unsuprisk.detect._grid import Grid, Places


@dataclass
class Space(Part):
    """A `grid` for tables, `directions` for rows whose columns share a unit, or both."""

    grid: Grid | None
    directions: Directions | None

    @classmethod
    def fit(cls, cells: Rows, is_category: np.ndarray | None, is_vector: bool) -> Space:
        """Fit to some rows. `is_category` is None for rows that have no typed columns."""
        grid = None if is_category is None else Grid.fit(cells, is_category)
        return cls(grid, Directions.fit(cells) if is_vector else None)


@dataclass
class View:
    """Some rows in the forms that scorers take. Each is computed once, on demand."""

    space: Space
    cells: Rows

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

    @cached_property
    def points(self) -> Rows:
        """Coordinates in which Euclidean distance is meaningful."""
        if self.space.directions is not None:
            return self.space.directions(self.cells)
        # Ranks spread out the crowded values of a skewed column; scaled values keep its tails.
        points, n_numbers = self.by_column.copy(), self.grid.n_numbers
        points[:n_numbers] += self.places.look_up(self.grid.ranks, n_numbers)
        points[:n_numbers] /= 2
        return points.T
