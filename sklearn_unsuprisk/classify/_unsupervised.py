"""A binary classifier trained from the class prior alone."""

import copy
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import expit
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._table.projection import WILD_LIMIT, Projection
from sklearn_unsuprisk._table.reservoir import Reservoir, add_rows, is_stale, mark_used
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import (
    apply_module,
    as_input,
    batch_rows,
    map_rows,
    one_score,
    sample_rows,
)
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw
from sklearn_unsuprisk._validation import (
    UNLABELED,
    Rows,
    check_numeric,
    check_rows,
    encode_labels,
    warn_if_constant,
)
from sklearn_unsuprisk.classify._base import (
    RiskClassifier,
    population_rows,
    predicted_share,
    training_rows,
)
from sklearn_unsuprisk.classify._graph import NeighborGraph
from sklearn_unsuprisk.classify._mixture import fit_two_gaussians, matching_offset, splitting_offset
from sklearn_unsuprisk.classify._module_training import RISK_BATCH_SIZE, imitate, minimise_risk
from sklearn_unsuprisk.classify._objective import RiskProblem
from sklearn_unsuprisk.classify._search import GRAPH_ROWS, search_table_score
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.networks import MLP

_N_COMPONENTS = 100
_TIE_BREAK = 0.02


class UnsupervisedRiskClassifier(RiskClassifier):
    """Binary classifier that needs the share of each class, but no labels.

    It minimises the unsupervised risk [1]_: it looks for scores that fall into two
    well-separated groups of shares `p0` and ``1 - p0``. It finds the most distinct
    two groups in the data, which may not be the classes that you have in mind.

    Parameters
    ----------
    p0 : float, default=None
        Share of ``classes_[0]``, strictly between 0 and 1. None means unknown: the
        share that a model trained on the labels predicts, or 0.5 without labels.

    module : torch.nn.Module instance or class, default=None
        A network with one or two logits per row; it gets the rows of `X` unscaled.
        An instance is copied, and a class is called with no arguments. None is the
        built-in model, which needs no scaling: linear, with a quadratic term where
        the groups differ in spread.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss whose risk is minimised.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN.

    strategy : {"auto", "published"}, default="auto"
        "auto" searches over starts from the principal components and the neighbour
        graph, starts any `module` from the best split, and fits the threshold to
        `p0`. "published" is Algorithm 1 alone: it trains `module` (by default a
        two-layer perceptron) from its initial weights, with the threshold at zero.

    max_samples : int, default=50_000
        The built-in model and the threshold are fitted on a random sample of at most
        this many rows. A `module` trains on all rows.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is SGD with
        momentum for the built-in model, and Adam otherwise.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the rows. None takes a fixed number of steps instead.

    batch_size : int, default=None
        Rows per step, or -1 for all. It is raised where a batch would hold fewer than
        8 rows of the rarer class. None is 3,000, or 1,024 for a `module`.

    callbacks : list of skorch callbacks, default=None
        They can monitor "train_loss"; there is no validation split.

    mixed_precision : bool, default=False
        Whether to train in bfloat16, which speeds up large networks.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the samples, the starts and the network.

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels in `y`, or ``[0, 1]`` without any.

    p0_ : float
        The share of ``classes_[0]`` that was used.

    threshold_ : float
        The value of `score_samples` that divides the classes.

    slope_ : float
        Log odds per unit of `score_samples`.

    net_ : skorch.NeuralNet
        Holds the trained network as ``net_.module_``.

    n_samples_seen_ : int
        Number of rows given so far.

    n_features_in_ : int
        Number of columns seen in `fit`.

    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Column names, if `X` had any.

    References
    ----------
    .. [1] C. Cerisara, P. Caillon and G. Le Berre, "Unsupervised post-tuning of deep
       neural networks", 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_unsuprisk import UnsupervisedRiskClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> classifier = UnsupervisedRiskClassifier(p0=0.37, random_state=0).fit(X)
    >>> classifier.score(X, y) > 0.93
    True
    """

    net_: Net
    _projection: Projection | None
    _reservoir: Reservoir | None

    _parameter_constraints = {
        **RiskClassifier._parameter_constraints,
        "module": [nn.Module, callable, None],
        "strategy": [StrOptions({"auto", "published"})],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    def __init__(
        self,
        p0: float | None = None,
        *,
        module: nn.Module | Callable[[], nn.Module] | None = None,
        loss: str = "hinge",
        unlabeled_label: Any = None,
        strategy: str = "auto",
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
        self.p0 = p0
        self.module = module
        self.loss = loss
        self.unlabeled_label = unlabeled_label
        self.strategy = strategy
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
    def fit(self, X: Rows, y: ArrayLike | None = None) -> Self:
        """Find the two classes in X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Training rows.

        y : array-like of shape (n_samples,), default=None
            Any labels, with `unlabeled_label` for the other rows. They name, orient
            and initialise the two groups.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        X = check_rows(self, X, reset=True, min_rows=2)
        classes, codes = encode_labels(y, self.unlabeled_label, X.shape[0])
        self.classes_ = np.array([0, 1]) if classes is None else classes
        self.n_samples_seen_, self._reservoir, self._refits = X.shape[0], None, False
        if self.p0 is not None and min(self.p0, 1 - self.p0) * X.shape[0] < 0.5:
            raise ValueError(
                f"With p0={self.p0}, {X.shape[0]} rows would hold no row of the rarer "
                "class. Pass more rows."
            )
        with self._trainer() as trainer:
            self._fit(X, codes, trainer)
        return self

    @all_or_nothing
    def partial_fit(
        self, X: Rows, y: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Learn from the next chunk of a stream.

        The built-in model keeps a uniform sample of `max_samples` rows, and refits
        whenever a twentieth of it is new, so the order of the rows doesn't matter. A
        `module` past its first 3,000 rows, or a model from `fit`, takes gradient steps
        on every 1,024 new rows instead; those must hold the classes in the ratio `p0`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            The next rows.

        y : array-like of shape (n_samples,), default=None
            Any labels, with `unlabeled_label` for the other rows.

        classes : array-like of shape (2,), default=None
            Both labels, if the first chunk doesn't hold them.

        Returns
        -------
        self : object
            The updated classifier.
        """
        is_first = not hasattr(self, "classes_")
        X = check_rows(self, X, reset=is_first, min_rows=2 if is_first else 1)
        known = getattr(self, "classes_", None)
        if classes is not None:
            classes = np.asarray(classes)
            known, _ = encode_labels(classes, self.unlabeled_label, len(classes), known)
        known, codes = encode_labels(y, self.unlabeled_label, X.shape[0], known)
        if is_first:
            self.classes_ = np.array([0, 1]) if known is None else known
            self.n_samples_seen_, self._reservoir, self._refits = 0, None, True
        with self._trainer(self.n_samples_seen_) as trainer:
            self.n_samples_seen_ += X.shape[0]
            held = add_rows(self._reservoir, X, codes, self.max_samples, trainer.rng)
            self._reservoir = held
            if self._refits and is_stale(held):
                earlier = None if is_first else self._raw_scores(held["X"])
                self._fit(held["X"], held["marks"], trainer, earlier)
                self._refits = self.module is None or len(held["marks"]) < GRAPH_ROWS
                self._reservoir = mark_used(held) if self._refits else None
            elif not self._refits and len(held["marks"]) >= min(RISK_BATCH_SIZE, self.max_samples):
                self._continue_training(held["X"], held["marks"], trainer)
                self._reservoir = None
        return self

    def _fit(
        self, X: Rows, codes: np.ndarray, trainer: Trainer, earlier: np.ndarray | None = None
    ) -> None:
        rows, n_population = training_rows(codes, self.max_samples, trainer.rng)
        sample = rows[:n_population]
        projection, components = _project(X, rows, trainer)
        supervised = _supervised_scores(components, codes[rows])
        self.p0_, keeps_share = 0.5 if self.p0 is None else float(self.p0), False
        if self.p0 is None and supervised is not None:
            self.p0_, keeps_share = predicted_share(supervised[:n_population]), True
        risk = UnsupervisedRiskLoss(self.p0_, self.loss)
        on_sample = RiskProblem(risk, np.arange(n_population), codes[rows])

        self._projection = projection
        if self.strategy == "auto":
            searcher = trainer if self.module is None else trainer.at_defaults()
            self.net_ = search_table_score(components, supervised, on_sample, searcher)
            if earlier is not None and self.p0_ == 0.5 and np.all(codes == UNLABELED):
                # Only the earlier fit says which of two equal groups is class 0.
                self.net_.module_.agree_with(earlier[rows], components)
        elif self.module is None:
            network = MLP(components.shape[1]).to(trainer.device)
            self.net_ = minimise_risk(network, components, on_sample, trainer, 1e-2, 200)
            network.double()
        if self.module is not None:
            self._train_module(X, RiskProblem(risk, population_rows(codes), codes), trainer)
        scores = (
            apply_module(self.net_.module_, components[:n_population])[:, 0]
            if self.module is None
            else self._raw_scores(X, sample)
        )
        self.slope_, self.threshold_ = self._calibration(scores, keeps_share)

    def _train_module(self, X: Rows, problem: RiskProblem, trainer: Trainer) -> None:
        module = trainer.build(self.module, X)
        lr, n_steps = 1e-2, 200
        if self.strategy == "auto":
            # A flexible network would memorise whichever split it starts from.
            found = self._raw_scores(X)
            targets = expit(4 * (found + splitting_offset(found[problem.population], self.p0_)))
            targets = np.where(problem.codes == UNLABELED, targets, problem.codes)
            start = Recipe(adamw(weight_decay=0.01), 1e-2, n_steps=150, decays=True)
            imitate(module, X, targets, trainer.at_defaults(), start)
            lr, n_steps = 1e-3, 50
        self._projection = None
        self.net_ = minimise_risk(module, X, problem, trainer, lr, n_steps)

    def _calibration(self, scores: np.ndarray, keeps_share: bool) -> tuple[float, float]:
        """Return the slope and the threshold that turn scores into log odds."""
        warn_if_constant(scores)
        mixture = fit_two_gaussians(scores, self.p0_, n_iter=5, shared_std=True)
        slope = float(np.clip(mixture.slope, 1e-6, 1e6))
        if self.strategy == "published":
            return slope, 0.0
        if keeps_share:
            return slope, -splitting_offset(scores, self.p0_)
        return slope, -matching_offset(slope * scores, self.p0_) / slope

    def _continue_training(self, X: Rows, codes: np.ndarray, trainer: Trainer) -> None:
        before = self._raw_scores(X)
        risk = UnsupervisedRiskLoss(self.p0_, self.loss)
        problem = RiskProblem(risk, population_rows(codes), codes)
        if self._projection is not None:
            self._projection = copy.deepcopy(self._projection).to(trainer.device)
        inputs = X if self._projection is None else apply_module(self._projection, X)
        module = copy.deepcopy(self.net_.module_).to(trainer.device)
        n_steps = len(codes) // RISK_BATCH_SIZE or 1
        self.net_ = minimise_risk(module, inputs, problem, trainer, 1e-3, n_steps)

        after = self._raw_scores(X)
        slope, threshold = self._calibration(after[problem.population], keeps_share=False)
        if self.strategy == "auto":
            self.threshold_ += float(np.mean(after - before))
        share = len(codes) / min(self.n_samples_seen_, self.max_samples + len(codes))
        self.slope_ += share * (slope - self.slope_)
        self.threshold_ += share * (threshold - self.threshold_)

    def _raw_scores(self, X: Rows, rows: np.ndarray | None = None) -> np.ndarray:
        module, projection = self.net_.module_, self._projection

        def score(batch: Rows) -> torch.Tensor:
            if projection is None:
                return one_score(module(as_input(module, batch))).double()
            return one_score(module(projection(as_input(projection, batch))))

        size = batch_rows(X, getattr(projection or module, "accepts_sparse", False))
        return map_rows(score, X, size, rows)

    def _label_free_score(self, X: Rows, log_odds: np.ndarray, weights: np.ndarray) -> float:
        gain = super()._label_free_score(X, log_odds, weights)
        rows = sample_rows(np.flatnonzero(weights), GRAPH_ROWS, np.random.default_rng(0))
        if self._projection is None or len(rows) < 2:
            return gain
        components = apply_module(self._projection, check_numeric(X), rows)
        is_high = torch.tensor(log_odds[None, rows] > 0)
        cut = NeighborGraph(torch.tensor(components).float()).cut(is_high)[0].numpy()
        share = predicted_share(log_odds)
        # One prediction for all rows parts nothing, and finds nothing.
        parted = (
            np.average(cut, weights=weights[rows]) if log_odds.min() <= 0 < log_odds.max() else 1.0
        )
        return float(_TIE_BREAK * gain - parted / entropy([share, 1 - share]))

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the raw score f(x), which is higher for ``classes_[1]``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The scores whose risk was minimised.
        """
        check_is_fitted(self)
        return self._raw_scores(check_rows(self, X, reset=False))

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return the log odds of ``classes_[1]``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        log_odds : ndarray of shape (n_samples,)
            ``slope_ * (score_samples(X) - threshold_)``.
        """
        scores = self.score_samples(X)
        scores -= self.threshold_
        scores *= self.slope_
        return scores


def _project(X: Rows, rows: np.ndarray, trainer: Trainer) -> tuple[Projection, np.ndarray]:
    projection = Projection.fit(X, rows, trainer.device, _N_COMPONENTS, limit=WILD_LIMIT)
    return projection, apply_module(projection, X, rows)


def _supervised_scores(components: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
    is_labeled = codes != UNLABELED
    if len(np.unique(codes[is_labeled])) < 2:
        return None
    model = LogisticRegression(solver="newton-cholesky")
    return model.fit(components[is_labeled], codes[is_labeled]).decision_function(components)
