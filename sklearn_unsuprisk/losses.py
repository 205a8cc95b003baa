"""Training criteria: plain torch modules for any training loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

__all__ = ["NonNegativeBregmanLoss", "UnsupervisedRiskLoss"]

# Keeps the square root differentiable when a group's scores are all tied.
_VARIANCE_FLOOR = 1e-12
# exp() continues along its tangent from here, so that float32 never overflows.
_LARGEST_EXPONENT = 30.0


class UnsupervisedRiskLoss(nn.Module):
    """Classification risk of unlabeled scores, given the class prior.

    The scores are split at their `p0` quantile, each side is modelled as a
    Gaussian, and the margin loss is integrated against the two Gaussians
    (Equations 2 and 3 of Cerisara, Caillon and Le Berre, 2021).

    Parameters
    ----------
    p0 : float
        Share of the low-scoring class, strictly between 0 and 1.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss.

    Examples
    --------
    >>> import torch
    >>> from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
    >>> risk = UnsupervisedRiskLoss(p0=0.5)
    >>> separated = torch.tensor([-3.1, -2.9, 2.9, 3.1])
    >>> mixed = torch.tensor([-0.2, -0.1, 0.1, 0.2])
    >>> round(risk(separated).item(), 2), round(risk(mixed).item(), 2)
    (0.0, 0.85)
    """

    nodes: Tensor
    weights: Tensor

    def __init__(self, p0: float, loss: str = "hinge") -> None:
        super().__init__()
        if not 0 < p0 < 1:
            raise ValueError(f"p0 must be a share in the range (0, 1), got {p0!r}.")
        if loss not in ("hinge", "exponential", "logistic"):
            raise ValueError(f"loss must be 'hinge', 'exponential' or 'logistic', got {loss!r}.")
        self.p0 = p0
        self.loss = loss
        if loss == "logistic":
            nodes, weights = np.polynomial.hermite_e.hermegauss(96)
            self.register_buffer("nodes", torch.tensor(nodes), persistent=False)
            self.register_buffer("weights", torch.tensor(weights / weights.sum()), persistent=False)

    def forward(self, scores: Tensor, target: Tensor | None = None) -> Tensor:
        """Return the risk of `scores`, of shape (n,) or (n, 1).

        `target` is ignored. It lets loops that pass one use this criterion.
        """
        if scores.ndim == 0 or scores.numel() != len(scores):
            raise ValueError(
                f"Expected one score per row, got shape {tuple(scores.shape)}. "
                "With two logits, pass logits[:, 1] - logits[:, 0]."
            )
        return self.of_each(scores.reshape(-1))

    def of_each(self, scores: Tensor) -> Tensor:
        """Return one risk per model, from scores of shape (..., n)."""
        n_rows = scores.shape[-1]
        if n_rows < 2:
            raise ValueError(f"The risk needs at least 2 scores, got {n_rows}.")
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        n_low = min(max(round(self.p0 * n_rows), 1), n_rows - 1)
        lowest = scores.detach().topk(n_low, largest=False, sorted=False).indices
        is_low = torch.zeros_like(scores).scatter_(-1, lowest, 1.0)
        shares = torch.stack([is_low / n_low, (1 - is_low) / (n_rows - n_low)])
        mean = (shares * scores).sum(-1)
        variance = (shares * (scores - mean.unsqueeze(-1)).square()).sum(-1)
        return self.of_gaussians(mean, (variance + _VARIANCE_FLOOR).sqrt())

    def of_gaussians(self, mean: Tensor, std: Tensor) -> Tensor:
        """Return the risk of two Gaussians; the first axis is (class 0, class 1)."""
        wrong_side = torch.stack([mean[0], -mean[1]])
        if self.loss == "hinge":
            z = ((1 + wrong_side) / std).clamp(-40, 40)
            density = torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
            risks = (1 + wrong_side) * torch.special.ndtr(z) + std * density
        elif self.loss == "exponential":
            exponent = wrong_side + std.square() / 2
            capped = exponent.clamp(max=_LARGEST_EXPONENT)
            risks = capped.exp() * (1 + (exponent - capped))
        else:
            points = wrong_side.unsqueeze(-1) + std.unsqueeze(-1) * self.nodes.to(mean)
            risks = softplus(points) @ self.weights.to(mean)
        return self.p0 * risks[0] + (1 - self.p0) * risks[1]


def _log_softplus(output: Tensor) -> Tensor:
    # softplus underflows far to the left, where its logarithm is the identity.
    clamped = output.clamp(min=-30.0)
    return softplus(clamped).log() + (output - clamped)


class _Divergence(NamedTuple):
    """A Bregman divergence as functions of the network's output and of C."""

    log_ratio: Callable[[Tensor, float], Tensor]
    l1: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor, float], Tensor]  # l2 = C * l1 - slope


