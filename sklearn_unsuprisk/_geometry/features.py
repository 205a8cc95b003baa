"""What a fitted head reads: a row's coordinates, and its closeness to some landmarks."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._geometry.space import RowSpace
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows


@dataclass
class Landmarks(Part):
    """Closeness to some rows, with which a head can draw any boundary."""

    unit: float
    points: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the features, followed by each row's closeness to each landmark."""
        distances = squared_distances(features / self.unit, self.points).astype(np.float32)
        # The floor hides rounding noise at a landmark itself.
        distances = np.sqrt(np.add(distances, 1e-4, out=distances), out=distances)
        return np.hstack([features, np.exp(np.negative(distances, out=distances), out=distances)])


@dataclass
class Features(Part):
    """What a head gets for the rows that a `RowSpace` reads."""

    space: RowSpace
    landmarks: Landmarks | None = None

    def coordinates(self, cells: Rows) -> np.ndarray:
        """Return where some cells lie in the space."""
        return self.space.components(self.space.encode(cells))

    def of_cells(self, cells: Rows) -> np.ndarray:
        """Return the features of a batch of cells."""
        coordinates = self.coordinates(cells)
        return coordinates if self.landmarks is None else self.landmarks(coordinates)
