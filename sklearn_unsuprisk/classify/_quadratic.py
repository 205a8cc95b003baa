"""Splits of two groups that differ in spread, which no linear score can find."""

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._training.rows import apply_module

N_AXES = 20
_RIDGE = 0.002


def split_at(scores: Tensor, p0: float) -> Tensor:
    """Return whether each score (n_splits, n) lies above its row's `p0` quantile."""
    n_rows = scores.shape[1]
    n_low = min(max(round(p0 * n_rows), 1), n_rows - 1)
    lowest = scores.topk(n_low, largest=False, sorted=False).indices
    return torch.ones_like(scores, dtype=torch.bool).scatter_(1, lowest, False)


def quadratic(features: Tensor, forms: Tensor) -> Tensor:
    """Return ``[z, 1] @ Q @ [z, 1]`` for each row z, and each of any number of forms Q."""
    extended = torch.nn.functional.pad(features, (0, 1), value=1.0)
    return (extended @ forms * extended).sum(-1)


def _moments(features: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    weights = members.to(features) / members.sum(1, keepdim=True)
    mean = weights @ features
    covariance = (weights[:, None] * features.T) @ features - mean[:, :, None] * mean[:, None]
    return mean, covariance + _RIDGE * torch.eye(features.shape[1]).to(features)


def gaussian_gain(features: Tensor, is_high: Tensor) -> Tensor:
    """Log-likelihood per row that each split gains with a Gaussian for each side."""
    whole, low, high = (
        _moments(features, members)[1].logdet()
        for members in (torch.ones_like(is_high[:1]), ~is_high, is_high)
    )
    share = is_high.to(features).mean(1)
    return (whole - share * high - (1 - share) * low) / 2


def refine_splits(features: Tensor, is_high: Tensor, p0: float) -> tuple[Tensor, Tensor]:
    """Alternate between a Gaussian per side and the split by their likelihood ratio.

    Returns the splits, and for each the form of its `quadratic` score.
    """
    for _ in range(12):
        forms = _negative_log_density(features, ~is_high) - _negative_log_density(features, is_high)
        is_high = split_at(quadratic(features, forms), p0)
    return is_high, forms


def _negative_log_density(features: Tensor, members: Tensor) -> Tensor:
    mean, covariance = _moments(features, members)
    identity = torch.eye(features.shape[1]).to(features).expand_as(covariance)
    centring = torch.cat([identity, -mean[:, :, None]], dim=2)
    return centring.mT @ torch.linalg.solve(covariance, centring) / 2


class TableScore(PlainModule):
    """The built-in classifier: linear in the components, plus an optional quadratic term."""

    form: Tensor

    def __init__(self, n_components: int, n_quadratic: int) -> None:
        super().__init__(n_components=n_components, n_quadratic=n_quadratic)
        self.n_quadratic = n_quadratic
        self.register_buffer("form", torch.zeros(n_quadratic + 1, n_quadratic + 1))
        self.layer = torch.nn.Linear(n_components + bool(n_quadratic), 1)

    def features(self, components: Tensor) -> Tensor:
        """Return the input of the last layer."""
        if not self.n_quadratic:
            return components
        # Squashed, since the risk takes each group's scores to be Gaussian.
        squashed = quadratic(components[:, : self.n_quadratic], self.form).asinh()
        return torch.column_stack([components, squashed])

    @torch.no_grad()
    def agree_with(self, scores: np.ndarray, components: np.ndarray) -> None:
        """Negate this score if it runs against `scores`."""
        if apply_module(self, components)[:, 0] @ (scores - scores.mean()) < 0:
            self.layer.weight.neg_()
            self.layer.bias.neg_()

    def forward(self, components: Tensor) -> Tensor:
        """Return scores of shape (n, 1)."""
        return self.layer(self.features(components))
