"""The leading principal components of encoded or wide sparse rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._validation import Rows

# Up to this width, the exact decomposition is the faster one.
_EXACT_WIDTH = 400


@dataclass
class Components(Part):
    """Coordinates ``(rows - center) @ axes`` on orthonormal axes, the widest first."""

    center: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, rows: Rows, n_components: int, rng: np.random.Generator) -> Components:
        """Keep at most `n_components` axes, and none but the first along which no row varies."""
        center = np.asarray(rows.mean(0), dtype=float).ravel()
        sketch = None
        if rows.shape[1] <= _EXACT_WIDTH:
            centred = (rows.toarray() if sparse.issparse(rows) else rows) - center
            values, axes = np.linalg.eigh(centred.T @ centred)
        else:
            sketch = _sketch(rows, min(n_components + 10, *rows.shape), rng)
            values, axes = np.linalg.eigh(sketch.T @ sketch)
        n_kept = np.clip(np.sum(values > 1e-9 * values[-1]), 1, n_components)
        values, axes = values[::-1][:n_kept], axes[:, ::-1][:, :n_kept].copy()
        if sketch is not None:
            axes = sketch @ (axes / np.sqrt(values.clip(min=1e-300)))
        # The sign is arbitrary, and must not depend on rounding.
        axes *= np.where(np.linspace(1, 2, len(axes)) @ axes < 0, -1, 1)
        return cls(center, axes)

    def __call__(self, rows: Rows) -> np.ndarray:
        """Return the rows' coordinates."""
        return rows @ self.axes - self.center @ self.axes


def _sketch(rows: Rows, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Return, as columns, `rank` combinations of the centred rows that keep their leading axes."""
    rows = rows.astype(np.float32)
    basis = rng.standard_normal((rows.shape[0], rank), dtype=np.float32)
    for _ in range(3):
        # Combinations that sum to zero centre the rows without making them dense.
        basis = rows @ (rows.T @ (basis - basis.mean(0)))
        basis = np.linalg.qr(basis - basis.mean(0)).Q
    return (rows.T @ (basis - basis.mean(0))).astype(float)
