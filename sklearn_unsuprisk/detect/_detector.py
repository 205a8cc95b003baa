"""Outlier detection by a deep density ratio."""

import warnings
from collections.abc import Callable
from itertools import zip_longest
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._table.reservoir import (
    Reservoir,
    add_rows,
    in_proportion,
    is_stale,
    mark_used,
    shrink,
)
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.rows import map_rows, to_tensor
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import UNLABELED, Rows, check_mask, check_rows
from sklearn_unsuprisk.detect._blend import TERMS, Blend
from sklearn_unsuprisk.detect._calibrated import CalibratedDetector
from sklearn_unsuprisk.detect._distances import Closeness
from sklearn_unsuprisk.detect._explain import contributions, rows_per_call
from sklearn_unsuprisk.detect._held_out import (
    MIN_CALIBRATION_ROWS,
    MIN_KNOWN_ROWS,
    inlier_share,
    likely_inliers,
    separation,
)
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._base import RatioEstimator
from sklearn_unsuprisk.ratio._training import RatioProblem, TableSettings

# Outliers are few, so longer or freer training learns noise.
_TABLE = TableSettings(
    Recipe(adamw(7.0), lr=5e-3, n_steps=150, n_epochs=3, decays=True), max_bins=4, sparsity=0.0
)
# Any true bound is valid, and a loose one trains more steadily than a tight one.
_BOUND_SLACK = 1.6
_N_BASELINES = 128
_KEPT_VALUES = 2**20


