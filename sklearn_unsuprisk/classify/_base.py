"""What the two classifiers share."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from sklearn_unsuprisk._sklearn import Interval, StrOptions, check_sample_weight
from sklearn_unsuprisk._training.estimator import TorchEstimator
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._validation import UNLABELED, Rows, encode_labels
from sklearn_unsuprisk.classify._mixture import mixture_gain


def population_rows(codes: np.ndarray) -> np.ndarray:
    """Return the rows that `p0` describes.

    Labeled rows are often picked by class, so they count only if little else is there.
    """
    unlabeled = np.flatnonzero(codes == UNLABELED)
    enough = len(unlabeled) >= np.clip(len(codes) - len(unlabeled), 2, 30)
    return unlabeled if enough else np.arange(len(codes))


def training_rows(
    codes: np.ndarray, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return shuffled population rows followed by labeled ones, and how many come first."""
    population = sample_rows(population_rows(codes), limit, rng)
    labeled = sample_rows(np.flatnonzero(codes != UNLABELED), limit, rng)
    return np.r_[population, np.setdiff1d(labeled, population)], len(population)


def predicted_share(log_odds: np.ndarray) -> float:
    """Return the share predicted as class 0, kept off 0 and 1."""
    half_row = 0.5 / len(log_odds)
    return float(np.clip(np.mean(log_odds <= 0), half_row, 1 - half_row))


class RiskClassifier(ClassifierMixin, TorchEstimator):
    """A binary classifier with a prior, given by its `decision_function`."""

    classes_: np.ndarray
    p0_: float
    unlabeled_label: Any

    _parameter_constraints = {
        **TorchEstimator._parameter_constraints,
        "p0": [Interval(Real, 0, 1, closed="neither"), None],
        "loss": [StrOptions({"hinge", "exponential", "logistic"})],
        "unlabeled_label": [Real, str, type(pd.NA), None],
    }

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
        is_high = self.decision_function(X) > 0
        return self.classes_[is_high.view(np.uint8)]

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, 2)
            In the order of `classes_`.
        """
        probabilities = np.multiply.outer(self.decision_function(X), [-1.0, 1.0])
        return expit(probabilities, out=probabilities)

    def score(
        self, X: Rows, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the labeled rows or, with none, a label-free criterion.

        The criterion is comparable across values of `p0`. It is the mean log-likelihood of
        the scores under two Gaussians of weights `p0_` and ``1 - p0_``, above that under
        one. The built-in model of `UnsupervisedRiskClassifier` mainly uses how rarely its
        predictions part near neighbours, relative to their entropy.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows of the kind given to `fit`.

        y : array-like of shape (n_samples,), default=None
            Labels. Rows marked with `unlabeled_label` are skipped.

        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        score : float
            Higher is better.
        """
        log_odds = self.decision_function(X)
        weights = check_sample_weight(sample_weight, log_odds)
        _, codes = encode_labels(y, self.unlabeled_label, len(log_odds), self.classes_)
        is_labeled = codes != UNLABELED
        if is_labeled.any():
            return float(np.average((log_odds > 0) == codes, weights=weights * is_labeled))
        return self._label_free_score(X, log_odds, weights)

    def _label_free_score(self, X: Rows, log_odds: np.ndarray, weights: np.ndarray) -> float:
        return mixture_gain(log_odds, self.p0_, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.target_tags.required = False
        return tags
