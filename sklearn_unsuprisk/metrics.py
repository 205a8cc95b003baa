"""Scores for data with few labels or none, and an estimate of the class prior."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.metrics import get_scorer
from sklearn.utils import indexable
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_unsuprisk._models.dispatch import log_odds_of
from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._validation import Rows, split_labels
from sklearn_unsuprisk.classify._mixture import fit_two_gaussians
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss

__all__ = ["estimate_prior", "labeled_only", "neg_risk_scorer", "unsupervised_risk"]


def unsupervised_risk(scores: ArrayLike, p0: float, *, loss: str = "hinge") -> float:
    """Return the unsupervised risk of some scores; lower is better.

    It compares models at one `p0`. It can't choose `p0`, since it favours extreme values.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        Raw scores, higher for class 1.

    p0 : float
        Share of class 0.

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
    scores = column_or_1d(check_array(scores, ensure_2d=False, dtype=float, input_name="scores"))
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


def estimate_prior(classifier: Any, X: Rows, *, training_p0: float | None = None) -> float:
    """Estimate the share of class 0 in X from a trained classifier's probabilities.

    This is the maximum-likelihood estimate, which holds if only the class shares have
    changed since training. It warns where the scores suggest that the rows have drifted
    instead; not all drift shows.

    Parameters
    ----------
    classifier : trained binary classifier
        A scikit-learn classifier with probabilities, or any torch or Hugging Face model
        that :class:`~sklearn_unsuprisk.PostTunedClassifier` takes.

    X : array-like of shape (n_samples, ...)
        Unlabeled rows.

    training_p0 : float, default=None
        Share of class 0 in the classifier's training data, after any class weights. The
        estimate depends on it where the classes overlap. None is the classifier's `p0_` or
        `class_prior_`, or else 0.5.

    Returns
    -------
    p0 : float
        Between 0.001 and 0.999.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_unsuprisk.metrics import estimate_prior
    >>> rng = np.random.default_rng(0)
    >>> y, y_new = rng.random(4000) > 0.5, rng.random(4000) > 0.8
    >>> X, X_new = (rng.normal(2.0 * labels)[:, None] for labels in (y, y_new))
    >>> round(estimate_prior(LogisticRegression().fit(X, y), X_new), 1)
    0.8
    """
    if training_p0 is None:
        last = last_step(classifier)
        training_p0 = getattr(last, "p0_", getattr(last, "class_prior_", [0.5])[0])
    if not 0 < training_p0 < 1:
        raise ValueError(f"training_p0 must be a share in the range (0, 1), got {training_p0!r}.")
    log_ratio = log_odds_of(classifier, X) + logit(training_p0)

    def excess(p0: float) -> float:
        return expit(logit(p0) - log_ratio).mean() - p0

    low, high = 0.001, 0.999
    p0 = low if excess(low) <= 0 else high if excess(high) >= 0 else brentq(excess, low, high)
    _warn_of_drift(log_ratio, p0)
    return float(p0)


def _warn_of_drift(log_ratio: np.ndarray, p0: float) -> None:
    """A new prior changes the two groups' weights; drift moves the groups themselves."""
    if len(log_ratio) < 20 or np.ptp(log_ratio) == 0:
        return
    fits = [
        fit_two_gaussians(log_ratio, start, n_iter=100, shared_std=True, learn_p0=True)
        for start in (0.15, 0.5, 0.85)
    ]
    mixture = max(fits, key=lambda fit: np.logaddexp(*fit.log_densities(log_ratio)).sum())
    # Without drift the groups lie on either side of a log ratio of zero, about equally far.
    is_off_center = abs(mixture.means.mean()) > 0.3 * np.ptp(mixture.means)
    if is_off_center and abs(mixture.p0 - p0) > 0.05:
        warnings.warn(
            "The scores suggest drift rather than a new prior, or a wrong `training_p0`: their "
            f"two groups lie at {mixture.means[0]:.1f} and {mixture.means[1]:.1f}, not around "
            f"zero, and the lower holds {mixture.p0:.2f} of the rows. Don't trust the estimate "
            f"p0={p0:.2f}; label a random sample.",
            stacklevel=3,
        )
