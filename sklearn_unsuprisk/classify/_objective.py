"""Minimise the risk, held in place by any labels and by the starting scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sklearn_unsuprisk._training.batches import Batches, Group, Source
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Recipe, Trainer
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

# With this many labels, their loss weighs as much as the risk.
_LABELS_WORTH_THE_RISK = 50
_MAX_LABEL_WEIGHT = 20.0
_RARE_ROWS_PER_BATCH = 8


@dataclass
class RiskProblem:
    """The terms of the objective, for rows numbered from zero.

    The risk is taken over the `population` rows. `codes` holds 0, 1 or UNLABELED for
    every row, and `anchor` the scores that `pull` draws each row's score towards.
    """

    risk: UnsupervisedRiskLoss
    population: np.ndarray
    codes: np.ndarray
    anchor: np.ndarray = field(default_factory=lambda: np.empty(0))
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
        """Return a function from scores (..., n) to each model's objective.

        It also takes the row numbers, and how many of the first are population rows.
        """
        risk, label_weight = self.risk.to(device), self.label_weight
        signs = 2 * torch.tensor(self.codes, device=device) - 1
        anchor = torch.tensor(self.anchor, device=device).float()

        def of_each(scores: Tensor, index: Tensor, n_population: int) -> Tensor:
            unlabeled = scores[..., :n_population]
            total = risk.of_each(unlabeled)
            if self.pull:
                moved = unlabeled - anchor[index[:n_population]]
                total = total + self.pull * moved.var(-1, correction=0)
            if label_weight:
                # The hinge's margin of 1 corresponds to log odds of about 2.
                margins = 2 * signs[index[n_population:]] * scores[..., n_population:]
                total = total + label_weight * softplus(-margins).mean(-1)
            return total

        return of_each

    def minimise(
        self,
        module: nn.Module,
        source: Source,
        trainer: Trainer,
        recipe: Recipe,
        batch_size: int,
        read_scores: Callable[[Tensor], Tensor],
        penalty: Callable[[], Tensor | float] = lambda: 0.0,
    ) -> Net:
        """Train `module`, whose output `read_scores` turns into scores (..., n)."""
        # A step needs both groups, so a rare one overrides a small batch size.
        needed = math.ceil(_RARE_ROWS_PER_BATCH / min(self.risk.p0, 1 - self.risk.p0))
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
            return (of_each(read_scores(output), index, size) + penalty()).sum() / total_weight

        return trainer.train(module, objective, Batches(source, groups), recipe)
