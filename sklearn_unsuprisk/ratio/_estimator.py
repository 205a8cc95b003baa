"""The density ratio of two samples."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import log_expit, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklearn_unsuprisk._evidence.cross_fit import duplicate_groups, recur_by_chance
from sklearn_unsuprisk._sklearn import Interval, check_sample_weight
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import check_like_fit, start_table
from sklearn_unsuprisk._table.reservoir import add_rows
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.trainer import Recipe, adamw
from sklearn_unsuprisk._validation import (
    UNLABELED,
    Rows,
    check_aligned,
    split_labels,
    warn_if_constant,
)
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._base import RatioEstimator
from sklearn_unsuprisk.ratio._inputs import NetworkInput
from sklearn_unsuprisk.ratio._training import RatioProblem, TableSettings, mean_output


def _table_settings(n_rows: int) -> TableSettings:
    """Weights must be smooth, so few bins. Few rows have less to teach: fewer, longer steps."""
    n_steps = int(np.clip(n_rows // 8, 60, 400))
    recipe = Recipe(adamw(0.3), min(4 / n_steps, 0.05), n_steps, max(n_steps // 50, 4), decays=True)
    return TableSettings(recipe, max_bins=2, sparsity=0.01)


class DensityRatioEstimator(RatioEstimator):
    """Estimate the ratio of two samples' densities, without estimating either.

    Networks minimise the non-negative Bregman divergence [1]_, each leaving one fold
    out. Their log ratio is rescaled to fit the held-out rows, and shrinks to a constant
    where those show no difference between the samples. Tables need no
    scaling or encoding.

    Parameters
    ----------
    numerator : int, float, bool or str, default=1
        The value of `y` that marks the numerator's rows. All other rows are the
        denominator. For importance weights, the numerator is the target sample.

    module : torch.nn.Module instance or class, default=None
        A network with one output per row; it gets the rows of `X` unscaled. An instance
        is copied, and a class is called with no arguments. None is a small perceptron
        for tables, and a LeNet for rows shaped like images.

    loss : {"bkl", "lsif", "ukl", "pu"}, default="bkl"
        The Bregman divergence.

    upper_bound : float, default=50.0
        A bound on the true ratio. Estimates are capped at it before they are normalised.

    correction : {"ascent", "clamp"} or None, default="ascent"
        See :class:`~sklearn_unsuprisk.losses.NonNegativeBregmanLoss`.

    n_folds : int, default=None
        Number of networks. None is 5 for tables and 3 otherwise. 1 trains on all rows to
        the last epoch and doesn't rescale, as published.

    column_kinds : dict, default=None
        How to read some columns, such as ``{"zip": "category"}``. A kind is "number",
        "category", "date" or "identifier", which is left out. A pair settles text with two
        readings: ``("number", ",")`` or ``("date", "%d/%m/%Y")``.

    max_samples : int, default=50_000
        Training uses at most this many rows of each sample.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is AdamW.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the larger sample. None takes a fixed number of steps instead. The
        epoch that is best on held-out rows is kept.

    batch_size : int, default=None
        Rows of each sample per step, or -1 for all. None is 64.

    callbacks : list of skorch callbacks, default=None
        They can monitor "train_loss", or "held_out_quality", where higher is better.

    mixed_precision : bool, default=False
        Whether to train in bfloat16, which speeds up large networks.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the samples, the folds and the networks.

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    effective_sample_size_ : float
        ``sum(w) ** 2 / sum(w ** 2)`` for the ratio ``w`` at the denominator's rows: how
        many unweighted rows they are worth.

    held_out_score_ : float
        `score` on the out-of-fold rows: 0 for samples that look alike, up to ``log(2)``
        for samples that don't overlap.

    net_ : skorch.NeuralNet
        Holds the networks of all folds.

    n_features_in_ : int
        Number of columns seen in `fit`.

    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Column names, if `X` had any.

    References
    ----------
    .. [1] M. Kato and T. Teshima, "Non-negative Bregman divergence minimization for deep
       direct density ratio estimation", 2021.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_unsuprisk import DensityRatioEstimator
    >>> X = np.random.default_rng(0).normal(size=(2000, 1))
    >>> X[1000:] += 1  # the true ratio is exp(x - 0.5)
    >>> sample = np.repeat(["old", "new"], 1000)
    >>> ratio = DensityRatioEstimator(numerator="new", random_state=0).fit(X, sample)
    >>> ratio.predict([[-1.5], [0.5]]).round()
    array([0., 1.])
    """

    net_: Net

    _schema = (
        *RatioEstimator._schema,
        *("effective_sample_size_", "held_out_score_"),
        *("_input", "_divergence", "_bound", "_slope", "_intercept", "_log_mean"),
    )

    _parameter_constraints = {
        **RatioEstimator._parameter_constraints,
        "numerator": [Real, str, "boolean"],
        "upper_bound": [Interval(Real, 1, None, closed="neither")],
    }

    def __init__(
        self,
        *,
        numerator: Any = 1,
        module: nn.Module | Callable[[], nn.Module] | None = None,
        loss: str = "bkl",
        upper_bound: float = 50.0,
        correction: str | None = "ascent",
        n_folds: int | None = None,
        column_kinds: ColumnKinds = None,
        max_samples: int = 50_000,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        lr: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: list[Any] | None = None,
        mixed_precision: bool = False,
        device: str | torch.device = "cpu",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.numerator = numerator
        self.module = module
        self.loss = loss
        self.upper_bound = upper_bound
        self.correction = correction
        self.n_folds = n_folds
        self.column_kinds = column_kinds
        self.max_samples = max_samples
        self.optimizer = optimizer
        self.lr = lr
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.callbacks = callbacks
        self.mixed_precision = mixed_precision
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Fit the ratio.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            The rows of both samples.

        y : array-like of shape (n_samples,)
            Which sample each row is from: `numerator`, or any other value.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = start_table(self, X, as_is=self.module is not None)
        marks = np.where(self._read_samples(y, X.shape[0]), np.int8(1), np.int8(UNLABELED))
        if np.ptp(marks) == 0:
            raise ValueError(
                f"y must mark some rows, but not all, with numerator={self.numerator!r}; it marks "
                f"{np.sum(marks == 1)} of {len(marks)}. In a search, use StratifiedKFold."
            )
        criterion = NonNegativeBregmanLoss(self.loss, self.upper_bound, self.correction)
        self._divergence, self._bound = self.loss, float(self.upper_bound)
        with self._trainer() as trainer:
            sample = add_rows(None, np.arange(len(marks)), marks, self.max_samples, trainer.rng)
            cells, is_numerator = self._read(X, sample["X"]), sample["marks"] != UNLABELED
            groups = duplicate_groups(cells)
            warn_if_constant(groups)
            # Held out together, the rows of a category's level could never be learnt.
            apart = np.where(recur_by_chance(cells, groups), -1 - np.arange(len(groups)), groups)
            groups = pd.factorize(apart)[0]
            self._input = NetworkInput.fit(cells, self._table, self.module is not None, trainer.rng)
            problem = RatioProblem(
                self._input(cells),
                self._input.kind,
                is_numerator,
                groups,
                criterion,
                self._quality,
                _table_settings(len(groups)),
            )
            self.net_, held_out, _ = problem.solve(self.module, self.n_folds, trainer)

        log_ratio = self._log_ratio(held_out)
        self._slope, self._intercept, self._log_mean = 1.0, 0.0, 0.0
        if self.n_folds != 1:
            self._slope, self._intercept = _rescaling(log_ratio, is_numerator)
        self.held_out_score_ = _log_likelihood(
            self._slope * log_ratio + self._intercept, is_numerator
        )
        log_weights = self._log_ratios(X, np.flatnonzero(marks == UNLABELED))
        self._log_mean = float(logsumexp(log_weights) - np.log(len(log_weights)))
        weights = np.exp(log_weights - self._log_mean)
        self.effective_sample_size_ = float(len(weights) / np.mean(weights**2))
        return self

    def _read_samples(self, y: ArrayLike | None, n_rows: int) -> np.ndarray:
        if y is None:
            raise ValueError(
                "DensityRatioEstimator requires y to be passed, but the target y is None. "
                "It says which sample each row is from."
            )
        return ~split_labels(y, self.numerator, n_rows)[0]

    def _log_ratio(self, output: np.ndarray) -> np.ndarray:
        return (
            NonNegativeBregmanLoss(self._divergence, self._bound)
            .log_ratio(torch.from_numpy(output))
            .numpy()
        )

    def _quality(self, output: np.ndarray, is_numerator: np.ndarray) -> float:
        return len(output) * _log_likelihood(self._log_ratio(output), is_numerator)

    def _log_ratios(self, X: Rows, rows: np.ndarray | None = None) -> np.ndarray:
        output = self._map(lambda cells: mean_output(self.net_, self._input(cells)), X, rows)
        rescaled = self._slope * self._log_ratio(output) + self._intercept
        return rescaled.clip(max=np.log(self._bound)) - self._log_mean

    @process_safe()
    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the logarithm of the ratio.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        log_ratio : ndarray of shape (n_samples,)
            Meaningful only where the denominator has rows.
        """
        check_is_fitted(self)
        return self._log_ratios(check_like_fit(self, X))

    def predict(self, X: Rows) -> np.ndarray:
        """Return the numerator's density over the denominator's.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        ratio : ndarray of shape (n_samples,)
            It averages 1 over the denominator's training rows.
        """
        return np.exp(self.score_samples(X))

    @process_safe()
    def score(
        self, X: Rows, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return how much better than a constant ratio it tells the two samples apart.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, ...)
            The rows of both samples.

        y : array-like of shape (n_samples,), default=None
            Which sample each row is from. None takes all rows to be the numerator's, and
            gives their mean log ratio.

        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        gain : float
            Log-likelihood per row, with both samples weighted equally. Higher is better.
        """
        log_ratio = self.score_samples(X)
        check_aligned(X, y=y, sample_weight=sample_weight)
        weights = check_sample_weight(sample_weight, log_ratio)
        if y is None:
            return float(np.average(log_ratio, weights=weights))
        return _log_likelihood(log_ratio, self._read_samples(y, len(log_ratio)), weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _log_likelihood(
    log_ratio: np.ndarray, is_numerator: np.ndarray, weights: np.ndarray | float = 1.0
) -> float:
    terms = log_expit(np.where(is_numerator, log_ratio, -log_ratio)) + np.log(2)
    samples = [sample for sample in (is_numerator, ~is_numerator) if sample.any()]
    return float(np.mean([np.average(terms, weights=weights * sample) for sample in samples]))


def _rescaling(log_ratio: np.ndarray, is_numerator: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept that fit held-out log ratios, or 0 without evidence."""
    spread = log_ratio.std() or 1.0
    model = LogisticRegression(class_weight="balanced", solver="newton-cholesky")
    model.fit((log_ratio[:, None] - log_ratio.mean()) / spread, is_numerator)
    z = model.coef_.item() / np.sqrt(1 / is_numerator.sum() + 1 / (~is_numerator).sum())
    kept = 1 - (2 / z) ** 2 if z > 2 else 0.0
    slope = kept * model.coef_.item() / spread
    return slope, float(kept * model.intercept_.item() - slope * log_ratio.mean())
