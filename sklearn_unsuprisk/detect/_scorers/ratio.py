"""The deep density ratio of the known inliers to the other rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sklearn_unsuprisk._evidence.held_out import inlier_share
from sklearn_unsuprisk._evidence.two_sample import rank_z_scores
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Recipe, adamw
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._space import View
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._inputs import NetworkInput
from sklearn_unsuprisk.ratio._training import RatioProblem, TableSettings, mean_output

# Outliers are few, so longer or freer training learns noise. Beside other scorers, a
# fraction of what the ratio needs alone does as well.
_ALONE = TableSettings(Recipe(adamw(7.0), 5e-3, 150, 3, decays=True), max_bins=4)
_NARROW = TableSettings(
    Recipe(adamw(3.0), 1.5e-2, 60, 2, decays=True), max_bins=4, width=32, n_folds=3
)
_WIDE = TableSettings(
    Recipe(adamw(3.0), 1e-2, 100, 3, decays=True), max_bins=0, width=32, n_folds=3
)
# Any true bound is valid, and a loose one trains more steadily than a tight one.
_BOUND_SLACK = 1.6


class RatioSettings(NamedTuple):
    """The user's choices for the ratio, and how the rows were read."""

    table: Table
    module: Any
    loss: str
    upper_bound: float | str
    correction: str | None
    n_folds: int | None
    is_blended: bool


@dataclass
class RatioScorer(Scorer):
    """The networks' output. They train side by side, so they cross-fit themselves."""

    name = "ratio"
    extrapolates = False
    input: NetworkInput
    net: Net
    loss: str
    upper_bound: float

    @classmethod
    def prior(cls, sample: TrainingRows) -> float:
        return 1.5 * sample.known_weight**2 * sample.can_fit_ratio

    @classmethod
    def cross_fit(
        cls, sample: TrainingRows, groups: np.ndarray, settings: RatioSettings, guide: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return the scorer and its held-out scores. Those of a `guide` give a first bound."""
        is_auto, trainer = settings.upper_bound == "auto", sample.trainer
        bound = _bound_from(-guide, sample.is_known) if is_auto else float(settings.upper_bound)
        criterion = NonNegativeBregmanLoss(settings.loss, bound, settings.correction)
        has_module = settings.module is not None
        encode = NetworkInput.fit(sample.cells, settings.table, has_module, trainer.rng)
        problem = RatioProblem(
            encode(sample.cells),
            encode.kind,
            sample.is_known,
            groups,
            criterion,
            rank_z_scores,
            (_NARROW if sample.is_narrow else _WIDE) if settings.is_blended else _ALONE,
            bound_from=_bound_from if is_auto else None,
            n_binned=len(encode.encoder.numbers) if encode.encoder else None,
        )
        net, output, folds = problem.solve(settings.module, settings.n_folds, trainer)
        # Networks drift apart by a constant, which would pass for spread among the inliers.
        output += output.mean() - (np.bincount(folds, output) / np.bincount(folds))[folds]
        return cls(encode, net, settings.loss, criterion.upper_bound), -output

    def __call__(self, view: View) -> np.ndarray:
        return -mean_output(self.net, self.input(view.cells))

    def log_ratio(self, scores: np.ndarray) -> np.ndarray:
        """Return the logarithm of the ratio that its scores stand for."""
        criterion = NonNegativeBregmanLoss(self.loss, self.upper_bound)
        return criterion.log_ratio(torch.from_numpy(-scores)).numpy()


def _bound_from(held_out: np.ndarray, is_known: np.ndarray) -> float:
    return _BOUND_SLACK / max(inlier_share(held_out, is_known), 0.02)
