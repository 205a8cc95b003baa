"""Train a whole torch module on the unsupervised risk."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sklearn_unsuprisk._training.batches import Batches, Group
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import RowSource, one_score
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._objective import RiskProblem

RISK_BATCH_SIZE = 1024


def imitate(
    module: nn.Module, X: Rows, targets: np.ndarray, trainer: Trainer, recipe: Recipe
) -> Net:
    """Train `module` to predict `targets`, each row's probability of class 1."""
    on_device = torch.tensor(targets, dtype=torch.float32, device=trainer.device)

    def objective(output: Tensor, index: Tensor) -> Tensor:
        scores = one_score(output)
        return binary_cross_entropy_with_logits(scores, on_device[index].to(scores))

    group = Group(np.arange(len(targets)), trainer.rows_per_batch(256, len(targets)), trainer.rng)
    return trainer.train(module, objective, Batches(RowSource(X, module), [group]), recipe)


def minimise_risk(
    module: nn.Module, X: Rows, problem: RiskProblem, trainer: Trainer, lr: float, n_steps: int
) -> Net:
    """Run Algorithm 1 on every weight of `module`."""
    recipe = Recipe(adamw(weight_decay=0.0), lr, n_steps)
    source = RowSource(X, module)
    return problem.minimise(module, source, trainer, recipe, RISK_BATCH_SIZE, one_score)
