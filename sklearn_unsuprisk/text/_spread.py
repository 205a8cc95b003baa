"""How far a document's embedding lies from the normal ones, given how those vary."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._training.rows import scoring_dtype

# Keeps the logarithm finite where all embeddings are equal.
_FLOOR = 1e-6


class Spread(PlainModule):
    """The log of a shrunk Mahalanobis distance."""

    center: Tensor
    whitening: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width=width)
        self.register_buffer("center", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("whitening", torch.zeros(width, width, dtype=torch.float64))

    @classmethod
    def fit(cls, directions: Tensor, groups: Iterable[np.ndarray]) -> tuple[Spread, np.ndarray]:
        """Return the module, and each row's value had its group of rows been left out."""
        n_rows, width = directions.shape
        self = cls(width).to(directions.device)
        self.center = directions.double().mean(0)
        centred = directions - self.center
        scatter, axes = torch.linalg.eigh(centred.T @ centred)
        self.whitening = (axes / (scatter + scatter.mean() + _FLOOR).sqrt()).contiguous()

        whitened, left_out = (centred @ self.whitening).cpu().numpy(), np.empty(n_rows)
        for rows in groups:
            # Woodbury's identity takes the rows out of the scatter, and `shift` out of the mean.
            identity = np.eye(len(rows))
            shift = identity + 1 / (n_rows - len(rows))
            leverage = whitened[rows] @ whitened[rows].T @ shift
            left_out[rows] = np.diag(shift @ np.linalg.solve(identity - leverage, leverage))
        return self, np.log(left_out + _FLOOR)

    def forward(self, directions: Tensor) -> Tensor:
        """Return a value per row, higher for outliers."""
        dtype = scoring_dtype(directions.device)
        whitened = (directions - self.center).to(dtype) @ self.whitening.to(dtype)
        return (whitened.square().sum(1) + _FLOOR).log()
