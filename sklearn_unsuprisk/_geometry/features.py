"""What a fitted head reads: a row's coordinates, and its closeness to some landmarks."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._geometry.neighbors import squared_distances
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.reading import Table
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
    """What a head gets for the rows that `table` reads."""

    table: Table
    coordinates: Coordinates
    landmarks: Landmarks | None = None

    def of_cells(self, cells: Rows) -> np.ndarray:
        """Return the features of a batch of cells."""
        coordinates = self.coordinates(cells)
        return coordinates if self.landmarks is None else self.landmarks(coordinates)
