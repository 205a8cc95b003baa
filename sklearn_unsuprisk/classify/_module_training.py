"""Train a whole torch module, on probabilities or on the unsupervised risk."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._training.batches import Batches, Group, Source
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import RowSource, class_logits
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.networks import MLP

# The risk takes each batch's quantiles and moments, which need many rows.
RISK_BATCH_SIZE = 1024


def n_outputs(n_classes: int) -> int:
    """Return how many scores a built-in network gives."""
    return 1 if n_classes == 2 else n_classes


def as_module(head: Head, device: torch.device) -> MLP:
    """Return the head as a float64 layer in torch."""
    weight, bias = head.as_layer(n_outputs(len(head.bias)))
    with torch.random.fork_rng(devices=[]):
        module = MLP(len(weight), hidden=(), n_outputs=len(bias)).double()
    module.layers.load_state_dict(
        {"0.weight": torch.tensor(weight.T), "0.bias": torch.tensor(bias)}
    )
    return module.to(device)


def checked_logits(output: Tensor, n_classes: int) -> Tensor:
    """Return a module's output as logits, or raise if they are for other classes."""
    logits = class_logits(output)
    if logits.shape[1] != n_classes:
        raise ValueError(
            f"The module gives logits for {logits.shape[1]} classes, but there are {n_classes}."
        )
    return logits


def distil(
    module: nn.Module,
    source: Source,
    targets: np.ndarray,
    trainer: Trainer,
    recipe: Recipe,
    batch_size: int = 256,
) -> Net:
    """Train `module` to predict `targets`, each row's probabilities."""
    on_device = torch.tensor(targets, dtype=torch.float32, device=trainer.device)

    def objective(output: Tensor, index: Tensor) -> Tensor:
        logits = checked_logits(output, targets.shape[1])
        return cross_entropy(logits, on_device[index].to(logits))

    size = trainer.rows_per_batch(batch_size, len(targets))
    group = Group(np.arange(len(targets)), size, trainer.rng)
    return trainer.train(module, objective, Batches(source, [group]), recipe)


def minimise_risk(
    module: nn.Module, X: Rows, problem: RiskProblem, trainer: Trainer, lr: float, n_steps: int
) -> Net:
    """Run Algorithm 1 on every weight of `module`."""
    recipe, n_classes = Recipe(adamw(weight_decay=0.0), lr, n_steps), len(problem.risk.shares)

    def read(output: Tensor) -> Tensor:
        return checked_logits(output, n_classes).T

    return problem.minimise(module, RowSource(X, module), trainer, recipe, RISK_BATCH_SIZE, read)