class D3REOutlierDetector(CalibratedDetector, RatioEstimator):
    """Outlier detector that learns from known inliers and unlabeled rows together.

    Networks estimate the density ratio of the known inliers to the unlabeled rows [1]_,
    which is low for the kinds of row that only the unlabeled sample holds. The ratio says
    nothing where neither sample has rows, so **the default score is a blend**: a weighted
    sum of the networks' output and of log distances to the known inliers and to the dense
    core of all rows. The weights, in `blend_`, favour whatever best tells held-out known
    rows from unlabeled ones. With no known inliers, or no other rows, there is no ratio,
    and the score is distance alone. Columns need no scaling. A fitted detector keeps a
    sample of its training rows.

    Parameters
    ----------
    contamination : "auto" or float, default="auto"
        "auto" flags `false_alarm_rate` of fresh inliers. A float, up to 0.5, flags that
        share of the training rows, or fewer where scores tie. It can be changed
        after `fit`.

    module : torch.nn.Module instance or class, default=None
        A network with one output per row; it gets the rows of `X` unscaled. An instance
        is copied, and a class is called with no arguments. None is a small perceptron
        for tables, and a LeNet for rows shaped like images.

    loss : {"pu", "lsif", "ukl", "bkl"}, default="pu"
        The Bregman divergence.

    upper_bound : "auto" or float, default="auto"
        A bound on the ratio: at least one over the inliers' share of the unlabeled rows.
        "auto" is 1.6 times that, as estimated from held-out rows while training.

    false_alarm_rate : float, default=0.05
        Share of inliers flagged when `contamination` is "auto". It can be changed
        after `fit`.

    blend : bool, default=True
        False makes `score_samples` the logarithm of the pure ratio.

    correction : {"ascent", "clamp"} or None, default="ascent"
        See :class:`~sklearn_unsuprisk.losses.NonNegativeBregmanLoss`.

    n_folds : int, default=None
        Number of networks, each of which leaves out one fold. None is 5 for tables and
        3 otherwise. 1 trains on all rows to the last epoch, as published; nothing is
        then held out, so p-values and the "auto" threshold are too strict.

    max_samples : int, default=10_000
        Training uses at most this many known rows, and as many unlabeled ones.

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
    outlier_share_ : float
        Estimated share of outliers among the unlabeled rows. Outliers that look like
        inliers aren't counted.

    upper_bound_ : float or None
        The bound used in training; None if there is no ratio.

    blend_ : dict
        Each term's share of the score: "ratio", "near" (distance to the nearest known
        inliers) and "core" (distance to the dense rows).

    net_ : skorch.NeuralNet or None
        Holds the networks of all folds; None if there is no ratio.

    n_samples_seen_ : int
        Number of rows given so far.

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
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_unsuprisk import D3REOutlierDetector
    >>> X, is_benign = load_breast_cancer(return_X_y=True)
    >>> known = (is_benign == 1) & (np.arange(len(X)) % 3 == 0)
    >>> detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=known)
    >>> detector.score(X[~known], is_benign[~known] == 0) > 0.95
    True
    """

    __metadata_request__fit = {"known_inlier": True}
    __metadata_request__partial_fit = {"known_inlier": True}

    upper_bound_: float | None
    _reservoir: Reservoir
    _blend: Blend | None

    _parameter_constraints = {
        **CalibratedDetector._parameter_constraints,
        **RatioEstimator._parameter_constraints,
        "upper_bound": [StrOptions({"auto"}), Interval(Real, 1, None, closed="left")],
        "blend": ["boolean"],
    }

    def __init__(
        self,
        *,
        contamination: float | str = "auto",
        module: nn.Module | Callable[[], nn.Module] | None = None,
        loss: str = "pu",
        upper_bound: float | str = "auto",
        false_alarm_rate: float = 0.05,
        blend: bool = True,
        correction: str | None = "ascent",
        n_folds: int | None = None,
        max_samples: int = 10_000,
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
        self.contamination = contamination
        self.module = module
        self.loss = loss
        self.upper_bound = upper_bound
        self.false_alarm_rate = false_alarm_rate
        self.blend = blend
        self.correction = correction
        self.n_folds = n_folds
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
    def fit(self, X: Rows, y: Any = None, *, known_inlier: ArrayLike | None = None) -> Self:
        """Learn what inliers look like.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Known inliers and unlabeled rows together.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers, ideally a random sample of them.

        Returns
        -------
        self : object
            The fitted detector.
        """
        X = self._start(X, known_inlier)
        # Wide rows are only kept in part, so that the model stays small.
        width = X.nnz // X.shape[0] + 1 if sparse.issparse(X) else X[0].size
        size = min(self.max_samples, max(_KEPT_VALUES // width, 500))
        kept = shrink(self._reservoir, size)
        if len(kept["marks"]) < len(self._reservoir["marks"]):
            self._reservoir, self._reservoir_size = kept, size
        return self

    @all_or_nothing
    def partial_fit(self, X: Rows, y: Any = None, *, known_inlier: ArrayLike | None = None) -> Self:
        """Learn from the next chunk of a stream.

        The detector keeps a uniform sample of the known and of the unlabeled rows, and
        refits whenever a twentieth of either is new, so their order doesn't matter.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            The next rows.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the rows known to be inliers.

        Returns
        -------
        self : object
            The updated detector.
        """
        if not hasattr(self, "n_samples_seen_"):
            self._start(X, known_inlier)
            return self
        X = check_rows(self, X, reset=False)
        if self._reservoir_size < self.max_samples:
            warnings.warn(
                f"`fit` kept only {self._reservoir_size} of these wide rows of each kind, and "
                "later refits use no more. Start with `partial_fit` to keep `max_samples`.",
                stacklevel=3,
            )
        self._learn(X, known_inlier, self._reservoir, self._reservoir_size)
        return self

    def _start(self, X: Rows, known_inlier: ArrayLike | None) -> Rows:
        """Learn from the first rows, and return them checked."""
        X = check_rows(self, X, reset=True, min_rows=2)
        self.n_samples_seen_ = 0
        self._learn(X, known_inlier, None, self.max_samples)
        return X

    def _learn(
        self, X: Rows, known_inlier: ArrayLike | None, earlier: Reservoir | None, size: int
    ) -> None:
        marks = np.where(check_mask(known_inlier, X.shape[0]), np.int8(1), np.int8(UNLABELED))
        start = self.n_samples_seen_
        with self._trainer(start) as trainer:
            held = add_rows(earlier, X, marks, size, trainer.rng, start)
            is_known = held["marks"] != UNLABELED
            held_out = self._fit_sample(held["X"], is_known, trainer) if is_stale(held) else None
        scores = self._map(self._score, X)
        if held_out is not None:
            seen = scores
            if earlier is not None:
                seen = self._map(self._score, held["X"][in_proportion(held, size)])
            self._calibrate(held_out, is_known, seen)
            is_here = held["positions"] >= start
            scores[held["positions"][is_here] - start] = held_out[is_here]
            held = mark_used(held)
        self._training_ranks = self._rank(scores)
        self._reservoir, self._reservoir_size = held, size
        self.n_samples_seen_ += X.shape[0]

    def _fit_sample(self, X: Rows, is_known: np.ndarray, trainer: Trainer) -> np.ndarray:
        """Fit the score on shuffled rows, and return their held-out scores."""
        scaled = self._fit_scaling(X, trainer)
        self._closeness, terms = Closeness.fit(
            torch.tensor(scaled, device=trainer.device), is_known, trainer.rng
        )
        self.net_, self.upper_bound_ = None, None
        has_ratio = min(is_known.sum(), (~is_known).sum()) >= MIN_KNOWN_ROWS
        if has_ratio:
            output = self._fit_ratio(X, scaled, is_known, terms, trainer)
            terms = np.column_stack([terms, output])
        elif not self.blend or self.module is not None:
            message = (
                f"A ratio needs at least {MIN_KNOWN_ROWS} known inliers and as many other rows, "
                f"but `known_inlier` marks {is_known.sum()} of {len(is_known)}."
            )
            if not self.blend:
                raise ValueError(f"{message} Mark more, or use blend=True.")
            warnings.warn(f"{message} `module` is unused; the score is a distance.", stacklevel=2)

        self._blend = Blend.fit(terms, is_known).to(trainer.device) if self.blend else None
        shares = [0.0, 0.0, 1.0] if self._blend is None else self._blend.shares.tolist()
        self.blend_ = dict(zip_longest(TERMS, shares, fillvalue=0.0))
        held_out = self._combine(torch.tensor(terms, device=trainer.device)).cpu().numpy()

        if has_ratio and is_known.sum() >= MIN_CALIBRATION_ROWS:
            self.outlier_share_ = 1 - inlier_share(held_out, is_known, caution=2.5)
        else:
            self.outlier_share_ = float(
                np.sum(~likely_inliers(held_out, is_known) & ~is_known) / max((~is_known).sum(), 1)
            )
        self._baselines = X[
            np.flatnonzero(
                held_out >= np.median(held_out[is_known] if is_known.any() else held_out)
            )[:_N_BASELINES]
        ]
        return held_out

    def _fit_ratio(
        self,
        X: Rows,
        scaled: np.ndarray,
        is_known: np.ndarray,
        closeness: np.ndarray,
        trainer: Trainer,
    ) -> np.ndarray:
        is_auto = self.upper_bound == "auto"
        bound = _bound_from(closeness[:, 1], is_known) if is_auto else float(self.upper_bound)
        criterion = NonNegativeBregmanLoss(self.loss, bound, self.correction)
        problem = RatioProblem(
            X,
            scaled,
            is_known,
            criterion,
            separation,
            _TABLE,
            bound_from=_bound_from if is_auto else None,
        )
        self.net_, output = problem.solve(self.module, self.n_folds, trainer)
        self.upper_bound_, self._divergence = criterion.upper_bound, self.loss
        return output

    def _combine(self, terms: Tensor) -> Tensor:
        if self._blend is not None:
            return self._blend(terms)
        criterion = NonNegativeBregmanLoss(self._divergence, cast(float, self.upper_bound_))
        return criterion.log_ratio(terms[:, -1])

    def _score(self, batch: Rows) -> Tensor:
        scaled = self._scaled(batch)
        terms = [] if self._blend is None else [self._closeness(scaled)]
        if self.net_ is not None:
            terms.append(self._output(batch, scaled))
        return self._combine(torch.column_stack(terms))

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return each row's score, which is higher for inliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The blend, about 0 for a typical inlier, or the log ratio if `blend` is False.
        """
        check_is_fitted(self)
        return self._map(self._score, check_rows(self, X, reset=False))

    def explain(self, X: Rows) -> pd.DataFrame:
        """Return each feature's contribution to each row's score.

        A row is compared with the most similar of some typical inliers. Its contributions
        are sampled Shapley values that sum to the difference in score, so the most
        negative ones say why it is an outlier. A row costs up to 520 scorings.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        contributions : DataFrame of shape (n_samples, n_values)
            Dense, with the index and the columns of `X`. Images are flattened.
        """
        check_is_fitted(self)
        rows = check_rows(self, X, reset=False)
        anchors, scale = self._scaled(self._baselines), self._projection.scale.cpu().numpy()

        def score(flat: np.ndarray) -> np.ndarray:
            return self._map(self._score, flat.reshape(-1, *self._row_shape))

        def explain_batch(batch: Rows) -> Tensor:
            nearest = torch.cdist(self._scaled(batch), anchors).argmin(1).cpu().numpy()
            flat, baselines = (
                to_tensor(part, torch.float64, torch.device("cpu")).flatten(1).numpy()
                for part in (batch, self._baselines[nearest])
            )
            return torch.from_numpy(contributions(score, flat, baselines, scale))

        return pd.DataFrame(
            map_rows(explain_batch, rows, rows_per_call(len(scale))),
            index=X.index if isinstance(X, pd.DataFrame) else None,
            columns=X.columns
            if isinstance(X, pd.DataFrame)
            else getattr(self, "feature_names_in_", None),
        )


def _bound_from(held_out: np.ndarray, is_known: np.ndarray) -> float:
    return _BOUND_SLACK / max(inlier_share(held_out, is_known), 0.02)
