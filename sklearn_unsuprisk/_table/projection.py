"""Put columns on one scale and, where there are many, keep their main components."""

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._training.rows import MAX_DENSE_COLUMNS, to_tensor
from sklearn_unsuprisk._validation import Rows

# A Gaussian column spans about this many deviations. A column that is mostly constant,
# such as a corner pixel or a rare flag, is scaled by its span so that it isn't blown up.
_SPAN_IN_DEVIATIONS = 6.5
# Clipping scaled cells here stops a few wild rows from passing for a class.
WILD_LIMIT = 10.0
_FIT_VALUES = 2**23


class Projection(PlainModule):
    """An affine map of flattened rows, in float64, that ignores the columns' units.

    With `n_components` it also rotates onto the leading principal components, and with
    `residual` a last coordinate holds the length of what those leave out. `limit` clips
    the scaled values, unless it was fitted on wide sparse rows.
    """

    accepts_sparse = True
    center: Tensor
    scale: Tensor
    components: Tensor
    limit: Tensor

    def __init__(self, n_features: int, n_components: int | None, residual: bool) -> None:
        super().__init__(n_features=n_features, n_components=n_components, residual=residual)
        self.n_components, self.residual = n_components, residual
        self.register_buffer("limit", torch.full((n_features,), torch.inf, dtype=torch.float64))
        self.register_buffer("center", torch.zeros(n_features, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(n_features, dtype=torch.float64))
        self.register_buffer(
            "components", torch.zeros(n_features, n_components or 0, dtype=torch.float64)
        )

    @classmethod
    def fit(
        cls,
        X: Rows,
        shuffled: np.ndarray,
        device: torch.device,
        n_components: int | None,
        residual: bool = False,
        limit: float = torch.inf,
    ) -> "Projection":
        """Fit to as many of the `shuffled` row numbers as it needs."""
        width = int(np.prod(X.shape[1:]))
        stays_sparse = not isinstance(X, np.ndarray) and width > MAX_DENSE_COLUMNS
        n_rows = 20_000 if stays_sparse else int(np.clip(_FIT_VALUES // width, 500, 5000))
        rows = to_tensor(X[shuffled[:n_rows]], torch.float64, device, keep_sparse=True)
        if n_components is not None:
            n_components = min(n_components, width, len(rows))
        self = cls(width, n_components, residual).to(device)
        if rows.is_sparse:
            self._fit_sparse_columns(rows)
        else:
            rows = rows.flatten(1)
            self.limit.fill_(limit)
            self._fit_dense_columns(rows)
        if n_components is not None:
            self.components = _principal_axes(self._scaled(rows), n_components)
        return self

    def _fit_dense_columns(self, rows: Tensor) -> None:
        # A few wild cells must not set a column's scale.
        n_extreme = 1 + (len(rows) + 450) // 500
        columns = rows.T.contiguous()
        lowest = columns.topk(n_extreme, largest=False).values
        highest = columns.topk(n_extreme).values
        varies = lowest[:, -1] < highest[:, -1]
        low = torch.where(varies, lowest[:, -1], lowest[:, 0])
        high = torch.where(varies, highest[:, -1], highest[:, 0])
        clipped = rows.clamp(low, high)
        is_constant = high - low <= 1e-13 * low.abs()
        self.center = torch.where(is_constant, low, clipped.mean(0))
        std = (clipped - self.center).square().mean(0).sqrt()
        self.scale = torch.where(is_constant, 1.0, std.maximum((high - low) / _SPAN_IN_DEVIATIONS))
        if self.n_components is None:
            # A constant column has no scale, so any change in it counts as a rare flag would.
            self.scale[is_constant] = (1e-6 * low[is_constant].abs()).clamp(min=1e-12)
            self.limit[is_constant] = _SPAN_IN_DEVIATIONS

    def _fit_sparse_columns(self, rows: Tensor) -> None:
        columns, values = rows.indices()[1], rows.values()
        zeros = torch.zeros_like(self.center)
        self.center = zeros.index_add(0, columns, values) / len(rows)
        square = zeros.index_add(0, columns, values.square()) / len(rows)
        # Such columns share a unit, like TF-IDF weights; only those that dwarf it shrink.
        sizes = values[values != 0].abs()
        typical = sizes.median() if len(sizes) else 1.0
        self.scale = (square - self.center.square()).clamp(min=0).sqrt().clamp(min=typical)

    def _scaled(self, rows: Tensor) -> Tensor:
        """Scale the columns; only dense rows can be centred as well."""
        if rows.is_sparse:
            scaled = rows.clone()
            scaled.values().div_(self.scale[rows.indices()[1]])
            return scaled
        scaled = (rows.flatten(1) - self.center).div_(self.scale)
        return scaled.clamp_(-self.limit, self.limit)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the coordinates of each row."""
        scaled = self._scaled(rows)
        if self.n_components is None:
            return scaled
        coordinates = scaled @ self.components
        if scaled.is_sparse:
            coordinates -= (self.center / self.scale) @ self.components
        if not self.residual:
            return coordinates
        left_out = self._squared_length(scaled) - coordinates.square().sum(1)
        # The floor hides rounding noise where the components span every row.
        return torch.column_stack([coordinates, left_out.clamp(min=1e-4).sqrt()])

    def _squared_length(self, scaled: Tensor) -> Tensor:
        if not scaled.is_sparse:
            return scaled.square().sum(1)
        (rows, columns), values = scaled.indices(), scaled.values()
        center = self.center / self.scale
        terms = values * (values - 2 * center[columns])
        return center.square().sum().repeat(len(scaled)).index_add(0, rows, terms)

    def to_columns(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Rewrite weights on the components, (..., k), as weights and a bias on raw rows."""
        on_columns = weight.double() @ self.components.T / self.scale
        return on_columns, -(on_columns @ self.center)


def _principal_axes(scaled: Tensor, n_components: int) -> Tensor:
    if scaled.shape[1] > 512:
        sketch = _sketch(scaled, min(n_components + 10, *scaled.shape))
        # Far faster than an SVD of so wide a matrix. Axes that no row spans become zero.
        values, mixes = (
            part.flip(-1)[..., :n_components] for part in torch.linalg.eigh(sketch @ sketch.T)
        )
        axes = sketch.T @ (mixes * torch.where(values > 1e-10 * values[0], values.rsqrt(), 0.0))
    else:
        axes = torch.linalg.eigh(scaled.T @ scaled).eigenvectors.flip(1)[:, :n_components]
    # The sign is arbitrary, and must not depend on rounding.
    tilt = torch.linspace(1, 2, len(axes), dtype=axes.dtype, device=axes.device)
    return (axes * torch.where(tilt @ axes < 0, -1.0, 1.0)).contiguous()


def _sketch(scaled: Tensor, rank: int) -> Tensor:
    """Return `rank` combinations of the centred rows that keep their leading axes."""
    # Wild cells would swamp float32.
    rows = scaled.float() if scaled.is_sparse else scaled.clamp(-1e3, 1e3).float()
    columns = rows.t().coalesce() if rows.is_sparse else rows.T
    basis = torch.randn(len(rows), rank).to(rows.device)
    for _ in range(3):
        # Combinations that sum to zero centre the rows without making them dense.
        basis = rows @ (columns @ (basis - basis.mean(0)))
        basis = torch.linalg.qr(basis - basis.mean(0)).Q
    return (columns @ (basis - basis.mean(0))).T.double()
