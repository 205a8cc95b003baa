"""Coordinates in which the rows of any table can be compared."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._geometry.column_weights import clustering_weights, sparse_weights
from sklearn_unsuprisk._geometry.components import Components
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._validation import Rows

# This bounds the cost of everything that is fitted on the coordinates.
N_COMPONENTS = 100
# Clipping scaled cells here stops a few wild rows from passing for a class.
MAX_DEVIATIONS = 10.0
# How far each number moves towards its rank, which is interpolated between this many quantiles.
_RANK_WEIGHT, _N_KNOTS = 0.8, 17


@dataclass
class RowSpace(Part):
    """Principal components of encoded rows, after a partial quantile transform of the numbers.

    Wide sparse rows have no `encoder`: they stay sparse, and are only weighted.
    """

    table: Table
    encoder: Encoder | None
    # Each number's value at some quantiles, and what those are mapped to.
    knots: np.ndarray | None
    heights: np.ndarray | None
    weights: np.ndarray
    components: Components

    @classmethod
    def fit(
        cls,
        table: Table,
        cells: Rows,
        rng: np.random.Generator,
        for_clustering: bool = False,
    ) -> RowSpace:
        """Fit to some cells.

        Classes that have no labels show only as empty stretches between the rows, which the
        quantile transform would close. So `for_clustering` weighs the columns instead.
        """
        self = cls(table, None, None, None, np.ones(1), Components(np.empty(0), np.empty(0)))
        if sparse.issparse(cells):
            self.weights = sparse_weights(cells)
        else:
            cells = cells.reshape(len(cells), -1)
            self.encoder = Encoder.fit(cells, table.is_category)
            encoded = self.encoder(cells, MAX_DEVIATIONS)
            if for_clustering:
                self.weights = clustering_weights(encoded, self.encoder, table.is_date)
            else:
                self.knots, self.heights = _quantile_knots(encoded[:, : len(self.encoder.numbers)])
        self.components = Components.fit(self.encode(cells), N_COMPONENTS, rng)
        return self

    def encode(self, cells: Rows) -> Rows:
        """Return the encoded columns, before they are rotated."""
        if self.encoder is None:
            return sparse.csr_array(cells) @ sparse.diags_array(self.weights)
        cells = cells.toarray() if sparse.issparse(cells) else cells
        encoded = self.encoder(
            cells.reshape(len(cells), math.prod(cells.shape[1:])).astype(float, copy=False),
            MAX_DEVIATIONS,
        )
        if self.knots is not None and self.heights is not None:
            numbers = encoded[:, : len(self.knots)]
            numbers[:] = _interpolated(numbers.T, self.knots, self.heights).T
        return encoded * self.weights if len(self.weights) > 1 else encoded

    def columns(self, cells: Rows) -> np.ndarray:
        """Return the encoded columns or, where those stay sparse, their components."""
        encoded = self.encode(cells)
        return self.components(encoded) if self.encoder is None else encoded

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        """Return the main components of what `columns` gave."""
        return columns if self.encoder is None else self.components(columns)


def _quantile_knots(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.linspace(0, len(numbers) - 1, _N_KNOTS).astype(int)
    knots = np.sort(numbers, axis=0)[quantiles].T
    ranks = np.sign(knots[:, :, None] - knots[:, None]).mean(2) * np.sqrt(3)
    return knots, _RANK_WEIGHT * ranks + (1 - _RANK_WEIGHT) * knots


def _interpolated(numbers: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return `np.interp` of each row of `numbers`, for all at once and without its searches."""
    numbers = np.ascontiguousarray(numbers).clip(knots[:, :1], knots[:, -1:])
    widths, rises = np.diff(knots), np.diff(heights)
    slopes = np.divide(rises, widths, out=np.zeros(widths.shape), where=widths > 0)
    is_beyond = numbers >= knots.T[1:-1, :, None]
    first_segments = widths.shape[1] * np.arange(len(knots))[:, None]
    segments = first_segments + is_beyond.view(np.uint8).sum(0, dtype=np.uint8)
    along = numbers - knots[:, :-1].take(segments)
    return heights[:, :-1].take(segments) + slopes.take(segments) * along
