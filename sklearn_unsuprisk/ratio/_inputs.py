"""Turn cells into what a ratio's networks take."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import Encoder
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.ratio._images import as_images

# Wide sparse rows keep so many, which a small network can't overfit quickly.
_N_COMPONENTS = 64


@dataclass
class NetworkInput(Part):
    """Encodes tables and compresses wide sparse rows. It never sees which sample a row is from.

    `kind` is "table", "sparse", "image", or "module" for the rows of a user's own.
    """

    kind: str
    encoder: Encoder | None = None
    coordinates: Coordinates | None = None

    @classmethod
    def fit(
        cls, cells: Rows, table: Table, has_module: bool, rng: np.random.Generator
    ) -> NetworkInput:
        """Fit to the cells of shuffled rows."""
        if has_module:
            return cls("module")
        if as_images(cells) is not None:
            return cls("image")
        if sparse.issparse(cells):
            return cls("sparse", coordinates=Coordinates.linear(cells[:20_000], rng, _N_COMPONENTS))
        return cls("table", Encoder.fit(flatten(cells[:5000]), table.is_category))

    def __call__(self, cells: Rows) -> Rows:
        """Return the networks' input."""
        if self.encoder is not None:
            return self.encoder(flatten(cells))
        if self.coordinates is not None:
            return self.coordinates(cells)
        return as_images(cells) if self.kind == "image" else cells
