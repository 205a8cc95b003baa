"""Fit a density ratio so that every row also gets a score from a network that never saw it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import torch
from scipy.stats import chi2, norm
from skorch.callbacks import Callback
from torch import Tensor, nn

from sklearn_unsuprisk._evidence.cross_fit import assign_folds
from sklearn_unsuprisk._evidence.two_sample import contrast_of, z_scores
from sklearn_unsuprisk._training.batches import Batches, Group
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import (
    RowSource,
    as_input,
    batch_rows,
    map_rows,
    scoring_dtype,
)
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._images import ShiftedImages, default_network
from sklearn_unsuprisk.ratio._networks import FoldCopies, FoldMLPs, FoldNetworks

# These are long enough for small convolutional networks; the best epoch is kept.
_IMAGE_RECIPE = Recipe(adamw(0.05), lr=3e-3, n_steps=1200, n_epochs=8, decays=True)
_MODULE_RECIPE = Recipe(adamw(0.01), lr=2e-3, n_steps=500, n_epochs=20, decays=True)
_BATCH_SIZE = 64
# So many held-out rows are scored after each epoch, which bounds that cost.
_WATCHED_ROWS = 4000
# The columns that don't plainly differ count as this many at most; as fewer if they look idle.
_FEW_COLUMNS, _IDLE_COLUMNS = 50, 3


class TableSettings(NamedTuple):
    """How the built-in networks for tables are set up and trained."""

    recipe: Recipe
    max_bins: int
    # A group lasso that silences irrelevant columns.
    sparsity: float = 0.0
    width: int = 64
    n_folds: int = 5


@dataclass
class RatioProblem:
    """Two samples, stacked in random order, and how to fit their ratio."""

    # What a `NetworkInput` of that kind gave.
    inputs: Rows
    kind: str
    is_numerator: np.ndarray
    # Rows of one group share a fold.
    groups: np.ndarray
    criterion: NonNegativeBregmanLoss
    # Rates held-out outputs in standard errors, given which are the numerator's.
    quality: Callable[[np.ndarray, np.ndarray], SupportsFloat]
    table: TableSettings
    # Estimates the upper bound from the same; None keeps the criterion's.
    bound_from: Callable[[np.ndarray, np.ndarray], float] | None = None
    # How many of the first columns get bins, which do nothing for flags; None for all.
    n_binned: int | None = None

    def solve(
        self, module: Any, n_folds: int | None, trainer: Trainer
    ) -> tuple[Net, np.ndarray, np.ndarray]:
        """Return the trained net, and each row's out-of-fold output and fold."""
        inputs, samples = self.inputs, (self.is_numerator, ~self.is_numerator)
        n_folds = n_folds or (3 if self.kind in ("module", "image") else self.table.n_folds)
        n_folds = int(min(n_folds, *map(np.sum, samples)))
        folds = assign_folds(self.groups, self.is_numerator, n_folds)
        if len(set(folds)) < n_folds or any(np.ptp(folds[own]) == 0 for own in samples):
            # So few rows differ that a network would be left without one of the samples.
            folds = assign_folds(np.arange(len(folds)), self.is_numerator, n_folds)
        networks, recipe = self._untrained(module, n_folds, trainer)

        size = trainer.rows_per_batch(_BATCH_SIZE, len(folds))
        groups = [
            Group(
                np.flatnonzero(sample & ((folds != fold) | (networks.n_folds == 1))),
                size,
                trainer.rng,
            )
            for fold in range(networks.n_folds)
            for sample in samples
        ]

        def objective(output: Tensor, index: Tensor) -> Tensor:
            loss = self.criterion.of_each(output[:, :size], output[:, size:]).sum()
            if self.table.sparsity and isinstance(networks, FoldMLPs):
                loss = loss + self.table.sparsity * networks.column_norms().sum()
            return loss / networks.n_folds

        # The first rows, and enough of them to hold a few of each sample for every fold.
        needed = max(np.flatnonzero(sample)[:500][-1] + 1 for sample in samples)
        watched = slice(max(needed, _WATCHED_ROWS))
        follow = _FollowHeldOutRows(
            self, lambda: _out_of_fold(networks, inputs[watched], folds[watched])
        )
        source = (ShiftedImages if recipe is _IMAGE_RECIPE else RowSource)(inputs, networks)
        callbacks = [follow] if networks.n_folds > 1 else []
        net = trainer.train(networks, objective, Batches(source, groups), recipe, callbacks)
        if isinstance(networks, FoldMLPs):
            networks.absorb_emphasis()
            networks.to(scoring_dtype(trainer.device))
        return net, _out_of_fold(networks, inputs, folds), folds

    def _untrained(
        self, module: Any, n_folds: int, trainer: Trainer
    ) -> tuple[FoldNetworks, Recipe]:
        members: list[nn.Module]
        if self.kind == "module":
            members = [trainer.build(module, self.inputs) for _ in range(n_folds)]
            return FoldCopies(members), _MODULE_RECIPE
        if self.kind == "image":
            members = [default_network(self.inputs.shape[1:]) for _ in range(n_folds)]
            return FoldCopies(members).to(trainer.device), _IMAGE_RECIPE
        n_binned = self.inputs.shape[1] if self.n_binned is None else self.n_binned
        networks = FoldMLPs.for_table(
            self.inputs, n_binned, self.table.max_bins, n_folds, self.table.width
        )
        if self.table.sparsity:
            networks.emphasis = torch.tensor(_emphasis(self.inputs, self.is_numerator)).float()
        return networks.to(trainer.device), self.table.recipe


