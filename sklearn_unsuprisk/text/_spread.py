"""How far a document's mean vector lies from the normal ones, given how those vary."""

import torch
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule

_FLOOR = 1e-6


class Spread(PlainModule):
    """The negative log of a shrunk Mahalanobis distance."""

    center: Tensor
    whitening: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width=width)
        self.register_buffer("center", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("whitening", torch.zeros(width, width, dtype=torch.float64))

    @classmethod
    def fit(cls, directions: Tensor) -> tuple["Spread", Tensor]:
        """Return the module, and each row's value had it been left out."""
        n_rows, width = directions.shape
        self = cls(width).to(directions.device)
        self.center = directions.double().mean(0)
        centred = directions - self.center
        scatter, axes = torch.linalg.eigh(centred.T @ centred)
        self.whitening = (axes / (scatter + scatter.mean() + _FLOOR).sqrt()).contiguous()
        # The Sherman-Morrison formula removes a row from the mean and the scatter.
        leverage, inflation = self._squared(directions), n_rows / (n_rows - 1)
        left_out = inflation**2 * leverage / (1 - inflation * leverage).clamp(min=_FLOOR)
        return self, -(left_out + _FLOOR).log()

    def _squared(self, directions: Tensor) -> Tensor:
        return ((directions - self.center) @ self.whitening).square().sum(1)

    def forward(self, directions: Tensor) -> Tensor:
        """Return a value per row, higher for normal ones."""
        return -(self._squared(directions) + _FLOOR).log()
