"""scikit-learn's classifiers as tunable models."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data
from skorch import NeuralNetBinaryClassifier
from torch import nn

from sklearn_unsuprisk._models.base import Tunable
from sklearn_unsuprisk._sklearn import ACTIVATIONS
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows, check_numeric

# A forest's votes of 0 and 1 need finite log odds.
_SMALLEST_PROBABILITY = 1e-6


def _checked(model: Any, X: Rows) -> Rows:
    rows = check_numeric(X, model)
    validate_data(model, X if hasattr(X, "columns") else rows, reset=False, skip_check_array=True)
    return rows


class LinearModel(Tunable):
    """A linear classifier, whose features are the rows themselves."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.gives_log_odds = hasattr(model, "predict_proba")

    def features(self, X: Rows) -> Rows:
        return _checked(self.model, X)

    def layer(self) -> tuple[np.ndarray, float]:
        coef = self.model.coef_
        weight = coef.toarray() if sparse.issparse(coef) else coef
        return weight.ravel().astype(float), float(np.ravel(self.model.intercept_)[0])

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.model.coef_ = weight.reshape(self.model.coef_.shape)
        self.model.intercept_ = np.array([bias])


class Perceptron(Tunable):
    """An `MLPClassifier`, whose features are its last hidden units."""

    def features(self, X: Rows) -> Rows:
        hidden = _checked(self.model, X)
        for weight, bias in zip(self.model.coefs_[:-1], self.model.intercepts_[:-1], strict=True):
            hidden = hidden @ weight + bias
            ACTIVATIONS[self.model.activation](hidden)
        return hidden

    def layer(self) -> tuple[np.ndarray, float]:
        return self.model.coefs_[-1][:, 0].astype(float), float(self.model.intercepts_[-1][0])

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.model.coefs_[-1][:, 0] = weight
        self.model.intercepts_[-1][0] = bias


class ScoreOnly(Tunable):
    """Any classifier with scores. It can't hold a new layer, so the caller keeps that."""

    has_layer = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        uses_margins = getattr(model, "response_method", None) == "decision_function"
        self.gives_log_odds = hasattr(model, "predict_proba") and not uses_margins
        if not self.gives_log_odds and not hasattr(model, "decision_function"):
            raise TypeError(
                f"{type(model).__name__} has neither predict_proba nor decision_function, "
                "so there are no scores to tune."
            )

    def features(self, X: Rows) -> Rows:
        if not self.gives_log_odds:
            margins = np.reshape(self.model.decision_function(X), (-1, 1)).astype(float)
            return margins - self._own_threshold(0.0)
        high = np.asarray(self.model.predict_proba(X), dtype=float)[:, 1:]
        low, top = _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY
        return logit(high.clip(low, top)) - logit(np.clip(self._own_threshold(0.5), low, top))

    def _own_threshold(self, usual: float) -> float:
        """Return where the model predicts its second class, which a wrapper may have moved."""
        threshold = getattr(self.model, "best_threshold_", None)
        if isinstance(self.model, FixedThresholdClassifier | NeuralNetBinaryClassifier):
            threshold = self.model.threshold
        if not isinstance(threshold, Real):
            return usual
        is_mirrored = getattr(self.model, "pos_label", None) == self.model.classes_[0]
        return 2 * usual - float(threshold) if is_mirrored else float(threshold)

    def layer(self) -> tuple[np.ndarray, float]:
        return np.ones(1), 0.0

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        """Leave the model as it is."""


class Piped(Tunable):
    """A Pipeline: its transformers, then a view of its last step."""

    def __init__(self, pipeline: Any, last: Tunable) -> None:
        super().__init__(pipeline)
        self.last = last
        self.has_layer, self.gives_log_odds = last.has_layer, last.gives_log_odds

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        return self.last.classes(labels)

    def features(self, X: Rows) -> Rows:
        return self.last.features(transform_for_last_step(self.model, X))

    def layer(self) -> tuple[np.ndarray, float]:
        return self.last.layer()

    def set_layer(self, weight: np.ndarray, bias: float) -> None:
        self.last.set_layer(weight, bias)

    def network(self, X: Rows) -> tuple[nn.Module, Source]:
        return self.last.network(transform_for_last_step(self.model, X))


def transform_for_last_step(pipeline: Any, X: Rows) -> Rows:
    """Return X as the fitted pipeline's last step gets it."""
    for _, step in pipeline.steps[:-1]:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X


def last_step(model: Any) -> Any:
    """Return the estimator at the end of any nested Pipelines."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model
