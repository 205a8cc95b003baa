"""What the two density-ratio estimators share."""

from collections.abc import Callable
from numbers import Integral
from typing import cast

import numpy as np
from torch import Tensor, nn

from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._table.projection import Projection
from sklearn_unsuprisk._training.estimator import TorchEstimator
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import apply_module, as_input, batch_rows, map_rows
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows, warn_if_constant
from sklearn_unsuprisk.ratio._training import mean_output, network_input

_MAX_COLUMNS = 768
_N_COMPONENTS = 128
_SCORING_ROWS = 2048


class RatioEstimator(TorchEstimator):
    """Scales rows, and scores them with the networks of all folds."""

    module: nn.Module | Callable[[], nn.Module] | None

    _parameter_constraints = {
        **TorchEstimator._parameter_constraints,
        "module": [nn.Module, callable, None],
        "loss": [StrOptions({"pu", "lsif", "ukl", "bkl"})],
        "correction": [StrOptions({"ascent", "clamp"}), None],
        "n_folds": [Interval(Integral, 1, None, closed="left"), None],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    def _fit_scaling(self, shuffled: Rows, trainer: Trainer) -> np.ndarray:
        """Fit the projection, and return the scaled rows."""
        is_wide = np.prod(shuffled.shape[1:]) > _MAX_COLUMNS
        rows = np.arange(shuffled.shape[0])
        self._is_built_in = self.module is None
        self._projection = Projection.fit(
            shuffled,
            rows,
            trainer.device,
            _N_COMPONENTS if is_wide else None,
            residual=bool(is_wide),
        )
        scaled = apply_module(self._projection, shuffled)
        warn_if_constant(scaled)
        return scaled

    def _scaled(self, batch: Rows) -> Tensor:
        return self._projection(as_input(self._projection, batch))

    def _output(self, batch: Rows, scaled: Tensor) -> Tensor:
        """Return the networks' mean output."""
        networks = cast(Net, self.net_).module_
        return mean_output(networks, network_input(networks, batch, scaled, self._is_built_in))

    def _map(
        self, function: Callable[[Rows], Tensor], X: Rows, rows: np.ndarray | None = None
    ) -> np.ndarray:
        size = batch_rows(X, keep_sparse=self._is_built_in)
        return map_rows(
            function, X, size if self._projection.center.is_cuda else min(size, _SCORING_ROWS), rows
        )
