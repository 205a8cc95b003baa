"""Improve a trained classifier on new, mostly unlabeled rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._models.dispatch import deep_copy, is_ready, is_trained, on_cpu, unwrap
from sklearn_unsuprisk._models.preprocessors import takes_images
from sklearn_unsuprisk._models.trained import copy_trained, known_labels, tuned_model_of
from sklearn_unsuprisk._models.tuned import Correction, TunedModel
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS
from sklearn_unsuprisk._shares import SharesLike, as_p0, read_shares, total_variation
from sklearn_unsuprisk._sklearn import HasMethods, StrOptions, count_rows
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._table.reading import check_like_fit, start_table
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.trainer import Trainer, fitted_net
from sklearn_unsuprisk._validation import UNLABELED, Rows, encode_labels, read_reference
from sklearn_unsuprisk._warn import warn
from sklearn_unsuprisk.classify._base import RiskClassifier, as_decision, as_logits
from sklearn_unsuprisk.classify._bases import BaseTraining
from sklearn_unsuprisk.classify._module_training import as_module
from sklearn_unsuprisk.classify._tuned import CorrectedClassifier
from sklearn_unsuprisk.classify._tuning import Tuning


class PostTunedClassifier(MetaEstimatorMixin, RiskClassifier):
    """Adapt a classifier to new rows, with whatever is known about them.

    That may be the class shares `p0`, a few labels, or old labeled rows. One Bayesian model
    weighs the classifier itself against several experts, and the result is the smallest
    change that gives its probabilities. By default, without `p0` or labels in `y` it changes
    nothing, even with a `reference`. Your model is never changed.

    Parameters
    ----------
    estimator : classifier, torch module or transformers model, default=None
        A `FrozenEstimator`, a torch module instance, or a Hugging Face classification
        model or pipeline counts as trained. Any other classifier, a skorch net or a
        module class is first trained on the labeled rows. None is a small perceptron,
        which takes any table.

    p0 : float, sequence of float or dict, default=None
        The classes' shares among all rows of X: that of ``classes_[0]`` if there are
        two, one for each class in `classes_`, or a dict by label that may leave one out.
        None means unknown. Labels that plainly contradict it overrule it, with a warning.

    unlabeled_label : int, float or str, default=None
        The value of `y` that marks unlabeled rows, such as -1, "?" or NaN. With no row
        marked, all rows are used for tuning.

    label_sampling : {"auto", "random", "by_row", "by_class"}, default="auto"
        How the labeled rows were picked: at random; by looking only at the rows or their
        scores, as with alerts and `suggest_labels`; or with the label playing a part, as
        with ten of each class or complaints. "auto" weighs those by their evidence. Where
        the data can't tell, it takes "by_class", which keeps the shares, and warns.

    strategy : {"auto", "threshold", "risk", "published"}, default="auto"
        "auto" weighs all experts. "threshold" only sets the temperature and offsets for
        `p0`, and "risk" only minimises the unsupervised risk [1]_, held near the model.
        "published" is Algorithm 1 alone, with nothing to hold the model in place; it
        often costs accuracy. For a model with no linear last layer, it is "threshold".

    tune : {"auto", "last", "all"}, default="auto"
        What may change. "last" is the last layer, so that `estimator_` is a plain copy of
        any model that has one. "all" then also trains every weight of a torch model on
        the risk. "auto" is "last" for torch models, and puts a correction behind others
        where a new last layer wouldn't be enough.

    last_layer : str, default=None
        Name of the `torch.nn.Linear` that gives the logits, as in `named_modules`.
        None finds it by running the model.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss whose risk is minimised.

    column_kinds : dict, default=None
        How to read some columns, such as ``{"zip": "category"}``. A kind is "number",
        "category", "date" or "identifier", which is left out. A pair settles text with two
        readings: ``("number", ",")`` or ``("date", "%d/%m/%Y")``.

    max_samples : int, default=20_000
        The offsets are set on a random sample of at most this many rows. The
        experts get at most 2,500 of them, and as many labeled ones.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. This and the next
        four arguments apply to training on the risk, and to a base that is trained from None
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
    action_ : {"keep", "threshold", "learn", "risk"}
        What changed: nothing; the temperature and offsets; the boundary's shape; or
        weights that were trained on the risk, where `strategy` or `tune` asks for that.

    changed_share_ : float
        Share of the tuning rows whose predicted class changed.

    classes_ : ndarray of shape (n_classes,)
        The model's labels. For a torch model, those in `y`, sorted, or 0, 1 and so on.

    p0_ : float or ndarray of shape (n_classes,)
        The shares that were used or found; for two classes, that of ``classes_[0]``.

    label_sampling_ : {"random", "by_row", "by_class"} or None
        How the labels were taken to be picked. None if none were weighed.

    still_right_ : float
        The probability that the base needed no more than a new temperature and offsets.
        NaN if nothing was known, or with another `strategy` than "auto".

    net_ : skorch.NeuralNet or None
        After training on the risk, its history and the last layer. Otherwise the net
        that trained the base from None or a module class, or None.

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

    _tuned: TunedModel
    _base_head: Head | None
    _base_correction: Correction | None
    _base_model: Any

    _schema = (*RiskClassifier._schema, "action_", "changed_share_", "still_right_")
    _schema += ("_tuned", "_base_head", "_base_correction", "_base_model")
    _parameter_constraints = {
        **RiskClassifier._parameter_constraints,
        "estimator": [HasMethods("fit"), HasMethods("predict"), callable, None],
        "strategy": [StrOptions({"auto", "threshold", "risk", "published"})],
        "tune": [StrOptions({"auto", "last", "all"})],
        "last_layer": [str, None],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        p0: SharesLike | None = None,
        unlabeled_label: Any = None,
        label_sampling: str = "auto",
        strategy: str = "auto",
        tune: str = "auto",
        last_layer: str | None = None,
        loss: str = "hinge",
        column_kinds: ColumnKinds = None,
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
        self.label_sampling = label_sampling
        self.strategy = strategy
        self.tune = tune
        self.last_layer = last_layer
        self.loss = loss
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
    def fit(
        self, X: Rows, y: ArrayLike | None = None, *, reference: Any = None, **base_fit_params: Any
    ) -> Self:
        """Train the base if it isn't trained, then tune it.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The new rows, labeled and unlabeled together, in any form that `estimator` takes.

        y : array-like of shape (n_samples,), default=None
            Labels, with `unlabeled_label` for the other rows. A trained model needs none.

        reference : tuple (X_old, y_old), default=None
            Labeled rows of the kind that the model was built for, such as its training rows.

        **base_fit_params : dict
            Passed to the `fit` of a base that is trained here. Values with one entry for
            each row of X, such as `sample_weight`, are cut to the labeled rows.

        Returns
        -------
        self : object
            The tuned classifier.
        """
        X = self._check_input(X, reset=True)
        with self._trainer() as trainer:
            base, codes, training = self._get_base(X, y, reference, base_fit_params, trainer)
            self.classes_, self._saw_labels = base.classes, bool(np.any(codes != UNLABELED))
            tuning = Tuning(
                base,
                X,
                codes,
                shares=None if self.p0 is None else read_shares(self.p0, self.classes_),
                reference=None if reference is None else read_reference(reference, self.classes_),
                label_sampling=self.label_sampling,
                retrain=training,
                column_kinds=self.column_kinds,
                loss=self.loss,
                max_samples=self.max_samples,
                trainer=trainer,
            )
            model = base.view()
            self._base_head = model.head() if model.has_layer else None
            self._base_correction = base.correction
            self._base_model = deep_copy(base.model) if self.tune == "all" else None
            outcome = tuning.run(self.strategy, self.tune)
            if outcome.history:
                layer = as_module(model.head(), trainer.device)
                self.net_ = fitted_net(layer, trainer.device, outcome.history)
        self._tuned, self._evidence = base, outcome.evidence
        self.action_, self.changed_share_ = outcome.action, outcome.changed_share
        self.p0_, self.label_sampling_ = as_p0(outcome.shares), outcome.label_sampling
        self.still_right_ = outcome.still_right
        return self

    def _check_input(self, X: Rows, reset: bool) -> Rows:
        if self.estimator is None:
            return start_table(self, X) if reset else check_like_fit(self, X)
        # The values are left to the model, which may take text or missing values.
        (X,) = indexable(X)
        if count_rows(X) < 1 + reset:
            raise ValueError(f"X has {count_rows(X)} sample(s); at least {1 + reset} are needed.")
        if reset:
            self._table = None
        has_columns = not takes_images(unwrap(self.estimator))
        return validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=has_columns)

    def _get_base(
        self, X: Rows, y: Any, reference: Any, fit_params: dict[str, Any], trainer: Trainer
    ) -> tuple[TunedModel, np.ndarray, BaseTraining | None]:
        """Return the model to tune, each row's class number, and how to train it again."""
        advice = "To tune a trained model as it is, pass FrozenEstimator(model)."
        if fit_params and (is_trained(self.estimator) or not hasattr(self.estimator, "fit")):
            raise TypeError(
                f"fit got {list(fit_params)}, but only passes such arguments on to an estimator "
                "that it trains with that estimator's own fit."
            )
        if is_trained(self.estimator):
            labels = known_labels(X, y, self.unlabeled_label, reference)
            base = copy_trained(self.estimator, X, labels, trainer.device, self.last_layer)
            self.net_ = None
            return (
                base,
                encode_labels(y, self.unlabeled_label, count_rows(X), base.classes)[1],
                None,
            )
        classes, codes = encode_labels(y, self.unlabeled_label, count_rows(X))
        if classes is None:
            raise ValueError(
                "PostTunedClassifier requires y to be passed, but the target y is None or has "
                f"no labels, so the base can't be trained. {advice}"
            )
        training = BaseTraining(
            self.estimator,
            X,
            self._table,
            classes,
            self.last_layer,
            fit_params,
            min(self.max_samples, SAMPLE_ROWS),
            stays_plain=self.tune != "auto",
        )
        base, self.net_ = training(codes, trainer)
        if is_ready(self.estimator):
            warn(f"estimator is fitted, but a copy was retrained on y. {advice}")
        return base, codes, training

    @property
    def estimator_(self) -> Any:
        """The tuned model, to deploy on its own. It predicts as this classifier does.

        It is a plain copy of your model where the change fits into its last layer, and
        otherwise a classifier that holds the copy and the correction.
        """
        check_is_fitted(self)
        return self._tuned.model if self._tuned.is_plain else CorrectedClassifier(self._tuned)

    @property
    def last_layer_(self) -> str | None:
        """The name of a torch model's last layer."""
        check_is_fitted(self)
        return None if self._tuned.layer is None else self._tuned.layer.name

    @property
    def tokenizer_(self) -> Any:
        """The tokenizer or the image processor of a Hugging Face model, or None."""
        check_is_fitted(self)
        return self._tuned.tokenizer

    @process_safe()
    def predict(self, X: Rows) -> np.ndarray:
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Values from `classes_`.
        """
        check_is_fitted(self)
        if self._answers_itself("predict"):
            return np.ravel(self._tuned.model.predict(self._check_input(X, reset=False)))
        return super().predict(X)

    @process_safe()
    def predict_proba(self, X: Rows) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        if self._answers_itself("predict_proba"):
            rows = self._check_input(X, reset=False)
            return np.asarray(self._tuned.model.predict_proba(rows), dtype=float)
        return super().predict_proba(X)

    def _answers_itself(self, method: str) -> bool:
        """Whether a scikit-learn model holds the whole result, and so has the last word."""
        tuned = self._tuned
        return tuned.is_plain and tuned.layer is None and hasattr(tuned.model, method)

    @process_safe()
    def decision_function(self, X: Rows) -> np.ndarray:
        """Return the logits or, for two classes, the log odds of ``classes_[1]``.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The tuned model's output.
        """
        check_is_fitted(self)
        rows = self._check_input(X, reset=False)
        return as_decision(self._tuned.logits(rows, self.mixed_precision))

    @process_safe()
    def base_decision_function(self, X: Rows) -> np.ndarray:
        """Return what `decision_function` was before tuning.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The base model's output.
        """
        check_is_fitted(self)
        base, head = replace(self._tuned, correction=self._base_correction), self._base_head
        if self._base_model is not None:
            base = replace(base, model=self._base_model)
        model = base.view(self.mixed_precision)
        logits = model.logits if head is None else lambda inputs: head(model.features(inputs))
        return as_decision(model.map_inputs(logits, self._check_input(X, reset=False)))

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the raw scores f(x).

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Equal to `decision_function`, since the offsets are part of the last layer.
        """
        return self.decision_function(X)

    def _label_free_score(self, X: Rows, weights: np.ndarray) -> float:
        # Under drift even clear modes in the scores needn't be the classes, so they don't count.
        own = np.average(softmax(as_logits(self.base_decision_function(X))), 0, weights)
        return -total_variation(own, read_shares(self.p0_))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        earlier = tuned_model_of(self.estimator)
        if earlier is not None and isinstance(self.estimator, FrozenEstimator):
            # Only the last tuning's result is needed, not the chain of those before it.
            state["parameters"]["estimator"] = FrozenEstimator(CorrectedClassifier(earlier))
        tuned = state["fitted"].get("_tuned", {}).get("fields", {})
        for holder, name in (
            (state["parameters"], "estimator"),
            (state["fitted"], "_base_model"),
            (tuned, "model"),
        ):
            if name in holder:
                holder[name] = on_cpu(holder[name])
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not is_trained(self.estimator)
        tags.input_tags.allow_nan = tags.input_tags.string = self.estimator is None
        if isinstance(unwrap(self.estimator), BaseEstimator):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags
