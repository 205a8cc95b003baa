"""Scores for data with few labels or none, and an estimate of the class shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer
from sklearn.utils import indexable
from sklearn.utils.validation import check_array

from sklearn_unsuprisk._logits import label_shift_offsets
from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._models.trained import copy_trained
from sklearn_unsuprisk._shares import SharesLike, as_p0, read_shares
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._table.kinds import ColumnKinds
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._validation import Rows, check_aligned, split_labels
from sklearn_unsuprisk.assess._comparison import Comparison
from sklearn_unsuprisk.assess._deployment import Deployment
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

__all__ = ["estimate_prior", "labeled_only", "neg_risk_scorer", "unsupervised_risk"]


def unsupervised_risk(scores: ArrayLike, p0: SharesLike, *, loss: str = "hinge") -> float:
    """Return the unsupervised risk of some scores; lower is better.

    It compares models at one `p0`. It can't choose `p0`, since it favours extreme values.

    Parameters
    ----------
    scores : array-like of shape (n_samples,) or (n_samples, n_classes)
        Raw scores: one for each class, or for two classes one that is higher for class 1.

    p0 : float, sequence of float or dict
        The share of class 0 of two, or of each class.

    loss : {"hinge", "exponential", "logistic"}, default="hinge"
        The margin loss.

    Returns
    -------
    risk : float
        See :class:`~sklearn_unsuprisk.losses.UnsupervisedRiskLoss`.

    Examples
    --------
    >>> from sklearn_unsuprisk.metrics import unsupervised_risk
    >>> round(unsupervised_risk([-0.2, -0.1, 0.1, 0.2], p0=0.5), 2)
    0.85
    """
    scores = check_array(scores, ensure_2d=False, dtype=float, input_name="scores")
    return UnsupervisedRiskLoss(p0, loss)(torch.tensor(scores)).item()


def neg_risk_scorer(estimator: Any, X: Rows, y: Any = None) -> float:
    """Return minus a classifier's risk on X; pass this function as `scoring`.

    Never search over `p0` with it: use the classifier's own `score` for that.

    Parameters
    ----------
    estimator : classifier of this library, or a Pipeline that ends in one
        Fitted. Its `p0_` and `loss` are used.

    X : array-like of shape (n_samples, ...)
        Rows to score.

    y : ignored
        Present for scikit-learn's scorer interface.

    Returns
    -------
    score : float
        Higher is better.
    """
    classifier = last_step(estimator)
    return -unsupervised_risk(estimator.score_samples(X), classifier.p0_, loss=classifier.loss)


def labeled_only(
    scoring: str | Callable[..., float], unlabeled_label: Any = -1
) -> Callable[..., float]:
    """Make a scikit-learn scorer skip the unlabeled rows.

    Parameters
    ----------
    scoring : str or callable
        A scorer, or its name.

    unlabeled_label : int, float or str, default=-1
        The value of `y` that marks unlabeled rows.

    Returns
    -------
    scorer : callable
        Pass it as `scoring`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_unsuprisk.metrics import labeled_only
    >>> model = LogisticRegression().fit([[0], [1]], [0, 1])
    >>> labeled_only("roc_auc")(model, [[0], [1], [5]], [0, 1, -1])
    1.0
    """
    return _LabeledOnly(get_scorer(scoring), unlabeled_label)


@dataclass
class _LabeledOnly:
    scorer: Callable[..., float]
    unlabeled_label: Any

    def __call__(
        self, estimator: Any, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        check_aligned(X, y=y)
        is_labeled, labels = split_labels(y, self.unlabeled_label, count_rows(X))
        if not is_labeled.any():
            raise ValueError("There is no labeled row to score. Stratify the folds on y.")
        weights = (
            {}
            if sample_weight is None
            else {"sample_weight": np.asarray(sample_weight)[is_labeled]}
        )
        return self.scorer(
            estimator, take_rows(*indexable(X), np.flatnonzero(is_labeled)), labels, **weights
        )


@process_safe()
def estimate_prior(
    classifier: Any,
    X: Rows,
    *,
    reference: Any = None,
    training_p0: SharesLike | None = None,
    column_kinds: ColumnKinds = None,
) -> float | np.ndarray:
    """Estimate the class shares in X, where only they have changed since training.

    Pass `reference` if you can. The model is then calibrated on it, and drift that new
    shares don't explain raises an error. Without it, the model's probabilities are taken
    at their word, and drift goes unseen.

    Parameters
    ----------
    classifier : trained classifier
        Any model that :class:`~sklearn_unsuprisk.PostTunedClassifier` takes.

    X : array-like of shape (n_samples, ...)
        Unlabeled rows.

    reference : tuple (X_old, y_old), default=None
        Labeled rows of the kind that the model was built for.

    training_p0 : float, sequence of float or dict, default=None
        The shares in the training data, after any class weights. Without `reference` it is
        needed, unless the classifier records it as `p0_`, `class_prior_` or `priors_`.

    column_kinds : dict, default=None
        How to read some columns, as in :class:`~sklearn_unsuprisk.D3REOutlierDetector`.

    Returns
    -------
    p0 : float or ndarray of shape (n_classes,)
        The share of each class; for two classes, that of the first.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_unsuprisk.metrics import estimate_prior
    >>> rng = np.random.default_rng(0)
    >>> y, y_new = rng.random(4000) > 0.5, rng.random(4000) > 0.8
    >>> X, X_new = (rng.normal(2.0 * labels)[:, None] for labels in (y, y_new))
    >>> round(estimate_prior(LogisticRegression().fit(X, y), X_new, reference=(X, y)), 1)
    0.8
    """
    if reference is not None:
        comparison = Comparison(
            Deployment(classifier, X, None, reference, None, column_kinds, random_state=0)
        )
        if not comparison.shares_explain:
            raise ValueError(
                "X differs from the reference rows by more than new class shares explain, so "
                "the shares can't be estimated from the model. Label a random sample of X, and "
                "pass the labels to assess_shift or PostTunedClassifier."
            )
        shares = comparison.share_estimate.shares
    else:
        shares = _likeliest_shares(classifier, indexable(X)[0], training_p0)
    shares = shares.clip(min=0.002 / len(shares))
    return as_p0(shares / shares.sum())


def _likeliest_shares(classifier: Any, X: Rows, training_p0: SharesLike | None) -> np.ndarray:
    labels = list(training_p0) if isinstance(training_p0, dict) else []
    copy = copy_trained(classifier, X, np.array(labels))
    if not copy.view().gives_log_odds:
        raise TypeError(
            f"{type(last_step(copy.model)).__name__} gives no probabilities. Pass `reference`, "
            "or calibrate it first."
        )
    for name in ("p0_", "class_prior_", "priors_"):
        if training_p0 is None:
            training_p0 = getattr(last_step(copy.model), name, None)
    if training_p0 is None:
        raise ValueError(
            "The estimate depends on the class shares that the model was trained on. Pass "
            "reference=(X_old, y_old) or training_p0."
        )
    old = read_shares(training_p0, copy.classes, "training_p0").clip(min=1e-12)
    logits = copy.logits(X)
    return old * np.exp(label_shift_offsets(logits, old))
