"""Compare vectors by their directions, as embeddings and word counts are meant to be."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.vectors import LARGEST, Vectors
from sklearn_unsuprisk._validation import Rows

# Lengths that vary by more than this share, as documents' do, are drawn together.
_LENGTH_SPREAD = 0.02


@dataclass
class Directions(Part):
    """Gives every row length 1, and more the further its own is from the usual one.

    In Euclidean distance a short row is close to everything, and so would pass for an inlier.
    """

    vectors: Vectors
    length: float
    power: float
    # Counts and weights are compared by their cube roots, or the largest would decide alone.
    takes_roots: bool
    center: np.ndarray | None = None
    radius: float = 1.0

    @classmethod
    def fit(cls, cells: Rows) -> Directions:
        """Fit to shuffled rows."""
        vectors = Vectors.fit(cells)
        scaled = vectors(cells[:1000])
        lengths = row_norms(scaled)
        logs = np.log(lengths[lengths > 0]) if lengths.any() else np.zeros(1)
        spread = np.median(np.abs(logs - np.median(logs)))
        power = _LENGTH_SPREAD / max(spread, _LENGTH_SPREAD)
        takes_roots = (scaled < 0).sum() < 0.01 * (scaled > 0).sum()
        self = cls(vectors, float(np.exp(np.median(logs))), float(power), bool(takes_roots))
        if not sparse.issparse(scaled):
            # Centred, or a large offset would swamp the distances' precision.
            points = self(cells[:200])
            self.center = np.median(points, axis=0)
            self.radius = float(np.median(row_norms(points - self.center))) or 1.0
        return self

    def __call__(self, cells: Rows) -> Rows:
        """Return the points, with a last coordinate that gives rows of zeros a direction."""
        scaled: Rows = self.vectors(cells)
        values = scaled.data if sparse.issparse(scaled) else scaled
        own = row_norms(scaled)
        is_empty = own == 0
        stretch = np.exp(self.power * np.abs(np.log(own / self.length + is_empty))).clip(
            max=LARGEST
        )
        if self.takes_roots:
            np.cbrt(values, out=values)
            own = row_norms(scaled)
        factors, last = stretch / (own + is_empty), is_empty[:, None].astype(float)
        if sparse.issparse(scaled):
            values *= factors.repeat(np.diff(scaled.indptr))
            return sparse.hstack([scaled, sparse.csr_array(last)], format="csr")
        points = np.hstack([scaled * factors[:, None], last])
        if self.center is None:
            return points
        return ((points - self.center) / self.radius).clip(-LARGEST, LARGEST)