def _emphasis(rows: np.ndarray, is_numerator: np.ndarray) -> np.ndarray:
    """Return 1 for columns whose mean or spread plainly differs. Many others share less."""
    values = np.arcsinh(rows[:_WATCHED_ROWS])
    values, is_first = np.hstack([values, np.abs(values)]), is_numerator[:_WATCHED_ROWS]
    errors = np.abs(z_scores(values, contrast_of(is_first)))
    differs = errors.reshape(2, -1).max(0) > norm.isf(0.01 / values.shape[1])
    others = errors[: len(differs)][~differs]
    are_idle = differs.any() and chi2.sf(others @ others, len(others)) > 0.01
    return np.where(
        differs, 1, min((_IDLE_COLUMNS if are_idle else _FEW_COLUMNS) / len(differs), 1)
    )


def mean_output(net: Net, inputs: Rows) -> np.ndarray:
    """Return the networks' mean output for a batch."""
    with torch.no_grad():
        outputs = net.module_.score_by_all(as_input(net.module_, inputs))
    return outputs.cpu().double().mean(0).numpy()


def _out_of_fold(networks: FoldNetworks, inputs: Rows, folds: np.ndarray) -> np.ndarray:
    members = [np.flatnonzero(folds == fold) for fold in range(networks.n_folds)]
    # One column per fold, the shorter ones repeating rows.
    rows = np.column_stack([np.resize(own, max(map(len, members))) for own in members])

    def score(part: np.ndarray) -> Tensor:
        return networks(as_input(networks, inputs[part.T.ravel()])).T.double()

    outputs = np.empty(len(folds))
    outputs[rows] = map_rows(score, rows, min(batch_rows(inputs), 256))
    return outputs


class _FollowHeldOutRows(Callback):
    """After each epoch, raises the bound if the ratio calls for it. Keeps the best epoch."""

    def __init__(self, problem: RatioProblem, held_out: Callable[[], np.ndarray]) -> None:
        self.problem, self.held_out = problem, held_out

    def on_train_begin(self, net: Net, **_: Any) -> None:
        self.best_quality_ = -np.inf
        self._keep(net)

    def on_epoch_end(self, net: Net, **_: Any) -> None:
        outputs, problem = self.held_out(), self.problem
        is_numerator = problem.is_numerator[: len(outputs)]
        quality = float(problem.quality(outputs, is_numerator))
        net.history.record("held_out_quality", quality)
        # Later epochs are steadier, so an earlier one has to win by a standard error.
        if quality > self.best_quality_ - 1:
            self.best_quality_ = max(quality, self.best_quality_)
            self._keep(net)
        if problem.bound_from is not None:
            bound = problem.bound_from(outputs, is_numerator)
            problem.criterion.upper_bound = max(problem.criterion.upper_bound, bound)

    def on_train_end(self, net: Net, **_: Any) -> None:
        net.module_.load_state_dict(self.weights_)
        self.problem.criterion.upper_bound = self.bound_

    def _keep(self, net: Net) -> None:
        self.weights_ = copy.deepcopy(net.module_.state_dict())
        self.bound_ = self.problem.criterion.upper_bound
