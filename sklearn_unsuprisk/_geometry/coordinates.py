"""Coordinates in which the rows of any table can be compared."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._geometry.column_weights import clustering_weights
from sklearn_unsuprisk._geometry.components import Components
from sklearn_unsuprisk._geometry.grid import Grid
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import Vectors, flatten
from sklearn_unsuprisk._validation import Rows

# This bounds the cost of everything that is fitted on the coordinates.
N_COMPONENTS = 100
# Clipping scaled cells here stops a few wild rows from passing for a class.
MAX_DEVIATIONS = 10.0
# How far each number moves towards its rank, which is interpolated within this many bins.
_RANK_WEIGHT, _N_BINS = 0.8, 16


@dataclass
class Coordinates(Part):
    """Principal components of scaled columns, which may first be ranked or weighted.

    Wide sparse rows are only scaled, as `Vectors`, so that they stay sparse.
    """

    encoder: Encoder | Vectors
    grid: Grid | None = None
    weights: np.ndarray | None = None
    components: Components = field(default_factory=lambda: Components(np.empty(0), np.empty(0)))

    @classmethod
    def linear(cls, rows: Rows, rng: np.random.Generator, n_components: int = N_COMPONENTS) -> Self:
        """Fit to finite numbers. Weights on these coordinates `fold` into a linear layer."""
        if sparse.issparse(rows):
            return cls(Vectors.by_deviation(rows))._rotate(rows, rng, n_components)
        rows = flatten(rows)
        encoder = Encoder.fit(rows, is_category=np.zeros(rows.shape[1], dtype=bool))
        return cls(encoder)._rotate(rows, rng, n_components)

    @classmethod
    def ranked(cls, cells: Rows, table: Table, rng: np.random.Generator) -> Self:
        """Fit with a partial quantile transform, which spreads out a skewed column's values."""
        if sparse.issparse(cells):
            return cls.linear(cells, rng)
        grid = Grid.fit(flatten(cells), table.is_category, _N_BINS)
        return cls(grid.encoder, grid)._rotate(cells, rng)

    @classmethod
    def for_clustering(cls, cells: Rows, table: Table, rng: np.random.Generator) -> Self:
        """Fit with weights that stress the columns in which groups show.

        Classes that have no labels show only as empty stretches between the rows, which a
        quantile transform would close.
        """
        if sparse.issparse(cells):
            return cls.linear(cells, rng)
        cells = flatten(cells)
        encoder = Encoder.fit(cells, table.is_category)
        weights = clustering_weights(encoder(cells, MAX_DEVIATIONS), encoder, table.is_date)
        return cls(encoder, weights=weights)._rotate(cells, rng)

    def __call__(self, cells: Rows) -> np.ndarray:
        """Return where some cells lie."""
        return self.of_columns(self.columns(cells))

    def columns(self, cells: Rows) -> np.ndarray:
        """Return the encoded columns or, where those stay sparse, their components."""
        encoded = self._encode(cells)
        return self.components(encoded) if sparse.issparse(encoded) else encoded

    def of_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the coordinates of what `columns` gave."""
        return self.components(columns) if isinstance(self.encoder, Encoder) else columns

    def fold(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewrite weights on `linear` coordinates as weights, and a bias, on the rows."""
        on_scaled = self.components.axes @ weight
        on_rows = on_scaled / self.encoder.scale[:, None]
        bias = -self.components.center @ on_scaled
        if isinstance(self.encoder, Encoder):
            bias -= self.encoder.center @ on_rows
        return on_rows, bias

    def _encode(self, cells: Rows) -> Rows:
        if isinstance(self.encoder, Vectors):
            return self.encoder(cells)
        cells = flatten(cells)
        encoded = self.encoder(cells, MAX_DEVIATIONS)
        if self.grid is not None:
            numbers = encoded[:, : self.grid.n_numbers].T
            # Dates run on, and a head must not follow them beyond those that it has seen.
            seen = np.ascontiguousarray(numbers).clip(*self.grid.limits)
            numbers[:] = self.grid.towards_ranks(seen, self.grid.locate(cells, seen), _RANK_WEIGHT)
        return encoded if self.weights is None else encoded * self.weights

    def _rotate(
        self, cells: Rows, rng: np.random.Generator, n_components: int = N_COMPONENTS
    ) -> Self:
        self.components = Components.fit(self._encode(cells), n_components, rng)
        return self
