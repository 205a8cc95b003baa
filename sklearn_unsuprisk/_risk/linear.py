"""Minimise the risk of linear heads, from several starts at once."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._logits import centred, matching_offsets, spread_of
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._training.rows import RowSource
from sklearn_unsuprisk._training.trainer import Recipe, Trainer

# A whole sample fits in one batch. On whitened features, a few dozen steps converge.
_BATCH_SIZE = 3000
_N_STEPS = 40


class LinearSolutions(NamedTuple):
    """A head and its objective for each start, and the record of their training."""

    heads: list[Head]
    objectives: np.ndarray
    history: list[Any]


class _Heads(nn.Module):
    """Gives logits of shape (n_starts, n_classes, n)."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32))
        self.bias = nn.Parameter(torch.tensor(bias, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        return self.weight @ features.T + self.bias[..., None]


def minimise_linear(
    features: np.ndarray,
    starts: np.ndarray,
    penalty: np.ndarray,
    problem: RiskProblem,
    trainer: Trainer,
) -> LinearSolutions:
    """Minimise the problem's objective plus ``w @ penalty @ w`` on each margin's weights.

    `features` are centred. Each of the `starts` holds logits for their first rows, and the
    head closest to those is trained.
    """
    shares = problem.risk.shares
    # Coordinates in which gradient descent is fast.
    values, vectors = np.linalg.eigh(features.T @ features / len(features) + 10 * penalty)
    basis = vectors / np.sqrt(values.clip(min=1e-6))
    whitened, weights, biases = features @ basis, [], []
    first = whitened[: starts.shape[1]]
    for start in starts:
        weight = centred(first.T @ (start - start.mean(0))) / len(start)
        weight *= np.sqrt(len(shares) - 1) / spread_of(first @ weight)
        weights.append(weight.T)
        biases.append(matching_offsets(4 * first @ weight, shares) / 4)
    module = _Heads(np.array(weights), np.array(biases)).to(trainer.device)
    on_weights = module.weight.new_tensor(basis.T @ penalty @ basis * 2 / (len(shares) - 1))

    def penalties() -> Tensor:
        return (module.weight @ on_weights * module.weight).sum((1, 2))

    recipe = Recipe(
        partial(torch.optim.SGD, momentum=0.8),
        lr=0.35,
        n_steps=_N_STEPS,
        n_epochs=4,
        decays=True,
        max_grad_norm=(2 * len(starts)) ** 0.5,
    )
    source = RowSource(whitened, module)
    net = problem.minimise(module, source, trainer, recipe, _BATCH_SIZE, lambda s: s, penalties)
    with torch.no_grad():
        index = torch.tensor(np.r_[problem.population, problem.labeled], device=source.index_device)
        of_each = problem.terms(trainer.device)
        objectives = of_each(module(source(index)), index, len(problem.population)) + penalties()
    weight, bias = (p.detach().cpu().double().numpy() for p in (module.weight, module.bias))
    heads = [Head(basis @ w.T, b) for w, b in zip(weight, bias, strict=True)]
    return LinearSolutions(heads, objectives.cpu().numpy(), list(net.history))
