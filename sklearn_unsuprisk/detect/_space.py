"""The scales that scorers share, and the views of some rows that they give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import Encoder, level_codes
from sklearn_unsuprisk._table.vectors import LARGEST
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._directions import Directions

N_BINS = 32
# A change in a constant column counts as many deviations as a rare flag does.
_FLAG_DEVIATIONS = 6


@dataclass
class Grid(Part):
    """Gives each cell of a table a position among its column's slots.

    A number's slots are: a gap, below the range, the quantiles, above the range. A position
    between two slots belongs to both. A category's slots are its levels, then all others.
    """

    encoder: Encoder
    # For each number, its scaled value and its share of lower values at each slot but the gap.
    knots: list[np.ndarray]
    ranks: list[np.ndarray]

    @classmethod
    def fit(cls, cells: np.ndarray, is_category: np.ndarray) -> "Grid":
        """Fit to the cells of some rows."""
        encoder = Encoder.fit(cells, is_category)
        ordered = np.sort(cells[:, encoder.numbers].T)
        is_constant = ~(np.fmax.reduce(ordered, axis=1) > ordered[:, 0])
        # Any change in such a column counts, except for rounding to float32.
        encoder.scale[is_constant] = np.maximum(1e-6 * np.abs(encoder.center[is_constant]), 1e-12)
        with np.errstate(over="ignore"):
            scaled = (ordered - encoder.center[:, None]) / encoder.scale[:, None]
        self = cls(encoder, [], [])
        shares = np.linspace(0, 1, N_BINS + 1)
        for values in scaled.clip(-LARGEST, LARGEST):
            values = values[~np.isnan(values)] if values[0] == values[0] else np.zeros(1)
            knots = np.unique(values[np.rint(shares * (len(values) - 1)).astype(int)])
            knots = np.concatenate([knots[:1] - 1, knots, knots[-1:] + 1])
            below = values.searchsorted(knots) + values.searchsorted(knots, "right")
            self.knots.append(knots)
            self.ranks.append(below / (2 * len(values)))
        return self

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of slots of each column: the numbers first, then the categories."""
        return np.array([len(slots) + 1 for slots in self.knots + self.encoder.levels])

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's slots start, when all are laid end to end."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def widths(self) -> np.ndarray:
        """The scaled length of each slot; 0 for levels and gaps."""
        widths = np.zeros(self.sizes.sum())
        for start, knots in zip(self.starts, self.knots, strict=False):
            padded = np.concatenate([knots[:1] - 1, knots, knots[-1:] + 1])
            widths[start + 1 : start + 1 + len(knots)] = (padded[2:] - padded[:-2]) / 2
        return widths

    @cached_property
    def constant(self) -> np.ndarray:
        """The numbers that have one value."""
        return np.flatnonzero([len(knots) == 3 for knots in self.knots])


@dataclass
class Space(Part):
    """A `grid` for tables, `directions` for rows whose columns share a unit, or both."""

    grid: Grid | None
    directions: Directions | None

    @classmethod
    def fit(cls, cells: Rows, is_category: np.ndarray | None, is_vector: bool) -> "Space":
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
        encoded, constant = self.grid.encoder(self.cells), self.grid.constant
        encoded[:, constant] = np.trunc(
            encoded[:, constant].clip(-_FLAG_DEVIATIONS, _FLAG_DEVIATIONS)
        )
        return encoded

    @cached_property
    def numbers(self) -> np.ndarray:
        """A table's scaled numbers, of shape (n_numbers, n_rows)."""
        return np.ascontiguousarray(self.encoded[:, : len(self.grid.knots)].T)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each cell's position on the grid, of shape (n_columns, n_rows)."""
        encoder, n_numbers = self.grid.encoder, len(self.numbers)
        positions = np.empty((len(self.grid.sizes), len(self.cells)))
        positions[:n_numbers] = self._located.real
        positions[:n_numbers][np.isnan(self.cells).T[encoder.numbers]] = 0
        for row, (column, keys) in enumerate(zip(encoder.categories, encoder.levels, strict=True)):
            positions[n_numbers + row] = level_codes(self.cells[:, column], keys)
        return positions

    @cached_property
    def points(self) -> np.ndarray | sparse.csr_array:
        """Coordinates in which Euclidean distance is meaningful."""
        if self.space.directions is not None:
            return self.space.directions(self.cells)
        # Ranks spread out the crowded values of a skewed column; scaled values keep its tails.
        points = self.encoded.copy()
        points[:, : len(self.numbers)] = (self.numbers + 12**0.5 * (self._located.imag - 0.5)).T / 2
        return points

    def slot_counts(self, rows: np.ndarray) -> np.ndarray:
        """Return how many of the given rows lie in each slot."""
        lower, weight = (part[:, rows].ravel() for part in self._between)
        n_slots = self.grid.sizes.sum()
        return (
            np.bincount(lower, 1 - weight, n_slots)
            + np.bincount(lower + 1, weight, n_slots + 1)[:-1]
        )

    def look_up(self, by_slot: np.ndarray) -> np.ndarray:
        """Return each cell's value, interpolated from one value per slot."""
        lower, weight = self._between
        return by_slot[lower] + weight * np.diff(by_slot, append=0)[lower]

    @cached_property
    def _between(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's lower slot, and its weight in the next."""
        lower = self.positions.astype(int)
        return lower + self.grid.starts[:, None], self.positions - lower

    @cached_property
    def _located(self) -> np.ndarray:
        """Positions and ranks of the numbers, as one complex number to search only once."""
        located = np.empty(self.numbers.shape, dtype=complex)
        for row, (knots, ranks) in enumerate(zip(self.grid.knots, self.grid.ranks, strict=True)):
            slots = np.arange(1, len(knots) + 1)
            located[row] = np.interp(self.numbers[row], knots, slots + 1j * ranks)
        return located
