"""A classifier trained from the class shares alone."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import entropy
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sklearn_unsuprisk._geometry.features import Features
from sklearn_unsuprisk._geometry.graph import NeighborGraph
from sklearn_unsuprisk._geometry.modes import mixture_gains, mixture_slope
from sklearn_unsuprisk._logits import closest_offsets, softmax
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS, Subsample
from sklearn_unsuprisk._risk.objective import RiskProblem
from sklearn_unsuprisk._shares import SharesLike, as_p0, classes_named_by, read_shares
from sklearn_unsuprisk._sklearn import StrOptions
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import Table, check_like_fit, start_table
from sklearn_unsuprisk._table.reservoir import Reservoir, add_rows, is_stale, mark_used
from sklearn_unsuprisk._threads import one_blas_thread, process_safe
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import (
    RowSource,
    as_input,
    batch_rows,
    class_logits,
    map_rows,
    sample_rows,
    scoring_dtype,
)
from sklearn_unsuprisk._training.trainer import Recipe, Trainer, adamw, fitted_net
from sklearn_unsuprisk._validation import UNLABELED, Rows, encode_labels, warn_if_constant
from sklearn_unsuprisk.classify._base import (
    RiskClassifier,
    as_decision,
    as_logits,
    predicted_shares,
)
from sklearn_unsuprisk.classify._from_scratch import GROUPED_ROWS, fit_from_scratch
from sklearn_unsuprisk.classify._module_training import (
    RISK_BATCH_SIZE,
    as_module,
    distil,
    minimise_risk,
    n_outputs,
)
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.networks import MLP

# The mixture's gain counts this little in `score`, only to rank splits that cut equally few links.
_TIE_BREAK = 0.02


class UnsupervisedRiskClassifier(RiskClassifier):
    """Classifier that needs the share of each class, but no labels.

    It minimises the unsupervised risk [1]_: it looks for scores on which the rows fall
    into well-separated groups of those shares. It finds the most distinct groups in the
    data, which may not be the classes that you have in mind. Any labels are learnt from.

    Parameters
    ----------
    p0 : float, sequence of float or dict, default=None
        The classes' shares in X: that of ``classes_[0]`` if there are two, one for each class
        in `classes_`, or a dict by label that may leave one out. None means unknown:
        it is estimated with the labels, or 0.5 without any.

    module : torch.nn.Module instance or class, default=None
        A network with a logit for each class, or one for two classes; it gets the rows of
        `X` unscaled. An instance is copied, and a class is called with no arguments.
        None is the built-in model, which takes any table: linear, or curved where the
        groups need it.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss whose risk is minimised.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN.

    label_sampling : {"auto", "random", "by_row", "by_class"}, default="auto"
        How the labeled rows were picked: at random; by looking only at the rows or their
        scores, as with alerts and `suggest_labels`; or with the label playing a part, as
        with ten of each class or complaints. "auto" weighs those by their evidence. Where
        the data can't tell, it takes "by_class", which keeps the shares, and warns.

    strategy : {"auto", "published"}, default="auto"
        "auto" searches over starts from the principal components and the neighbour
        graph, starts any `module` from the best groups, and fits the offsets to
        `p0`. "published" is Algorithm 1 alone: it trains `module` (by default a
        two-layer perceptron) from its initial weights, with the threshold at zero.

    column_kinds : dict, default=None
        How to read some columns, such as ``{"zip": "category"}``. A kind is "number",
        "category", "date" or "identifier", which is left out. A pair settles text with two
        readings: ``("number", ",")`` or ``("date", "%d/%m/%Y")``.

    max_samples : int, default=50_000
        The offsets are set on a random sample of at most this many rows, and the built-in
        model is found on at most 10,000 of them and 2,500 labeled ones. A `module` trains
        on all rows.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is SGD with
        momentum for the built-in model, and Adam otherwise.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the rows. None takes a fixed number of steps instead.

    batch_size : int, default=None
        Rows per step, or -1 for all. It is raised where a batch would hold fewer than
        8 rows of the rarest class. None is 3,000, or 1,024 for a `module`.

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
    classes_ : ndarray of shape (n_classes,)
        The labels in `y` or in a dict of shares, or else 0, 1 and so on.

    p0_ : float or ndarray of shape (n_classes,)
        The shares that were used or found; for two classes, that of ``classes_[0]``.

    label_sampling_ : {"random", "by_row", "by_class"} or None
        How the labels were taken to be picked. None if none were weighed.

    threshold_ : float or ndarray of shape (n_classes,)
        What is taken off `score_samples`; for two classes, the value that divides them.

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
    _table: Table
    # What `net_` gets for some cells; None for the rows themselves.
    _features: Features | None
    _reservoir: Reservoir | None

    _schema = (*RiskClassifier._schema, "slope_", "threshold_", "n_samples_seen_")
    _schema += ("_features", "_reservoir", "_refits")
    _parameter_constraints = {
        **RiskClassifier._parameter_constraints,
        "module": [nn.Module, callable, None],
        "strategy": [StrOptions({"auto", "published"})],
    }

    def __init__(
        self,
        p0: SharesLike | None = None,
        *,
        module: nn.Module | Callable[[], nn.Module] | None = None,
        loss: str = "hinge",
        unlabeled_label: Any = None,
        label_sampling: str = "auto",
        strategy: str = "auto",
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
        self.p0 = p0
        self.module = module
        self.loss = loss
        self.unlabeled_label = unlabeled_label
        self.label_sampling = label_sampling
        self.strategy = strategy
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
    def fit(self, X: Rows, y: ArrayLike | None = None) -> Self:
        """Find the classes in X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Training rows.

        y : array-like of shape (n_samples,), default=None
            Any labels, with `unlabeled_label` for the other rows. They name the groups,
            and correct them.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        X = start_table(self, X, as_is=self.module is not None)
        self.classes_, codes = self._first_labels(y, X.shape[0])
        self.n_samples_seen_, self._reservoir, self._refits = X.shape[0], None, False
        shares = np.ones(1) if self.p0 is None else read_shares(self.p0, self.classes_)
        if shares[shares > 0].min() * X.shape[0] < 0.5:
            raise ValueError(
                f"With p0={self.p0}, {X.shape[0]} rows would hold no row of the rarer "
                "class. Pass more rows."
            )
        with self._trainer() as trainer:
            self._fit(X, self._table, codes, trainer)
        return self

    def _first_labels(self, y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes, which a dict of shares may name before any row has them."""
        is_whole = isinstance(self.p0, Mapping) and np.isclose(sum(self.p0.values()), 1)
        named = classes_named_by(self.p0) if is_whole else None
        classes, codes = encode_labels(y, self.unlabeled_label, n_rows, named)
        return classes_named_by(self.p0) if classes is None else classes, codes

    @all_or_nothing
    def partial_fit(
        self, X: Rows, y: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Learn from the next chunk of a stream.

        The built-in model keeps a uniform sample of `max_samples` rows, and refits
        whenever a twentieth of it is new, so the order of the rows doesn't matter. A
        `module` past its first 2,500 rows, or a model from `fit`, takes gradient steps
        on every 1,024 new rows instead; those must hold the classes in the shares `p0`.
        The first chunk decides how each column is read.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            The next rows.

        y : array-like of shape (n_samples,), default=None
            Any labels, with `unlabeled_label` for the other rows.

        classes : array-like of shape (n_classes,), default=None
            All labels, if the first chunk doesn't hold them.

        Returns
        -------
        self : object
            The updated classifier.
        """
        is_first = not hasattr(self, "classes_")
        if is_first:
            X = start_table(self, X, as_is=self.module is not None)
            given = (y, X.shape[0]) if classes is None else (classes, np.size(classes))
            self.classes_ = self._first_labels(*given)[0]
            self.n_samples_seen_, self._reservoir, self._refits = 0, None, True
        else:
            X = check_like_fit(self, X)
            self._table.warn_of_filled_columns(X)
        if classes is not None:
            encode_labels(classes, self.unlabeled_label, np.size(classes), self.classes_)
        codes = encode_labels(y, self.unlabeled_label, X.shape[0], self.classes_)[1]
        # The sample holds cells, which need no reading.
        as_read = Table(self._table.row_shape)
        with self._trainer(self.n_samples_seen_) as trainer:
            self.n_samples_seen_ += X.shape[0]
            cells = self._table.read(X)
            held = add_rows(self._reservoir, cells, codes, self.max_samples, trainer.rng)
            self._reservoir = held
            if self._refits and is_stale(held):
                self._fit(held["X"], as_read, held["marks"], trainer, keeps_names=not is_first)
                self._refits = self.module is None or len(held["marks"]) < SAMPLE_ROWS
                self._reservoir = mark_used(held) if self._refits else None
            elif not self._refits and len(held["marks"]) >= min(RISK_BATCH_SIZE, self.max_samples):
                self._continue_training(held["X"], as_read, held["marks"], trainer)
                self._reservoir = None
        return self

    def _fit(
        self, X: Rows, table: Table, codes: np.ndarray, trainer: Trainer, keeps_names: bool = False
    ) -> None:
        """Fit to rows that `table` turns into cells."""
        subsample = Subsample.of(codes, self.max_samples, trainer.rng)
        population = np.r_[subsample.rows[: subsample.n_uniform], subsample.others]
        self._saw_labels = bool(np.any(codes != UNLABELED))
        shares = None if self.p0 is None else read_shares(self.p0, self.classes_)
        earlier = self._raw_logits(X, table, subsample.rows) if keeps_names else None
        found = fit_from_scratch(
            self._table,
            table.take(X, subsample.rows),
            table.take(X, subsample.others[: GROUPED_ROWS - SAMPLE_ROWS]),
            subsample,
            len(self.classes_),
            shares,
            self.label_sampling,
            self.loss,
            trainer if self.module is None and self.strategy == "auto" else trainer.at_defaults(),
            earlier,
            only_coordinates=self.strategy == "published",
        )
        self.p0_, self.label_sampling_ = as_p0(found.shares), found.label_sampling
        self._evidence, self._features = found.evidence, found.features
        risk = UnsupervisedRiskLoss(found.shares, self.loss)
        if self.strategy == "auto":
            module = as_module(found.head, trainer.device)
            self.net_ = fitted_net(module, trainer.device, found.history)
        elif self.module is None:
            rows = np.r_[population, subsample.rows[subsample.n_uniform :]]
            inputs = self._map(self._inputs, X, table, rows)
            network = MLP(inputs.shape[1], n_outputs=n_outputs(len(self.classes_)))
            problem = RiskProblem(risk, np.arange(len(population)), codes[rows])
            self.net_ = minimise_risk(
                network.to(trainer.device), inputs, problem, trainer, 1e-2, 200
            )
        if self.module is not None:
            self._train_module(X, table, RiskProblem(risk, np.arange(len(codes)), codes), trainer)
        else:
            self.net_.module_.to(scoring_dtype(trainer.device))
        logits = self._raw_logits(X, table, population)
        warn_if_constant(logits)
        is_calibrated = self._saw_labels and self.module is None and self.strategy == "auto"
        self.slope_, self.threshold_ = self._calibration(logits, 1.0 if is_calibrated else None)

    def _train_module(self, X: Rows, table: Table, problem: RiskProblem, trainer: Trainer) -> None:
        module = trainer.build(self.module, X)
        lr, n_steps = 1e-2, 200
        if self.strategy == "auto":
            # A flexible network would memorise whichever split it starts from.
            targets = softmax(2 * self._raw_logits(X, table))
            targets[problem.labeled] = np.eye(targets.shape[1])[problem.codes[problem.labeled]]
            start = Recipe(adamw(weight_decay=0.01), 1e-2, n_steps=150, decays=True)
            distil(module, RowSource(X, module), targets, trainer.at_defaults(), start)
            lr, n_steps = 1e-3, 50
        self._features = None
        self.net_ = minimise_risk(module, X, problem, trainer, lr, n_steps)

    def _calibration(self, logits: np.ndarray, slope: float | None = None) -> tuple[float, Any]:
        """Return the slope and the threshold that turn raw scores into logits."""
        shares = read_shares(self.p0_)
        slope = slope or mixture_slope(logits, shares)
        offsets = np.zeros(len(shares))
        if self.strategy == "auto":
            offsets = closest_offsets(slope * logits, shares)
        return slope, as_decision(0.0 - offsets[None] / slope)[0]

    def _continue_training(
        self, X: Rows, table: Table, codes: np.ndarray, trainer: Trainer
    ) -> None:
        before = self._raw_logits(X, table)
        risk = UnsupervisedRiskLoss(self.p0_, self.loss)
        problem = RiskProblem(risk, np.arange(len(codes)), codes)
        inputs = X if self._features is None else self._map(self._inputs, X, table)
        module = copy.deepcopy(self.net_.module_).to(trainer.device)
        n_steps = len(codes) // RISK_BATCH_SIZE or 1
        self.net_ = minimise_risk(module, inputs, problem, trainer, 1e-3, n_steps)

        after = self._raw_logits(X, table)
        slope, threshold = self._calibration(after[problem.population])
        if self.strategy == "auto":
            self.threshold_ = self.threshold_ + as_decision(after - before).mean(0)
        share = len(codes) / min(self.n_samples_seen_, self.max_samples + len(codes))
        self.slope_ = self.slope_ + share * (slope - self.slope_)
        self.threshold_ = self.threshold_ + share * (threshold - self.threshold_)

    def _map(
        self, function: Callable[[Rows], Any], X: Rows, table: Table, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Apply `function` to the cells of X, or of some of its `rows`, a batch at a time."""
        keeps_sparse = bool(self._features) or getattr(self.net_.module_, "accepts_sparse", False)
        size = min(batch_rows(X, keeps_sparse), 2048)
        numbers = np.arange(X.shape[0]) if rows is None else rows
        with one_blas_thread(len(numbers)):
            return map_rows(
                lambda part: torch.as_tensor(function(table.take(X, part))), numbers, size
            )

    def _inputs(self, cells: Rows) -> Rows:
        return cells if self._features is None else self._features.of_cells(cells)

    def _raw_logits(self, X: Rows, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        module = self.net_.module_

        def logits(cells: Rows) -> torch.Tensor:
            return class_logits(module(as_input(module, self._inputs(cells)))).double()

        return self._map(logits, X, table, rows)

    def _label_free_score(self, X: Rows, weights: np.ndarray) -> float:
        """Rate how rarely the predictions part near neighbours, relative to their entropy."""
        rows = sample_rows(np.flatnonzero(weights), SAMPLE_ROWS, np.random.default_rng(0))
        logits, weights = as_logits(self.decision_function(X))[rows], weights[rows]
        if len(rows) < 2:
            return 0.0
        gain = np.average(mixture_gains(logits, read_shares(self.p0_)), weights=weights)
        if self._features is None:
            return float(gain)
        cells, groups = self._table.take(check_like_fit(self, X), rows), logits.argmax(1)
        parted = NeighborGraph(self._features.coordinates(cells)).parted(groups)
        # One prediction for all rows parts nothing, and finds nothing.
        cut = np.average(parted, weights=weights) if np.ptp(groups) else 1.0
        return float(_TIE_BREAK * gain - cut / entropy(predicted_shares(logits)))

    @process_safe()
    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the raw scores f(x); for two classes one, which is higher for ``classes_[1]``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The network's output.
        """
        check_is_fitted(self)
        return as_decision(self._raw_logits(check_like_fit(self, X), self._table))

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return the logits or, for two classes, the log odds of ``classes_[1]``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)
            ``slope_ * (score_samples(X) - threshold_)``.
        """
        scores = self.score_samples(X)
        scores -= self.threshold_
        scores *= self.slope_
        return scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = self.module is None
        return tags
