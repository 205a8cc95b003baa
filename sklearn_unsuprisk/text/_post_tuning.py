"""Move CVDD's contexts to minimise the unsupervised risk of its anomaly score."""

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import normalize

from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._training.rows import RowSource
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.text._attention import cosine_distances


class _CosineLayer(nn.Module):
    def __init__(self, contexts: Tensor) -> None:
        super().__init__()
        self.contexts = nn.Parameter(contexts.detach().clone())

    def forward(self, heads: Tensor) -> Tensor:
        # The mean of `cosine_distances`, as one product.
        directions = normalize(self.contexts, dim=1)
        return (1 - heads.flatten(1) @ directions.flatten() / len(directions)) / 2


def tune_as_published(heads: Tensor, contexts: Tensor, p0: float, trainer: Trainer) -> Tensor:
    """Return the contexts after 1,000 full-batch steps on the raw scores' risk."""
    problem = RiskProblem(
        UnsupervisedRiskLoss(p0), np.arange(len(heads)), np.full(len(heads), UNLABELED)
    )
    layer, recipe = _CosineLayer(contexts), Recipe(adamw(1e-6), lr=1e-4, n_steps=1000)
    problem.minimise(layer, RowSource(heads, layer), trainer, recipe, len(heads), lambda s: s)
    return layer.contexts.detach()


def tune_on_mixed(
    heads: Tensor, is_known: np.ndarray, contexts: Tensor, p0: float, trainer: Trainer
) -> Tensor:
    """Return the contexts that split the unlabeled rows best, with the known ones low.

    Raw distances all lie inside the hinge's margin, where the risk only shifts them all
    up or down. So they are standardised, with zero at the `p0` quantile.
    """
    unlabeled = np.flatnonzero(~is_known)
    problem = RiskProblem(UnsupervisedRiskLoss(p0), unlabeled, np.where(is_known, 0, UNLABELED))
    layer, size = _CosineLayer(contexts), min(len(unlabeled), 2048)
    spread = cosine_distances(heads, contexts).mean(1).std().clamp(min=1e-6).detach()

    def standardised(scores: Tensor) -> Tensor:
        return (scores - scores[:size].quantile(p0)) / spread

    recipe = Recipe(adamw(0.0), lr=0.1 / heads.shape[2] ** 0.5, n_steps=60, decays=True)
    problem.minimise(layer, RowSource(heads, layer), trainer, recipe, size, standardised)
    return layer.contexts.detach()
