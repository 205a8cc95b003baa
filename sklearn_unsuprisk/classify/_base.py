"""What the two classifiers share."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.label_sampling import LABEL_SAMPLINGS
from sklearn_unsuprisk._sklearn import Interval, StrOptions, check_sample_weight
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.estimator import TorchEstimator
from sklearn_unsuprisk._validation import UNLABELED, Rows, check_aligned, encode_labels


def as_decision(logits: np.ndarray) -> np.ndarray:
    """Return the logits or, for two classes, the log odds of the second."""
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


def as_logits(decision: np.ndarray) -> np.ndarray:
    """Undo `as_decision`."""
    return np.column_stack([np.zeros_like(decision), decision]) if decision.ndim == 1 else decision


def predicted_shares(logits: np.ndarray) -> np.ndarray:
    """Return the share predicted as each class, kept off 0 and 1."""
    counts = np.bincount(logits.argmax(1), minlength=logits.shape[1]).clip(min=0.5)
    return counts / counts.sum()


class RiskClassifier(ClassifierMixin, TorchEstimator):
    """A classifier with class shares, given by its `decision_function`."""

    classes_: np.ndarray
    p0_: float | np.ndarray
    label_sampling_: str | None
    unlabeled_label: Any
    _evidence: Evidence
    _saw_labels: bool

    _schema = (
        *TorchEstimator._schema,
        "classes_",
        "p0_",
        "label_sampling_",
        "_evidence",
        "_saw_labels",
    )
    _parameter_constraints = {
        **TorchEstimator._parameter_constraints,
        "p0": [Real, "array-like", Mapping, None],
        "loss": [StrOptions({"hinge", "exponential", "logistic"})],
        "unlabeled_label": [Real, str, type(pd.NA), None],
        "label_sampling": [StrOptions(LABEL_SAMPLINGS)],
        "column_kinds": [Mapping, None],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    @property
    def evidence_(self) -> dict[str, Any]:
        """The experts that were weighed, as columns that `pandas.DataFrame` takes.

        "held_out" is each one's accuracy on labels that it hadn't seen, or NaN without any.
        "weight" is its share of the result.
        """
        check_is_fitted(self)
        return self._evidence.as_results()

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
        codes = as_logits(self.decision_function(X)).argmax(1)
        return self.classes_[codes]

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
        return softmax(as_logits(self.decision_function(X)))

    @process_safe()
    def score(
        self, X: Rows, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the labeled rows or, with no labels, a label-free criterion.

        The criterion is comparable across values of `p0`. Where `fit` had labels and `y`
        has none, as in one fold of a search, it is the accuracy that the model expects.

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
        check_aligned(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        weights = check_sample_weight(sample_weight, np.zeros(len(predicted)))
        _, codes = encode_labels(y, self.unlabeled_label, len(predicted), self.classes_)
        is_labeled = codes != UNLABELED
        if is_labeled.any():
            return float(
                np.average(predicted == self.classes_[codes], weights=weights * is_labeled)
            )
        if y is not None and self._saw_labels:
            return float(np.average(self.predict_proba(X).max(1), weights=weights))
        return self._label_free_score(X, weights)

    def _label_free_score(self, X: Rows, weights: np.ndarray) -> float:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
