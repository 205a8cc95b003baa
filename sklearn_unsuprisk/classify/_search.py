"""Find the built-in classifier: many starts, all trained, the best one kept."""

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Trainer, fitted_net
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.classify._graph import NeighborGraph
from sklearn_unsuprisk.classify._linear import LinearSolutions, minimise_linear
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.classify._quadratic import (
    N_AXES,
    TableScore,
    gaussian_gain,
    quadratic,
    refine_splits,
    split_at,
)

GRAPH_ROWS = 3000
_RIDGE = 0.001
_SMOOTHNESS = 0.1
_CUT_WEIGHT = 0.25
# A quadratic split always fits better, so it has to win by this factor.
_QUADRATIC_MARGIN = 1.5


def search_table_score(
    components: np.ndarray, supervised: np.ndarray | None, problem: RiskProblem, trainer: Trainer
) -> Net:
    """Return a net that holds the best `TableScore` for the principal `components`.

    The population's rows come first, in random order. `supervised` holds the scores of a
    model trained on the labels, if there are any.
    """
    p0 = problem.risk.p0
    unit = components[:, 0].std() or 1.0
    features = torch.tensor(components / unit, dtype=torch.float32, device=trainer.device)
    sample = features[: min(GRAPH_ROWS, len(problem.population))]
    graph = NeighborGraph(sample)

    starts = torch.cat([sample[:, :3].T, graph.smoothest_scores(4)])
    starts = torch.cat([starts, -starts])
    if supervised is not None:
        starts = torch.cat([starts, torch.tensor(supervised[None, : len(sample)]).to(starts)])
    identity = torch.eye(features.shape[1]).to(features)
    penalty = _RIDGE * identity + _SMOOTHNESS * graph.roughness()
    solutions = minimise_linear(features, starts, penalty, problem, trainer)

    splits = split_at(solutions.weight @ sample.T, p0)
    cost = solutions.objective + _CUT_WEIGHT * graph.cut(splits).mean(1) / (p0 * (1 - p0))
    # At p0 = 0.5 each start ties with its mirror image; rounding must not pick between them.
    best = int((cost <= cost.min() + 1e-4).nonzero()[0])
    network = TableScore(features.shape[1], 0).to(trainer.device)
    _set_layer(network, solutions, best)

    form = _better_quadratic_form(sample, splits, p0)
    if form is not None:
        rival = TableScore(features.shape[1], len(form) - 1).to(trainer.device)
        rival.form.copy_(form)
        extended = rival.features(features)
        start = extended[None, : len(sample), -1]
        penalty = torch.block_diag(identity, torch.zeros(1, 1).to(identity))
        rival_solution = minimise_linear(extended, start, penalty, problem, trainer)
        _set_layer(rival, rival_solution, 0)
        if _label_errors(rival, features, problem) <= _label_errors(network, features, problem):
            network, solutions = rival, rival_solution
    _take_raw_components(network.double(), unit)
    return fitted_net(network, trainer.device, solutions.net.history)


def _better_quadratic_form(sample: Tensor, linear_splits: Tensor, p0: float) -> Tensor | None:
    axes = sample[:, :N_AXES]
    # A covariance per side needs several rows per axis.
    if min(p0, 1 - p0) * len(sample) < 3 * axes.shape[1]:
        return None
    linear_gains = gaussian_gain(axes, linear_splits)
    radius = (sample.square() / (sample.var(0) + 0.01)).sum(1)
    mirrored = linear_splits[[0, len(linear_splits) // 2]]
    starts = torch.cat([mirrored, split_at(torch.stack([radius, -radius]), p0)])
    splits, forms = refine_splits(axes, starts, p0)
    gains = gaussian_gain(axes, splits).nan_to_num(0, 0, 0)
    best = int((gains >= gains.max() - 1e-4).nonzero()[0])
    if not gains[best] > _QUADRATIC_MARGIN * linear_gains.max().clamp(min=1e-3):
        return None
    form = forms[best]
    form[-1, -1] -= quadratic(axes, form).quantile(p0)
    return form


@torch.no_grad()
def _set_layer(network: TableScore, solutions: LinearSolutions, start: int) -> None:
    network.layer.weight[0] = solutions.weight[start]
    network.layer.bias[0] = solutions.bias[start]


@torch.no_grad()
def _label_errors(network: TableScore, features: Tensor, problem: RiskProblem) -> int:
    is_high = (network(features)[:, 0] > 0).cpu().numpy()
    return int(np.sum((is_high != problem.codes) & (problem.codes != UNLABELED)))


@torch.no_grad()
def _take_raw_components(network: TableScore, unit: float) -> None:
    network.layer.weight[:, : network.config["n_components"]] /= unit
    network.form[:-1] /= unit
    network.form[:, :-1] /= unit
