"""Improve a trained classifier on unlabeled rows."""

import copy
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch import NeuralNet

from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._models.dispatch import (
    is_trained,
    locate_layer,
    private_copy,
    view,
)
from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._models.transformer import (
    TransformerModel,
    is_transformer,
    tokenizer_of,
)
from sklearn_unsuprisk._sklearn import (
    HasMethods,
    Interval,
    StrOptions,
    count_rows,
    is_fitted,
    take_rows,
)
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.trainer import Trainer, fitted_net
from sklearn_unsuprisk._validation import (
    UNLABELED,
    Rows,
    check_rows,
    encode_labels,
    split_labels,
    warn_if_constant,
)
from sklearn_unsuprisk.classify._base import RiskClassifier, training_rows
from sklearn_unsuprisk.classify._base_training import train_base
from sklearn_unsuprisk.classify._choice import choose, held_out_results, warn_if_contradicted
from sklearn_unsuprisk.classify._moves import Layer, Moves


class PostTunedClassifier(MetaEstimatorMixin, RiskClassifier):
    """Adapt a binary classifier to unlabeled rows, as far as the evidence allows.

    It leaves the model alone, moves its threshold to match `p0`, or also turns its last
    linear layer to minimise the unsupervised risk [1]_. Held-out labels decide where
    there are enough, and label-free evidence otherwise. Your model is never changed.

    Parameters
    ----------
    estimator : classifier, torch module or transformers model, default=None
        A `FrozenEstimator`, a torch module instance, or a Hugging Face text
        classification model or pipeline counts as trained. Any other classifier, a
        skorch net or a module class is first trained on the labeled rows. None is a
        small perceptron. Linear models, `MLPClassifier`, torch models and Pipelines
        that end in one have their last layer tuned; others, only their threshold.

    p0 : float, default=None
        Share of ``classes_[0]`` among the unlabeled rows. None means unknown: the
        model keeps predicting each class as often as it does now.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN. With no row
        marked, all rows are used for tuning.

    strategy : {"auto", "threshold", "risk", "published"}, default="auto"
        "auto" decides how far to move. "threshold" and "risk" always take that step,
        however close the model is to `p0`.
        "published" is Algorithm 1 alone, with nothing to hold
        the model in place; it often costs accuracy.

    tune : {"last", "all"}, default="last"
        Whether the risk step moves the last layer, or every weight of a torch model.
        With "all", "auto" always takes that step.

    last_layer : str, default=None
        Name of the `torch.nn.Linear` that gives the logits, as in `named_modules`.
        None finds it by running the model.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss whose risk is minimised.

    max_samples : int, default=20_000
        Tuning uses a random sample of at most this many unlabeled rows, and as many
        labeled ones.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. This and the next
        four arguments apply to the risk step, and to a base that is trained from None
        or from a module class.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the rows. None takes a fixed number of steps instead.

    batch_size : int, default=None
        Rows per step, or -1 for all.

    callbacks : list of skorch callbacks, default=None
        They can monitor "train_loss"; there is no validation split.

    mixed_precision : bool, default=False
        Whether torch models run in bfloat16, which speeds up large ones.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the samples, the folds and a base that has no seed of its own.

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    action_ : {"keep", "threshold", "risk"}
        How far the model was moved.

    changed_share_ : float
        Share of the tuning rows whose predicted class changed.

    estimator_ : object
        The tuned copy of the model, to deploy on its own. A model with no
        last layer to write to, such as a forest, is unchanged here.

    last_layer_ : str or None
        Name of a torch model's last layer.

    tokenizer_ : transformers tokenizer or None
        The tokenizer of a Hugging Face model.

    classes_ : ndarray of shape (2,)
        The model's labels. For a torch model, those in `y`, sorted, or ``[0, 1]``.

    p0_ : float
        The share of ``classes_[0]`` that was used.

    net_ : skorch.NeuralNet or None
        After a risk step, its history and the new last layer. Otherwise the net that
        trained the base from None or a module class, or None.

    n_features_in_ : int
        Number of columns seen in `fit`, if `X` had columns.

    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Column names, if `X` had any.

    References
    ----------
    .. [1] C. Cerisara, P. Caillon and G. Le Berre, "Unsupervised post-tuning of deep
       neural networks", 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_unsuprisk import PostTunedClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[::2], y[::2])
    >>> X_new, y_new = 1.2 * X[1::2], y[1::2]  # a new instrument reads 20% higher
    >>> tuned = PostTunedClassifier(FrozenEstimator(model), p0=0.37).fit(X_new)
    >>> model.score(X_new, y_new) < 0.85, tuned.score(X_new, y_new) > 0.94
    (True, True)
    """

    _parameter_constraints = {
        **RiskClassifier._parameter_constraints,
        "estimator": [HasMethods("fit"), callable, None],
        "strategy": [StrOptions({"auto", "threshold", "risk", "published"})],
        "tune": [StrOptions({"last", "all"})],
        "last_layer": [str, None],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        p0: float | None = None,
        unlabeled_label: Any = None,
        strategy: str = "auto",
        tune: str = "last",
        last_layer: str | None = None,
        loss: str = "hinge",
        max_samples: int = 20_000,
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
        self.estimator = estimator
        self.p0 = p0
        self.unlabeled_label = unlabeled_label
        self.strategy = strategy
        self.tune = tune
        self.last_layer = last_layer
        self.loss = loss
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
        """Train the base if it isn't trained, then tune it.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Labeled and unlabeled rows together, in any form that `estimator` takes.

        y : array-like of shape (n_samples,), default=None
            Labels, with `unlabeled_label` for the other rows. A trained model needs none.

        Returns
        -------
        self : object
            The tuned classifier.
        """
        X = self._check_input(X, reset=True)
        with self._trainer() as trainer:
            if is_trained(self.estimator):
                codes = self._take_trained_base(X, y, trainer)
            else:
                codes = self._train_base(X, y, trainer)
            model, self._base_model = self._view(self.estimator_, self.last_layer_), None
            rows, n_population = training_rows(codes, self.max_samples, trainer.rng)
            sample = take_rows(X, rows)
            moves = Moves(
                model.features(sample),
                codes[rows],
                n_population,
                Layer(*model.layer()),
                model.gives_log_odds,
                not is_trained(self.estimator),
                self.p0,
                self.loss,
                trainer,
            )
            warn_if_constant(moves.scores)
            if self.p0 is not None:
                warn_if_contradicted(self.p0, moves.scores, moves.labels)
            self.action_, share = self._decide(model, sample, moves)
            layer, features = self._move(model, sample, moves, share)
            if layer.history:
                self.net_ = fitted_net(
                    layer.as_module(trainer.device), trainer.device, layer.history
                )
        if self.action_ != "keep":
            model.set_layer(layer.weight, layer.bias)
        self._score_layer = None if model.has_layer else [layer.weight, layer.bias]
        self.p0_, self._base_layer = float(moves.share), [moves.base.weight, moves.base.bias]
        is_changed = (layer(features)[:n_population] > 0) != (moves.scores > 0)
        self.changed_share_ = float(is_changed.mean())
        return self

    def _check_input(self, X: Rows, reset: bool) -> Rows:
        if self.estimator is None:
            return check_rows(self, X, reset=reset, min_rows=2 if reset else 1)
        # The values are left to the model, which may take text or missing values.
        (X,) = indexable(X)
        if count_rows(X) < 1 + reset:
            raise ValueError(f"X has {count_rows(X)} sample(s); at least {1 + reset} are needed.")
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _take_trained_base(self, X: Rows, y: ArrayLike | None, trainer: Trainer) -> np.ndarray:
        """Copy the user's model, and return each row's label code."""
        self.tokenizer_ = tokenizer_of(self.estimator) if is_transformer(self.estimator) else None
        self.net_ = None
        self.estimator_, self.last_layer_ = self._locate(
            private_copy(self.estimator, trainer.device), X
        )
        model, n_rows = self._view(self.estimator_, self.last_layer_), count_rows(X)
        labels = np.empty(0) if y is None else split_labels(y, self.unlabeled_label, n_rows)[1]
        classes, codes = encode_labels(y, self.unlabeled_label, n_rows, model.classes(labels))
        self.classes_ = np.asarray(classes)
        return codes

    def _train_base(self, X: Rows, y: ArrayLike | None, trainer: Trainer) -> np.ndarray:
        """Train a new model on the labeled rows, and return each row's label code."""
        classes, codes = encode_labels(y, self.unlabeled_label, count_rows(X))
        advice = "To tune a trained model as it is, pass FrozenEstimator(model)."
        if classes is None:
            raise ValueError(
                "PostTunedClassifier requires y to be passed, but the target y is None or has "
                f"no labels, so the base can't be trained. {advice}"
            )
        self.classes_, self.tokenizer_ = classes, None
        labeled = np.flatnonzero(codes != UNLABELED)
        model, self.net_ = train_base(self.estimator, X, labeled, codes, classes, trainer)
        if _is_already_fitted(self.estimator):
            warnings.warn(
                f"estimator is fitted, but a copy was retrained on y. {advice}", stacklevel=4
            )
        self.estimator_, self.last_layer_ = self._locate(private_copy(model, trainer.device), X)
        return codes

    def _locate(self, model: Any, X: Rows) -> tuple[Any, str | None]:
        return locate_layer(model, X, self.last_layer, self.tokenizer_)

    def _view(self, model: Any, layer_name: str | None) -> Tunable:
        tunable = view(model, layer_name, self.tokenizer_, self.mixed_precision)
        if isinstance(tunable, TransformerModel):
            tunable.orient(getattr(self, "classes_", []))
        return tunable

    def _decide(self, model: Tunable, X: Rows, moves: Moves) -> tuple[str, float | None]:
        """Return the action, and the prior that its threshold is to match."""
        can_turn = model.has_layer or self.tune == "all"
        if self.strategy != "auto":
            if self.strategy != "threshold" and can_turn:
                return "risk", self.p0
            return "keep" if self.p0 is None else "threshold", self.p0
        if self.tune == "all":
            return "risk", moves.target_share

        looks_helpful = {} if moves.target_share is None else {"threshold": True}
        if can_turn and np.ptp(moves.scores) > 0:
            looks_helpful["risk"] = moves.risk_looks_helpful()
        if is_trained(self.estimator):
            return choose(looks_helpful, held_out_results(moves, looks_helpful)), moves.target_share
        # New labels can prove a move, but these are the ones that the base has fitted.
        looks_helpful = {action: True for action, helpful in looks_helpful.items() if helpful}

        def retrain(rows: np.ndarray, codes: np.ndarray) -> tuple[Rows, Layer]:
            part, trainer = take_rows(X, rows), moves.trainer.unobserved()
            labeled = np.flatnonzero(codes != UNLABELED)
            base, _ = train_base(self.estimator, part, labeled, codes, self.classes_, trainer)
            trial = self._view(*self._locate(private_copy(base, trainer.device), part))
            return trial.features(part), Layer(*trial.layer())

        results = held_out_results(moves, looks_helpful, retrain)
        return choose(looks_helpful, results), moves.target_share

    def _move(
        self, model: Tunable, X: Rows, moves: Moves, share: float | None
    ) -> tuple[Layer, Rows]:
        """Return the layer that `action_` gives, and the features that it applies to."""
        features, as_published = moves.features, self.strategy == "published"
        if self.action_ == "keep":
            return moves.base, features
        if self.action_ == "threshold":
            return moves.placed(moves.base, share), features
        if self.tune == "all":
            self._base_model = copy.deepcopy(self.estimator_)
            layer, features = moves.whole_network(model, X, as_published)
        else:
            layer = moves.published() if as_published else moves.risk
        return layer if as_published else moves.placed(layer, share, features), features

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return the log odds of ``classes_[1]``.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        log_odds : ndarray of shape (n_samples,)
            The tuned model's output.
        """
        check_is_fitted(self)
        model = self._view(self.estimator_, self.last_layer_)
        return model.scores(self._check_input(X, reset=False), self._score_layer)

    def base_decision_function(self, X: Rows) -> np.ndarray:
        """Return what `decision_function` was before tuning.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        log_odds : ndarray of shape (n_samples,)
            The base model's output.
        """
        check_is_fitted(self)
        base = self.estimator_ if self._base_model is None else self._base_model
        return self._view(base, self.last_layer_).scores(
            self._check_input(X, reset=False), self._base_layer
        )

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the raw score f(x), which is higher for ``classes_[1]``.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Equal to `decision_function`, since the threshold is part of the last layer.
        """
        return self.decision_function(X)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for name in ("estimator_", "_base_model"):
            net = last_step(state.get(name))
            if isinstance(net, NeuralNet) and str(net.device) != "cpu":
                state[name] = private_copy(state[name], torch.device("cpu"))
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not is_trained(self.estimator)
        if isinstance(self.estimator, BaseEstimator):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags


def _is_already_fitted(estimator: Any) -> bool:
    return (
        isinstance(estimator, BaseEstimator)
        and getattr(estimator, "initialized_", True)
        and is_fitted(estimator)
    )
