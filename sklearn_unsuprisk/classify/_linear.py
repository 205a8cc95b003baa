"""Minimise the risk of linear scores, from several starts at once."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import RowSource
from sklearn_unsuprisk._training.trainer import Recipe, Trainer
from sklearn_unsuprisk.classify._objective import RiskProblem

_BATCH_SIZE = 3000


class LinearSolutions(NamedTuple):
    """One row of `weight` and one `bias` and `objective` per start."""

    weight: Tensor
    bias: Tensor
    objective: Tensor
    net: Net


class _Scores(nn.Module):
    """Scores of shape (n_starts, n), in coordinates where gradient descent is fast."""

    basis: Tensor

    def __init__(self, basis: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("basis", basis)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight @ self.basis.T, features.T)


def minimise_linear(
    features: Tensor, start_scores: Tensor, penalty: Tensor, problem: RiskProblem, trainer: Trainer
) -> LinearSolutions:
    """Minimise the problem's objective plus ``w @ penalty @ w``.

    `features` are centred. Each row of `start_scores` covers their first rows, and the
    linear score closest to it is a start.
    """
    head = features[: start_scores.shape[1]]
    second_moment = head.double().T @ head.double() / len(head)
    values, vectors = torch.linalg.eigh(second_moment + 10 * penalty.double())
    basis = (vectors / values.clamp(min=1e-6).sqrt()).to(features)

    whitened = head @ basis
    weight = (start_scores - start_scores.mean(1, keepdim=True)) @ whitened
    weight /= (weight @ whitened.T).std(1, correction=0, keepdim=True).clamp(min=1e-12)
    bias = -(weight @ whitened.T).quantile(problem.risk.p0, dim=1, keepdim=True)
    module = _Scores(basis, weight, bias)
    penalty = basis.T @ penalty.to(basis) @ basis

    def penalties() -> Tensor:
        return (module.weight @ penalty * module.weight).sum(1)

    recipe = Recipe(
        partial(torch.optim.SGD, momentum=0.8),
        lr=0.7,
        n_steps=60,
        decays=True,
        max_grad_norm=len(weight) ** 0.5,
    )
    source = RowSource(features, module)
    net = problem.minimise(module, source, trainer, recipe, _BATCH_SIZE, lambda s: s, penalties)
    with torch.no_grad():
        index = torch.tensor(np.r_[problem.population, problem.labeled], device=features.device)
        scores = module(features)[:, index]
        objective = problem.terms(features.device)(scores, index, len(problem.population))
        return LinearSolutions(
            module.weight @ basis.T, module.bias[:, 0].clone(), objective + penalties(), net
        )
