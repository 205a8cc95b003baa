"""Compare vectors by their directions, as embeddings and word counts are meant to be."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from sklearn_unsuprisk._geometry.dense_columns import DenseColumns
from sklearn_unsuprisk._geometry.lengths import Lengths
from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.vectors import LARGEST, Vectors
from sklearn_unsuprisk._validation import Rows


@dataclass
class Directions(Part):
    """Gives every row its direction, and the length that `lengths` leaves it."""

    # Of sparse rows. They are no part of the direction, and stand beside it.
    dense: DenseColumns | None
    vectors: Vectors
    lengths: Lengths
    # Counts and weights are compared by their cube roots, or the largest would decide alone.
    takes_roots: bool
    center: np.ndarray | None = None
    unit: float = 1.0

    @classmethod
    def fit(cls, cells: Rows) -> Directions:
        """Fit to shuffled rows."""
        dense = DenseColumns.fit(cells[:1000]) if sparse.issparse(cells) else None
        cells = dense.split(cells)[0] if dense else cells
        vectors = Vectors.fit(cells)
        scaled = vectors(cells[:1000])
        takes_roots = bool((scaled < 0).sum() < 0.01 * (scaled > 0).sum())
        lengths = Lengths.fit(scaled, _cube_roots(scaled.copy()) if takes_roots else scaled)
        self = cls(dense, vectors, lengths, takes_roots)
        if not sparse.issparse(scaled):
            # Centred, or a large offset would swamp the distances' precision.
            points = self(cells[:200])
            self.center = np.median(points, axis=0)
            self.unit = _usual_distance(points - self.center)
        return self

    def __call__(self, cells: Rows) -> Rows:
        """Return the points, with a last coordinate that sets empty and short rows apart."""
        cells, *numbers = self.dense.split(cells) if self.dense else [cells]
        scaled: Rows = self.vectors(cells)
        lengths, shortfalls = self.lengths(scaled)
        own = row_norms(_cube_roots(scaled) if self.takes_roots else scaled)
        is_empty = own == 0
        factors, last = lengths / (own + is_empty), (is_empty + self.unit * shortfalls)[:, None]
        if sparse.issparse(scaled):
            scaled.data *= factors.repeat(np.diff(scaled.indptr))
            return sparse.hstack([scaled, *numbers, sparse.csr_array(last)], format="csr")
        points = np.hstack([scaled * factors[:, None], last])
        if self.center is None:
            return points
        return ((points - self.center) / self.unit).clip(-LARGEST, LARGEST)


def _usual_distance(points: np.ndarray) -> float:
    """Return how far a usual point's nearest tenth reaches.

    In this unit, the distances of every fold are alike. The points' radius varies far more.
    """
    squares = np.quantile(squared_distances(points, points), 0.1, axis=1, method="higher")
    # Below this share of the mean, a distance is rounding noise between copies.
    is_apart = squares > 1e-9 * np.square(points).sum(1).mean()
    return float(np.sqrt(np.median(squares[is_apart]))) if is_apart.any() else 1.0


def _cube_roots(rows: Rows) -> Rows:
    """Take them in place."""
    values = rows.data if sparse.issparse(rows) else rows
    np.cbrt(values, out=values)
    return rows
