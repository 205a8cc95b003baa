"""Coordinates that are linear in the rows, so that a map on them folds into a layer."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._geometry.column_weights import sparse_weights
from sklearn_unsuprisk._geometry.components import Components
from sklearn_unsuprisk._geometry.space import MAX_DEVIATIONS, N_COMPONENTS
from sklearn_unsuprisk._table.encoding import robust_scale
from sklearn_unsuprisk._validation import Rows


@dataclass
class LinearSpace:
    """The main components of scaled columns: a map that folds into a linear layer."""

    weights: np.ndarray
    components: Components

    @classmethod
    def fit(cls, rows: Rows, rng: np.random.Generator) -> LinearSpace:
        """Fit to finite numbers."""
        if sparse.issparse(rows):
            weights = sparse_weights(rows)
            scaled = sparse.csr_array(rows) @ sparse.diags_array(weights)
        else:
            rows = rows.reshape(len(rows), -1).astype(float)
            center, scale = robust_scale(rows)
            weights, middle = 1 / scale, center / scale
            scaled = (rows * weights).clip(middle - MAX_DEVIATIONS, middle + MAX_DEVIATIONS)
        return cls(weights, Components.fit(scaled, N_COMPONENTS, rng))

    def __call__(self, rows: Rows) -> np.ndarray:
        """Return the rows' coordinates, with wild ones drawn in."""
        scaled = rows.reshape(rows.shape[0], -1) @ sparse.diags_array(self.weights)
        limit = MAX_DEVIATIONS * np.sqrt(len(self.weights))
        return self.components(scaled).clip(-limit, limit)

    def on_columns(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewrite weights on the coordinates as weights, and a bias, on the rows."""
        on_scaled = self.components.axes @ weight
        bias = -self.components.center @ on_scaled
        on_scaled *= self.weights[:, None]
        return on_scaled, bias
