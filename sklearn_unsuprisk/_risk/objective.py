"""Minimise the risk, held in place by any labels and by the starting scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._training.batches import Batches, Group, Source
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Recipe, Trainer
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

# With this many labels, their loss weighs as much as the risk.
_LABELS_WORTH_THE_RISK = 50
# However many labels there are, the risk keeps a say.
_MAX_LABEL_WEIGHT = 20.0
# Fewer rows of a group give no usable deviation.
_RARE_ROWS_PER_BATCH = 8


@dataclass
class RiskProblem:
    """The terms of the objective, for rows numbered from zero.

    The risk is taken over the `population` rows. `codes` holds a class or UNLABELED for
    every row, and `anchor` the logits (n, n_classes) that `pull` draws each row's towards.
    """

    risk: UnsupervisedRiskLoss
    population: np.ndarray
    codes: np.ndarray
    anchor: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    pull: float = 0.0

    @property
    def labeled(self) -> np.ndarray:
        """The numbers of the labeled rows."""
        return np.flatnonzero(self.codes != UNLABELED)

    @property
    def label_weight(self) -> float:
        """The weight of the labels' loss, relative to the risk's."""
        return min(len(self.labeled) / _LABELS_WORTH_THE_RISK, _MAX_LABEL_WEIGHT)

    def terms(self, device: torch.device) -> Callable[[Tensor, Tensor, int], Tensor]:
        """Return a function from logits (..., n_classes, n) to each model's objective.

        It also takes the row numbers, and how many of the first are population rows.
        One score for each row stands for class 1 of two.
        """
        risk, label_weight = self.risk.to(device), self.label_weight
        codes = torch.tensor(self.codes, dtype=torch.int64, device=device)
        anchor = torch.tensor(self.anchor, dtype=torch.float32, device=device)

        def of_each(logits: Tensor, index: Tensor, n_population: int) -> Tensor:
            if logits.ndim == 1:
                logits = torch.stack([torch.zeros_like(logits), logits])
            total = risk.of_logits(logits[..., :n_population])
            if self.pull:
                moved = logits[..., :n_population] - anchor[index[:n_population]].T
                moved = moved - moved.mean(-2, keepdim=True)
                total = total + 2 * self.pull * moved.var(-1, correction=0).sum(-1)
            if label_weight:
                # The hinge's margin of 1 corresponds to log odds of about 2.
                likelihoods = (2 * logits[..., n_population:]).log_softmax(-2)
                truth = codes[index[n_population:]].expand_as(likelihoods[..., :1, :])
                total = total - label_weight * likelihoods.gather(-2, truth).mean((-2, -1))
            return total

        return of_each

    def minimise(
        self,
        module: nn.Module,
        source: Source,
        trainer: Trainer,
        recipe: Recipe,
        batch_size: int,
        read_logits: Callable[[Tensor], Tensor],
        penalty: Callable[[], Tensor | float] = lambda: 0.0,
    ) -> Net:
        """Train `module`, whose output `read_logits` turns into what `terms` takes."""
        # A step needs every group, so a rare one overrides a small batch size.
        needed = math.ceil(_RARE_ROWS_PER_BATCH / self.risk.shares[self.risk.shares > 0].min())
        n_rows = len(self.population)
        size = min(max(trainer.rows_per_batch(batch_size, n_rows), needed), n_rows)
        labeled = self.labeled
        groups = [
            Group(self.population, size, trainer.rng),
            Group(labeled, min(len(labeled), size), trainer.rng),
        ]
        of_each = self.terms(trainer.device)
        total_weight = 1 + self.pull + self.label_weight

        def objective(output: Tensor, index: Tensor) -> Tensor:
            return (of_each(read_logits(output), index, size) + penalty()).sum() / total_weight

        return trainer.train(module, objective, Batches(source, groups), recipe)
