"""Fit a density ratio so that every row also gets a score from a network that never saw it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from skorch.callbacks import Callback
from torch import Tensor, nn

from sklearn_unsuprisk._training.batches import Batches, Group
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import RowSource, as_input, batch_rows, map_rows
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._images import ShiftedImages, as_images, default_network
from sklearn_unsuprisk.ratio._networks import FoldCopies, FoldMLPs, FoldNetworks

_IMAGE_RECIPE = Recipe(adamw(0.05), lr=3e-3, n_steps=1200, n_epochs=8, decays=True)
_MODULE_RECIPE = Recipe(adamw(0.01), lr=2e-3, n_steps=500, n_epochs=20, decays=True)
_BATCH_SIZE = 64
_WATCHED_ROWS = 4000


class TableSettings(NamedTuple):
    """How the built-in networks for tables are set up and trained."""

    recipe: Recipe
    max_bins: int
    # A group lasso that silences irrelevant columns.
    sparsity: float


@dataclass
class RatioProblem:
    """Two samples, stacked in random order, and how to fit their ratio."""

    X: Rows
    scaled: np.ndarray
    is_numerator: np.ndarray
    criterion: NonNegativeBregmanLoss
    # Rates held-out outputs in standard errors, given which are the numerator's.
    quality: Callable[[np.ndarray, np.ndarray], SupportsFloat]
    table: TableSettings
    # Estimates the upper bound from the same; None keeps the criterion's.
    bound_from: Callable[[np.ndarray, np.ndarray], float] | None = None

    def solve(self, module: Any, n_folds: int | None, trainer: Trainer) -> tuple[Net, np.ndarray]:
        """Return the trained net, and each row's out-of-fold output."""
        networks, recipe = self._untrained(module, n_folds, trainer)
        inputs = network_input(networks, self.X, self.scaled, module is None)
        folds = np.empty(len(self.is_numerator), dtype=int)
        folds[np.argsort(self.is_numerator, kind="stable")] = (
            np.arange(len(folds)) % networks.n_folds
        )

        size = trainer.rows_per_batch(_BATCH_SIZE, len(folds))
        groups = [
            Group(
                np.flatnonzero(sample & ((folds != fold) | (networks.n_folds == 1))),
                size,
                trainer.rng,
            )
            for fold in range(networks.n_folds)
            for sample in (self.is_numerator, ~self.is_numerator)
        ]

        def objective(output: Tensor, index: Tensor) -> Tensor:
            loss = self.criterion.of_each(output[:, :size], output[:, size:]).sum()
            if self.table.sparsity and isinstance(networks, FoldMLPs):
                loss = loss + self.table.sparsity * networks.column_norms().sum()
            return loss / networks.n_folds

        # The first rows, and enough of them to hold a few of each sample for every fold.
        needed = max(
            np.flatnonzero(s)[:500][-1] + 1 for s in (self.is_numerator, ~self.is_numerator)
        )
        watched = slice(max(needed, _WATCHED_ROWS))
        follow = _FollowHeldOutRows(
            self, lambda: _out_of_fold(networks, inputs[watched], folds[watched])
        )
        source = (ShiftedImages if recipe is _IMAGE_RECIPE else RowSource)(inputs, networks)
        callbacks = [follow] if networks.n_folds > 1 else []
        net = trainer.train(networks, objective, Batches(source, groups), recipe, callbacks)
        if isinstance(networks, FoldMLPs):
            networks.double()
        return net, _out_of_fold(networks, inputs, folds)

    def _untrained(
        self, module: Any, n_folds: int | None, trainer: Trainer
    ) -> tuple[FoldNetworks, Recipe]:
        images = as_images(self.X)
        is_table = module is None and images is None
        smaller_sample = min(self.is_numerator.sum(), (~self.is_numerator).sum())
        n_folds = int(min(n_folds or (5 if is_table else 3), smaller_sample))
        if module is not None:
            return FoldCopies(
                [trainer.build(module, self.X) for _ in range(n_folds)]
            ), _MODULE_RECIPE
        if images is not None:
            members: list[nn.Module] = [default_network(images.shape[1:]) for _ in range(n_folds)]
            return FoldCopies(members).to(trainer.device), _IMAGE_RECIPE
        return FoldMLPs.for_table(self.scaled, self.table.max_bins, n_folds).to(
            trainer.device
        ), self.table.recipe


def network_input(networks: FoldNetworks, X: Rows, scaled: Rows, is_built_in: bool) -> Rows:
    """Return the form of the rows that the networks take."""
    if isinstance(networks, FoldMLPs):
        return scaled
    return as_images(X) if is_built_in else X


def mean_output(networks: FoldNetworks, inputs: Rows) -> Tensor:
    """Return the networks' mean output for a batch, in float64."""
    return networks.score_by_all(as_input(networks, inputs)).double().mean(0)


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
