"""Training criteria: plain torch modules for any training loop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from sklearn_unsuprisk._shares import SharesLike, read_shares

__all__ = ["NonNegativeBregmanLoss", "UnsupervisedRiskLoss"]

# Keeps the square root differentiable when a group's scores are all tied.
_VARIANCE_FLOOR = 1e-12
# exp() continues along its tangent from here, so that float32 never overflows.
_LARGEST_EXPONENT = 30.0
# Offsets move for at most so many rounds, or until two groups want only this share of the rows.
_ASSIGNMENT_ROUNDS, _CONTESTED_SHARE = 20, 0.01


class UnsupervisedRiskLoss(nn.Module):
    """Classification risk of unlabeled scores, given the class shares.

    The rows are assigned to groups of those sizes so that their total score is highest.
    Each group's margin over each other class is modelled as a Gaussian, and the margin
    loss is integrated against it. For two classes that is the split at the `p0` quantile,
    and Equations 2 and 3 of Cerisara, Caillon and Le Berre, 2021.

    Parameters
    ----------
    p0 : float, sequence of float or dict
        The share of class 0 of two, strictly between 0 and 1, or one share for each class.
        A dict's labels stand for the logits in sorted order.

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
    >>> round(UnsupervisedRiskLoss([0.5, 0.25, 0.25])(torch.zeros(8, 3)).item(), 2)
    2.0
    """

    nodes: Tensor
    weights: Tensor

    def __init__(self, p0: SharesLike, loss: str = "hinge") -> None:
        super().__init__()
        if loss not in ("hinge", "exponential", "logistic"):
            raise ValueError(f"loss must be 'hinge', 'exponential' or 'logistic', got {loss!r}.")
        self.p0 = p0
        self.loss = loss
        self.shares = read_shares(p0)
        if loss == "logistic":
            nodes, weights = np.polynomial.hermite_e.hermegauss(96)
            self.register_buffer("nodes", torch.tensor(nodes), persistent=False)
            self.register_buffer("weights", torch.tensor(weights / weights.sum()), persistent=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "shares": read_shares(state["p0"])})

    def forward(self, scores: Tensor, target: Tensor | None = None) -> Tensor:
        """Return the risk of `scores`, of shape (n, n_classes) or, for two, (n,) or (n, 1).

        `target` is ignored. It lets loops that pass one use this criterion.
        """
        n_classes = len(self.shares)
        if n_classes == 2 and scores.ndim and scores.numel() == len(scores):
            return self.of_each(scores.reshape(-1))
        if scores.shape[1:] != (n_classes,):
            raise ValueError(
                f"p0 describes {n_classes} classes, so expected scores of shape "
                f"(n, {n_classes}), got {tuple(scores.shape)}."
            )
        return self.of_logits(scores.T)

    def of_each(self, scores: Tensor) -> Tensor:
        """Return one risk per model, from the scores (..., n) of class 1 against class 0."""
        return self.of_logits(torch.stack([torch.zeros_like(scores), scores], dim=-2))

    def of_logits(self, logits: Tensor) -> Tensor:
        """Return one risk per model, from logits of shape (..., n_classes, n)."""
        if logits.shape[-1] < 2:
            raise ValueError(f"The risk needs at least 2 scores, got {logits.shape[-1]}.")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        moments, groups = [], _groups(logits.detach(), self.shares)
        # One gather for all, since the gradient of each is as large as the logits.
        rows = torch.cat(groups, -1).unsqueeze(-2).expand(*logits.shape[:-1], -1)
        by_group = logits.gather(-1, rows).split([group.shape[-1] for group in groups], -1)
        for k, own in enumerate(by_group):
            margins = own[..., k : k + 1, :] - own
            mean = margins.mean(-1, keepdim=True)
            moments += [mean[..., 0], (margins - mean).square().mean(-1)]
        mean, variance = torch.stack(moments[::2], -2), torch.stack(moments[1::2], -2)
        pair_weights = self.shares[:, None] * (1 - np.eye(len(self.shares)))
        risks = self._expected_loss(mean, (variance + _VARIANCE_FLOOR).sqrt())
        return (risks * risks.new_tensor(pair_weights)).sum((-2, -1))

    def of_gaussians(self, mean: Tensor, std: Tensor) -> Tensor:
        """Return the risk of two Gaussians; the first axis is (class 0, class 1)."""
        risks = self._expected_loss(torch.stack([-mean[0], mean[1]]), std)
        return self.shares[0] * risks[0] + self.shares[1] * risks[1]

    def _expected_loss(self, margin: Tensor, std: Tensor) -> Tensor:
        if self.loss == "hinge":
            z = ((1 - margin) / std).clamp(-40, 40)
            density = torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
            return (1 - margin) * torch.special.ndtr(z) + std * density
        if self.loss == "exponential":
            exponent = std.square() / 2 - margin
            capped = exponent.clamp(max=_LARGEST_EXPONENT)
            return capped.exp() * (1 + (exponent - capped))
        points = std.unsqueeze(-1) * self.nodes.to(margin) - margin.unsqueeze(-1)
        return softplus(points) @ self.weights.to(margin)


def _groups(logits: Tensor, shares: np.ndarray) -> list[Tensor]:
    """Return each class's rows (..., size), for the assignment with the highest total score.

    Each class takes the rows where it leads by most. Until hardly a row is wanted twice, each
    class's offset goes half of the way that would give it just those rows.
    """
    n_rows = logits.shape[-1]
    edges = np.rint(np.cumsum(shares) * n_rows)
    sizes = np.diff(edges, prepend=0).clip(1, n_rows - 1).astype(int).tolist()
    if len(sizes) == 2:  # the first round is exact
        lead = logits[..., 0, :] - logits[..., 1, :]
        return [
            (sign * lead).topk(sizes[k], sorted=False).indices for k, sign in enumerate((1, -1))
        ]
    logits = logits - logits.mean(-1, keepdim=True)
    for _ in range(_ASSIGNMENT_ROUNDS):
        first = logits.amax(-2, keepdim=True)
        is_first = logits == first
        second = logits.masked_fill(is_first, -torch.inf).amax(-2, keepdim=True)
        leads = logits - torch.where(is_first, second.where(second.isfinite(), first), first)
        tops = [leads[..., k, :].topk(size, sorted=False) for k, size in enumerate(sizes)]
        least = torch.stack([top.values.amin(-1) for top in tops], -1)
        is_contested = torch.cat([top.values for top in tops], -1) < 0
        if is_contested.float().mean() <= _CONTESTED_SHARE:
            break
        logits = logits - least.unsqueeze(-1) / 2
    return [top.indices for top in tops]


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