_DIVERGENCES = {
    "lsif": _Divergence(
        log_ratio=lambda g, c: _log_softplus(g),
        l1=lambda g: softplus(g).square() / 2,
        slope=lambda g, c: softplus(g),
    ),
    "ukl": _Divergence(
        log_ratio=lambda g, c: _log_softplus(g),
        l1=softplus,
        slope=lambda g, c: _log_softplus(g),
    ),
    "bkl": _Divergence(
        log_ratio=lambda g, c: g,
        l1=softplus,
        slope=lambda g, c: logsigmoid(g),
    ),
    "pu": _Divergence(
        log_ratio=lambda g, c: logsigmoid(g) - math.log(c),
        l1=softplus,
        slope=lambda g, c: c * g,
    ),
}


class NonNegativeBregmanLoss(nn.Module):
    """Bregman divergence of a density ratio, kept from running away (D3RE).

    With ``C = 1 / upper_bound`` the loss is
    ``max(0, E_de[l1] - C * E_nu[l1]) + E_nu[l2]`` (Kato and Teshima, 2021).
    It takes a network's unconstrained outputs ``g``; :meth:`ratio` turns them
    into the density ratio.

    Parameters
    ----------
    loss : {"pu", "lsif", "ukl", "bkl"}, default="pu"
        The divergence. The ratio is ``upper_bound * sigmoid(g)`` for "pu",
        ``softplus(g)`` for "lsif" and "ukl", and ``exp(g)`` for "bkl".

    upper_bound : float, default=3.0
        A bound on the true ratio, at least 1.

    correction : {"clamp", "ascent"} or None, default="clamp"
        What happens when the bracket is negative. "clamp" is the formula.
        "ascent" has the same value, but its gradient only raises the bracket,
        as in the authors' experiments. None is the plain divergence.

    Examples
    --------
    >>> import torch
    >>> from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
    >>> criterion = NonNegativeBregmanLoss("pu", upper_bound=2.0)
    >>> numerator, denominator = torch.tensor([2.0, 3.0]), torch.tensor([2.5, -3.0])
    >>> round(criterion(numerator, denominator).item(), 3)
    0.064
    >>> criterion.ratio(torch.zeros(1))
    tensor([1.])
    """

    def __init__(
        self,
        loss: str = "pu",
        upper_bound: float = 3.0,
        correction: str | None = "clamp",
    ) -> None:
        super().__init__()
        if loss not in _DIVERGENCES:
            raise ValueError(f"loss must be one of {list(_DIVERGENCES)}, got {loss!r}.")
        if not 1 <= upper_bound < math.inf:
            raise ValueError(f"upper_bound must be finite and at least 1, got {upper_bound!r}.")
        if correction not in ("clamp", "ascent", None):
            raise ValueError(f"correction must be 'clamp', 'ascent' or None, got {correction!r}.")
        self.loss = loss
        self.upper_bound = upper_bound
        self.correction = correction

    def forward(self, numerator: Tensor, denominator: Tensor) -> Tensor:
        """Return the loss, from one output per row of each sample."""
        return self.of_each(numerator.reshape(-1), denominator.reshape(-1))

    def of_each(self, numerator: Tensor, denominator: Tensor) -> Tensor:
        """Return one loss per model, from outputs of shape (..., n)."""
        if 0 in (numerator.shape[-1], denominator.shape[-1]):
            raise ValueError("The loss needs at least one row of each sample.")
        divergence, c = _DIVERGENCES[self.loss], 1 / self.upper_bound
        shared = c * divergence.l1(numerator).mean(-1)
        bracket = divergence.l1(denominator).mean(-1) - shared
        l2 = shared - divergence.slope(numerator, c).mean(-1)
        if self.correction is None:
            return bracket + l2
        value = bracket.relu() + l2
        if self.correction == "clamp":
            return value
        return torch.where(bracket < 0, value.detach() + (bracket.detach() - bracket), value)

    def log_ratio(self, output: Tensor) -> Tensor:
        """Return the logarithm of the density ratio that `output` stands for."""
        return _DIVERGENCES[self.loss].log_ratio(output, 1 / self.upper_bound)

    def ratio(self, output: Tensor) -> Tensor:
        """Return the density ratio that `output` stands for."""
        return self.log_ratio(output).exp()
